"""Constants and helpers that several test files use."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import memweir

MIB = 1 << 20
GIB = 1 << 30
PROJECT = Path(__file__).parents[2]
EXAMPLE_TRACE = PROJECT / "examples/traces/bert_serve.csv.gz"
HANG_SECONDS = 120


def run_python(
    source: str, *, cwd: Path | None = None, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        timeout=HANG_SECONDS,
        check=False,
    )


def build_altered_library(directory: Path, fault: str) -> Path:
    """Compile altered_library.c, against the package's own header, with one of its faults."""
    library = directory / "libmemweir.so.1"
    source = Path(__file__).with_name("altered_library.c")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libmemweir.so.1", f"-I{memweir.include_dir()}"]
    defines = [f"-DFAULT={fault}", f'-DREAL_LIBRARY="{memweir.library_path()}"']
    subprocess.run(["cc", *flags, *defines, source, "-o", library, "-ldl"], check=True)
    return library
