"""Turns the tensors of a checkpoint into views on a device."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from memweir import _open
from memweir._account import Account
from memweir._device import Device
from memweir._display import html_table, printable
from memweir._native import Buffer
from memweir._progress import Progress, reporting
from memweir._safetensors.files import cannot_load, opened
from memweir._safetensors.header import Shard, Tensor
from memweir._safetensors.shards import read_shards
from memweir._statistics import MemorySource
from memweir._units import format_size
from memweir._view import View

_WINDOW_BYTES = 8 << 20


class Checkpoint(dict[str, View]):
    """A model's tensors by name, in the order of their bytes."""

    __module__ = "memweir"

    def __init__(self) -> None:
        super().__init__()
        self.metadata: dict[str, str] = {}
        """The text that the files carry beside the tensors."""

    @property
    def nbytes(self) -> int:
        return sum(view.nbytes for view in self.values())

    def _summary(self) -> str:
        return f"{len(self):,} tensor{'' if len(self) == 1 else 's'}, {format_size(self.nbytes)}"

    def __repr__(self) -> str:
        return f"<memweir.Checkpoint of {self._summary()}>"

    def _repr_html_(self) -> str:
        rows = [(name, v.dtype, str(v.shape), format_size(v.nbytes)) for name, v in self.items()]
        return html_table(self._summary(), ("name", "dtype", "shape", "size"), rows)


def load_safetensors(
    path: str | bytes | os.PathLike[str] | os.PathLike[bytes],
    device: Device | str = "host",
    *,
    tag: str | None = None,
    account: Account | None = None,
    progress: Progress = True,
) -> Checkpoint:
    """Load a .safetensors file, the index of a sharded checkpoint, or a folder that has either.

    On "host" each file is mapped in place, copy-on-write, until its last view is gone; it must not
    be shortened meanwhile. On other devices each tensor gets a buffer of its own, and is uploaded.
    That shows a bar in a terminal or a notebook, unless `progress` is False or a function to call
    with the bytes done and the total. `tag` is by default the name of each file.
    """
    shards = read_shards(Path(os.fsdecode(path)))
    pool = _open.resolve_device(device)
    checkpoint = Checkpoint()
    try:
        for shard in shards:
            checkpoint.metadata.update(shard.metadata)
            label = printable(shard.path.name) if tag is None else tag
            place = _map if pool.name == "host" else _allocate
            place(checkpoint, shard, pool, label, account)
        if pool.name != "host" and not _is_simulated(pool):
            with reporting(progress, f"Loading onto {pool.name}", checkpoint.nbytes) as report:
                _upload(checkpoint, shards, report)
    except BaseException:
        checkpoint.clear()  # Else the traceback would hold the memory, in a notebook for long.
        raise
    return checkpoint


def _is_simulated(device: Device) -> bool:
    return device.memory_stats().device_memory_source == MemorySource.SIMULATED


def _view(buffer: Buffer, tensor: Tensor, offset: int) -> View:
    return View(buffer, tensor.layout.dtype.name, tensor.layout.shape, offset=offset)


def _map(into: Checkpoint, shard: Shard, device: Device, tag: str, account: Account | None) -> None:
    with device.map_file(
        shard.path, size=shard.size, copy_on_write=True, tag=tag, account=account
    ) as file:
        with opened(shard.path) as now:
            shard.require_unchanged(os.fstat(now.fileno()))
        for tensor in shard.tensors:
            into[tensor.name] = _view(file, tensor, tensor.offset)


def _allocate(
    into: Checkpoint, shard: Shard, device: Device, tag: str, account: Account | None
) -> None:
    for tensor in shard.tensors:
        with device.allocate(tensor.layout.nbytes, tag=tag, account=account) as buffer:
            into[tensor.name] = _view(buffer, tensor, 0)


def _upload(into: Checkpoint, shards: Sequence[Shard], report: Callable[[int], object]) -> None:
    window = memoryview(bytearray(_WINDOW_BYTES))
    done = 0
    report(done)
    for shard in shards:
        with opened(shard.path) as file:
            shard.require_unchanged(os.fstat(file.fileno()))
            for tensor in shard.tensors:
                file.seek(tensor.offset)
                with into[tensor.name].buffer as buffer:
                    for offset in range(0, buffer.size, _WINDOW_BYTES):
                        piece = window[: buffer.size - offset]
                        if file.readinto(piece) < len(piece):
                            raise cannot_load(shard.path, "it was truncated while it was read")
                        buffer.upload(piece, offset)
                        done += len(piece)
                        report(done)
