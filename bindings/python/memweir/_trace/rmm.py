"""Reads the CSV log of RMM's logging resource adaptor."""

import re
from pathlib import PurePath

from memweir._trace.errors import TraceError, quote
from memweir._trace.history import FAIL, Allocation, Failure, History, HistoryBuilder, Source
from memweir._trace.plain_data import OnFraction
from memweir._trace.sites import EARLIER, UNKNOWN
from memweir._trace.sizes import read_size
from memweir._trace.table import Layout, Sheet

_LAYOUT = Layout(
    columns=("action", "pointer", "size", "stream", "time"),
    num_required=3,
    size_column="size",
    expected="an RMM log starts with the header Thread,Time,Action,Pointer,Size,Stream",
    aliases={},
)
_SIGN = re.compile(
    r'(?im)(^|[,;\t|])[ "]*pointer[ "]*([,;\t|\r]|$)'
    r"|action +pointer|^thread,time,|,(allocate|free),0x"
)
_ALIGNMENT = 256
_NULL = ("(nil)", "nullptr", "null")
# Older releases put a colon before the microseconds.
_TIME = re.compile(r"(\d\d?):(\d\d):(\d\d)(?:[.:,](\d{1,6}))?")
_DAY_US = 86_400_000_000
_DEVICE_IN_NAME = re.compile(r"\.dev(\d{1,4})\b")


def is_rmm_log(text: str) -> bool:
    start = text[:16384]
    return bool(_SIGN.search(start)) and not re.search(r"(?im)^(?=.*\bid\b).*\bbytes\b", start)


def read_rmm_log(path: str, text: str, on_progress: OnFraction) -> History:
    named = _DEVICE_IN_NAME.search(PurePath(path).name)
    history = History(path, Source.RMM, int(named[1]) if named else 0)
    text = _without_cut_line(text, history)
    builder = HistoryBuilder(history)
    sheet = Sheet(path, text, _LAYOUT)
    num_lines = text.count("\n") + text.count("\r") - text.count("\r\n") + 1
    for builder.line, (action, pointer, size, stream, time) in sheet.rows():
        builder.time_us = _read_time(time, builder.time_us)
        try:
            _add(builder, action.lower(), pointer, size, _read_stream(stream), sheet.delimiter)
        except ValueError as error:
            raise TraceError(path, builder.line, str(error)) from None
        if builder.line % 8192 == 0:
            on_progress(builder.line / num_lines)
    if not history.kinds:
        cause = "the log has a header but no allocations: flush it before the program ends"
        raise TraceError(path, None, cause)
    return builder.finish()


def _without_cut_line(text: str, history: History) -> str:
    """The log is buffered, so a program that dies leaves part of a line."""
    whole, _, last = text.rpartition("\n")
    before = whole[whole.rfind("\n") + 1 :]
    if "\r" in last or not last.strip() or last.count(",") >= before.count(","):
        return text
    history.notes.append("The log is cut short: its last line is incomplete, and is left out.")
    return whole + "\n"


def _add(
    builder: HistoryBuilder, action: str, pointer: str, cell: str, stream: int, delimiter: str
) -> None:
    if action not in ("allocate", "free", "allocate failure"):
        fault = f"unknown action {quote(action)}" if action else "the action is empty"
        raise ValueError(f"{fault}: expected allocate, free or allocate failure")
    size = read_size(cell, delimiter, "size")
    if action == "allocate failure":
        builder.add(FAIL, Failure(size, stream, UNKNOWN))
        return
    try:
        address = 0 if pointer.lower() in _NULL else int(pointer, 16)
    except ValueError:
        raise ValueError(f"the pointer {quote(pointer)} is not a hexadecimal address") from None
    if address == 0:
        return  # An allocation of no bytes.
    rounded = -(-size // _ALIGNMENT) * _ALIGNMENT
    if action == "allocate":
        builder.allocate(Allocation(address, size, rounded, stream, UNKNOWN))
        return
    if not builder.holds(address):
        builder.add_earlier(Allocation(address, size, rounded, stream, EARLIER), in_flight=False)
    builder.retire(address)


def _read_stream(cell: str) -> int:
    try:
        return 0 if not cell or cell.lower() in _NULL else int(cell, 16)
    except ValueError:
        return hash(cell)


def _read_time(cell: str, previous: int | None) -> int | None:
    """The log has only the time of day."""
    match = _TIME.search(cell)
    if not match:
        return previous
    seconds = (int(match[1]) * 60 + int(match[2])) * 60 + int(match[3])
    time_us = seconds * 1_000_000 + int((match[4] or "").ljust(6, "0"))
    if previous is not None:
        time_us += round((previous - time_us) / _DAY_US) * _DAY_US
    return time_us
