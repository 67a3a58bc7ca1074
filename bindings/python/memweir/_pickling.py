"""Sends a shareable buffer through pickle, and so through multiprocessing, with no copy."""

from collections.abc import Callable

from memweir import _native
from memweir._errors import Error, ErrorCode
from memweir._native import Buffer
from memweir._open import device
from memweir._view import device_names


def reduce_buffer(buffer: Buffer) -> tuple[Callable[[str, bytes], Buffer], tuple[str, bytes]]:
    """The pickle can be loaded once. It keeps the memory until then, or until this process ends."""
    try:
        token = _native.share_until_opened(buffer)
    except Error as error:
        if error.code != ErrorCode.FAILED_PRECONDITION:
            raise
        raise TypeError(f"cannot pickle a memweir.Buffer: {error}") from None
    return open_pickled, (device_names[buffer._device_identity], token)


def open_pickled(device_name: str, token: bytes) -> Buffer:
    return device(device_name).open_shared(token)
