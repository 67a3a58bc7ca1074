"""Devices, accounts and heaps as Prometheus metrics. It needs `memweir[prometheus]`."""

from __future__ import annotations

import contextlib
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict

from memweir import _open
from memweir._device import Device
from memweir._errors import Error, ErrorCode

try:
    from prometheus_client import REGISTRY, CollectorRegistry, Metric
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "memweir.prometheus needs prometheus_client: pip install 'memweir[prometheus]'",
        name=missing.name,
    ) from missing

__all__ = ["Collector", "register"]

# Each metric's name after "memweir_", the field that it shows, and its help.
_DEVICE_METRICS = (
    ("requested_bytes", "requested_bytes", "What the live buffers asked for."),
    ("active_bytes", "active_bytes", "Memory that cannot be given out."),
    ("reserved_bytes", "reserved_bytes", "Physical memory held, plus wrapped memory."),
    ("cached_bytes", "cached_bytes", "Reserved less active."),
    ("wrapped_bytes", "wrapped_bytes", "Mapped files and adopted memory."),
    ("peak_requested_bytes", "peak_requested_bytes", "The most requested since the last reset."),
    ("peak_active_bytes", "peak_active_bytes", "The most active since the last reset."),
    ("peak_reserved_bytes", "peak_reserved_bytes", "The most reserved since the last reset."),
    ("overflow_bytes", "overflow_bytes", "The host's memory that stands in for the device's."),
    ("peak_overflow_bytes", "peak_overflow_bytes", "The most overflow since the last reset."),
    ("asleep_bytes", "asleep_bytes", "Buffers whose heaps are asleep."),
    ("imported_bytes", "imported_bytes", "Buffers that were opened from other processes."),
    (
        "budget_bytes",
        "budget_bytes",
        "The limit on reserved less wrapped and overflow, if there is one.",
    ),
    ("device_free_bytes", "device_free_bytes", "Physical memory that nobody uses."),
    ("device_total_bytes", "device_total_bytes", "The device's physical memory."),
    ("allocations_total", "num_allocs", "Successful allocations and adoptions."),
    ("frees_total", "num_frees", "Buffers that have ended."),
    ("out_of_memory_total", "num_oom", "Requests that failed for lack of memory."),
    ("park_waits_total", "num_inflight_park_waits", "Requests that waited for unfinished work."),
)
_ACCOUNT_METRICS = (
    ("account_requested_bytes", "requested_bytes", "Requested in an account and those below."),
    ("account_active_bytes", "active_bytes", "Active in an account and those below."),
    ("account_wrapped_bytes", "wrapped_bytes", "Wrapped in an account and those below."),
    ("account_peak_active_bytes", "peak_active_bytes", "An account's most since the last reset."),
    ("account_limit_bytes", "limit_bytes", "An account's limit, if it has one."),
    ("account_reserve_bytes", "reserve_bytes", "The room set aside for an account."),
    ("account_allocations_total", "num_allocs", "An account's successful allocations."),
    ("account_frees_total", "num_frees", "An account's buffers that have ended."),
    ("account_out_of_memory_total", "num_oom", "An account's requests that failed."),
)
_HEAP_METRICS = (
    ("heap_requested_bytes", "requested_bytes", "What a heap's live buffers asked for."),
    ("heap_active_bytes", "active_bytes", "A heap's memory that cannot be given out."),
    ("heap_reserved_bytes", "reserved_bytes", "Physical memory that a heap holds."),
    ("heap_peak_active_bytes", "peak_active_bytes", "A heap's most active since the last reset."),
    ("heap_allocations_total", "num_allocs", "A heap's successful allocations."),
    ("heap_frees_total", "num_frees", "A heap's buffers that have ended."),
    ("heap_out_of_memory_total", "num_oom", "A heap's requests that failed."),
)
_HOLDER_METRICS = (
    ("holder_requested_bytes", "requested_bytes", "Requested under one account and tag."),
    ("holder_overflow_bytes", "overflow_bytes", "Overflow under one account and tag."),
    ("holder_buffers", "num_buffers", "Live buffers under one account and tag."),
)
_LABEL_NAME = re.compile(r"(?!__|(device|account|tag)$)[a-zA-Z_][a-zA-Z0-9_]*")

_registered: weakref.WeakKeyDictionary[CollectorRegistry, Collector] = weakref.WeakKeyDictionary()


