from array import array
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias, TypeVar, final

from memweir._account import Account
from memweir._errors import Error
from memweir._heap import Heap
from memweir._layout import Shape
from memweir._mapping import Mapping
from memweir._plan.records import ProgramBuffer
from memweir._properties import Properties
from memweir._statistics import Region
from memweir._stream import AnyStream
from memweir._units import Size
from memweir._view import View
from memweir._vulkan import VulkanHandles

_Fields: TypeAlias = dict[str, Any]
_ViewT = TypeVar("_ViewT", bound=ViewBase)

API_MAJOR: int
VERSION: str

@final
class Buffer:
    """Memory of a device. It is freed when it is dropped."""

    @property
    def address(self) -> int:
        """The first byte's address; 0 if empty."""

    @property
    def size(self) -> int:
        """The bytes that were requested."""

    @property
    def max_size(self) -> int | None:
        """The most that it can be resized to, or None."""

    @property
    def overflow_bytes(self) -> int:
        """So much of its owner lies in the host's memory."""

    @property
    def asleep(self) -> bool:
        """Its heap is asleep."""

    def resize(self, nbytes: Size, *, timeout: float | None = None) -> None:
        """Grow or shrink in place, up to its max_size. Views stay valid, and stop it shrinking."""

    def share(self) -> bytes:
        """A token for Device.open_shared in another process. Its heap must be shareable."""

    def __copy__(self) -> NoReturn: ...
    def __deepcopy__(self, memo: object, /) -> NoReturn: ...
    @property
    def active_bytes(self) -> int:
        """The size as rounded."""

    @property
    def host_accessible(self) -> bool:
        """The address is a pointer that the CPU can use."""

    @property
    def mappable(self) -> bool:
        """It can have a view."""

    @property
    def region(self) -> Region:
        """Where it lies, in the driver's terms."""

    @property
    def owner(self) -> Buffer:
        """A crop's root, else the buffer itself."""

    @property
    def owner_offset(self) -> int:
        """Where it starts in its owner."""

    @property
    def read_only(self) -> bool:
        """Its views cannot be written."""

    @property
    def wrapped(self) -> bool:
        """It is a mapped file or adopted memory."""

    @property
    def freed(self) -> bool:
        """It was freed or detached."""

    def free(
        self,
        stream: AnyStream | None = None,
        *,
        point: int | None = None,
        after_all_work: bool = False,
    ) -> None:
        """Release a reference. The memory goes back with the last reference, view and crop."""

    def reclaim(
        self,
        stream: AnyStream | None = None,
        *,
        point: int | None = None,
        after_all_work: bool = False,
    ) -> None:
        """As free, but once the buffer ends its own VkBuffer is destroyed instead of cached."""

    def retain(self) -> Buffer:
        """Add a reference, which takes one more free. Returns the buffer."""

    def crop(self, offset: Size = 0, size: Size | None = None) -> Buffer:
        """A part of the buffer, by default to its end. It keeps the memory alive."""

    def view(
        self,
        dtype: object = "uint8",
        shape: Shape | None = None,
        *,
        offset: Size = 0,
        strides: Shape | None = None,
    ) -> View:
        """The bytes as a typed, shaped array. It keeps the memory alive."""

    def map(self) -> Mapping:
        """Begin a counted mapping. In a with statement it gives a memoryview, and unmaps."""

    def unmap(self) -> None:
        """Flush, and end one mapping."""

    def flush(self) -> None:
        """Let the device see the CPU's writes to mapped memory that is not coherent."""

    def invalidate(self) -> None:
        """Let the CPU see the device's writes to mapped memory that is not coherent."""

    def upload(self, source: Any, offset: Size = 0) -> None:
        """Copy all of a contiguous object into the buffer, mappable or not."""

    def download(self, offset: Size = 0, size: Size | None = None) -> bytes:
        """A copy of the buffer's bytes, by default to its end."""

    def download_into(self, target: Any, offset: Size = 0) -> None:
        """Fill a contiguous, writable object from the buffer."""

    def record_use(self, stream: AnyStream, /, *, wait: bool = False) -> None:
        """Declare that a further stream uses the buffer, so that reuse waits for it too."""

    def detach(self) -> int:
        """Give up ownership and return the address, which Device.free_address later frees."""

    @property
    def _device_identity(self) -> int: ...
    def __enter__(self) -> Buffer: ...
    def __exit__(self, *exception: object) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __release_buffer__(self, view: memoryview, /) -> None: ...

