"""The library's MW_Torch_* exports."""

import ctypes
import functools
from typing import Any

from memweir._errors import Error, ErrorCode
from memweir._library import library_path


class Figures(ctypes.Structure):
    """TorchFigures of capi/frameworks/torch_hooks.h."""

    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("memory_fraction", ctypes.c_double),
        ("captures", ctypes.c_uint64),
        ("live_bytes", ctypes.c_uint64),
        ("peak_live_bytes", ctypes.c_uint64),
        ("total_bytes", ctypes.c_uint64),
        ("num_allocs", ctypes.c_uint64),
        ("num_frees", ctypes.c_uint64),
        ("num_oom", ctypes.c_uint64),
        ("active_bytes", ctypes.c_uint64),
        ("peak_active_bytes", ctypes.c_uint64),
        ("reserved_bytes", ctypes.c_uint64),
        ("peak_reserved_bytes", ctypes.c_uint64),
    )


@functools.cache
def _function(name: str) -> Any:
    try:
        function = ctypes.CDLL(library_path())[f"MW_Torch_{name}"]
    except AttributeError:
        raise Error(
            f"{library_path()} has no MW_Torch_{name}: it is older than this package, or was not "
            "built with libstdc++, as PyTorch is",
            ErrorCode.UNIMPLEMENTED,
        ) from None
    function.restype = ctypes.c_bool
    return function


def address(name: str) -> int:
    """Of a hook, for PyTorch to call. Hooks throw C++ exceptions, so Python must not."""
    return ctypes.cast(_function(name), ctypes.c_void_p).value or 0


def read_figures(gpu: int) -> Figures | None:
    """None for a GPU that PyTorch has not used."""
    figures = Figures(struct_size=ctypes.sizeof(Figures))
    return figures if _function("ReadFigures")(gpu, ctypes.byref(figures)) else None


def reset_peaks(gpu: int) -> None:
    _function("ResetPeaks")(gpu)


def abandon_capture() -> None:
    _function("AbandonCapture")()


def answer_cache_info() -> bool:
    return bool(_function("AnswerCacheInfo")())