class Collector:
    """Reads the figures at each scrape, so it costs allocations nothing.

    `devices` are labelled with their names, or with the keys of a mapping. By default they are
    the shared devices that Python has opened by the time of the scrape. `labels`, such as a rank,
    go on every sample. Only the largest `max_holders` pairs of account and tag get a series.
    With `counters_only` a scrape asks neither the driver nor any stream, and so leaves out the
    device's free and total bytes.
    """

    def __init__(
        self,
        devices: Device | Iterable[Device] | Mapping[str, Device] | None = None,
        *,
        labels: Mapping[str, object] | None = None,
        max_holders: int = 32,
        counters_only: bool = False,
    ) -> None:
        self._devices = None if devices is None else _by_label(devices)
        self._labels = {name: str(value) for name, value in (labels or {}).items()}
        self._max_holders = max_holders
        self._counters_only = counters_only
        for name in self._labels:
            if not _LABEL_NAME.fullmatch(name):
                raise _invalid(f"{name!r} cannot name a label: it is taken, or no identifier")
        if max_holders < 0:
            raise _invalid("max_holders must not be negative")

    def describe(self) -> list[Metric]:
        return list(_empty_metrics().values())

    def collect(self) -> list[Metric]:
        metrics = _empty_metrics()
        devices = _by_label(_open.shared_devices()) if self._devices is None else self._devices
        for label, device in devices.items():
            try:
                samples = list(self._samples(device))
            except Error:  # A closed or lost device must not hide the others.
                continue
            for name, labels, value in samples:
                metrics[name].add_sample(
                    f"memweir_{name}", {**self._labels, "device": label, **labels}, value
                )
        return list(metrics.values())

    def _samples(self, device: Device) -> Iterator[tuple[str, dict[str, str], int]]:
        figures = asdict(device.memory_stats(counters_only=self._counters_only))
        figures.update(asdict(device.residency(counters_only=self._counters_only)))
        figures["budget_bytes"] = device.info().budget_bytes
        if self._counters_only:
            figures.update(device_free_bytes=None, device_total_bytes=None)
        sources: list[tuple[Iterable[tuple[str, str, str]], dict[str, str], dict[str, int | None]]]
        sources = [(_DEVICE_METRICS, {}, figures)]
        for account in device.account_stats():
            sources.append((_ACCOUNT_METRICS, {"account": account.path}, asdict(account)))
        # A label of the caller's own that is named "heap" would clash with these series.
        for heap in () if "heap" in self._labels else device.heaps():
            sources.append((_HEAP_METRICS, {"heap": heap.name}, asdict(heap)))
        for holder in device.holders()[: self._max_holders]:
            labels = {"account": holder.account or "", "tag": holder.tag or ""}
            sources.append((_HOLDER_METRICS, labels, asdict(holder)))
        for metrics, labels, fields in sources:
            for name, field, _ in metrics:
                if (value := fields[field]) is not None:
                    yield name, labels, value


def register(
    devices: Device | Iterable[Device] | Mapping[str, Device] | None = None,
    *,
    labels: Mapping[str, object] | None = None,
    max_holders: int = 32,
    counters_only: bool = False,
    registry: CollectorRegistry = REGISTRY,
) -> Collector:
    """Add a `Collector` to a registry, in place of the last one that this function put there."""
    collector = Collector(
        devices, labels=labels, max_holders=max_holders, counters_only=counters_only
    )
    # A notebook's cell may run twice, and a registry refuses the same names again.
    if (former := _registered.pop(registry, None)) is not None:
        with contextlib.suppress(KeyError):
            registry.unregister(former)
    registry.register(collector)
    _registered[registry] = collector
    return collector


def _empty_metrics() -> dict[str, Metric]:
    return {
        name: Metric(
            f"memweir_{name.removesuffix('_total')}",
            documentation,
            "counter" if name.endswith("_total") else "gauge",
        )
        for name, _, documentation in (
            *_DEVICE_METRICS,
            *_ACCOUNT_METRICS,
            *_HEAP_METRICS,
            *_HOLDER_METRICS,
        )
    }


def _by_label(devices: Device | Iterable[Device] | Mapping[str, Device]) -> dict[str, Device]:
    if isinstance(devices, Mapping):
        return {str(label): _open.resolve_device(device) for label, device in devices.items()}
    listed = [devices] if isinstance(devices, Device | str) else list(devices)
    labelled = {device.name: device for device in map(_open.resolve_device, listed)}
    if len(labelled) < len(listed):
        raise _invalid("two devices have the same name: pass a mapping from labels to devices")
    return labelled


def _invalid(message: str) -> Error:
    return Error(message, ErrorCode.INVALID_ARGUMENT)
