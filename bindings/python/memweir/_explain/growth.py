"""Finds a program's steps, and memory that each of them leaves behind."""

import bisect
import collections
import itertools
from dataclasses import dataclass

from memweir._explain.levels import Levels
from memweir._explain.moment import Holding, group_by_holder
from memweir._trace.history import ALLOCATE, FREE, FREE_AT_ONCE, Allocation, History, Source
from memweir._trace.sites import Holder

# Three whole steps: the first warms up, and the last may leave results that the next would free.
_MIN_STARTS = 4
_MOST_UNEVEN = 2


@dataclass(frozen=True)
class Growth:
    steps: int
    inferred: bool
    """The file does not mark these steps: they were found from the allocations that repeat."""
    bytes_per_step: int
    leaking: list[Holding]
    """What was kept, by each holder that keeps something from most steps. Empty if none does."""


def find_growth(history: History, levels: Levels) -> Growth | None:
    """None if there are too few steps to tell."""
    marks = history.step_starts
    marked = _growth(history, levels, marks, inferred=False)
    if (marked and marked.leaking) or (marks and not _goes_on_unmarked(history)):
        return marked
    starts = _infer_steps(history, marks[-1] if marks else 0)
    unmarked = _growth(history, levels, starts, inferred=True)
    return unmarked if unmarked and unmarked.leaking else marked or unmarked


def _goes_on_unmarked(history: History) -> bool:
    """More than a step follows the last mark, as in an evaluation, which has no optimizer."""
    marks = history.step_starts
    last_step = marks[-1] - marks[-2] if len(marks) > 1 else 0
    return history.source is not Source.TRACE and len(history.kinds) - marks[-1] > last_step


def _growth(
    history: History, levels: Levels, starts: list[int], *, inferred: bool
) -> Growth | None:
    if len(starts) < _MIN_STARTS:
        return None
    steps = len(starts) - 1

    made_at: dict[Allocation, int] = {}
    for index in range(starts[0], starts[-1]):
        if (kind := history.kinds[index]) == ALLOCATE:
            made_at[history.subjects[index]] = index
        elif kind in (FREE, FREE_AT_ONCE):
            made_at.pop(history.subjects[index], None)
    steps_of: dict[Holder, set[int]] = collections.defaultdict(set)
    for allocation, index in made_at.items():
        steps_of[allocation.site.holder].add(bisect.bisect_right(starts, index))
    suspects = {
        holder
        for holder, its_steps in steps_of.items()
        if len(its_steps) >= max(_MIN_STARTS - 1, steps // 2 + 1)
    }

    per_step = (levels.requested[starts[-1]] - levels.requested[starts[1]]) // (steps - 1)
    kept = (
        (allocation.site, allocation.size)
        for allocation, index in made_at.items()
        if per_step > 0 and index >= starts[1] and allocation.site.holder in suspects
    )
    leaking = group_by_holder(kept)
    if inferred and leaking and not any(any(each.holder[1:]) for each in leaking):
        # Nothing tells a layer from a step here, but that a step gives back more than it keeps.
        last_step = levels.requested[starts[-2] : starts[-1] + 1]
        if max(last_step) - last_step[-1] < per_step:
            return None
    if leaking:  # Unlike the total, this does not move with the size of each batch.
        per_step = sum(holding.bytes for holding in leaking) // (steps - 1)
    return Growth(steps, inferred, per_step, leaking)


def _infer_steps(history: History, first: int) -> list[int]:
    """A step starts at an allocation that comes back at even distances from `first` on."""
    indices = [index for index, kind in enumerate(history.kinds[first:], first) if kind == ALLOCATE]
    if (
        FREE_AT_ONCE not in history.kinds
        and FREE not in history.kinds
        and not any(each.site.stack for each in history.allocations())
    ):
        return []  # Loading a model's equal layers looks just the same.
    places: dict[object, list[int]] = collections.defaultdict(list)
    for place, index in enumerate(indices):
        allocation = history.subjects[index]
        places[allocation.site, allocation.size].append(place)
        if any(allocation.site.holder[1:]):
            places[allocation.site].append(place)
    even = [each for each in places.values() if _is_even(each, len(indices))]
    if not even:
        return []
    # Most allocations that repeat evenly do so once a step.
    votes = collections.Counter(map(len, even))
    count = min(votes, key=lambda each: (-votes[each], each))
    starts = min(each for each in even if len(each) == count)
    last_step = (history.subjects[index] for index in indices[starts[-2] : starts[-1]])
    if all(allocation.site.in_inner_loop for allocation in last_step):
        return []
    return [indices[place] for place in starts]


def _is_even(places: list[int], total: int) -> bool:
    if len(places) < _MIN_STARTS or 3 * (places[-1] - places[0]) < total:
        return False
    gaps = [later - earlier for earlier, later in itertools.pairwise(places[1:])]
    # The layers of a forward pass repeat too, but something else follows them.
    goes_to_the_end = total - places[-1] <= max(_MOST_UNEVEN * max(gaps), total // 10)
    return goes_to_the_end and max(gaps) <= _MOST_UNEVEN * min(gaps)
