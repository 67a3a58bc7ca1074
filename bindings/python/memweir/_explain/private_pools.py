"""A private pool, as of a CUDA graph, keeps its free blocks from every other request."""

import bisect
import dataclasses

from memweir._trace.history import (
    ALLOCATE,
    FREE,
    FREE_AT_ONCE,
    MAP,
    RETIRE,
    Allocation,
    History,
    Segment,
)
from memweir._trace.sites import UNKNOWN

_NOTHING = Segment(0, 0, paged=False)


def with_private_pools_held(history: History) -> History:
    """Each private segment becomes one allocation, for those in it. Events keep their numbers."""
    wholes = {
        each.address: Allocation(each.address, each.size, each.size, 0, UNKNOWN)
        for each in history.final_segments or ()
        if each.private
    }
    if not wholes:
        return history
    starts, made_at = sorted(wholes), dict.fromkeys(wholes, -1)
    kinds, subjects = history.kinds.copy(), history.subjects.copy()
    for index, (kind, subject) in enumerate(zip(kinds, subjects, strict=True)):
        if kind == MAP and subject.address in wholes:
            made_at[subject.address] = index

    def is_inside(allocation: Allocation, index: int) -> bool:
        start = starts[bisect.bisect_right(starts, allocation.address) - 1]
        return 0 <= allocation.address - start < wholes[start].size and index >= made_at[start]

    earlier = (*history.live_at_start, *history.in_flight_at_start)
    inside = {each for each in earlier if is_inside(each, -1)}
    for index, (kind, subject) in enumerate(zip(history.kinds, history.subjects, strict=True)):
        if kind == ALLOCATE and is_inside(subject, index):
            inside.add(subject)
        if kind in (ALLOCATE, FREE, RETIRE, FREE_AT_ONCE) and subject in inside:
            kinds[index], subjects[index] = MAP, _NOTHING
    live = [each for each in history.live_at_start if each not in inside]
    for start, index in made_at.items():
        if index < 0:
            live.append(wholes[start])
        else:
            kinds[index], subjects[index] = ALLOCATE, wholes[start]
    return dataclasses.replace(
        history,
        live_at_start=live,
        in_flight_at_start=[each for each in history.in_flight_at_start if each not in inside],
        kinds=kinds,
        subjects=subjects,
        final_segments=None,
    )
