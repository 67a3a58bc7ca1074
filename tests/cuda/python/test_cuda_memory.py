import random

import cuda_driver
import pytest
from cuda_driver import MIB, call, result_of
from pools import MODES, Lane, all_comes_back, holds_only

import memweir


def test_a_gpu_is_listed_and_works_in_the_mode_that_was_asked_for(pool, mode):
    available = {entry.name for entry in memweir.devices() if entry.available}
    assert {"cuda:0", "cuda-pinned"} <= available
    assert (pool.info().mode, pool.info().fallback_reason) == (mode, None)
    with pool.allocate(1000, alignment=4 * MIB) as buffer:
        assert buffer.address % (4 * MIB) == 0
        assert not buffer.host_accessible
        stats = pool.memory_stats()
    assert (stats.requested_bytes, stats.active_bytes) == (1000, 1024)
    assert stats.device_memory_source == memweir.MemorySource.DRIVER
    assert stats.device_total_bytes - stats.device_free_bytes >= stats.reserved_bytes > 0
    assert all_comes_back(pool)


def test_a_gpu_that_is_not_there_is_refused_by_name():
    with pytest.raises(memweir.Error, match="cuda:99"):
        memweir.open_device("cuda:99")


@pytest.mark.parametrize("kind", [*MODES, "pinned"])
def test_bytes_and_files_arrive_whole(new_pool, kind, tmp_path):
    pool = new_pool(kind)
    data = random.Random(1).randbytes(9 * MIB + 3)
    with pool.allocate(len(data) + 1) as buffer:
        buffer.upload(data, 1)
        arrived = buffer.download(1) == data
        assert arrived
    (tmp_path / "weights").write_bytes(data)
    with pool.map_file(tmp_path / "weights", offset=4097) as buffer:
        arrived = buffer.download() == data[4097:]
        assert arrived
    assert all_comes_back(pool)


def test_holes_under_a_full_budget_serve_one_large_request(gpu, new_pool, new_lane):
    pool = new_pool("pages", budget=80 * MIB)
    lane = new_lane(pool)
    gpu.stall(lane.handle)
    buffers = [lane.filled(pool, 4 * MIB, value) for value in range(20)]
    for buffer in buffers[::2]:
        buffer.free(lane.stream)
    large = lane.filled(pool, 32 * MIB, 0xFF)
    gpu.settle()
    assert holds_only(large, 0xFF)
    assert all(holds_only(buffers[value], value) for value in range(1, 20, 2))
    assert pool.memory_stats().peak_reserved_bytes <= 80 * MIB


def test_a_full_gpu_gives_an_error_and_a_report_and_goes_on_working(pool):
    pool.allocate(1).free()
    size = pool.memory_stats().device_free_bytes * 6 // 10
    with pool.allocate(size):
        with pytest.raises(memweir.OutOfMemoryError):
            pool.allocate(size)
        report = pool.failure_report()
    assert (report.allocation_failure_count, report.last_failed_allocation_bytes) == (1, size)
    assert report.last_pool_reserved_current_bytes >= report.last_pool_used_current_bytes >= size
    pool.allocate(size).free()
    assert all_comes_back(pool)


def test_pinned_memory_is_not_rounded_to_a_power_of_two(new_pool):
    pool = new_pool("pinned")
    with pool.allocate(64 * MIB + 1) as buffer:
        memoryview(buffer)[-1] = 7
        assert buffer.download(64 * MIB) == b"\7"
        assert pool.memory_stats().reserved_bytes <= 66 * MIB
    assert all_comes_back(pool)


def test_pinned_memory_is_not_given_out_again_while_a_copy_reads_it(gpu, new_pool, new_lane):
    pinned = new_pool("pinned")
    target = new_pool("pages").allocate(MIB)
    lane = new_lane(pinned)
    source = pinned.allocate(MIB, stream=lane.stream)
    source.upload(b"\1" * MIB)
    gpu.stall(lane.handle)
    call("cuMemcpyHtoDAsync_v2", target.address, source.address, MIB, lane.handle)
    source.free(lane.stream)
    pinned.allocate(MIB, stream=lane.stream).upload(b"\2" * MIB)
    gpu.settle()
    assert holds_only(target, 1)


@pytest.mark.parametrize("kind", ["pages", "async"])
def test_every_gpu_that_can_reach_a_buffer_may_write_it(new_pool, kind):
    pool = new_pool(kind)
    ordinals = range(1, result_of("cuDeviceGetCount"))
    peers = [ordinal for ordinal in ordinals if result_of("cuDeviceCanAccessPeer", ordinal, 0)]
    for ordinal in [0, *peers]:
        buffer = pool.allocate(MIB)
        with cuda_driver.current(ordinal):
            stream = result_of("cuStreamCreate", 1)
            Lane(stream, stream).fill(buffer, 10 + ordinal)
            call("cuStreamSynchronize", stream)
            call("cuStreamDestroy_v2", stream)
        assert holds_only(buffer, 10 + ordinal)
