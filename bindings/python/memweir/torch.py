"""PyTorch's CUDA tensors from Memweir's shared pools. See docs/frameworks.md."""

import functools
import threading
import warnings
from typing import Any

import torch

from memweir._errors import Error, ErrorCode
from memweir._frameworks import torch_hooks, torch_repairs

__all__ = ["install", "is_installed", "mem_pool"]

_SETTERS = {
    "set_record_stream_fn": "RecordStream",
    "set_reset_fn": "EmptyCache",
    "set_memory_fraction_fn": "SetMemoryFraction",
    "set_begin_allocate_to_pool": "BeginCapture",
    "set_end_allocate_to_pool_fn": "EndCapture",
}

_installing = threading.Lock()
_installed = False


def install() -> None:
    """Replace PyTorch's CUDA allocator for the rest of the process, under the account "torch".

    Call it before PyTorch first uses a GPU. It starts no driver, and a second call does nothing.
    """
    global _installed
    with _installing:
        if _installed:
            return
        _require_torch("install", "2.5")
        _replace_allocator()
        _installed = True
        torch_repairs.repair()
        if not torch_hooks.answer_cache_info():
            warnings.warn(
                f"with PyTorch {torch.__version__}, torch.backends.cudnn.benchmark must stay False "
                "under Memweir",
                RuntimeWarning,
                stacklevel=2,
            )


def is_installed() -> bool:
    """Whether `install` has replaced PyTorch's allocator."""
    return _installed


def mem_pool(**options: Any) -> "torch.cuda.MemPool":
    """A pool for `torch.cuda.use_mem_pool`, whose segments go to the account "torch-mempool".

    PyTorch keeps its own cache on top. The options are those of `torch.cuda.MemPool`.
    """
    _require_torch("mem_pool", "2.8")
    if _installed:
        raise Error(
            "a torch.cuda.MemPool needs PyTorch's own allocator, which memweir.torch.install() has "
            "replaced. Every tensor is in Memweir already: use one of the two",
            ErrorCode.FAILED_PRECONDITION,
        )
    torch.cuda.init()  # A MemPool does not see to that itself.
    return torch.cuda.MemPool(_segment_allocator(), **options)


@functools.cache  # Some releases keep only a bare pointer to it.
def _segment_allocator() -> Any:
    return _pluggable_allocator("AllocateSegment", "FreeSegment")


def _pluggable_allocator(allocate: str, free: str) -> Any:
    return torch._C._cuda_customAllocator(torch_hooks.address(allocate), torch_hooks.address(free))


def _require_torch(function: str, oldest: str) -> None:
    if torch.version.cuda is None:
        raise Error(
            f"PyTorch {torch.__version__} was built without CUDA, and only its CUDA tensors can "
            "have another allocator",
            ErrorCode.UNAVAILABLE,
        )
    if torch.__version__ < f"{oldest}.0.dev0":  # It compares as a version, not as text.
        raise Error(
            f"memweir.torch.{function}() needs PyTorch {oldest} or later, not {torch.__version__}",
            ErrorCode.UNIMPLEMENTED,
        )


def _replace_allocator() -> None:
    if torch.cuda.get_allocator_backend() == "pluggable":
        raise Error(
            "PyTorch already has another outside allocator, and it cannot be replaced twice. "
            "Remove the other's call to torch.cuda.change_current_allocator",
            ErrorCode.FAILED_PRECONDITION,
        )
    allocator = _pluggable_allocator("Allocate", "Free")
    for setter, hook in _SETTERS.items():
        getattr(allocator, setter)(torch_hooks.address(hook))
    try:
        torch._C._cuda_changeCurrentAllocator(allocator)
    except RuntimeError as refusal:
        raise Error(
            "memweir.torch.install() came too late: PyTorch has already started its own CUDA "
            "allocator. Call it straight after `import torch`, before anything uses a GPU (in a "
            "notebook, restart the kernel first). Or use memweir.torch.mem_pool(), which works at "
            "any time",
            ErrorCode.FAILED_PRECONDITION,
        ) from refusal
