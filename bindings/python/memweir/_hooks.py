"""Failure handlers and log sinks."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from memweir import _native
from memweir._errors import OutOfMemoryDetails, details_from_native
from memweir._statistics import Record


@dataclass(frozen=True, repr=False)
class LogRecord(Record):
    """One call of the pool to the driver."""

    operation: str
    address: int
    """0 where the operation has none."""
    size: int
    failure: str | None


FailureHandler: TypeAlias = Callable[[OutOfMemoryDetails, int], object]
LogSink: TypeAlias = Callable[[LogRecord], object]
_Callback: TypeAlias = Callable[..., bool]


class Hook:
    """A failure handler or a log sink on a device. It stays until removed, even if dropped."""

    def __init__(self, handle: int, callback: _Callback, installed: set[_Callback]) -> None:
        self._handle = handle
        self._callback = weakref.ref(callback)
        self._installed = installed

    def remove(self) -> None:
        """Take it off the device. A call under way on another thread may still finish."""
        callback = self._callback()
        if callback is not None:
            self._installed.discard(callback)
        _native.remove_hook(self._handle)

    def __enter__(self) -> Hook:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        state = "installed" if self._callback() in self._installed else "removed"
        return f"<memweir.Hook, {state}>"


class DeviceHooks:
    """Owns the callbacks of one device.

    The library gets only weak references. A handler usually refers to its device, and the garbage
    collector could never free a cycle that ran through the library.
    """

    def __init__(self, device: _native.DeviceHandle) -> None:
        self._device = device
        self._installed: set[_Callback] = set()

    def add_failure_handler(self, handler: FailureHandler) -> Hook:
        def on_failure(fields: dict[str, Any], retries: int) -> bool:
            return bool(handler(details_from_native(fields), retries))

        require_callable(handler, "the handler")
        return self._install(self._device.add_failure_handler, on_failure)

    def add_log_sink(self, sink: LogSink) -> Hook:
        def on_record(operation: str, address: int, size: int, failure: str | None) -> bool:
            sink(LogRecord(operation, address, size, failure))
            return True

        require_callable(sink, "the sink")
        return self._install(self._device.add_log_sink, on_record)

    def forget_all(self) -> None:
        """Drop the callbacks of a device that was destroyed."""
        self._installed.clear()

    def _install(self, add: Callable[[_Callback], int], callback: _Callback) -> Hook:
        weak_callback = weakref.ref(callback)

        def call_hook(*arguments: object) -> bool:
            target = weak_callback()
            return target is not None and target(*arguments)

        handle = add(call_hook)
        self._installed.add(callback)
        return Hook(handle, callback, self._installed)


def require_callable(value: object, name: str) -> None:
    """Fail now, where the mistake is, and not later inside the library."""
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")
