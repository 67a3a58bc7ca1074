"""Heaps: memory that is kept apart inside one device."""

from typing import Protocol

from memweir import _native
from memweir._closing import BufferGroup
from memweir._errors import Error
from memweir._statistics import HeapStats
from memweir._units import format_size


class _Owner(Protocol):
    """The `Device` that a heap belongs to."""

    _handle: _native.DeviceHandle


class Heap(BufferGroup):
    """Its buffers share no page or block with another heap's, but do share the device's budget.

    Made by `Device.create_heap`. If it is dropped, it closes with the last of its buffers.
    """

    def __init__(self, owner: _Owner, name: str, shareable: bool = False) -> None:
        self._owner = owner
        self._device = owner._handle  # This keeps a private device open.
        self._handle = _native.HeapHandle(self._device, name, bool(shareable))
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def stats(self) -> HeapStats:
        """Its share of the device's figures."""
        return HeapStats(name=self._name, **_native.heap_stats(self._handle))

    def sleep(self, keep: bool = True, *, timeout: float | None = None) -> None:
        """Wait for the heap's work, save its live bytes if `keep`, and give back all its memory.

        Its buffers keep their addresses, and may be freed. No GPU work may touch them until `wake`.
        If the bytes cannot be saved, or the work outlasts `timeout` seconds, the heap stays awake.
        """
        self._handle.sleep(bool(keep), timeout)

    def wake(self, *, timeout: float | None = None) -> None:
        """Bring the memory back at the same addresses. After an `OutOfMemoryError`, try again."""
        self._handle.wake(timeout)

    def close(self) -> None:
        """End the heap, and give its memory back. It is refused while there are live buffers."""
        self._handle.close()

    def __repr__(self) -> str:
        try:
            stats = self.stats()
        except Error:
            return f"<memweir.Heap {self._name!r}, closed>"
        if stats.asleep:
            return f"<memweir.Heap {self._name!r}, {format_size(stats.asleep_bytes)} asleep>"
        return (
            f"<memweir.Heap {self._name!r}, {format_size(stats.active_bytes)} active, "
            f"{format_size(stats.reserved_bytes)} reserved>"
        )
