"""SuperMalloc, from the omnimalloc package, asked the question that Memweir is asked.

It goes on minimising once it has a plan that fits, so a plain run would charge it for more than the
answer. This runs its search, with its three orders, at the capacity and under a rising limit on
nodes, and charges only the first run that succeeds. Its greedy start is left out.
"""

import importlib
import importlib.metadata
import time
from collections.abc import Sequence

from memweir import ProgramBuffer

_NODE_LIMITS = [round(256 * 1.5**step) for step in range(24)]
_EVERY_RULE = dict.fromkeys(
    ("canonical", "dominance", "floor_inference", "monotonic_floor", "decompose"), True
)


def version() -> str | None:
    try:
        return importlib.metadata.version("omnimalloc")
    except importlib.metadata.PackageNotFoundError:
        return None


def solve(buffers: Sequence[ProgramBuffer], capacity: int) -> tuple[bool, float]:
    """Whether it found a plan that fits, and the CPU time of all its threads."""
    package = importlib.import_module("omnimalloc")
    solver = importlib.import_module("omnimalloc.allocators.supermalloc")
    allocations = tuple(
        package.Allocation(id=index, size=buffer.size, start=buffer.lower, end=buffer.upper)
        for index, buffer in enumerate(buffers)
    )
    bound = capacity + 1  # It is exclusive.
    for nodes in _NODE_LIMITS:
        start = time.process_time()
        whole = solver.Partition.from_allocations(allocations)
        members = [
            whole.reorder("".join(each)).with_bound(bound) for each in solver.DEFAULT_HEURISTICS
        ]
        found = solver.try_solve_many(
            members, bound, nodes, **_EVERY_RULE, timeout=None, num_threads=len(members)
        )
        if found is not None:
            break
    return found is not None and found.peak <= capacity, time.process_time() - start
