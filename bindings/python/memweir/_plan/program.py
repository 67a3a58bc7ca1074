"""Describing a program."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, SupportsIndex, TypeAlias

from memweir import _native
from memweir._errors import Error, ErrorCode
from memweir._hooks import require_callable
from memweir._plan.executable import Executable
from memweir._plan.records import BEGINNING, END, BufferKind, Gap, MemorySpace, ProgramBuffer
from memweir._trace.errors import quote
from memweir._units import Size

Space: TypeAlias = MemorySpace | Literal["device", "host"]
Code: TypeAlias = bytes | bytearray | memoryview | Size

_NO_LIMIT = (1 << 64) - 1
_SPACES: dict[object, MemorySpace] = {
    **{space: space for space in MemorySpace},
    **{space.name.lower(): space for space in MemorySpace},
}


class Program:
    """Buffers that are known in advance. Times are integers in any unit; `upper` is exclusive.

    `code` is the program's SPIR-V, cubin or the like, or its size. Only the size is kept.
    """

    def __init__(self, *, code: Code = 0, host_code: Code = 0) -> None:
        self._code_size = _size_of(code)
        self._host_code_size = _size_of(host_code)
        self._buffers: list[ProgramBuffer] = []
        self._indices: dict[str, int] = {}

    @classmethod
    def from_csv(cls, path: str | os.PathLike[str]) -> Program:
        """Read temporaries in MiniMalloc's format."""
        from memweir._plan.csv_reader import read_csv

        program = cls()
        read_csv(os.fspath(path), program)
        return program

    @classmethod
    def from_onnx(
        cls,
        path: str | os.PathLike[str],
        shapes: Mapping[str, int | Sequence[int]] | None = None,
        *,
        alignment: Size = 1,
    ) -> Program:
        """Read a model, one step for each node. It needs the `onnx` package.

        `shapes` gives dynamic dimensions by their names, or whole shapes by their inputs' names.
        Each tensor is aligned to its element size or to `alignment`, whichever is more.
        """
        try:
            from memweir._plan.onnx_reader import read_onnx
        except ModuleNotFoundError as error:
            message = f"reading a model needs {error.name}: pip install 'memweir[onnx]'"
            raise Error(message, ErrorCode.UNAVAILABLE) from error

        program = cls()
        read_onnx(os.fspath(path), shapes or {}, _native.parse_size(alignment), program)
        return program

    @property
    def buffers(self) -> tuple[ProgramBuffer, ...]:
        return tuple(self._buffers)

    def temporary(
        self,
        name: str,
        size: Size,
        lower: SupportsIndex,
        upper: SupportsIndex,
        *,
        alignment: Size = 1,
        gaps: Iterable[Gap | tuple[int, int]] = (),
        offset: Size | None = None,
        space: Space = "device",
    ) -> None:
        """Add a buffer that lives during [lower, upper). An `offset` pins it in the arena."""
        self._add(name, BufferKind.TEMPORARY, space, size, alignment, lower, upper, gaps, offset)

    def argument(
        self,
        name: str,
        size: Size,
        *,
        upper: SupportsIndex | None = None,
        alignment: Size = 1,
        space: Space = "device",
    ) -> None:
        """Add an input. If an output takes it over, `upper` says when it has been read."""
        last = END if upper is None else upper
        self._add(name, BufferKind.ARGUMENT, space, size, alignment, BEGINNING, last)

    def output(
        self,
        name: str,
        size: Size,
        *,
        lower: SupportsIndex | None = None,
        donor: str | None = None,
        alignment: Size = 1,
        space: Space = "device",
    ) -> None:
        """Add a result. Until `lower`, when it is first written, temporaries may use its bytes.

        It takes over the memory of the argument that `donor` names, which has the same size.
        """
        first = BEGINNING if lower is None else lower
        self._add(name, BufferKind.OUTPUT, space, size, alignment, first, END, donor=donor)

    def constant(
        self, name: str, size: Size, *, alignment: Size = 1, space: Space = "device"
    ) -> None:
        """Add data that counts as generated code."""
        self._add(name, BufferKind.CONSTANT, space, size, alignment, BEGINNING, END)

    def compile(
        self,
        *,
        capacity: Size | None = None,
        time_limit: float | None = None,
        work_limit: int | None = None,
        stop: Callable[[], object] | None = None,
    ) -> Executable:
        """Plan, until the plan is proven optimal or a limit is reached, without the GIL.

        With a `capacity` for the device's arena, it ends as soon as it knows whether that can be
        met. `time_limit` is in seconds, and may be infinite. `work_limit` is in steps of a few
        nanoseconds and, like the default, gives the same plan every time. `stop` is asked every
        50 ms whether to make do with the best plan so far. Its exception, or Ctrl-C, cancels.
        """
        if stop is not None:
            require_callable(stop, "stop")
        buffers = self.buffers
        handle = _native.ExecutableHandle(
            buffers,
            self._code_size,
            self._host_code_size,
            capacity,
            0 if time_limit is None else _limit("time_limit", time_limit * 1e9),
            0 if work_limit is None else _limit("work_limit", work_limit),
            lambda: stop is not None and bool(stop()),
        )
        return Executable(handle, buffers)

    def __repr__(self) -> str:
        return f"<memweir.Program of {len(self._buffers):,} buffers>"

    def _add(
        self,
        name: str,
        kind: BufferKind,
        space: Space,
        size: Size,
        alignment: Size,
        lower: SupportsIndex,
        upper: SupportsIndex,
        gaps: Iterable[Gap | tuple[int, int]] = (),
        offset: Size | None = None,
        donor: str | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a buffer's name must be text, not {type(name).__name__}")
        if len(self._buffers) == _native.MAX_PROGRAM_BUFFERS:
            message = f"a program can have {len(self._buffers):,} buffers at most"
            raise Error(message, ErrorCode.OUT_OF_RANGE)
        try:
            self._check(name, space, donor)
            buffer = ProgramBuffer(
                name,
                kind,
                _SPACES[space],
                _bytes("size", size),
                _bytes("alignment", alignment),
                _time(lower),
                _time(upper),
                tuple(map(_gap, gaps)),
                None if offset is None else _bytes("offset", offset),
                None if donor is None else self._indices[donor],
            )
            if buffer.lower >= buffer.upper:
                fault = "empty" if buffer.lower == buffer.upper else "reversed"
                raise ValueError(f"its lifetime, [{buffer.lower}, {buffer.upper}), is {fault}")
            if buffer.alignment == 0:
                raise ValueError("its alignment is 0, but must be at least 1")
        except (ValueError, Error) as error:
            raise Error(f"buffer {quote(name)}: {error}", ErrorCode.INVALID_ARGUMENT) from None
        except TypeError as error:
            raise TypeError(f"buffer {quote(name)}: {error}") from None
        self._indices[name] = len(self._buffers)
        self._buffers.append(buffer)

    def _check(self, name: str, space: Space, donor: str | None) -> None:
        if not name or "\0" in name:
            raise ValueError("a name must not be empty or contain a NUL character")
        if name in self._indices:
            raise ValueError("it is a duplicate: an earlier buffer has that name")
        if space not in _SPACES:
            raise ValueError(f"its space is {space!r}, but must be 'device' or 'host'")
        if donor is not None and donor not in self._indices:
            raise ValueError(f"its donor, {donor!r}, has not been added")


def _size_of(code: Code) -> int:
    if isinstance(code, bytes | bytearray | memoryview):
        return memoryview(code).nbytes
    return _native.parse_size(code)


def _bytes(what: str, size: Size) -> int:
    count = size if type(size) is int else _native.parse_size(size)
    if not 0 <= count <= END:
        raise ValueError(f"its {what}, {count}, {'is negative' if count < 0 else 'overflows'}")
    return count


def _time(time: SupportsIndex) -> int:
    number = operator.index(time)
    if not BEGINNING <= number <= END:
        raise ValueError(f"the time {number} overflows 64 bits")
    return number


def _gap(fields: Gap | tuple[int, int]) -> Gap:
    lower, upper, offset, size = Gap(*fields)
    return Gap(
        _time(lower), _time(upper), _bytes("gap's offset", offset), _bytes("gap's size", size)
    )


def _limit(what: str, amount: float) -> int:
    """In C, 0 means the default. So a limit of 0 becomes 1, which also gives the first plan."""
    if not amount >= 0:
        raise Error(f"{what} must be a number that is not negative", ErrorCode.INVALID_ARGUMENT)
    return _NO_LIMIT if amount >= _NO_LIMIT else max(1, math.ceil(amount))
