"""Requested, active and reserved bytes after every event."""

from dataclasses import dataclass

from memweir._trace.history import ALLOCATE, FAIL, FREE, FREE_AT_ONCE, MAP, RETIRE, UNMAP, History


@dataclass(frozen=True)
class Levels:
    """Item n of a list is the level after n events."""

    requested: list[int]
    active: list[int]
    reserved: list[int] | None
    in_flight_at_failures: dict[int, int]


def compute_levels(history: History) -> Levels:
    requested = sum(each.size for each in history.live_at_start)
    in_flight = sum(each.block_size for each in history.in_flight_at_start)
    active = sum(each.block_size for each in history.live_at_start) + in_flight
    all_requested, all_active, at_failures = [requested], [active], {}
    for kind, subject in zip(history.kinds, history.subjects, strict=True):
        if kind == ALLOCATE:
            requested += subject.size
            active += subject.block_size
        elif kind == FREE_AT_ONCE:
            requested -= subject.size
            active -= subject.block_size
        elif kind == FREE:
            requested -= subject.size
            in_flight += subject.block_size
        elif kind == RETIRE:
            active -= subject.block_size
            in_flight -= subject.block_size
        elif kind == FAIL:
            at_failures[len(all_active) - 1] = in_flight
        elif kind == MAP and subject.unreleasable:
            active += subject.size
        all_requested.append(requested)
        all_active.append(active)
    return Levels(all_requested, all_active, _reserved(history), at_failures)


def _reserved(history: History) -> list[int] | None:
    if history.final_segments is None:
        return None
    reserved = sum(segment.size for segment in history.final_segments)
    levels = [reserved]
    for kind, subject in zip(reversed(history.kinds), reversed(history.subjects), strict=True):
        if kind in (MAP, UNMAP) and not subject.moved:
            reserved += subject.size if kind == UNMAP else -subject.size
        levels.append(reserved)
    levels.reverse()
    return levels
