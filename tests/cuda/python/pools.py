"""The pools that the tests run on, and what they check of them."""

from dataclasses import dataclass
from typing import Any

import cuda_driver

import memweir

MODES = ["pages", "blocks", "async"]


def open_pool(kind: str, **settings: Any) -> memweir.Device:
    """`kind` is a mode of cuda:0, or "pinned"."""
    if kind == "pinned":
        return memweir.open_device("cuda-pinned", **settings)
    return memweir.open_device("cuda:0", mode=kind, **settings)


@dataclass(frozen=True)
class Lane:
    """A CUDA stream: its handle, and what the pool is given for it."""

    handle: int
    stream: memweir.Stream | int

    def fill(self, buffer: memweir.Buffer, value: int) -> None:
        cuda_driver.fill(self.handle, buffer.address, buffer.size, value)

    def filled(self, pool: memweir.Device, size: int, value: int) -> memweir.Buffer:
        buffer = pool.allocate(size, stream=self.stream)
        self.fill(buffer, value)
        return buffer

    def cycle(self, pool: memweir.Device, size: int, value: int) -> int:
        """Allocate, fill and free, without a wait. Returns the address that the buffer had."""
        buffer = self.filled(pool, size, value)
        address = buffer.address
        buffer.free(self.stream)
        return address


def holds_only(buffer: memweir.Buffer, value: int) -> bool:
    return buffer.download().count(value) == buffer.size


def all_comes_back(pool: memweir.Device) -> bool:
    """The GPU takes a moment to pass an event, and the driver to tell of a graph's end."""

    def is_empty() -> bool:
        cuda_driver.call("cuCtxSynchronize")
        pool.trim()
        return pool.memory_stats().reserved_bytes == pool.accounting_snapshot()[0] == 0

    return cuda_driver.eventually(is_empty)
