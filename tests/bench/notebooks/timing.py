"""Times two contenders against each other on a noisy machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median, quantiles

Turn = Callable[[int], float]
"""Does the work so many times, and gives the seconds of CPU time that this took."""

clock = time.thread_time

_SECONDS_A_TURN = 0.005
_SECONDS_A_PAIR = 1.5
_FEWEST_ROUNDS = 9


@dataclass(frozen=True)
class Comparison:
    ours: list[float]
    """This and the next are the seconds that one repetition took, in each round."""
    theirs: list[float]

    @property
    def slowdowns(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    @property
    def speedups(self) -> list[float]:
        return [1 / slowdown for slowdown in self.slowdowns]


def compare(ours: Turn, theirs: Turn) -> Comparison:
    """They take short turns, and take turns to go first, so that noise falls on both alike."""
    repetitions = 1
    while (seconds := ours(repetitions) + theirs(repetitions)) < 2 * _SECONDS_A_TURN:
        repetitions *= 2
    result = Comparison([], [])
    for index in range(max(_FEWEST_ROUNDS, int(_SECONDS_A_PAIR / seconds))):
        order = [(ours, result.ours), (theirs, result.theirs)]
        for turn, times in reversed(order) if index % 2 else order:
            times.append(turn(repetitions) / repetitions)
    return result


def show_ratios(ratios: list[float]) -> str:
    low, _, high = quantiles(ratios, n=4)
    return f"{median(ratios):.2f} ({low:.2f}-{high:.2f})"


def show_time(seconds: list[float]) -> str:
    nanoseconds = median(seconds) * 1e9
    return f"{nanoseconds:,.0f} ns" if nanoseconds < 1e5 else f"{nanoseconds / 1e3:,.0f} us"
