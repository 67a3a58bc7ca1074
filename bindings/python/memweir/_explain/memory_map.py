"""Lays a moment's pieces end to end in rows, few enough to draw."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memweir._explain.moment import Piece

ROWS = 16

_MOST_CELLS = 3000


class Cell(NamedTuple):
    row: int
    start: float
    """This and the width are fractions of a row."""
    width: float
    owner: int
    size: int
    """Of all the pieces that it stands for, which may go on in other rows."""
    pieces: int
    address: str


def lay_out(pieces: Sequence[Piece], owners: Sequence[int]) -> list[Cell]:
    total = sum(piece.size for piece in pieces)
    smallest = total // _MOST_CELLS + 1 if len(pieces) > _MOST_CELLS else 1
    cells, offset = [], 0
    for group in _groups(zip(pieces, owners, strict=True), smallest):
        sizes = collections.Counter[int]()
        for piece, owner in group:
            sizes[owner] += piece.size
        size, owner = sizes.total(), sizes.most_common(1)[0][0]
        start, end = offset * ROWS / total, (offset + size) * ROWS / total
        edges = [start, *range(int(start) + 1, ROWS if end >= ROWS else int(end) + 1), end]
        for low, high in itertools.pairwise(edges):
            if low < high:
                place = (int(low), round(low % 1, 7), round(high - low, 7))
                cells.append(Cell(*place, owner, size, len(group), hex(group[0][0].address)))
        offset += size
    return cells


def _groups(
    pieces: Iterable[tuple[Piece, int]], smallest: int
) -> Iterator[list[tuple[Piece, int]]]:
    """Neighbours that are too small to see are drawn as one."""
    group: list[tuple[Piece, int]] = []
    size = 0
    for item in pieces:
        if size and item[0].size >= smallest:
            yield group
            group, size = [], 0
        group.append(item)
        size += item[0].size
        if size >= smallest:
            yield group
            group, size = [], 0
    if size:
        yield group
