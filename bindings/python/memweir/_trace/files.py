"""From a path to its bytes, unpacked and within limits."""

import gzip
import io
import os
import zlib
from collections.abc import Callable
from pathlib import Path

from memweir._trace.errors import TraceError
from memweir._units import format_size

# Deflate can reach 1,032, and the most repetitive snapshots stay under 300.
MAX_RATIO = 500

_ANY_RATIO_BYTES = 32 << 20
_CHUNK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def read_bytes(path: str, limit_for: Callable[[bytes], int]) -> bytes:
    """`limit_for` sees the start of the data. It gives the most to read, or raises."""
    try:
        with Path(path).open("rb") as file:
            if file.peek(2).startswith(_GZIP_MAGIC):
                return _unpack(path, file, limit_for)
            start = file.read(_CHUNK_BYTES)
            limit = limit_for(start)
            _check_size(path, os.fstat(file.fileno()).st_size, limit)
            return _read_rest(file, start, lambda size: _check_size(path, size, limit))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = f"the gzip data is damaged or cut short ({error}): copy or write the file again"
        raise TraceError(path, None, cause) from error
    except OSError as error:
        raise TraceError(path, None, f"cannot be read: {error.strerror}") from error


class _CountingReader(io.RawIOBase):
    """Knows how much has been read, even of a pipe."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self.count = 0

    def read(self, size: int = -1) -> bytes:
        chunk = self._file.read(size)
        self.count += len(chunk)
        return chunk


def _unpack(path: str, file: io.BufferedIOBase, limit_for: Callable[[bytes], int]) -> bytes:
    packed = _CountingReader(file)
    with gzip.GzipFile(fileobj=packed, mode="rb") as unpacked:
        start = unpacked.read(_CHUNK_BYTES)
        limit = limit_for(start)

        def check(size: int) -> None:
            _check_size(path, size, limit)
            if size > max(_ANY_RATIO_BYTES, MAX_RATIO * packed.count):
                cause = f"it unpacks to more than the limit of {MAX_RATIO} times its size"
                raise TraceError(path, None, f"{cause}: if you trust it, unpack it with gunzip")

        return _read_rest(unpacked, start, check)


def _read_rest(file: io.BufferedIOBase, chunk: bytes, check: Callable[[int], None]) -> bytes:
    data = io.BytesIO()
    while chunk:
        data.write(chunk)
        check(data.tell())
        chunk = file.read(_CHUNK_BYTES)
    return data.getvalue()


def _check_size(path: str, size: int, limit: int) -> None:
    if size > limit:
        cause = f"it holds more than the limit of {format_size(limit)}"
        raise TraceError(path, None, f"{cause}: use a part of it, or record fewer events")
