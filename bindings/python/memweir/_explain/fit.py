"""What Memweir would have needed, found by replaying on a simulated device."""

import bisect
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from memweir import _native
from memweir._errors import OomCause
from memweir._explain.causes import Diagnosis
from memweir._open import open_device
from memweir._trace import Trace
from memweir._trace.history import History
from memweir._trace.plain_data import OnFraction

BUDGET_STEP = 2 << 20

_DEFAULT_CAPACITY = 128 << 30
# The simulator keeps a record of every page, so a wild request would take it gigabytes.
_MOST_REPLAYED = 1 << 40
_USUAL_RUNS = 8
_MOST_JUDGING_RUNS = 8


@dataclass(frozen=True)
class Fit:
    """With the failed requests. The two results are None if it is too large to replay."""

    peak_requested_bytes: int
    peak_reserved_bytes: int | None
    smallest_budget_bytes: int | None
    """It serves every request, and one step less does not."""
    available_bytes: int | None
    fits: bool | None
    """With failures, whether each is served in what was available then."""
    served: list[bool | None]
    """That for each failure, on the events up to it."""


def find_fit(
    history: History, ooms: list[Diagnosis], room: int | None, on_progress: OnFraction
) -> Fit | None:
    """`room` stands in where no failure tells what was available."""
    trace = history.to_trace(with_failures=True)
    if not trace.events:
        return None
    runner = _Runner(trace, on_progress)
    reserved = runner.run(None) if runner.needed <= _MOST_REPLAYED else None
    budget = None if reserved is None else _smallest_budget(runner)

    places = [bisect.bisect_left(trace.lines, history.lines[each.events_before]) for each in ooms]
    rooms = [each.available_bytes for each in ooms]
    if all(each is None for each in rooms):
        rooms = [None if each.hidden_limit else room for each in ooms]
    served = _judge(trace, places, rooms, budget)
    known = [(fits, each) for fits, each in zip(served, rooms, strict=True) if each is not None]
    if not ooms and room is not None:
        decided = budget is not None or runner.needed > room
        known = [((budget or runner.needed) <= room if decided else None, room)]
    if lacking := [each for fits, each in known if fits is False]:
        return Fit(runner.needed, reserved, budget, min(lacking), False, served)

    # The replay knows nothing of these limits.
    limited = [
        each.hidden_limit or (each.failure.account and each.cause is OomCause.BUDGET)
        for each in ooms
    ]
    fits = True if known and all(fits for fits, _ in known) and not any(limited) else None
    available = min((each for _, each in known), default=None)
    served = [None if limit else each for each, limit in zip(served, limited, strict=True)]
    return Fit(runner.needed, reserved, budget, available, fits, served)


def _judge(
    trace: Trace, places: list[int], rooms: list[int | None], enough: int | None
) -> list[bool | None]:
    """Most failures need no replay of their own, and the rest share a few."""
    served: list[bool | None] = [None] * len(places)
    pending: dict[int, tuple[int, int]] = {}
    for number, (needed, room) in enumerate(zip(_needs(trace, places), rooms, strict=True)):
        if room is None:
            continue
        if enough is not None and enough <= room:
            served[number] = True
        elif (budget := room - room % BUDGET_STEP) < max(needed, 1):
            served[number] = False
        elif needed <= _MOST_REPLAYED:
            pending[number] = (needed, budget)

    for _ in range(_MOST_JUDGING_RUNS):
        if not pending:
            break
        budget = min(most for _, most in pending.values())
        tried = [number for number, (needed, _) in pending.items() if needed <= budget]
        others = set(places).difference(places[number] for number in tried)
        kept = [
            place
            for place in range(places[tried[-1]] + 1)
            if place not in others and place - 1 not in others
        ]
        part = dataclasses.replace(trace, events=[trace.events[place] for place in kept])
        refused, _ = _Runner(part, lambda _: None).replay(budget)
        for number in tried:
            passed = refused is None or places[number] < kept[refused]
            if passed or pending[number][1] == budget:
                served[number] = passed
                del pending[number]
    return served


def _needs(trace: Trace, places: list[int]) -> Iterator[int]:
    """For each failed request, the most live bytes up to it, with it but without the others."""
    live = most = start = 0
    for place in places:
        for event in trace.events[start:place]:
            live += -event.size if event.is_free else event.size
            most = max(most, live)
        yield max(most, live + trace.events[place].size)
        start = place + 2  # Its free comes next.


class _Runner:
    def __init__(self, trace: Trace, on_progress: OnFraction) -> None:
        self.needed = trace.peak_live_bytes()
        self.capacity = max(_DEFAULT_CAPACITY, _steps(4 * self.needed) * BUDGET_STEP)
        self._events = trace.events
        self._on_progress = on_progress
        self._runs = 0

    def run(self, budget: int | None) -> int | None:
        """The peak reserved, or None at the first request that fails."""
        refused, peak = self.replay(budget)
        return peak if refused is None else None

    def replay(self, budget: int | None) -> tuple[int | None, int]:
        """The first event that fails, and the peak reserved."""
        self._runs += 1
        # MEMWEIR_RECORD may well name the very file that is being explained.
        with open_device(
            "sim", capacity=self.capacity, budget=budget, record="none", check=False
        ) as device:
            loop = _native.Replay(device._handle, self._events, 0, False)
            while loop.position() < len(self._events) and not loop.first_failure():
                loop.run_some()
                runs = self._runs - 1 + loop.position() / len(self._events)
                self._on_progress(runs / max(_USUAL_RUNS, runs + 1))
            peak = device.memory_stats().peak_reserved_bytes
            loop.finish_pass()
            failure = loop.first_failure()
            return failure[0] if failure else None, peak


def _smallest_budget(runner: _Runner) -> int | None:
    """It is close to the requested bytes, so the search gallops up from there."""
    fails, stride = max(_steps(runner.needed), 1) - 1, 1
    while runner.run((fails + stride) * BUDGET_STEP) is None:
        fails += stride
        stride *= 4
        if fails * BUDGET_STEP > runner.capacity:
            return None
    works = fails + stride
    while works - fails > 1:
        middle = (fails + works) // 2
        if runner.run(middle * BUDGET_STEP) is None:
            fails = middle
        else:
            works = middle
    return works * BUDGET_STEP


def _steps(nbytes: int) -> int:
    return -(-nbytes // BUDGET_STEP)
