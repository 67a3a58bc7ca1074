"""Whether the process's resident memory bears the host's statistics out."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

import memweir

MIB = 1 << 20


@dataclass(frozen=True)
class Usage:
    reserved: int
    resident: int
    """Above what was resident at the start."""


@dataclass(frozen=True)
class ResidentFigures:
    full: Usage
    holes_reused: Usage
    trimmed: Usage


def measure_resident() -> ResidentFigures:
    with memweir.open_device("host") as host:
        start = resident_bytes()

        def usage() -> Usage:
            return Usage(host.memory_stats().reserved_bytes, resident_bytes() - start)

        def allocate_and_touch(size: int) -> memweir.Buffer:
            buffer = host.allocate(size)
            ctypes.memset(buffer.address, 1, size)
            return buffer

        buffers = [allocate_and_touch(4 * MIB) for _ in range(256)]
        full = usage()
        for buffer in buffers[::2]:
            buffer.free()
        large = allocate_and_touch(400 * MIB)
        holes_reused = usage()
        for buffer in [large, *buffers[1::2]]:
            buffer.free()
        host.trim()
        return ResidentFigures(full, holes_reused, usage())


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