class ViewBase:
    def __new__(
        cls: type[_ViewT],
        buffer: Buffer,
        buffer_format: str,
        item_size: int,
        total_size: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        /,
    ) -> _ViewT: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class MeasurementHandle:
    def __init__(self, device: DeviceHandle, /) -> None: ...
    def read(self) -> _Fields: ...

class DeviceHandle:
    def __init__(
        self, name: str, settings: list[str], is_private: bool, vulkan: VulkanHandles | None, /
    ) -> None: ...
    def destroy(self) -> tuple[int, int]: ...
    def identity(self) -> int: ...
    def close(self) -> None: ...
    def set_budget(self, budget: Size | None, driver_heap: int | None, /) -> None: ...
    def trim(self, keep: Size | None, idle_only: bool, /) -> int: ...
    def announce_capture(self, ended: bool) -> None: ...
    def add_failure_handler(self, handler: Callable[[_Fields, int], bool], /) -> int: ...
    def add_log_sink(self, sink: Callable[[str, int, int, str | None], bool], /) -> int: ...

class StreamHandle:
    def __init__(
        self,
        device: DeviceHandle,
        wait: Callable[[int, float], int] | None,
        native: object,
        release: Callable[[], object] | None,
        in_order: bool,
        /,
    ) -> None: ...
    def close(self) -> None: ...
    def submit(self, point: int | None, /) -> int: ...
    def advance(self, point: int | None, /) -> None: ...
    def query(self) -> tuple[int, int, int]: ...

class AccountHandle:
    def __init__(
        self,
        device: DeviceHandle,
        parent: AccountHandle | None,
        name: str,
        limit: Size | None,
        reserve: Size,
        /,
    ) -> None: ...
    def close(self) -> None: ...
    def set_limit(self, limit: Size | None, /) -> None: ...

class HeapHandle:
    def __init__(self, device: DeviceHandle, name: str, shareable: bool, /) -> None: ...
    def sleep(self, keep: bool, timeout: float | None, /) -> None: ...
    def wake(self, timeout: float | None, /) -> None: ...
    def identity(self) -> int: ...
    def close(self) -> None: ...

class PropertiesHandle:
    def __init__(
        self, visibility: int, usage: int, caching: int, priority: int, properties: Properties, /
    ) -> None: ...

class Replay:
    def __init__(
        self,
        device: DeviceHandle,
        events: Iterable[tuple[int, int, int, int]],
        lag: int,
        verify: bool,
        /,
    ) -> None: ...
    def run_some(self) -> None: ...
    def finish_pass(self) -> int: ...
    def first_failure(self) -> tuple[int, _Fields] | None: ...
    def position(self) -> int: ...
    def verified_bytes(self) -> int: ...

