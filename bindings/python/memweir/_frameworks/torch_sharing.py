"""Lets a process receive CUDA tensors from one under Memweir, even without install()."""

import weakref
from typing import Any

import torch
from torch.multiprocessing import reductions

from memweir._open import device

# The shim puts this before a token, in bindings/torch/cuda/sharing.cc.
_HANDLE_MARK = b"memweir:"
_rebuild_natively = reductions.rebuild_cuda_tensor


def route_receivers_here() -> None:
    """A pickled tensor names the function that rebuilds it, and the receiver imports that."""
    reductions.rebuild_cuda_tensor = rebuild_cuda_tensor


def rebuild_cuda_tensor(*arguments: Any) -> Any:
    """It takes the arguments of PyTorch's function of this name, and changes only the fifth."""
    tensor_type, size, stride, offset, storage_type, dtype, gpu, handle, *rest = arguments
    has_shim = reductions.rebuild_cuda_tensor is rebuild_cuda_tensor
    if not has_shim and handle is not None and handle.startswith(_HANDLE_MARK):
        storage_type = _Opener(storage_type)
    return _rebuild_natively(
        tensor_type, size, stride, offset, storage_type, dtype, gpu, handle, *rest
    )


class _Opener:
    """Stands in for PyTorch's class of storage, whose allocator would not know the handle."""

    def __init__(self, storage_type: Any) -> None:
        self._storage_type = storage_type

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage_type, name)

    def _new_shared_cuda(
        self,
        gpu: int,
        handle: bytes,
        size: int,
        offset: int,
        counter: bytes,
        counter_offset: int,
        event: bytes,
        must_wait: bool,
    ) -> Any:
        if must_wait:
            torch.cuda.Event.from_ipc_handle(gpu, event).wait(torch.cuda.current_stream(gpu))
        buffer = device(f"cuda:{gpu}").open_shared(
            handle.removeprefix(_HANDLE_MARK), tag="received"
        )
        storage = torch.from_dlpack(buffer.view("uint8", size, offset=offset)).untyped_storage()
        weakref.finalize(storage, self._release, gpu, counter, counter_offset)
        return storage

    def _release(self, gpu: int, counter: bytes, counter_offset: int) -> None:
        """The sender frees its tensor once this counter falls to zero."""
        torch.cuda.synchronize(gpu)
        self._storage_type._release_ipc_counter(counter, counter_offset, device=gpu)
