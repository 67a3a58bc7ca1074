"""Reads and checks the header of one file: its length, then JSON, then the tensors' bytes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeGuard

from memweir._dtypes import DTYPES
from memweir._errors import Error
from memweir._layout import Layout, make_layout
from memweir._safetensors.files import (
    LARGEST_JSON,
    MalformedError,
    cannot_load,
    opened,
    parse_object,
    quote,
    refuse_other_formats,
)

_LENGTH_BYTES = 8
_DTYPES = {dtype.safetensors: dtype for dtype in DTYPES.values() if dtype.safetensors}


@dataclass(frozen=True)
class Tensor:
    name: str
    layout: Layout
    offset: int
    """From the start of the file."""

    @property
    def end(self) -> int:
        return self.offset + self.layout.nbytes


@dataclass(frozen=True)
class Shard:
    path: Path
    size: int
    tensors: list[Tensor]
    """In the order of their bytes."""
    metadata: dict[str, str]
    version: tuple[int, ...]

    def require_unchanged(self, status: os.stat_result) -> None:
        """For the file that is now at its path."""
        if _version(status) != self.version:
            raise cannot_load(self.path, "it was replaced or changed while it was loaded")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def read_shard(path: Path) -> Shard:
    with opened(path) as file:
        status = os.fstat(file.fileno())
        size = status.st_size
        text = _read_header(file, size)
        fields = parse_object(text, "its header")
        metadata = _check_metadata(fields.pop("__metadata__", None))
        start = _LENGTH_BYTES + len(text)
        tensors = [_to_tensor(name, entry, start) for name, entry in fields.items()]
        tensors.sort(key=lambda tensor: (tensor.offset, tensor.end))
        _check_coverage(tensors, start, size)
        return Shard(path, size, tensors, metadata, _version(status))


def _read_header(file: BinaryIO, size: int) -> bytes:
    start = file.read(64)
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if size >= _LENGTH_BYTES and length <= min(LARGEST_JSON, size - _LENGTH_BYTES):
        file.seek(_LENGTH_BYTES)
        return file.read(length)
    refuse_other_formats(start)
    if size < _LENGTH_BYTES:
        raise MalformedError(f"it is empty or truncated: it has only {size} bytes")
    if length > LARGEST_JSON:
        raise MalformedError(
            f"its header is too large: {length:,} bytes, of {LARGEST_JSON:,} at most. "
            "Is it a safetensors file?"
        )
    raise MalformedError(f"it is truncated: its header takes {length:,} bytes, the file {size:,}")


def _check_metadata(metadata: object) -> dict[str, str]:
    if metadata is None:
        return {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise MalformedError("its __metadata__ does not map text to text")
    return metadata


def _to_tensor(name: str, entry: object, start: int) -> Tensor:
    def malformed(why: str) -> MalformedError:
        return MalformedError(f"tensor {quote(name)}: {why}")

    if not isinstance(entry, dict) or not {"dtype", "shape", "data_offsets"} <= entry.keys():
        raise malformed("it needs a dtype, a shape and data_offsets")
    dtype_name, shape, offsets = entry["dtype"], entry["shape"], entry["data_offsets"]
    if not isinstance(dtype_name, str) or dtype_name not in _DTYPES:
        raise malformed(f"unknown dtype {quote(dtype_name)}; known are {', '.join(_DTYPES)}")
    if not _are_counts(shape):
        raise malformed(f"the shape {quote(shape)} is not a list of 64-bit counts")
    if not _are_counts(offsets) or len(offsets) != 2 or offsets[0] > offsets[1]:
        raise malformed(f"the data_offsets {quote(offsets)} are not a start and an end")
    dtype = _DTYPES[dtype_name]
    elements = shape
    if dtype.lanes > 1:
        if not shape or shape[-1] % dtype.lanes:
            raise malformed(f"the rows of {dtype_name} {quote(shape)} are not whole bytes")
        elements = [*shape[:-1], shape[-1] // dtype.lanes]
    try:
        layout = make_layout(dtype, elements)
    except Error as error:
        raise malformed(str(error)) from None
    if layout.nbytes != offsets[1] - offsets[0]:
        raise malformed(
            f"the shape {quote(shape)} of {dtype_name} needs {layout.nbytes:,} bytes, "
            f"but its data_offsets give {offsets[1] - offsets[0]:,}"
        )
    return Tensor(name, layout, start + offsets[0])


def _are_counts(value: object) -> TypeGuard[list[int]]:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 2**64 for n in value)


def _check_coverage(tensors: list[Tensor], start: int, size: int) -> None:
    """The format allows no byte that is shared, or that belongs to no tensor."""
    for tensor in reversed(tensors):
        if tensor.end > size:
            raise MalformedError(
                f"it is truncated, or its offsets pass the end: tensor {quote(tensor.name)} ends "
                f"at byte {tensor.end:,}, the file at {size:,}"
            )
    end, previous = start, ""
    for tensor in tensors:
        if tensor.offset < end:
            raise MalformedError(f"the tensors {quote(previous)} and {quote(tensor.name)} overlap")
        if tensor.offset > end:
            raise MalformedError(
                f"{tensor.offset - end:,} bytes before tensor {quote(tensor.name)} belong to none"
            )
        end, previous = tensor.end, tensor.name
    if end < size:
        raise MalformedError(f"{size - end:,} bytes at its end belong to no tensor")
