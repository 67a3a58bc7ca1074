"""Finding and opening devices."""

import operator
import os
from collections.abc import Callable
from typing import SupportsIndex, TypeAlias

from memweir import _native
from memweir._device import Device
from memweir._statistics import DeviceEntry, Records
from memweir._vulkan import VulkanHandles

Setting: TypeAlias = SupportsIndex | str | os.PathLike[str] | None

_shared_devices: dict[int, Device] = {}
_followers: list[Callable[[Device], None]] = []


def devices() -> list[DeviceEntry]:
    """The devices that the library knows, and why any is unavailable. It opens none."""
    return Records(DeviceEntry(**fields) for fields in _native.list_devices())


def device(name: str, **settings: Setting) -> Device:
    """The pool that the whole process shares, in every language. It stays open until exit.

    The settings are those of `open_device`. They come from the first opening, else from MEMWEIR_*
    variables, and to contradict them later is an error.
    """
    # Opened each time: only the library can check the settings, and say which device is meant.
    handle = _native.DeviceHandle(name, _spell_settings(settings), False, None)
    if known := _shared_devices.get(handle.identity()):
        return known
    made = Device(handle, shared=True)
    first = _shared_devices.setdefault(handle.identity(), made)
    if first is made:
        for follow in _followers:
            follow(made)
    return first


def open_device(name: str, *, vulkan: VulkanHandles | None = None, **settings: Setting) -> Device:
    """A pool of the caller's own, which takes only recording and checking from the environment.

    The settings are `budget`, `mode`, `park_timeout_ms`, `idle_release_ms`, `track_failures`,
    `min_block_size`, `max_block_size`, `max_block_count`, `nearest_multiple`, `record`,
    `record_events` and `check`; on the host also `huge_pages`; on simulated devices also
    `capacity`, `granularity` and `outside`; on "cuda:N" also `peer_access`; on GPUs also `overflow`
    and `warn_overflow`. None means the default.

    With `vulkan`, a pool named "vulkan:N" works on the caller's own Vulkan objects.
    """
    if vulkan is not None and not isinstance(vulkan, VulkanHandles):
        raise TypeError(f"vulkan must be a memweir.VulkanHandles, not {type(vulkan).__name__}")
    return Device(_native.DeviceHandle(name, _spell_settings(settings), True, vulkan), shared=False)


def resolve_device(given: Device | str) -> Device:
    """A device as it is, or the shared device of that name."""
    if not isinstance(given, Device | str):
        raise TypeError(f"device must be a memweir.Device or a name, not {type(given).__name__}")
    return device(given) if isinstance(given, str) else given


def shared_devices() -> list[Device]:
    """Those that Python has opened so far."""
    return list(_shared_devices.values())


def follow_shared_devices(follow: Callable[[Device], None]) -> None:
    """Call `follow` with each that Python has opened, and with each that it opens later."""
    _followers.append(follow)
    for each in shared_devices():
        follow(each)


def _spell_settings(settings: dict[str, Setting]) -> list[str]:
    return [f"{key}={_spell(key, value)}" for key, value in settings.items() if value is not None]


def _spell(key: str, value: SupportsIndex | str | os.PathLike[str]) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    try:
        return str(operator.index(value))
    except TypeError:
        raise TypeError(
            f"{key} must be an integer, a bool or text, not {type(value).__name__}"
        ) from None
