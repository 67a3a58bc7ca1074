"""The allocators that are compared, each under PyTorch in a process of its own."""

import importlib
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Allocator:
    name: str
    backend: str
    """As torch.cuda.get_allocator_backend() must give it."""
    variables: dict[str, str] = field(default_factory=dict)


def _memweir(name: str, mode: str) -> Allocator:
    return Allocator(name, "pluggable", {"MEMWEIR_CUDA_MODE": mode})


def _pytorch(name: str, backend: str, setting: str) -> Allocator:
    return Allocator(name, backend, {"PYTORCH_CUDA_ALLOC_CONF": setting})


DEFAULT = Allocator("PyTorch default", "native")
MEMWEIR = _memweir("Memweir", "pages")
# PyTorch raises the release threshold of cudaMallocAsync's pool to the maximum.
PEERS = (
    _pytorch("PyTorch expandable", "native", "expandable_segments:True"),
    _pytorch("cudaMallocAsync", "cudaMallocAsync", "backend:cudaMallocAsync"),
)
OTHER_MODES = (_memweir("Memweir blocks", "blocks"), _memweir("Memweir async", "async"))


def take_effect(backend: str) -> None:
    """In the measuring process, whose variables are already set."""
    if backend == "pluggable":
        importlib.import_module("memweir.torch").install()
    found = importlib.import_module("torch").cuda.get_allocator_backend()
    if found != backend:
        raise RuntimeError(f"PyTorch uses the allocator {found}, and not {backend}")
