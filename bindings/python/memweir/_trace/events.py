"""From rows to events that are known to be consistent."""

import itertools
import os
from dataclasses import dataclass
from typing import NamedTuple

from memweir._trace.errors import TraceError, quote
from memweir._trace.sizes import read_size
from memweir._trace.table import Row, Table
from memweir._trace.text import read_text


class Event(NamedTuple):
    """Ids and streams are renumbered from 0, and a slot is used again after its free."""

    is_free: bool
    slot: int
    size: int
    stream: int


@dataclass(frozen=True)
class Trace:
    path: str
    events: list[Event]
    lines: list[int]
    """The line of each event in the file."""
    num_allocations: int
    num_streams: int
    step_starts: list[int]
    """How many events precede each step."""
    line_name: str = "line"
    """A snapshot has events instead. Its event 0 stands for what was live before the first."""

    @property
    def num_steps(self) -> int:
        return len(self.step_starts)

    def peak_live_bytes(self) -> int:
        """The largest sum of live sizes: no allocator can serve the trace with less."""
        changes = (-event.size if event.is_free else event.size for event in self.events)
        return max(itertools.accumulate(changes))


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Read a CSV trace, gzipped or not. Raises `TraceError` with the file, line and cause."""
    name = os.fspath(path)
    return parse_trace(name, read_text(name))


def parse_trace(name: str, text: str) -> Trace:
    table = Table(name, text)
    builder = _TraceBuilder(table.delimiter)
    for row in table:
        try:
            builder.add(row)
        except ValueError as error:
            raise TraceError(name, row.line, str(error)) from None
    return builder.finish(name)


class _TraceBuilder:
    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._events: list[Event] = []
        self._lines: list[int] = []
        self._live: dict[str, int] = {}  # From an id to the index of its allocation.
        self._unused_slots: list[int] = []
        self._streams: dict[str, int] = {}
        self._num_allocations = 0
        self._step_starts: list[int] = []

    def add(self, row: Row) -> None:
        if row.action == "step":
            self._step_starts.append(len(self._events))
            return
        if row.action not in ("alloc", "free"):
            fault = f"unknown action {quote(row.action)}" if row.action else "the action is empty"
            raise ValueError(f"{fault}: expected alloc, free or step")
        if not row.id:
            raise ValueError("the id cell is empty")
        self._events.append(self._allocation(row) if row.action == "alloc" else self._free(row))
        self._lines.append(row.line)

    def finish(self, path: str) -> Trace:
        if not self._events:
            raise TraceError(path, None, "the trace has a header but no allocations")
        return Trace(
            path=path,
            events=self._events,
            lines=self._lines,
            num_allocations=self._num_allocations,
            num_streams=len(self._streams),
            step_starts=self._step_starts,
        )

    def _allocation(self, row: Row) -> Event:
        if row.id in self._live:
            first = self._lines[self._live[row.id]]
            raise ValueError(
                f"id {quote(row.id)} is allocated again, but is live since line {first}"
            )
        size = read_size(row.bytes, self._delimiter)
        slot = self._unused_slots.pop() if self._unused_slots else len(self._live)
        self._live[row.id] = len(self._events)
        self._num_allocations += 1
        return Event(False, slot, size, self._stream_number(row.stream or "0"))

    def _free(self, row: Row) -> Event:
        index = self._live.pop(row.id, None)
        if index is None:
            raise ValueError(
                f"free of id {quote(row.id)}, which was never allocated or is already freed"
            )
        allocation = self._events[index]
        # A free need not repeat the size. One that gives another has met the wrong allocation.
        if row.bytes and read_size(row.bytes, self._delimiter) not in (0, allocation.size):
            raise ValueError(
                f"free of id {quote(row.id)} gives {quote(row.bytes)} bytes, but line "
                f"{self._lines[index]} allocated {allocation.size}"
            )
        self._unused_slots.append(allocation.slot)
        stream = self._stream_number(row.stream) if row.stream else allocation.stream
        return Event(True, allocation.slot, allocation.size, stream)

    def _stream_number(self, label: str) -> int:
        return self._streams.setdefault(label, len(self._streams))
