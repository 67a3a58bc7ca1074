"""What Memweir would have needed, found by replaying on a simulated device."""

from dataclasses import dataclass

from memweir import _native
from memweir._open import open_device
from memweir._trace import Trace
from memweir._trace.history import History
from memweir._trace.plain_data import OnFraction

BUDGET_STEP = 2 << 20

_DEFAULT_CAPACITY = 128 << 30
# The simulator keeps a record of every page, so a wild request would take it gigabytes.
_MOST_REPLAYED = 1 << 40
_USUAL_RUNS = 8


@dataclass(frozen=True)
class Fit:
    """With the failed requests. The two results are None if it is too large to replay."""

    peak_requested_bytes: int
    peak_reserved_bytes: int | None
    smallest_budget_bytes: int | None
    """It serves every request, and one step less does not."""
    available_bytes: int | None
    fits: bool | None


def find_fit(history: History, available: int | None, on_progress: OnFraction) -> Fit | None:
    trace = history.to_trace(with_failures=True)
    if not trace.events:
        return None
    runner = _Runner(trace, on_progress)
    reserved = runner.run(None) if runner.needed <= _MOST_REPLAYED else None
    budget = None if reserved is None else _smallest_budget(runner)
    fits = None
    if available is not None and (budget is not None or runner.needed > available):
        fits = (budget or runner.needed) <= available
    return Fit(runner.needed, reserved, budget, available, fits)


class _Runner:
    def __init__(self, trace: Trace, on_progress: OnFraction) -> None:
        self.needed = trace.peak_live_bytes()
        self.capacity = max(_DEFAULT_CAPACITY, _steps(4 * self.needed) * BUDGET_STEP)
        self._events = trace.events
        self._on_progress = on_progress
        self._runs = 0

    def run(self, budget: int | None) -> int | None:
        """The peak reserved, or None at the first request that fails."""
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
            return None if loop.first_failure() else peak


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
