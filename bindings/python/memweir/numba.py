"""Numba's device arrays from Memweir's shared pools. See docs/frameworks.md.

NUMBA_CUDA_MEMORY_MANAGER=memweir.numba does the same as `install`.
"""

import ctypes
import weakref
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import driver

import memweir
from memweir._frameworks.accounts import FrameworkAccounts

__all__ = ["MemoryManager", "account", "install"]

_accounts = FrameworkAccounts("numba")


def install() -> None:
    """Replace Numba's device allocator on every GPU, under the account "numba".

    Call it before Numba first uses a GPU. It starts no driver, and a second call does nothing.
    """
    for gpu in driver.driver.devices.values():
        context = gpu.primary_context
        if context is not None and not isinstance(context.memory_manager, MemoryManager):
            raise memweir.Error(
                "memweir.numba.install() came too late: Numba already manages the memory of GPU "
                f"{int(gpu.id)}. Call it before anything in numba.cuda uses a GPU (in a notebook, "
                "restart the kernel first), or set NUMBA_CUDA_MEMORY_MANAGER=memweir.numba",
                memweir.ErrorCode.FAILED_PRECONDITION,
            )
    cuda.set_memory_manager(MemoryManager)


def account(gpu: int = 0) -> memweir.Account:
    """Numba's account in the pool of that GPU, for its figures and its limit."""
    return _accounts.on(f"cuda:{gpu}")


class MemoryManager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """The plugin, of which Numba makes one for each GPU. Host and managed memory stay Numba's."""

    interface_version = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._live: dict[int, memweir.Buffer] = {}
        if self.context is not None:  # Numba makes one without, to read its version.
            self._gpu = int(self.context.device.id)
            driver.Device.reset = _reset_within_context

    def initialize(self) -> None:
        """Numba calls this often. The pool opens with the first array."""

    def memalloc(self, size: int) -> Any:
        buffer = account(self._gpu).allocate(size)
        self._live[id(buffer)] = buffer
        return cuda.MemoryPointer(
            weakref.proxy(self.context),
            _device_pointer(buffer.address),
            size,
            finalizer=lambda: self._free(buffer),
        )

    def get_memory_info(self) -> Any:
        """The pool's cache counts as free."""
        stats = self._pool().memory_stats()
        return cuda.MemoryInfo(
            free=stats.device_free_bytes + stats.cached_bytes, total=stats.device_total_bytes
        )

    def get_ipc_handle(self, memory: Any) -> Any:
        if self._pool().info().mode != "blocks":
            raise memweir.Error(
                "CUDA's IPC handles exist only for memory from cuMemAlloc. Start the process with "
                "MEMWEIR_CUDA_MODE=blocks",
                memweir.ErrorCode.FAILED_PRECONDITION,
            )
        return cuda.GetIpcHandleMixin.get_ipc_handle(self, memory)

    def reset(self) -> None:
        """Free all of Numba's arrays on this GPU, and give back what the pool can."""
        super().reset()
        if self._live:
            for buffer in list(self._live.values()):
                self._free(buffer)
            self._pool().trim()

    def _pool(self) -> memweir.Device:
        return memweir.device(f"cuda:{self._gpu}")

    def _free(self, buffer: memweir.Buffer) -> None:
        """Numba names no stream, so any work on the GPU may still use the memory."""
        if self._live.pop(id(buffer), None) is not None:
            buffer.free(after_all_work=True)


_numba_memory_manager = MemoryManager


def _device_pointer(address: int) -> Any:
    # Older releases can also call the driver through ctypes, and then take its types.
    if getattr(driver, "USE_NV_BINDING", True):
        return driver.binding.CUdeviceptr(address)
    return ctypes.c_size_t(address)


def _reset_within_context(gpu: Any) -> None:
    """Stops cuda.close() short of destroying each GPU's CUDA context, where the pools live on."""
    if gpu.primary_context is not None:
        gpu.primary_context.reset()
