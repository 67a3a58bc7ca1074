"""Constants and helpers that several test files use."""

import contextlib
import html.parser
import json
import os
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import pytest

import memweir

MIB = 1 << 20
GIB = 1 << 30
PROJECT = Path(__file__).parents[2]
EXAMPLE_TRACE = PROJECT / "examples/traces/bert_serve.csv.gz"
HANG_SECONDS = 120


def requested(device: memweir.Device) -> int:
    return device.memory_stats().requested_bytes


@contextlib.contextmanager
def refused(device: memweir.Device, code: str, match: str | None = None) -> Iterator[None]:
    """The block raises an error with this code, and leaves the counters as they were."""
    before = (device.counts(), requested(device))
    with pytest.raises(memweir.Error, match=match) as caught:
        yield
    assert caught.value.code.name == code
    assert (device.counts(), requested(device)) == before


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def write_safetensors(path: Path, header: object, data: bytes = b"") -> Path:
    """The header is not padded, and may be bytes that are no JSON."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


class Page(html.parser.HTMLParser):
    """The elements of some HTML, and the pieces of text that a reader would see."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.elements: set[str] = set()
        self.texts: list[str] = []
        self.feed(source)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.elements.add(tag)

    def handle_data(self, data: str) -> None:
        self.texts.append(data)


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
