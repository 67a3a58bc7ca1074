"""Which addresses were reserved at any moment, found by walking back from the final state."""

import bisect

from memweir._trace.history import MAP, UNMAP, History, Segment


def segments_after(history: History, events: int) -> list[Segment]:
    """In order of address, with neighbouring pages joined."""
    held = sorted(history.final_segments or ())
    for index in range(len(history.kinds) - 1, events - 1, -1):
        if (kind := history.kinds[index]) in (MAP, UNMAP):
            segment = history.subjects[index]
            place = _cut_out(held, segment.address, segment.address + segment.size)
            if kind == UNMAP:
                held.insert(place, segment)
    joined: list[Segment] = []
    for segment in held:
        last = joined[-1] if joined else None
        touches = last and last.address + last.size == segment.address
        if last and touches and last.paged and segment.paged and last.private == segment.private:
            joined[-1] = last._replace(size=last.size + segment.size)
        elif segment.size:
            joined.append(segment)
    return joined


def _cut_out(held: list[Segment], start: int, end: int) -> int:
    """Gives the index at which the range would now belong."""
    first, last = bisect.bisect_left(held, (start,)), bisect.bisect_left(held, (end,))
    if first and held[first - 1].address + held[first - 1].size > start:
        first -= 1
    if first == last:
        return first
    head, tail = held[first], held[last - 1]
    before = [head._replace(size=start - head.address)] if head.address < start else []
    beyond = tail.address + tail.size - end
    after = [tail._replace(address=end, size=beyond)] if beyond > 0 else []
    held[first:last] = before + after
    return first + len(before)
