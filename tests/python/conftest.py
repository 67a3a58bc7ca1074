import gc
import sys
from collections.abc import Iterator

import pytest

import memweir


@pytest.fixture
def host() -> Iterator[memweir.Device]:
    with memweir.open_device("host") as device:
        yield device


@pytest.fixture
def sim() -> Iterator[memweir.Device]:
    """Small, and quick to give up on memory in flight."""
    with memweir.open_device("sim", capacity="1GiB", park_timeout_ms=10) as device:
        yield device


@pytest.fixture
def no_automatic_collection() -> Iterator[None]:
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def unraisable(monkeypatch: pytest.MonkeyPatch) -> list[BaseException]:
    """The exceptions that reach sys.unraisablehook."""
    seen: list[BaseException] = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_value))
    return seen
