"""The values that a device reports. Each is a snapshot, and none holds any memory."""

import dataclasses
import enum
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from memweir._display import html_table, text_table
from memweir._units import format_size
from memweir._vulkan import VulkanHandles


def _show_value(name: str, value: object) -> str:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, int) and ("bytes" in name or name.endswith("size")):
        return format_size(value)
    return repr(value)


def _show_field(name: str, value: object) -> str:
    return f"{name}={_show_value(name, value)}"


def show_cell(name: str, value: object) -> str:
    """A field's value, for a table."""
    if value is None:
        return "-"
    return str(value) if isinstance(value, str) else _show_value(name, value)


@dataclass(frozen=True)
class Record:
    """Gives a dataclass a repr in which sizes have units, and tables for print and notebooks."""

    def _shown(self) -> dict[str, object]:
        shown = (field.name for field in dataclasses.fields(self) if field.repr)
        return {name: getattr(self, name) for name in shown}

    def _cells(self) -> dict[str, str]:
        return {name: show_cell(name, value) for name, value in self._shown().items()}

    def __repr__(self) -> str:
        fields = ", ".join(_show_field(name, value) for name, value in self._shown().items())
        return f"{type(self).__name__}({fields})"

    def __str__(self) -> str:
        return text_table(type(self).__name__, [*self._cells().items()])

    def _repr_html_(self) -> str:
        return html_table(type(self).__name__, (), [*self._cells().items()])


_RecordT = TypeVar("_RecordT", bound=Record)


class Records(list[_RecordT]):
    """A list that prints, and shows in a notebook, as one table."""

    def _rows(self) -> list[list[str]]:
        cells = [record._cells() for record in self]
        fullest = max(cells, key=len)
        names = list(fullest)
        return [names, *([each.get(name, "-") for name in names] for each in cells)]

    def __str__(self) -> str:
        return text_table(type(self[0]).__name__, self._rows()) if self else "[]"

    def _repr_html_(self) -> str | None:
        if not self:
            return None
        header, *rows = self._rows()
        return html_table(type(self[0]).__name__, header, rows)


class MemorySource(enum.IntEnum):
    """How a device's free and total bytes were obtained."""

    UNKNOWN = 0
    DRIVER = 1
    BUDGET = 2
    HEAP_ESTIMATE = 3
    SYSTEM = 4
    CGROUP = 5
    SIMULATED = 6


@dataclass(frozen=True, repr=False)
class MemoryStats(Record):
    """One consistent snapshot of a device: requested <= active <= reserved = active + cached."""

    device_free_bytes: int
    """Physical memory that nobody uses, in this pool or outside it."""
    device_total_bytes: int
    device_memory_source: MemorySource
    active_bytes: int
    """What cannot be given out: live as rounded, wrapped, freed but in use, or not released."""
    requested_bytes: int
    """What the live buffers asked for, wrapped ones included."""
    reserved_bytes: int
    """Physical bytes held, plus wrapped bytes."""
    cached_bytes: int
    peak_active_bytes: int
    peak_reserved_bytes: int
    peak_requested_bytes: int
    num_allocs: int
    num_frees: int
    num_oom: int
    """Requests that finally failed for lack of memory, budget refusals included."""
    num_inflight_park_waits: int
    """Requests whose caller waited for unfinished work."""
    wrapped_bytes: int
    """Mapped files and adopted memory. Part of active, and charged to no budget."""
    wrapped_allocs: int


@dataclass(frozen=True, repr=False)
class PjrtMemoryStats(Record):
    """A device's figures under PJRT's names, with None where PJRT would say "not set".

    The pool's reserved bytes are `pool_bytes`; PJRT's `bytes_reserved` is another thing.
    """

    bytes_in_use: int
    peak_bytes_in_use: int | None
    num_allocs: int | None
    largest_alloc_size: int | None
    bytes_limit: int | None
    bytes_reserved: int | None
    peak_bytes_reserved: int | None
    bytes_reservable_limit: int | None
    largest_free_block_bytes: int | None
    pool_bytes: int | None
    peak_pool_bytes: int | None
    peak_allocated_bytes: int | None


@dataclass(frozen=True, repr=False)
class AccountStats(Record):
    """The figures of an account, including the accounts below it."""

    path: str
    limit_bytes: int | None
    reserve_bytes: int
    active_bytes: int
    requested_bytes: int
    wrapped_bytes: int
    peak_active_bytes: int
    num_allocs: int
    num_frees: int
    num_oom: int


