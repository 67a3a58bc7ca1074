"""The committed facts, and the copy of the first header."""

import shutil
from pathlib import Path

from abi.rules import Facts, additions, breaks, minor_version

HERE = Path(__file__).parent
BASELINE = "baseline.txt"
FROZEN_HEADER = "frozen/memweir/memweir.h"


class BreakError(Exception):
    """The new facts do not keep the old ones."""


def read_baseline(folder: Path = HERE) -> dict[str, str]:
    lines = (folder / BASELINE).read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines if not line.startswith("#"))


def freeze(facts: Facts, header: Path, folder: Path = HERE, *, force: bool = False) -> list[str]:
    """Makes these facts the baseline, and gives the names of those that are new."""
    old = read_baseline(folder)
    if not force and (broken := breaks(old, facts)):
        raise BreakError("\n".join(broken))
    lines = "".join(f"{name}: {fact}\n" for name, fact in facts.items())
    (folder / BASELINE).write_text(
        f"# The C ABI on 64-bit Linux. Written by ./dev freeze-abi.\n{lines}"
    )
    # Later minor versions leave it alone: it is there to be old.
    if minor_version(facts) == 0:
        shutil.copyfile(header, folder / FROZEN_HEADER)
    return additions(old, facts)
