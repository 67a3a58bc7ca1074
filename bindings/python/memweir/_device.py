"""A device: one pool of memory, with its figures."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from memweir import _native
from memweir._account import Account, OpenAccounts, unique_reservation_name
from memweir._blocks import DefragmentationReport, DriverHeap, defragment, read_driver_heaps
from memweir._display import html_table
from memweir._dtypes import to_dtype
from memweir._errors import Error, ErrorCode, OutOfMemoryDetails, details_from_native
from memweir._heap import Heap
from memweir._hooks import DeviceHooks, FailureHandler, Hook, LogSink, require_callable
from memweir._layout import Shape, make_layout
from memweir._measurement import Measurement
from memweir._native import Buffer
from memweir._properties import ConformedRequest, Properties
from memweir._statistics import (
    AccountingSnapshot,
    AccountStats,
    Counts,
    DestroyReport,
    DeviceInfo,
    DeviceMemoryFailureReport,
    DriverStats,
    HeapStats,
    Holder,
    MemorySource,
    MemoryStats,
    PjrtMemoryStats,
    Records,
    Residency,
    show_cell,
)
from memweir._stream import AnyStream, CudaStream, Stream, cuda_stream_handle
from memweir._units import Size, format_size
from memweir._view import View, device_names
from memweir._vulkan import VulkanHandles

_HOLDERS_SHOWN = 8
_TRUE_WORDS = ("1", "true", "on", "yes")


class Device:
    """A pool of memory, from `memweir.device` or `memweir.open_device`. It is thread-safe."""

    def __init__(self, handle: _native.DeviceHandle, *, shared: bool) -> None:
        self._handle = handle
        self._shared = shared
        self._hooks = DeviceHooks(handle)
        self._accounts = OpenAccounts()
        self._name = self.info().name
        device_names[handle.identity()] = self._name
        if os.environ.get("MEMWEIR_RECORD_STACKS", "").strip().lower() in _TRUE_WORDS:
            self.start_recording()

    @property
    def name(self) -> str:
        return self._name

    def info(self) -> DeviceInfo:
        """The pool's mode, granularity, budget and block settings, and its Vulkan objects."""
        fields = _native.device_info(self._handle)
        if fields["vulkan"] is not None:
            fields["vulkan"] = VulkanHandles(**fields["vulkan"])
        return DeviceInfo(**fields)

    def allocate(
        self,
        nbytes: Size,
        alignment: Size = 256,
        stream: AnyStream | None = None,
        tag: str | None = None,
        account: Account | None = None,
        properties: Properties | None = None,
        *,
        heap: Heap | None = None,
        timeout: float | None = None,
        max_size: Size | None = None,
    ) -> Buffer:
        """Get a buffer, whose bytes are not cleared.

        With a stream, that stream's work may use the buffer at once; without, anyone may. The tag
        names the holder in totals and errors. It may wait for memory that work still uses, for
        `timeout` seconds or else the device's `park_timeout_ms`; Ctrl-C ends that wait. Before
        raising `OutOfMemoryError`, it collects garbage and tries once more.

        `max_size` reserves addresses for `Buffer.resize` to grow into, and no memory.
        """
        return _native.allocate(
            self._handle,
            nbytes,
            alignment,
            stream,
            tag,
            account,
            properties,
            heap,
            timeout,
            max_size,
        )

    def empty(
        self,
        shape: Shape,
        dtype: object = "float32",
        *,
        stream: AnyStream | None = None,
        tag: str | None = None,
        account: Account | None = None,
        properties: Properties | None = None,
        heap: Heap | None = None,
    ) -> View:
        """A view of a new buffer that just fits it. As with `allocate`, it is not cleared."""
        layout = make_layout(to_dtype(dtype), shape)
        buffer = self.allocate(layout.nbytes, 256, stream, tag, account, properties, heap=heap)
        return buffer.view(dtype, layout.shape)

    def conform(
        self,
        nbytes: Size,
        alignment: Size = 256,
        *,
        properties: Properties | None = None,
        strict: bool = False,
    ) -> ConformedRequest:
        """The size and alignment that a request would get. Conforming them changes nothing.

        With `strict` it raises if the size is beyond the device's memory, its budget or its largest
        block, whatever is in use now.
        """
        fit = _native.conform(self._handle, nbytes, alignment, properties, 0, bool(strict))
        return ConformedRequest(*fit[:2])

    def conform_offset(
        self,
        offset: Size,
        nbytes: Size,
        alignment: Size = 256,
        *,
        properties: Properties | None = None,
        strict: bool = False,
    ) -> int:
        """The first offset in a block, from `offset` on, at which such a request could lie."""
        return _native.conform(self._handle, nbytes, alignment, properties, offset, bool(strict))[2]

    def free_address(
        self,
        address: int,
        stream: AnyStream | None = None,
        *,
        point: int | None = None,
        after_all_work: bool = False,
    ) -> None:
        """As `Buffer.free`, for the buffer that `allocate` placed at an address."""
        _native.free_address(self._handle, address, stream, point, after_all_work)

    def map_file(
        self,
        path: str | bytes | os.PathLike[str] | os.PathLike[bytes],
        offset: Size = 0,
        size: Size | None = None,
        *,
        copy_on_write: bool = False,
        tag: str | None = None,
        account: Account | None = None,
    ) -> Buffer:
        """Map a file, or a range of it, in place. It counts as wrapped, and against no budget.

        It is read-only unless `copy_on_write`. The file never changes, and must not be shortened
        while it is mapped. Where the driver will not take the mapping, and on a CUDA GPU with
        memory of its own, the bytes are uploaded into an ordinary buffer instead.
        """
        return _native.map_file(
            self._handle, os.fsencode(path), offset, size, bool(copy_on_write), tag, account
        )

    def open_shared(
        self,
        token: bytes | bytearray | memoryview,
        *,
        tag: str | None = None,
        account: Account | None = None,
        timeout: float | None = None,
    ) -> Buffer:
        """Open what another process has passed to `Buffer.share`: the same bytes, with no copy.

        It waits for the owner's earlier work, for `timeout` seconds at most. The buffer counts as
        wrapped, and stays valid if its owner frees it or ends.
        """
        if not isinstance(token, bytes | bytearray | memoryview):
            raise TypeError(f"token must be bytes from Buffer.share(), not {type(token).__name__}")
        return _native.open_shared(self._handle, bytes(token), tag, account, timeout)

    def adopt(
        self,
        source: Any,
        *,
        release: Callable[[], object] | None = None,
        tag: str | None = None,
        account: Account | None = None,
    ) -> Buffer:
        """Count the memory of any object with the buffer protocol as wrapped, without a copy.

        The object is held until the buffer is freed and its work has finished. Then `release` runs.
        """
        if release is not None:
            require_callable(release, "release")
        view = memoryview(source)

        def let_go() -> None:
            view.release()
            if release is not None:
                release()

        try:
            if not view.contiguous:
                raise Error(
                    "cannot adopt memory that is not contiguous", ErrorCode.INVALID_ARGUMENT
                )
            return _native.adopt(self._handle, view, let_go, tag, account)
        except (Error, TypeError):
            view.release()  # Else the traceback would keep the source locked.
            raise

    def create_stream(
        self,
        *,
        wait: Callable[[int, float], int] | None = None,
        native: int | CudaStream | None = None,
        release: Callable[[], object] | None = None,
        in_order: bool = False,
    ) -> Stream:
        """Make a timeline, which the caller advances as its work finishes.

        With `wait(point, timeout_seconds)` the pool can also ask. It blocks until the work reaches
        the point or the time is up, and returns the point reached. A timeout of 0 is a poll.

        On Vulkan, a stream without `wait` is a timeline semaphore that the pool reads by itself:
        the caller's `native`, or else a new one. `release` runs once the stream is closed and its
        work has finished; the caller's semaphore must last until then.

        On CUDA it is likewise the caller's stream or a new one, and takes work without `submit`. A
        framework's stream is kept alive; a raw handle must last until this one is closed.

        With `in_order` the caller promises a barrier before each new buffer's first use, and a
        Vulkan stream reuses its own frees at once, as a CUDA stream always does.
        """
        if wait is not None:
            require_callable(wait, "wait")
        if release is not None:
            require_callable(release, "release")
        if native is not None and not isinstance(native, int) and self._name.startswith("cuda"):
            release = _holding(native, release)
            native = cuda_stream_handle(native)
        return Stream(_native.StreamHandle(self._handle, wait, native, release, bool(in_order)))

    @contextmanager
    def announce_capture(self) -> Iterator[None]:
        """Go around a CUDA graph capture on a raw stream, so that nothing here invalidates it."""
        self._handle.announce_capture(False)
        try:
            yield
        finally:
            self._handle.announce_capture(True)

    def create_account(self, name: str, *, limit: Size | None = None, reserve: Size = 0) -> Account:
        """Make a named budget. `reserve` is room set aside now, which nobody else can take."""
        return Account(self, _native.AccountHandle(self._handle, None, name, limit, reserve))

    def reserve(self, nbytes: Size) -> Account:
        """Set room aside for several allocations, or raise `OutOfMemoryError` before the first.

        Allocate from the account that is returned. The room is kept until that is closed.
        """
        return self.create_account(unique_reservation_name(), reserve=nbytes)

    def create_heap(self, name: str, shareable: bool = False) -> Heap:
        """Make a heap, whose buffers lie in pages or blocks of their own.

        If it is `shareable`, other processes can open them: see `Buffer.share`.
        """
        return Heap(self, name, shareable)

    def heaps(self) -> list[HeapStats]:
        """The figures of each open heap, from any language. The first is named "default"."""
        return Records(HeapStats(**fields) for fields in _native.heaps(self._handle))

    def driver_heaps(self) -> list[DriverHeap]:
        """The figures of each heap of a Vulkan device, by index. Other devices have none."""
        return read_driver_heaps(self._handle)

    def set_budget(self, size: Size | None, *, driver_heap: int | None = None) -> None:
        """Limit reserved bytes, less wrapped and overflow, or lift the limit with None.

        With `driver_heap` it is a further limit, for that Vulkan heap alone.
        """
        self._handle.set_budget(size, driver_heap)

    def defragment(self, max_bytes: Size | None = None) -> DefragmentationReport:
        """Empty sparse Vulkan blocks by copying movable buffers, `max_bytes` of them at most.

        It waits for the work on their streams. Images stay, and so do buffers that have a view or a
        mapping. A moved buffer has a new `address` and `region`.
        """
        return defragment(self._handle, max_bytes)

    def trim(self, keep: Size | None = 0, *, idle_only: bool = False) -> int:
        """Give cached memory back until `keep` is reserved. Returns the bytes that were released.

        With `idle_only`, as much stays as was active at once since the last such trim. It first
        drops the objects of cached regions and merges free space; with `keep=None`, only that.
        """
        return self._handle.trim(keep, bool(idle_only))

    def collect(self) -> bool:
        """A full `trim`, which says whether anything was given back."""
        return self.trim() > 0

    def counts(self) -> Counts:
        """The blocks and the regions, and the bytes of each."""
        return Counts(**_native.counts(self._handle))

    def memory_stats(self, *, counters_only: bool = False) -> MemoryStats:
        """One consistent snapshot of the figures.

        With `counters_only` neither the driver nor any stream is asked. The `device_` fields are
        then zero, and frees whose work has finished unnoticed still count as active.
        """
        fields = _native.memory_stats(self._handle, bool(counters_only))
        fields["device_memory_source"] = MemorySource(fields["device_memory_source"])
        return MemoryStats(**fields)

    def residency(self, *, counters_only: bool = False) -> Residency:
        """How much overflows into the host's memory, is asleep, or is another process's."""
        return Residency(**_native.residency(self._handle, bool(counters_only)))

    def reset_peak_memory_stats(self) -> None:
        """Set each peak, the accounts' and heaps' too, to its current value."""
        _native.reset_peaks(self._handle)

    def measure(self, *, sample_resident: bool = False) -> Measurement:
        """For a `with` block: its own peak and growth, apart from the device's peaks.

        It shows the process's resident memory too. With `sample_resident` a thread watches that,
        and so also sees a passing peak that is below the process's earlier one.
        """
        return Measurement(self._handle, self._name, sample_resident=sample_resident)

    def account_stats(self) -> list[AccountStats]:
        """The figures of each open account that was made in Python, by path."""
        return Records(self._accounts.stats())

    def pjrt_memory_stats(self) -> PjrtMemoryStats:
        """The figures under PJRT's names."""
        return PjrtMemoryStats(**_native.pjrt_memory_stats(self._handle))

    def accounting_snapshot(self) -> AccountingSnapshot:
        """The ledger of physical bytes, as (outstanding, released)."""
        return AccountingSnapshot(**_native.accounting(self._handle))

    def driver_stats(self) -> DriverStats:
        """What the pool has asked of the driver."""
        return DriverStats(**_native.driver_stats(self._handle))

    def holders(self) -> list[Holder]:
        """The live buffers by account and tag, largest first."""
        return Records(Holder(**fields) for fields in _native.holders(self._handle))

    def tag_totals(self) -> dict[str | None, int]:
        """Requested bytes per tag over all accounts, largest first. None stands for no tag."""
        totals: Counter[str | None] = Counter()
        for holder in self.holders():
            totals[holder.tag] += holder.requested_bytes
        return dict(totals.most_common())

    def last_oom(self) -> OutOfMemoryDetails | None:
        """The latest request that failed for lack of memory, from any thread or language."""
        fields = _native.last_out_of_memory(self._handle)
        return None if fields is None else details_from_native(fields)

    def failure_report(self) -> DeviceMemoryFailureReport:
        """The requests that the device itself, and not a budget, could not serve."""
        return DeviceMemoryFailureReport(**_native.failure_report(self._handle))

    def start_recording(
        self,
        path: str | bytes | os.PathLike[str] | os.PathLike[bytes] | None = None,
        *,
        max_events: int | None = None,
        stacks: bool = True,
    ) -> None:
        """Keep the latest events, 250,000 by default, each allocation with its Python call stack.

        With a path, a snapshot is written there on an out-of-memory error, when the recording or
        the device ends, and at exit. A recording that is running keeps its events and its path.
        """
        encoded = None if path is None else os.fsencode(path)
        _native.start_recording(self._handle, encoded, max_events, bool(stacks), False)

    def stop_recording(self) -> None:
        """Write the recording's file if it has one, and drop its events."""
        _native.stop_recording(self._handle)

    def snapshot(self) -> bytes:
        """The pool's memory, buffers and recorded events, as a pickle in PyTorch's schema."""
        return _native.snapshot(self._handle)

    def save_snapshot(self, path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> None:
        """Write `snapshot()` to a file, which is replaced at once or not at all."""
        _native.save_snapshot(self._handle, os.fsencode(path))

    def add_failure_handler(self, handler: FailureHandler) -> Hook:
        """Call `handler(details, retries)` when a request is about to fail.

        It may free memory and return True to have the request tried again, 8 times at most. An
        exception in it goes to `sys.unraisablehook` and counts as False.
        """
        return self._hooks.add_failure_handler(handler)

    def add_log_sink(self, sink: LogSink) -> Hook:
        """Call `sink(record)` for each call to the driver.

        An exception in it goes to `sys.unraisablehook` and counts as a dropped record.
        """
        return self._hooks.add_log_sink(sink)

    def close(self) -> None:
        """Close a private device; its live buffers stay usable. A shared device stays open."""
        if not self._shared:
            self._handle.close()

    def destroy(self) -> DestroyReport:
        """End a private device now, with all its buffers, streams, accounts and hooks.

        It first waits for submitted work, for `park_timeout_ms` at most. It is refused, and changes
        nothing, if that times out, while a view of a buffer is alive, or while NumPy uses it.
        """
        report = DestroyReport(*self._handle.destroy())
        self._hooks.forget_all()
        return report

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        try:
            stats = self.memory_stats()
        except Error:
            return f"<memweir.Device {self._name!r}, closed>"
        return (
            f"<memweir.Device {self._name!r}, {'shared' if self._shared else 'private'}, "
            f"{format_size(stats.active_bytes)} active, "
            f"{format_size(stats.reserved_bytes)} reserved>"
        )

    def _repr_html_(self) -> str | None:
        try:
            stats, budget = self.memory_stats(), self.info().budget_bytes
            holders = Records(self.holders()[:_HOLDERS_SHOWN])
        except Error:
            return None
        figures = {
            "active": stats.active_bytes,
            "cached": stats.cached_bytes,
            "reserved": stats.reserved_bytes,
            "wrapped": stats.wrapped_bytes,
            "peak active": stats.peak_active_bytes,
            "budget": budget,
            "device free": stats.device_free_bytes,
            "device total": stats.device_total_bytes,
        }
        caption = f"{self._name} ({'shared' if self._shared else 'private'})"
        row = [show_cell("bytes", value) for value in figures.values()]
        return html_table(caption, [*figures], [row]) + (holders._repr_html_() or "")


def _holding(kept: object, release: Callable[[], object] | None) -> Callable[[], object]:
    def release_and_drop(_kept: object = kept) -> None:
        if release is not None:
            release()

    return release_and_drop
