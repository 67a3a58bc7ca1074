"""From a file to its text, whatever its compression and encoding."""

import codecs

from memweir._trace.errors import TraceError
from memweir._trace.files import read_bytes

MAX_BYTES = 512 << 20  # Some 20 million events.

_OTHER_FORMATS = {
    b"PK\x03\x04": "this is a ZIP archive or a workbook: unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "this is an Excel workbook: save the sheet as CSV",
    b"version https://git-lfs": "this is a Git LFS pointer: fetch the file with `git lfs pull`",
}
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: str, what: str = "trace") -> str:
    return decode_text(path, read_bytes(path, lambda start: MAX_BYTES), what)


def decode_text(path: str, data: bytes, what: str = "trace") -> str:
    for magic, cause in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise TraceError(path, None, cause)
    encoding = _wide_encoding(data)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            cause = f"the text is damaged or cut short: it is not valid {encoding.upper()}"
            raise TraceError(path, None, cause) from error
        # Some Windows code page. Cells are only compared, so it does not matter which.
        text = data.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise TraceError(path, line, f"found binary data, but a {what} is CSV text")
    # Joined files have marks in the middle too, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero that goes with each ASCII character.
    even, odd = data[0:16:2], data[1:16:2]
    if odd and all(even) and not any(odd):
        return "utf-16-le"
    if odd and all(odd) and not any(even):
        return "utf-16-be"
    return None
