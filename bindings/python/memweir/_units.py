"""Sizes as people read them."""

from typing import SupportsIndex, TypeAlias

Size: TypeAlias = SupportsIndex | str

_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def format_size(nbytes: int) -> str:
    """A size in binary units, as "300 B", "2 MiB" or "1.52 GiB"."""
    amount, unit = float(nbytes), "B"
    for larger in _UNITS:
        if round(abs(amount), 2) < 1024:
            break
        amount, unit = amount / 1024, larger
    return f"{round(amount, 2):g} {unit}"
