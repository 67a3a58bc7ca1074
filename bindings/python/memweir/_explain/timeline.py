"""Few enough points to draw, among which are the true peaks."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from memweir._explain.levels import Levels
from memweir._trace.history import History

_MOST_POINTS = 12_000


@dataclass(frozen=True)
class Timeline:
    """Lists of one length."""

    events: list[int]
    """By the file's own numbers: an event's place in its list, or its line."""
    seconds: list[float] | None
    requested: list[int]
    active: list[int]
    reserved: list[int] | None
    places: dict[int, int]
    """For each moment that was to be kept, its index in the lists."""


def thin_out(history: History, levels: Levels, keep: Iterable[int]) -> Timeline:
    count, kept = len(levels.requested), set(keep)
    chosen = {0, count - 1, *kept}
    stride = 1 if count <= _MOST_POINTS else -(-4 * count // _MOST_POINTS)
    for start in range(0, count, stride):
        for series in filter(None, (levels.requested, levels.active, levels.reserved)):
            part = series[start : start + stride]
            chosen.add(start + part.index(max(part)))
            if series is levels.requested:
                chosen.add(start + part.index(min(part)))
    points = sorted(chosen)
    return Timeline(
        events=[history.lines[point - 1] if point else 0 for point in points],
        seconds=_seconds(history, points),
        requested=[levels.requested[point] for point in points],
        active=[levels.active[point] for point in points],
        reserved=levels.reserved and [levels.reserved[point] for point in points],
        places={point: place for place, point in enumerate(points) if point in kept},
    )


def _seconds(history: History, points: list[int]) -> list[float] | None:
    first = next((each for each in history.times_us if each is not None), None)
    if first is None:
        return None
    times = (history.times_us[max(point - 1, 0)] or first for point in points)
    seconds = [(each - first) / 1e6 for each in itertools.accumulate(times, max)]
    return seconds if seconds[-1] > 0 else None
