from collections.abc import Callable, Generator, Iterator
from typing import Any

import cuda_driver
import pytest
from pools import MODES, Lane, open_pool

import memweir


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped and cuda_driver.REAL_GPU:
        report.outcome = "failed"
    return report


@pytest.fixture
def gpu() -> Iterator[cuda_driver.Gpu]:
    """Also makes the first GPU's context current."""
    with cuda_driver.current():
        made = cuda_driver.Gpu()
        yield made
        made.close()
    assert cuda_driver.take_violations() == ""


@pytest.fixture
def new_pool(gpu: cuda_driver.Gpu) -> Iterator[Callable[..., memweir.Device]]:
    pools: list[memweir.Device] = []

    def make(kind: str, **settings: Any) -> memweir.Device:
        pools.append(open_pool(kind, **settings))
        return pools[-1]

    yield make
    gpu.settle()
    for pool in pools:
        pool.close()


@pytest.fixture(params=MODES)
def mode(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def pool(new_pool: Callable[..., memweir.Device], mode: str) -> memweir.Device:
    return new_pool(mode, park_timeout_ms=20)


@pytest.fixture(params=["wrapped", "raw"])
def new_lane(request: pytest.FixtureRequest, gpu: cuda_driver.Gpu) -> Iterator[Callable[..., Lane]]:
    """Takes the pool, and a handle unless the stream is to be a new one."""
    wrappers: list[memweir.Stream] = []

    def make(pool: memweir.Device, handle: int | None = None) -> Lane:
        handle = handle or gpu.stream()
        if request.param == "raw":
            return Lane(handle, handle)
        wrappers.append(pool.create_stream(native=handle))
        return Lane(handle, wrappers[-1])

    yield make
    gpu.settle()
    for wrapper in wrappers:
        wrapper.close()
