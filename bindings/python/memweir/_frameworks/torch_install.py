"""Puts Memweir in place of PyTorch's allocators: through the shim, or else the public hooks."""

import ctypes
import os
import threading
import warnings
from pathlib import Path
from typing import Any

import torch

from memweir._errors import Error, ErrorCode
from memweir._frameworks import torch_hooks, torch_repairs, torch_sharing, torch_shim
from memweir._frameworks.torch_shim import Part, Shim, UnavailableError

_SETTERS = {
    "set_record_stream_fn": "RecordStream",
    "set_reset_fn": "EmptyCache",
    "set_memory_fraction_fn": "SetMemoryFraction",
    "set_begin_allocate_to_pool": "BeginCapture",
    "set_end_allocate_to_pool_fn": "EndCapture",
}
_REGISTER_ALL = (
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
)
_TRUE = ("1", "y", "yes", "t", "true")
_NO_GPU = (
    "this machine has no GPU, so no tensor will use Memweir. For CPU tensors, call "
    "memweir.torch.install(cpu=True)"
)

_installing = threading.Lock()
installed: dict[Part, Shim | None] = {}
"""The value is None where the public hooks stand in for the shim."""


def install_for_gpus() -> None:
    with _installing:
        if "cuda" in installed:
            return
        require_torch("install", "2.5")
        notes = _replace_cuda_allocator()
    if not has_gpu():
        notes = [_NO_GPU]
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=3)


def install_for_cpu() -> None:
    with _installing:
        if "cpu" in installed:
            return
        try:
            shim = torch_shim.load(_installation(), "cpu")
        except UnavailableError as why:
            raise Error(
                f"Memweir's allocator for the CPU tensors of PyTorch {torch.__version__} cannot "
                f"be built: {why}",
                ErrorCode.UNAVAILABLE,
            ) from None
        if (failure := shim.install()) is not None:
            raise Error(failure, ErrorCode.FAILED_PRECONDITION)
        installed["cpu"] = shim


def has_gpu() -> bool:
    """False only where that is sure. It starts no driver, after which a fork could not use CUDA."""
    if torch.version.cuda is None:
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It gives -1 where NVML is missing.
        return bool(torch.cuda._device_count_nvml() != 0)


def require_torch(function: str, oldest: str) -> None:
    if torch.version.cuda is None:
        raise Error(
            f"PyTorch {torch.__version__} was built without CUDA. For its CPU tensors, call "
            "memweir.torch.install(cpu=True)",
            ErrorCode.UNAVAILABLE,
        )
    if torch.__version__ < f"{oldest}.0.dev0":  # It compares as a version, not as text.
        raise Error(
            f"memweir.torch.{function}() needs PyTorch {oldest} or later, not {torch.__version__}",
            ErrorCode.UNIMPLEMENTED,
        )


def pluggable_allocator(allocate: str, free: str) -> Any:
    return torch._C._cuda_customAllocator(torch_hooks.address(allocate), torch_hooks.address(free))


def _installation() -> torch_shim.Installation:
    version = torch.version
    folder = Path(torch.__file__).parent
    return torch_shim.Installation(folder, version.__version__, version.git_version, version.cuda)


def _replace_cuda_allocator() -> list[str]:
    """Gives what the user must be warned of."""
    backend = torch.cuda.get_allocator_backend()
    if backend == "pluggable":
        raise Error(
            "PyTorch already has another outside allocator, and it cannot be replaced twice. "
            "Remove the other's call to torch.cuda.change_current_allocator",
            ErrorCode.FAILED_PRECONDITION,
        )
    if torch.cuda.is_initialized():
        raise _too_late()
    try:
        if backend != "native":
            raise UnavailableError(f"PYTORCH_CUDA_ALLOC_CONF asks for backend:{backend}")
        shim = torch_shim.load(_installation(), "cuda")
    except UnavailableError as why:
        return [_install_hooks(why)]
    if shim.install() is not None:
        raise _too_late()
    installed["cuda"] = shim
    torch_sharing.route_receivers_here()
    return _stop_registering_all_segments()


def _install_hooks(why: UnavailableError) -> str:
    allocator = pluggable_allocator("Allocate", "Free")
    for setter, hook in _SETTERS.items():
        getattr(allocator, setter)(torch_hooks.address(hook))
    try:
        torch._C._cuda_changeCurrentAllocator(allocator)
    except RuntimeError as refusal:
        raise _too_late() from refusal
    installed["cuda"] = None
    torch_repairs.repair()
    cudnn = "" if torch_hooks.answer_cache_info() else "torch.backends.cudnn.benchmark, "
    return (
        f"Memweir's allocator for PyTorch {torch.__version__} cannot be built: {why}. Tensors come "
        "from Memweir through PyTorch's public hooks instead, which lose "
        f'torch.compile(mode="reduce-overhead"), generate with a static cache, {cudnn}MemPool, '
        "memory snapshots, the profiler's memory view, sending tensors to other processes and "
        "memweir.torch.use_heap"
    )


def _stop_registering_all_segments() -> list[str]:
    """NCCL would go on using pages that have moved. PyTorch does this for expandable segments."""
    asked = [name for name in _REGISTER_ALL if os.environ.get(name, "").lower() in _TRUE]
    os.environ.update(dict.fromkeys(asked, "0"))
    return [
        f"{name} is turned off under Memweir, whose pages move. Register a MemPool instead"
        for name in asked
    ]


def _too_late() -> Error:
    return Error(
        "memweir.torch.install() came too late: PyTorch has already started its own CUDA "
        "allocator. Call it straight after `import torch`, before anything uses a GPU (in a "
        "notebook, restart the kernel first). Or use memweir.torch.mem_pool(), which works at "
        "any time",
        ErrorCode.FAILED_PRECONDITION,
    )
