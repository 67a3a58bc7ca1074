"""Memweir: a device-memory runtime that wastes almost nothing and can say where every byte is."""

from memweir._account import Account
from memweir._device import Device
from memweir._errors import Error, ErrorCode, OomCause, OutOfMemoryDetails, OutOfMemoryError
from memweir._hooks import Hook, LogRecord
from memweir._library import __version__, include_dir, library_path, library_version, parse_size
from memweir._mapping import Mapping
from memweir._native import Buffer
from memweir._open import device, devices, open_device
from memweir._plan import *  # noqa: F403
from memweir._properties import ConformedRequest, Properties
from memweir._statistics import (
    AccountingSnapshot,
    AccountStats,
    Counts,
    DestroyReport,
    DeviceEntry,
    DeviceInfo,
    DeviceMemoryFailureReport,
    DriverStats,
    Holder,
    MemorySource,
    MemoryStats,
    PjrtMemoryStats,
    Region,
)
from memweir._stream import Stream
from memweir._units import format_size
from memweir._vulkan import VulkanHandles

__all__ = [
    "Account",
    "AccountStats",
    "AccountingSnapshot",
    "Buffer",
    "ConformedRequest",
    "Counts",
    "DestroyReport",
    "Device",
    "DeviceEntry",
    "DeviceInfo",
    "DeviceMemoryFailureReport",
    "DriverStats",
    "Error",
    "ErrorCode",
    "Holder",
    "Hook",
    "LogRecord",
    "Mapping",
    "MemorySource",
    "MemoryStats",
    "OomCause",
    "OutOfMemoryDetails",
    "OutOfMemoryError",
    "PjrtMemoryStats",
    "Properties",
    "Region",
    "Stream",
    "VulkanHandles",
    "__version__",
    "device",
    "devices",
    "format_size",
    "include_dir",
    "library_path",
    "library_version",
    "open_device",
    "parse_size",
]
