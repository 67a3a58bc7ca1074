"""Streams: the timelines that tell a pool when freed memory is safe to reuse."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

from memweir import _native
from memweir._errors import Error, ErrorCode

_LEGACY_CUDA_STREAM = 1


class Stream:
    """Counts the work that was submitted, and the work that has finished. Both only rise.

    Made by `Device.create_stream`. Its live buffers keep it open. When it is dropped nobody can
    advance it any more, so its work counts as finished, unless the pool can ask: it has a `wait`
    function, or is a Vulkan semaphore or a CUDA stream.
    """

    def __init__(self, handle: _native.StreamHandle) -> None:
        self._handle = handle

    def submit(self, point: int | None = None) -> int:
        """Say that work was put on the stream, before freeing the buffers that the work uses.

        It ends at `point`, by default one after the last. Returns the highest point so far.
        """
        return self._handle.submit(point)

    def advance(self, point: int | None = None) -> None:
        """Say that the work up to `point` has finished; by default, all that was submitted."""
        self._handle.advance(point)

    @property
    def submitted(self) -> int:
        """The highest point that was submitted."""
        return self._handle.query()[0]

    @property
    def completed(self) -> int:
        """The highest point whose work has finished."""
        return self._handle.query()[1]

    @property
    def native(self) -> int | None:
        """Its CUstream, or its VkSemaphore for work to signal. Ours lasts as long as the stream."""
        return self._handle.query()[2] or None

    def close(self) -> None:
        """End the stream without waiting. Unfinished work goes on, and can still be advanced."""
        self._handle.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        try:
            submitted, completed, _ = self._handle.query()
        except Error:
            return "<memweir.Stream, closed>"
        return f"<memweir.Stream, submitted {submitted}, completed {completed}>"


class CudaStream(Protocol):
    """A stream of PyTorch, CuPy, Numba or cuda.core."""

    def __cuda_stream__(self) -> tuple[int, int]: ...


AnyStream: TypeAlias = Stream | CudaStream | int


def cuda_stream_handle(stream: Any) -> int:
    """The CUstream of a framework's stream, or of a raw handle."""
    if isinstance(stream, int) and not isinstance(stream, bool):
        if stream == 0:
            raise Error(
                "the CUDA stream 0 is ambiguous: pass 1 for the legacy default stream, or 2 for "
                "the per-thread one",
                ErrorCode.INVALID_ARGUMENT,
            )
        return int(stream)
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:  # PyTorch and CuPy, before they had the protocol.
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    if not isinstance(handle, int):
        raise TypeError(
            f"stream must be a memweir.Stream or a CUDA stream, not {type(stream).__name__}"
        )
    return handle or _LEGACY_CUDA_STREAM