@dataclass(frozen=True, repr=False)
class HeapStats(Record):
    """One heap's share of a device's figures. Wrapped memory belongs to no heap."""

    name: str
    active_bytes: int
    requested_bytes: int
    reserved_bytes: int
    cached_bytes: int
    peak_active_bytes: int
    peak_reserved_bytes: int
    peak_requested_bytes: int
    num_allocs: int
    num_frees: int
    num_oom: int
    overflow_bytes: int
    asleep_bytes: int
    asleep: bool
    shareable: bool


@dataclass(frozen=True, repr=False)
class Residency(Record):
    """What of a device's memory lies elsewhere."""

    overflow_bytes: int
    """The host's memory that stands in for the device's. It is part of the reserved bytes."""
    peak_overflow_bytes: int
    asleep_bytes: int
    """What would be active if every heap were awake, but is not."""
    overflow_limit_bytes: int
    imported_bytes: int
    """Other processes' buffers. They are part of the wrapped bytes."""


@dataclass(frozen=True, repr=False)
class Holder(Record):
    """The live buffers that share an account (by its path) and a tag, unless they are asleep."""

    account: str | None
    tag: str | None
    requested_bytes: int
    num_buffers: int
    overflow_bytes: int = 0
    """So much of them lies in the host's memory."""

    def _shown(self) -> dict[str, object]:
        shown = super()._shown()
        if not self.overflow_bytes:
            del shown["overflow_bytes"]
        return shown


class AccountingSnapshot(NamedTuple):
    """The ledger of physical memory: what is held, and all releases that have been proven."""

    outstanding_bytes: int
    released_bytes: int

    def __repr__(self) -> str:
        fields = ", ".join(_show_field(name, value) for name, value in self._asdict().items())
        return f"AccountingSnapshot({fields})"

    def _repr_html_(self) -> str:
        rows = [(name, format_size(value)) for name, value in self._asdict().items()]
        return html_table("AccountingSnapshot", (), rows)


@dataclass(frozen=True, repr=False)
class DriverStats(Record):
    """What the pool has asked of the driver since the device was opened."""

    memory_calls: int
    """Calls that create, map, move, unmap or release memory."""
    maps: int
    """Pages mapped or moved, plus blocks allocated."""
    stream_waits: int
    dropped_log_records: int


@dataclass(frozen=True, repr=False)
class DeviceMemoryFailureReport(Record):
    """The requests that the device itself, and not a budget, could not serve."""

    device_ordinal: int
    callback_installed: bool
    callback_install_unavailable: bool
    allocation_failure_count: int
    total_failed_allocation_bytes: int
    largest_failed_allocation_bytes: int
    trim_retry_count: int
    pool_usage_observation_count: int
    last_failed_allocation_bytes: int
    last_pool_reserved_current_bytes: int
    last_pool_used_current_bytes: int

    def to_json(self) -> str:
        """One JSON object, with the keys in the order of the fields."""
        import json  # Most programs never need it, and `memweir run` starts with this module.

        return json.dumps(dataclasses.asdict(self))


@dataclass(frozen=True, repr=False)
class DeviceEntry(Record):
    """A device that the library knows."""

    name: str
    description: str
    available: bool
    reason: str | None
    """Why it is unavailable."""


@dataclass(frozen=True, repr=False)
class DeviceInfo(Record):
    """How an open device works."""

    name: str
    mode: Literal["pages", "blocks", "async"]
    fallback_reason: str | None
    """Why the pool went from pages to blocks."""
    host_accessible: bool
    granularity_bytes: int
    """The least physical memory that the pool obtains at once."""
    budget_bytes: int | None
    min_block_size: int = 0
    """This and the next three are as they were set, or 0."""
    max_block_size: int = 0
    max_block_count: int = 0
    nearest_multiple: int = 0
    vulkan: VulkanHandles | None = None
    """The caller's objects or Memweir's own, to make pipelines and submit work with."""


@dataclass(frozen=True, repr=False)
class Counts(Record):
    """Blocks and regions, without wrapped memory. In a pool of pages, each page is a block."""

    blocks: int
    block_bytes: int
    regions: int
    """Buffers that are live or in flight, but not empty ones or crops."""
    region_bytes: int


@dataclass(frozen=True, repr=False)
class Region(Record):
    """Where a buffer lies, with 0 for what the device lacks. It holds until the buffer is freed."""

    block: int
    """A VkDeviceMemory. Never map it yourself."""
    block_offset: int
    object: int
    """A VkBuffer."""
    object_offset: int
    device_address: int
    memory_type: int


@dataclass(frozen=True, repr=False)
class DestroyReport(Record):
    """The buffers that had not been freed when a device was destroyed."""

    live_buffers: int
    live_bytes: int
    """As requested."""
