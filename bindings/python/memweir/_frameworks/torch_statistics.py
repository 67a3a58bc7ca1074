"""Memweir's figures in the shape of torch.cuda.memory_stats_as_nested_dict."""

from typing import Any

from memweir._frameworks import torch_hooks
from memweir._frameworks.torch_hooks import Figures

_NOTHING = Figures(memory_fraction=1.0)

# They describe PyTorch's own cache, and are there because callers index them.
_ZERO_COUNTERS = (
    "num_alloc_retries",
    "num_device_alloc",
    "num_device_free",
    "num_oom_rejections",
    "num_sync_all_streams",
)
_ZERO_STATS = ("segment", "inactive_split", "inactive_split_bytes")

_at_last_reset: dict[int, Figures] = {}


def memory_stats(gpu: int) -> dict[str, Any]:
    start = _at_last_reset.get(gpu, _NOTHING)
    now = torch_hooks.read_figures(gpu) or start
    allocated = now.total_bytes - start.total_bytes
    freed = allocated - (now.live_bytes - start.live_bytes)
    tensor_bytes = (now.live_bytes, now.peak_live_bytes, allocated, freed)
    live = now.num_allocs - now.num_frees
    tensors = (live, live, now.num_allocs - start.num_allocs, now.num_frees - start.num_frees)
    return {
        "allocated_bytes": _by_pool(*tensor_bytes),
        "requested_bytes": _by_pool(*tensor_bytes),
        "active_bytes": _by_pool(now.active_bytes, now.peak_active_bytes),
        "reserved_bytes": _by_pool(now.reserved_bytes, now.peak_reserved_bytes),
        "allocation": _by_pool(*tensors),
        "active": _by_pool(*tensors),
        "num_ooms": now.num_oom - start.num_oom,
        "max_split_size": -1,
        "oversize_allocations": _stat(),
        "oversize_segments": _stat(),
        **{name: _by_pool() for name in _ZERO_STATS},
        **dict.fromkeys(_ZERO_COUNTERS, 0),
    }


def reset_accumulated(gpu: int) -> None:
    _at_last_reset[gpu] = torch_hooks.read_figures(gpu) or _NOTHING


def memory_fraction(gpu: int) -> float:
    return float((torch_hooks.read_figures(gpu) or _NOTHING).memory_fraction)


def _stat(current: int = 0, peak: int = 0, allocated: int = 0, freed: int = 0) -> dict[str, int]:
    return {"current": current, "peak": peak, "allocated": allocated, "freed": freed}


def _by_pool(*values: int) -> dict[str, dict[str, int]]:
    return {"all": _stat(*values), "large_pool": _stat(), "small_pool": _stat()}
