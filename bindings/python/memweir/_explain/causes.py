"""The cause of each failure, by the rules that Memweir's own errors follow."""

from dataclasses import dataclass

from memweir._errors import OomCause
from memweir._explain.levels import Levels
from memweir._trace.history import Failure, History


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

    @property
    def obtainable_bytes(self) -> int:
        return (self.cached_bytes or 0) + (self.headroom_bytes or 0)


def diagnose(history: History, levels: Levels, capacity: int | None) -> list[Diagnosis]:
    diagnoses, most_active, seen = [], 0, 0
    for index, failure in history.failures():
        most_active, seen = max(most_active, *levels.active[seen : index + 1]), index
        diagnoses.append(_diagnose(failure, index, levels, most_active, capacity))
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
    outside = None
    if capacity is not None and failure.device_free is not None:
        outside = max(capacity - (held - wrapped) - failure.device_free, 0)
    elif capacity is not None and failure.cause is None:
        headroom = max(capacity - held, 0)

    # With no figure at all, only what has fitted before is known to fit.
    obtainable = max(most_active - held, 0) if headroom is None else headroom
    cause = failure.cause or _cause(
        failure.size, obtainable + (cached or 0), in_flight, outside or 0, capacity or 0
    )
    available = None if headroom is None else held - wrapped + headroom
    return Diagnosis(
        failure, index, cause, live, in_flight, reserved, cached, headroom, outside, available
    )


def _cause(size: int, obtainable: int, in_flight: int, outside: int, capacity: int) -> OomCause:
    if obtainable >= size:
        return OomCause.FRAGMENTATION
    if obtainable + in_flight >= size:
        return OomCause.IN_FLIGHT
    if outside > capacity // 10 and obtainable + outside >= size:
        return OomCause.OTHER_PROCESS
    return OomCause.EXHAUSTION
