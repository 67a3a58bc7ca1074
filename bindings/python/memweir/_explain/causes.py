"""The cause of each failure, by the rules that Memweir's own errors follow."""

from dataclasses import dataclass, replace

from memweir._errors import OomCause
from memweir._explain.levels import Levels, compute_levels
from memweir._trace.history import ALLOCATE, Failure, History

# More than a driver keeps back, or PyTorch adds to a request.
DRIVER_SLACK = 256 << 20


@dataclass(frozen=True)
class Diagnosis:
    """reserved = live + in flight + cached. A figure that the file does not tell is None."""

    failure: Failure
    events_before: int
    cause: OomCause
    live_bytes: int
    in_flight_bytes: int
    reserved_bytes: int | None
    cached_bytes: int | None
    headroom_bytes: int | None
    outside_bytes: int | None
    available_bytes: int | None
    """The most that the pool could have held then."""
    hidden_limit: bool
    """The device had room, so a limit that the file does not record refused it."""
    private_bytes: int = 0
    """The part of live that is free in private pools."""
    allocations_after: int = 0

    @property
    def obtainable_bytes(self) -> int:
        return (self.cached_bytes or 0) + (self.headroom_bytes or 0)


def diagnose(
    history: History, held: History, levels: Levels, capacity: int | None
) -> list[Diagnosis]:
    """`held` is the history with its private pools held."""
    taken = levels if held is history else replace(compute_levels(held), reserved=levels.reserved)
    diagnoses, most_active, seen = [], 0, 0
    after = history.kinds.count(ALLOCATE)
    for index, failure in history.failures():
        after -= history.kinds.count(ALLOCATE, seen, index)
        most_active, seen = max(most_active, *taken.active[seen : index + 1]), index
        diagnosis = _diagnose(failure, index, taken, most_active, capacity)
        private = max(taken.active[index] - levels.active[index], 0)
        diagnoses.append(replace(diagnosis, private_bytes=private, allocations_after=after))
    return diagnoses


def _diagnose(
    failure: Failure, index: int, levels: Levels, most_active: int, capacity: int | None
) -> Diagnosis:
    reserved = None if levels.reserved is None else levels.reserved[index]
    in_flight = levels.in_flight_at_failures[index]
    live, headroom, wrapped = levels.active[index] - in_flight, failure.device_free, 0
    if failure.figures is not None:
        reserved, live, in_flight, headroom, wrapped = failure.figures
    elif failure.cause is not None:
        headroom = None  # A budget may have been the limit, and not the device's free bytes.
    held = live + in_flight if reserved is None else reserved
    cached = None if reserved is None else max(reserved - live - in_flight, 0)
    hidden_limit = failure.cause is None and (headroom or 0) > failure.size + DRIVER_SLACK
    if hidden_limit:
        headroom = None
    outside = None
    if capacity is not None and failure.device_free is not None:
        outside = max(capacity - (held - wrapped) - failure.device_free, 0)
    elif capacity is not None and failure.cause is None:
        headroom = max(capacity - held, 0)

    # With no figure at all, only what has fitted before is known to fit.
    obtainable = max(most_active - held, 0) if headroom is None else headroom
    obtainable = (0 if hidden_limit else obtainable) + (cached or 0)
    cause = failure.cause or _cause(
        failure.size, obtainable, in_flight, outside or 0, capacity or 0, hidden_limit=hidden_limit
    )
    available = None if headroom is None else held - wrapped + headroom
    return Diagnosis(
        failure,
        index,
        cause,
        live,
        in_flight,
        reserved,
        cached,
        headroom,
        outside,
        available,
        hidden_limit,
    )


def _cause(
    size: int, obtainable: int, in_flight: int, outside: int, capacity: int, *, hidden_limit: bool
) -> OomCause:
    if obtainable >= size:
        return OomCause.FRAGMENTATION
    if obtainable + in_flight >= size:
        return OomCause.IN_FLIGHT
    if hidden_limit:
        return OomCause.BUDGET
    if outside > capacity // 10 and obtainable + outside >= size:
        return OomCause.OTHER_PROCESS
    return OomCause.EXHAUSTION
