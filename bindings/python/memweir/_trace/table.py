"""From text to rows of named cells, however the table is laid out."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import NamedTuple

from memweir._trace.errors import TraceError

_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 100
_SEPARATOR_LINE = re.compile(r'"?sep=(.)', re.IGNORECASE)


class Layout(NamedTuple):
    columns: tuple[str, ...]
    """The required ones come first."""
    num_required: int
    size_column: str
    expected: str
    """Ends a message about the header."""
    aliases: Mapping[str, str]
    """Other headings, each of which stands for a column that has none of its own."""


class Sheet:
    """Finds the header below any title, and then gives the rows that hold something."""

    def __init__(self, path: str, text: str, layout: Layout) -> None:
        if not text.strip():
            raise TraceError(path, None, f"the file is empty; {layout.expected}")
        self._path = path
        self._layout = layout
        self._ends_in_newline = text.endswith(("\n", "\r"))
        self._lines = io.StringIO(text, newline=None)
        self._header_line, self.delimiter, self._headings = self._find_header()
        self._names = self._names_for(self._headings)
        for name in layout.columns:
            if self._names.count(name) > 1:
                raise TraceError(path, self._header_line, f"the header has two {name!r} columns")

    def heading_of(self, column: str) -> str:
        return self._headings[self._names.index(column)]

    def _names_for(self, headings: list[str]) -> list[str]:
        aliases = {old: new for old, new in self._layout.aliases.items() if new not in headings}
        return [aliases.get(heading, heading) for heading in headings]

    def _find_header(self) -> tuple[int, str, list[str]]:
        columns, expected = self._layout.columns, self._layout.expected
        delimiters = _DELIMITERS
        near_miss = None
        filled = ((number, line) for number, line in enumerate(self._lines, 1) if line.strip())
        for number, line in itertools.islice(filled, _MAX_TITLE_LINES):
            if declared := _SEPARATOR_LINE.match(line):
                delimiters = declared[1] + _DELIMITERS
                continue
            for delimiter in delimiters:
                headings = _column_names(line, delimiter)
                names = self._names_for(headings)
                if delimiter == " " and not set(names) <= set(columns):
                    continue  # A sentence that happens to have the words in it.
                missing = [
                    name for name in columns[: self._layout.num_required] if name not in names
                ]
                if not missing:
                    return number, delimiter, headings
                if near_miss is None and len(set(names) & set(columns)) >= 2:
                    cause = f"the header has no {missing[0]!r} column; {expected}"
                    near_miss = TraceError(self._path, number, cause)
        raise near_miss or TraceError(self._path, 1, f"found no header; {expected}")

    def rows(self) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Each row's line, and its cells in the order of the layout's columns."""
        # A missing column reads the cell that is added to every row.
        names, width = self._names, len(self._names)
        pick = itemgetter(
            *(names.index(each) if each in names else width for each in self._layout.columns)
        )
        for line, cells in self._records():
            if len(cells) != width:
                self._check_width(line, cells)
            cells += [""] * (width + 1 - len(cells))
            yield line, pick(cells)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._lines, delimiter=self.delimiter, skipinitialspace=True)
        line = self._header_line + 1
        try:
            for record in reader:
                cells = [cell.strip() for cell in record]
                if any(cells) and not self._is_remark(cells):
                    yield line, cells
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            cause = f"not valid CSV ({error}); look for a quote that is never closed"
            raise TraceError(self._path, line, cause) from error

    def _is_remark(self, cells: list[str]) -> bool:
        """A comment, or the header again, as where two files were joined."""
        first = cells[0]
        if first.startswith("#"):
            return self._names[0] == "action" or not any(cells[1:])  # Else it may be an id.
        return (
            first.lower() == self._headings[0]
            and [cell.lower() for cell in cells] == self._headings
        )

    def _check_width(self, line: int, cells: list[str]) -> None:
        counts = f"the row has {len(cells)} cells, but the header has {len(self._names)}"
        if any(cells[len(self._names) :]):
            raise TraceError(self._path, line, f"{counts}; quote a cell that has a separator in it")
        size = self._names.index(self._layout.size_column)
        # The file may have been cut inside this number, and a smaller size would pass unnoticed.
        ends_in_size = len(cells) == size + 1 and any(self._names[size + 1 :])
        if ends_in_size and not self._ends_in_newline and self._at_end():
            raise TraceError(self._path, line, f"the file seems to be cut short: {counts}")

    def _at_end(self) -> bool:
        position = self._lines.tell()
        at_end = not self._lines.read(1)
        self._lines.seek(position)
        return at_end


class Row(NamedTuple):
    line: int
    action: str
    id: str
    bytes: str
    stream: str


class Table(Sheet):
    """The sheet of a trace."""

    _LAYOUT = Layout(
        columns=("action", "id", "bytes", "stream"),
        num_required=3,
        size_column="bytes",
        expected="a trace starts with the header action,id,bytes,stream",
        aliases={},
    )

    def __init__(self, path: str, text: str) -> None:
        super().__init__(path, text, self._LAYOUT)

    def __iter__(self) -> Iterator[Row]:
        for line, (action, name, size, stream) in self.rows():
            yield Row(line, action.lower(), name, size, stream)


def _column_names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" \n")], delimiter=delimiter, skipinitialspace=True))
    except (csv.Error, ValueError):
        return []
    return [cell.strip().lower() for cell in cells]