def initialise(
    bundled_path: bytes, make_error: Callable[[int, str, _Fields | None], Error], /
) -> None: ...
def stop_callbacks() -> None: ...
def library_path() -> bytes: ...
def library_version() -> str: ...
def parse_size(size: Size, /) -> int: ...
def remove_hook(hook: int, /) -> None: ...
def allocate(
    device: DeviceHandle,
    size: Size,
    alignment: Size,
    stream: AnyStream | None,
    tag: str | None,
    account: Account | None,
    properties: Properties | None,
    heap: Heap | None,
    timeout: float | None,
    max_size: Size | None,
    /,
) -> Buffer: ...
def conform(
    device: DeviceHandle,
    size: Size,
    alignment: Size,
    properties: Properties | None,
    offset: Size,
    strict: bool,
    /,
) -> tuple[int, int, int]: ...
def default_config(name: str, is_private: bool, /) -> _Fields: ...
def driver_heaps(device: DeviceHandle, /) -> list[_Fields]: ...
def run_defragmentation_pass(
    device: DeviceHandle, max_bytes: int, /
) -> tuple[int, int, int, int]: ...
def free_address(
    device: DeviceHandle,
    address: int,
    stream: AnyStream | None,
    point: int | None,
    after_all_work: bool,
    /,
) -> None: ...
def share_until_opened(buffer: Buffer, /) -> bytes: ...
def open_shared(
    device: DeviceHandle,
    token: bytes,
    tag: str | None,
    account: Account | None,
    timeout: float | None,
    /,
) -> Buffer: ...
def map_file(
    device: DeviceHandle,
    path: bytes,
    offset: Size,
    size: Size | None,
    copy_on_write: bool,
    tag: str | None,
    account: Account | None,
    /,
) -> Buffer: ...
def adopt(
    device: DeviceHandle,
    view: memoryview,
    release: Callable[[], None],
    tag: str | None,
    account: Account | None,
    /,
) -> Buffer: ...
def to_dlpack(
    view: ViewBase,
    device: tuple[int, int],
    dtype: tuple[int, int, int],
    on_cpu: bool,
    versioned: bool,
    copy: bool,
    /,
) -> object: ...
def outlast_all_work(view: ViewBase, /) -> None: ...
def numpy_handler(
    device: DeviceHandle, account: Account | None, heap: Heap | None, tag: str | None, /
) -> object: ...
def set_numpy_handler(handler: object, /) -> object: ...
def set_default_numpy_handler(handler: object, /) -> None: ...
def limit_sigterm_handler() -> None: ...
def take_numpy_refusal() -> Error | None: ...
def list_devices() -> list[_Fields]: ...
def device_info(device: DeviceHandle, /) -> _Fields: ...
def memory_stats(device: DeviceHandle, counters_only: bool, /) -> _Fields: ...
def start_recording(
    device: DeviceHandle, path: bytes | None, max_events: int | None, stacks: bool, peak: bool
) -> None: ...
def stop_recording(device: DeviceHandle) -> None: ...
def snapshot(device: DeviceHandle) -> bytes: ...
def save_snapshot(device: DeviceHandle, path: bytes) -> None: ...
def residency(device: DeviceHandle, counters_only: bool, /) -> _Fields: ...
def reset_peaks(device: DeviceHandle, /) -> None: ...
def pjrt_memory_stats(device: DeviceHandle, /) -> _Fields: ...
def accounting(device: DeviceHandle, /) -> _Fields: ...
def counts(device: DeviceHandle, /) -> _Fields: ...
def driver_stats(device: DeviceHandle, /) -> _Fields: ...
def failure_report(device: DeviceHandle, /) -> _Fields: ...
def last_out_of_memory(device: DeviceHandle, /) -> _Fields | None: ...
def holders(device: DeviceHandle, /) -> list[_Fields]: ...
def heaps(device: DeviceHandle, /) -> list[_Fields]: ...
def heap_stats(heap: HeapHandle, /) -> _Fields: ...
def account_stats(account: AccountHandle, /) -> _Fields: ...

MAX_PROGRAM_BUFFERS: int

class OrderSearch:
    """For one thread at a time. A tensor is its size, its users, and whether it is an output."""

    def __init__(
        self, predecessors: list[list[int]], tensors: list[tuple[int, list[int], bool]], /
    ) -> None: ...
    def run_until(self, work: int, /) -> None: ...
    def best_order(self) -> list[int]: ...
    @property
    def finished(self) -> bool: ...
    @property
    def work(self) -> int: ...
    @property
    def best_peak(self) -> int: ...
    @property
    def bound(self) -> int: ...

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
