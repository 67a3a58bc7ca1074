"""Usage: replay.py BACKEND TRACES. Replays each trace through the allocator that PyTorch uses."""

import gc
import pickle
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from allocators import take_effect
from runner import emit

PASSES = 4

Events = Sequence[tuple[bool, int, int, int]]


def run_pass(events: Events, streams: Sequence[int]) -> float:
    """Seconds, of which the loop and PyTorch's entry points take the same for every allocator."""
    allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
    free = torch._C._cuda_cudaCachingAllocator_raw_delete
    live: dict[int, int] = {}
    start = time.perf_counter()
    try:
        for is_free, slot, size, stream in events:
            if is_free:
                free(live.pop(slot))
            else:
                live[slot] = allocate(size, streams[stream])
    finally:
        for address in live.values():
            free(address)
    return time.perf_counter() - start


def measure(peak_requested: int, events: Events) -> dict[str, object]:
    streams = [torch.cuda.default_stream().cuda_stream]
    streams += [torch.cuda.Stream().cuda_stream for _ in range(max(event[3] for event in events))]
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    left_over = torch.cuda.memory_reserved()
    free_before = torch.cuda.mem_get_info()[0]
    if peak_requested > free_before:
        return {"note": "too large"}
    try:
        seconds = [run_pass(events, streams) for _ in range(PASSES)]
    except torch.OutOfMemoryError:
        return {"note": "out of memory"}
    taken = free_before - torch.cuda.mem_get_info()[0]
    return {
        "waste": torch.cuda.max_memory_reserved() / peak_requested,
        "first_ms": seconds[0] * 1e3,
        "warm_ns": statistics.median(seconds[1:]) * 1e9 / sum(not event[0] for event in events),
        "unreported_mib": (taken - (torch.cuda.memory_reserved() - left_over)) / (1 << 20),
    }


def main(backend: str, traces: Path) -> None:
    take_effect(backend)
    gc.disable()
    torch.empty(1, device="cuda")  # Starting up is no part of the first trace's time.
    for name, (peak_requested, events) in pickle.loads(traces.read_bytes()).items():
        emit({"trace": name, **measure(peak_requested, events)})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
