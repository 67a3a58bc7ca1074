"""A stalled stream writes late, so reuse that is not ordered after it leaves the wrong bytes."""

import ctypes
import random
from concurrent.futures import ThreadPoolExecutor

import cuda_driver
import pytest
from cuda_driver import LEGACY_STREAM, MIB, PER_THREAD_STREAM, call, let_run
from pools import Lane, all_comes_back, holds_only

import memweir

SIZE = 4 * MIB
EARLY, LATE = 0xAA, 0xBB


def is_ordered_after_the_stall(gpu, pool, lane):
    buffer = lane.filled(pool, SIZE, LATE)
    let_run(lane.handle)
    gpu.settle()
    return holds_only(buffer, LATE)


@pytest.mark.parametrize("budget", [None, SIZE])
@pytest.mark.parametrize("handle", [None, LEGACY_STREAM, PER_THREAD_STREAM])
def test_a_busy_streams_memory_goes_to_another_only_in_order(gpu, pool, new_lane, handle, budget):
    pool.set_budget(budget)
    first, second = new_lane(pool, handle), new_lane(pool)
    gpu.stall(first.handle)
    first.cycle(pool, SIZE, EARLY)
    assert is_ordered_after_the_stall(gpu, pool, second)
    assert pool.memory_stats().num_inflight_park_waits == 0


@pytest.mark.parametrize("kind", ["pages", "blocks"])
def test_a_stream_reuses_its_own_memory_with_no_memory_call(gpu, new_pool, new_lane, kind):
    pool = new_pool(kind)
    lane = new_lane(pool)
    gpu.stall(lane.handle)
    address = lane.cycle(pool, SIZE, 0)
    before = pool.driver_stats()
    assert {lane.cycle(pool, SIZE, 0) for _ in range(100)} == {address}
    assert pool.driver_stats() == before


def test_a_side_stream_that_is_used_once_strands_nothing(gpu, pool, new_lane):
    new_lane(pool).cycle(pool, 512 * MIB, 0)
    gpu.settle()
    reserved = pool.memory_stats().reserved_bytes
    new_lane(pool).cycle(pool, 512 * MIB, 0)
    assert pool.memory_stats().peak_reserved_bytes == reserved


def test_a_new_stream_does_not_inherit_a_destroyed_streams_memory(gpu, pool, new_lane):
    destroyed = new_lane(pool)
    gpu.stall(destroyed.handle)
    destroyed.cycle(pool, SIZE, EARLY)
    if isinstance(destroyed.stream, memweir.Stream):
        destroyed.stream.close()
    gpu.destroy_stream(destroyed.handle)
    assert is_ordered_after_the_stall(gpu, pool, new_lane(pool))


def test_a_recorded_use_holds_a_buffer_back_from_its_own_stream(gpu, pool, new_lane):
    own, other = new_lane(pool), new_lane(pool)
    buffer = own.filled(pool, SIZE, 0)
    buffer.record_use(other.stream, wait=True)
    stall = gpu.stall(other.handle)
    other.fill(buffer, EARLY)
    buffer.free(own.stream)
    assert pool.memory_stats().active_bytes == SIZE or stall.expired
    assert is_ordered_after_the_stall(gpu, pool, own)
    assert all_comes_back(pool)


def test_a_recorded_use_can_wait_for_the_buffers_own_stream(gpu, pool, new_lane):
    producer, consumer = new_lane(pool), new_lane(pool)
    gpu.stall(producer.handle)
    buffer = producer.filled(pool, SIZE, EARLY)
    buffer.record_use(consumer.stream, wait=True)
    consumer.fill(buffer, LATE)
    let_run(consumer.handle)
    gpu.settle()
    assert holds_only(buffer, LATE)


def test_a_trim_leaves_what_work_on_an_unseen_stream_still_uses(gpu, pool):
    unseen = gpu.stream()
    buffer = pool.allocate(SIZE)
    stall = gpu.stall(unseen)
    Lane(unseen, unseen).fill(buffer, EARLY)
    buffer.free(after_all_work=True)
    pool.trim()
    assert pool.memory_stats().active_bytes == SIZE or stall.expired
    gpu.settle()
    assert all_comes_back(pool)


def test_the_per_thread_stream_is_another_on_each_thread(gpu, pool, new_lane):
    lane = new_lane(pool, PER_THREAD_STREAM)

    def cycle_behind_a_stall():
        with cuda_driver.current():
            gpu.stall(lane.handle)
            lane.cycle(pool, SIZE, EARLY)

    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(cycle_behind_a_stall).result()
        assert is_ordered_after_the_stall(gpu, pool, lane)


def test_a_thread_with_no_context_can_allocate_and_free_and_is_left_with_none(pool, new_lane):
    lane = new_lane(pool)

    def use_pool():
        pool.allocate(SIZE, stream=lane.stream).free(lane.stream)
        pool.allocate(SIZE, stream=LEGACY_STREAM).free()
        pool.trim()
        return cuda_driver.result_of("cuCtxGetCurrent")

    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(use_pool).result() == 0
    assert all_comes_back(pool)


def test_random_work_on_lagging_streams_reads_back_what_it_wrote(gpu, new_pool, new_lane, mode):
    pool = new_pool(mode, budget=64 * MIB)
    lanes = [new_lane(pool, handle) for handle in (None, None, None, LEGACY_STREAM)]
    rounds = 5000 if cuda_driver.REAL_GPU else 200
    seen = cuda_driver.pinned_bytes(2 * rounds)
    expected, live = [], []
    dice = random.Random(5)
    for turn in range(rounds):
        lane = dice.choice(lanes)
        if turn % 10 == 0:
            gpu.stall(lane.handle, seconds=0.003)
        value = 1 + turn % 255
        live.append((lane.filled(pool, dice.randint(1, 2 * MIB), value), lane, value))
        if len(live) < 8:
            continue
        buffer, own, value = live.pop(dice.randrange(len(live)))
        reader = dice.choice([own, *lanes])
        buffer.record_use(reader.stream, wait=True)
        for offset in (0, buffer.size - 1):
            target = ctypes.addressof(seen) + len(expected)
            call("cuMemcpyDtoHAsync_v2", target, buffer.address + offset, 1, reader.handle)
            expected.append(value)
        buffer.free(own.stream)
        if turn % 50 == 0:
            pool.trim()
    gpu.settle()
    assert seen[: len(expected)] == expected
    live.clear()
    assert all_comes_back(pool)
