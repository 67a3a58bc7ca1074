"""What the host's pool reserves, and how much of the process is then resident."""

import ctypes
import itertools
import mmap
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from data import Traces
from replay_timer import with_final_frees
from rounds import Row
from tables import print_table

import memweir
from memweir._replay import replay_trace
from memweir._trace import Event, Trace

MIB = 1 << 20
_PASSES = 10
# Touching memory is slow, so a replay that touches it ends once it has touched this much.
_ENOUGH_TOUCHED = 24 << 30


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def peak_resident_bytes() -> int:
    """This is the process's own peak. The one from getrusage starts at its parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def fits_on_host(trace: Trace) -> bool:
    """Several allocators may hold the trace at once, each with some waste."""
    with memweir.open_device("host") as host:
        return 3 * trace.peak_live_bytes() <= host.memory_stats().device_free_bytes


def hole_rows() -> Iterator[Row]:
    with memweir.open_device("host") as host:
        start = resident_bytes()

        def usage(step: str) -> Row:
            reserved, resident = host.memory_stats().reserved_bytes, resident_bytes() - start
            return Row(step, f"{reserved / MIB:,.1f} MiB reserved, {resident / MIB:,.1f} resident")

        def allocate_and_touch(size: int) -> memweir.Buffer:
            buffer = host.allocate(size)
            _touch(buffer.address, size)
            return buffer

        buffers = [allocate_and_touch(4 * MIB) for _ in range(256)]
        yield usage("1 GiB in 4 MiB buffers")
        for buffer in buffers[::2]:
            buffer.free()
        large = allocate_and_touch(400 * MIB)
        yield usage("free every second one, allocate 400 MiB")
        for buffer in [large, *buffers[1::2]]:
            buffer.free()
        host.trim()
        yield usage("free all and trim")


def report_host_traces(traces: Traces) -> None:
    rows = []
    for name, trace in traces.items():
        if not fits_on_host(trace):
            continue
        with memweir.open_device("host") as host:
            result = replay_trace(trace, host, repeat=_PASSES)
        peak, events = trace.peak_live_bytes(), _events_to_touch(trace)
        ours, glibc = (_peak_resident(events, on_pool) for on_pool in (True, False))
        live = max(itertools.accumulate(-e.size if e.is_free else e.size for e in events))
        waste = f"{result.stats.peak_reserved_bytes / peak:.3f}"
        sizes = (f"{size / MIB:,.0f}" for size in (live, ours, glibc))
        rows.append([name, waste, f"{result.warm_driver_calls:,}", *sizes, f"{ours / glibc:.2f}"])
    header = ["Trace", "Reserved / requested", "Calls, pass ten", "Touching, peak MiB: live"]
    header += ["resident", "resident on glibc", "Resident / glibc's"]
    print_table("Traces on the host, ten passes", header, rows)


def _events_to_touch(trace: Trace) -> list[Event]:
    events, touched = [], 0
    for event in itertools.chain(*[list(with_final_frees(trace))] * _PASSES):
        events.append(event)
        touched += 0 if event.is_free else event.size
        if touched >= _ENOUGH_TOUCHED:
            break
    return events


def _peak_resident(events: list[Event], on_pool: bool) -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_replay_touching, events, on_pool).result()


def _replay_touching(events: list[Event], on_pool: bool) -> int:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    host = memweir.device("host")

    def from_pool(size: int) -> tuple[int, Callable[[], object]]:
        buffer = host.allocate(size)
        return buffer.address, buffer.free

    def from_glibc(size: int) -> tuple[int, Callable[[], object]]:
        if not (address := libc.malloc(ctypes.c_size_t(size))):
            raise OSError(f"malloc refused {size:,} bytes")
        return address, lambda: libc.free(ctypes.c_void_p(address))

    frees: dict[int, Callable[[], object]] = {}
    libc.malloc_trim(0)  # Else glibc would start with idle memory that is resident already.
    start = resident_bytes()
    for is_free, slot, size, _ in events:
        if is_free:
            frees.pop(slot)()
        else:
            address, frees[slot] = (from_pool if on_pool else from_glibc)(size)
            _touch(address, size)
    return peak_resident_bytes() - start


def _touch(address: int, size: int) -> None:
    """Write a byte in each page."""
    if size:
        pages = memoryview((ctypes.c_char * size).from_address(address)).cast("B")[:: mmap.PAGESIZE]
        pages[:] = bytes(len(pages))
