"""Loads the shared library, and says where it and its header are."""

import atexit
import os
from pathlib import Path

from memweir import _native
from memweir._errors import error_from_native
from memweir._units import Size

__version__: str = _native.VERSION

# Beside the extension and not beside this file: in an editable install they are apart.
_INSTALLED = Path(_native.__file__).parent

_native.initialise(
    os.fsencode(_INSTALLED / "lib" / f"libmemweir.so.{_native.API_MAJOR}"), error_from_native
)
atexit.register(_native.stop_callbacks)


def library_path() -> str:
    """The library in use: a copy that the process had loaded already, else this package's."""
    return os.fsdecode(_native.library_path())


def library_version() -> str:
    """The version of the library in use, as "0.1.0"."""
    return _native.library_version()


def include_dir() -> str:
    """The directory to give a C compiler for `#include <memweir/memweir.h>`."""
    return str(_INSTALLED / "include")


def parse_size(size: Size) -> int:
    """The bytes in 4096, "64 KiB", "1.5GiB", "2GB" (decimal) or "512M" (binary)."""
    return _native.parse_size(size)
