from array import array
from collections.abc import Callable
from typing import Any

from memweir._account import Account
from memweir._native import Buffer, DeviceHandle
from memweir._plan.records import ProgramBuffer
from memweir._properties import Properties
from memweir._stream import AnyStream
from memweir._units import Size

MAX_PROGRAM_BUFFERS: int

class ExecutableHandle:
    def __init__(
        self,
        buffers: tuple[ProgramBuffer, ...],
        code_size: Size,
        host_code_size: Size,
        capacity: Size | None,
        time_limit_ns: int,
        work_limit: int,
        stop: Callable[[], bool],
        /,
    ) -> None: ...
    def info(self, allocations: array[int], offsets: array[int], /) -> dict[str, Any]: ...
    def allocation(self, index: int, /) -> tuple[int, int, int, int, bool]: ...
    def stats(self) -> tuple[int, ...]: ...
    def load(
        self,
        table: list[Buffer | None],
        device: DeviceHandle,
        host_device: DeviceHandle | None,
        stream: AnyStream | None,
        tag: str | None,
        account: Account | None,
        properties: Properties | None,
        dry_run: bool,
        /,
    ) -> bool: ...
