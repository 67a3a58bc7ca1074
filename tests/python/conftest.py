import gc
import os
import sys
from collections.abc import Iterator

import pytest

import memweir

os.environ["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"


@pytest.fixture(autouse=True)
def no_validation_message(capfd: pytest.CaptureFixture[str]) -> Iterator[None]:
    """Vulkan's validation layer writes to standard output. This is the last fixture to end."""
    yield
    output = capfd.readouterr().out
    assert "Validation" not in output, output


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
def vulkan() -> Iterator[memweir.Device]:
    with memweir.open_device("vulkan:0", park_timeout_ms=10) as device:
        yield device


@pytest.fixture(params=["host", "sim", "sim-blocks", "vulkan:0"])
def device_name(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def any_device(device_name: str) -> Iterator[memweir.Device]:
    with memweir.open_device(device_name, park_timeout_ms=10) as device:
        yield device


@pytest.fixture(params=["host", "vulkan:0"])
def real_device(request: pytest.FixtureRequest) -> Iterator[memweir.Device]:
    """One whose memory holds bytes."""
    with memweir.open_device(request.param) as device:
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
