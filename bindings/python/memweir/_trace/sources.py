"""From a file or a folder of ranks, in any format, to histories."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from memweir._trace import plain_data, text
from memweir._trace.errors import TraceError
from memweir._trace.events import Trace, parse_trace
from memweir._trace.files import read_bytes
from memweir._trace.formats import HOW_TO_RECORD, Format, detect_format
from memweir._trace.history import History
from memweir._trace.plain_data import OnFraction, load_json
from memweir._trace.rmm import is_rmm_log, read_rmm_log
from memweir._trace.snapshot import read_snapshot
from memweir._trace.unpickle import unpickle

# A history for each device; or a trace, which can be replayed as it is.
Contents: TypeAlias = Sequence[History | Trace]

_RANK_FILE = re.compile(r"(?i)(\.(pickle|pkl|json|csv)|\.dev\d+(\.\w+)?|snapshot[^.]*)(\.gz)?$")
_PARSING_SHARE = 0.6


def _find_files(path: str) -> list[list[str]]:
    """The file itself; or a folder's ranks, in order, and then those of the folders inside it."""
    if not os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises for some paths.
        return [[path]]
    depths: list[list[str]] = []
    for pattern in ("*", "*/*"):
        try:
            found = [
                str(each)
                for each in Path(path).glob(pattern)
                if _RANK_FILE.search(each.name) and not each.name.startswith(".") and each.is_file()
            ]
        except OSError as error:
            if depths:
                break
            raise TraceError(path, None, f"cannot be read: {error.strerror}") from error
        if found:
            found.sort(key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(12), name))
            depths.append(found)
    if not depths:
        cause = "the folder has no .pickle, .pkl, .json, .csv or .devN file: name the file itself"
        raise TraceError(path, None, cause)
    return depths


def read_file(path: str, on_progress: OnFraction) -> Contents:
    """Raises `TraceError`."""

    def limit_for(start: bytes) -> int:
        return text.MAX_BYTES if detect_format(path, start) is Format.CSV else plain_data.MAX_BYTES

    try:
        return read_data(path, read_bytes(path, limit_for), on_progress)
    except MemoryError:
        cause = "this machine has too little memory to read it: record fewer events"
        raise TraceError(path, None, cause) from None


def read_data(path: str, data: bytes, on_progress: OnFraction) -> Contents:
    kind = detect_format(path, data[:4096])
    if kind is Format.CSV:
        return [_read_table(path, data, on_progress)]
    try:
        load = unpickle if kind is Format.PICKLE else load_json
        plain = load(data, lambda done: on_progress(done * _PARSING_SHARE))
    except ValueError as error:
        raise TraceError(path, None, str(error)) from None
    return read_plain_data(
        path,
        plain,
        len(data),
        lambda done: on_progress(_PARSING_SHARE + done * (1 - _PARSING_SHARE)),
    )


def read_plain_data(
    path: str, plain: object, most_entries: int | None, on_progress: OnFraction
) -> list[History]:
    try:
        return list(read_snapshot(path, plain, most_entries, on_progress))
    except ValueError as error:
        raise TraceError(path, None, str(error)) from None


def _read_table(path: str, data: bytes, on_progress: OnFraction) -> History | Trace:
    try:
        content = text.decode_text(path, data)
        if is_rmm_log(content):
            return read_rmm_log(path, content, on_progress)
        return parse_trace(path, content)
    except TraceError as error:
        if error.line == 1 and error.cause.startswith(("found no header; a trace", "found binary")):
            cause = f"{error.cause}. Nor is it a memory snapshot or an RMM log. {HOW_TO_RECORD}"
            raise TraceError(path, 1, cause) from None
        raise


class Ranks:
    """The devices of a file or folder, read one file at a time."""

    def __init__(self, path: str) -> None:
        self.path = path
        depths = _find_files(path)
        self.files = [file for files in depths for file in files]
        self._num_nearest = len(depths[0])
        self.sizes = [max(_size(each), 1) for each in self.files]
        self.skipped: list[str] = []
        """Why each file that could not be read was not. One killed rank must not hide the rest."""

    def read(self, on_progress: OnFraction) -> Iterator[tuple[Contents, OnFraction]]:
        """Gives each file's histories, and a function for the progress of the work on them."""
        total, before = sum(self.sizes), 0
        errors: list[TraceError] = []
        for number, (file, size) in enumerate(zip(self.files, self.sizes, strict=True)):
            if number == self._num_nearest and len(errors) < number:
                return  # The folders inside count only if nothing beside them could be read.

            def part(first: float, before: int = before, size: int = size) -> OnFraction:
                return lambda done: on_progress((before + size * (first + done / 2)) / total)

            try:
                histories = read_file(file, part(0))
            except TraceError as error:
                errors.append(error)
                self.skipped.append(str(error))
            else:
                yield histories, part(0.5)
            before += size
        if len(errors) == len(self.files):
            raise errors[self._num_nearest % len(errors)]  # The deepest are the likely ranks.


def no_such_device(path: str, wanted: int | None, present: Iterable[int]) -> TraceError:
    listed = ", ".join(map(str, sorted(present)))
    return TraceError(path, None, f"it has no device {wanted}: choose from {listed}")


def _size(path: str) -> int:
    try:
        return Path(path).stat().st_size
    except (OSError, ValueError):
        return 0
