"""Traces on the stand-in CUDA driver, with raw stream handles as a framework's hooks have them."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from data import Workload
from rounds import Row

import memweir
from memweir._replay import replay_trace
from memweir._trace import Trace, read_trace

_PASSES = 10
_SIM_CAPACITY = 128 << 30


class StandIn:
    """Must be loaded before Memweir looks for a driver."""

    def __init__(self, library: Path) -> None:
        self._driver = ctypes.CDLL(str(library))
        self._driver.StandInCalls.restype = ctypes.c_uint64
        self._driver.StandInSet(b"capacity", ctypes.c_int64(_SIM_CAPACITY))

    def calls(self) -> int:
        """All so far, but those that ask for a stream's identity or capture state."""
        total, *asked = map(
            self._driver.StandInCalls, (None, b"cuStreamGetId", b"cuStreamIsCapturing")
        )
        return int(total - sum(asked))


class _Result(NamedTuple):
    waste: float
    same_as_sim: bool
    quiet: bool
    one_stream: bool


def cuda_rows(workloads: Sequence[Workload], driver: StandIn) -> Iterator[Row]:
    results = [_measure(read_trace(workload.path), driver) for workload in workloads]
    waste = geometric_mean(result.waste for result in results)
    yield Row("ten passes: peak reserved / requested", f"{waste:.3f}")
    for streams, one_stream in (("one stream", True), ("several streams", False)):
        group = [result for result in results if result.one_stream == one_stream]
        for what, count in (
            ("the same peak as sim", sum(result.same_as_sim for result in group)),
            ("no driver call in pass ten", sum(result.quiet for result in group)),
        ):
            if group:
                figure = f"{count} of {len(group)}"
                yield Row(f"traces on {streams}: {what}", figure, "all", met=count == len(group))


def _measure(trace: Trace, driver: StandIn) -> _Result:
    with memweir.open_device("sim") as sim:
        simulated = replay_trace(trace, sim, repeat=_PASSES).stats
    with memweir.open_device("cuda:0") as gpu, ExitStack() as streams:
        handles = [
            streams.enter_context(gpu.create_stream()).native for _ in range(trace.num_streams)
        ]
        for _ in range(_PASSES):
            calls = driver.calls()
            _replay(trace, gpu, handles)
        quiet = driver.calls() == calls
        stats = gpu.memory_stats()
    return _Result(
        waste=stats.peak_reserved_bytes / stats.peak_requested_bytes,
        same_as_sim=stats.peak_reserved_bytes == simulated.peak_reserved_bytes,
        quiet=quiet,
        one_stream=trace.num_streams == 1,
    )


def _replay(trace: Trace, gpu: memweir.Device, handles: Sequence[int | None]) -> None:
    live: dict[int, memweir.Buffer] = {}
    for event in trace.events:
        if event.is_free:
            live.pop(event.slot).free(handles[event.stream])
        else:
            live[event.slot] = gpu.allocate(event.size, stream=handles[event.stream])
    for slot in sorted(live):
        live[slot].free()
