"""One counted mapping of a buffer."""

import contextlib

from memweir._native import Buffer


class Mapping:
    """Made by `Buffer.map`. It ends with a `with` block, or else with `Buffer.unmap`."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self._view = memoryview(buffer)

    @property
    def view(self) -> memoryview:
        """The buffer's bytes. Like any view, it keeps them mapped for as long as it lives."""
        return self._view

    def __enter__(self) -> memoryview:
        return self._view

    def __exit__(self, *exception: object) -> None:
        try:
            if not self._buffer.freed:
                self._buffer.unmap()
        finally:
            with contextlib.suppress(BufferError):  # An array over the view still needs it.
                self._view.release()
