from concurrent.futures import ThreadPoolExecutor

import cuda_driver
import pytest
from cuda_driver import MIB, call
from pools import Lane, all_comes_back, holds_only

import memweir

SIZE = 4 * MIB


def squeeze(pool, lane):
    """Everything that makes the pool grow, ask about its streams, or give memory back."""
    with cuda_driver.current():
        lane.cycle(pool, 10 * SIZE, 0)
    pool.allocate(20 * SIZE).free(after_all_work=True)
    pool.trim()
    pool.set_budget(0)
    with pytest.raises(memweir.OutOfMemoryError):
        pool.allocate(100 * SIZE)
    pool.set_budget(None)
    pool.memory_stats()


def test_a_graphs_memory_stays_its_own_until_it_is_destroyed(gpu, pool, new_lane):
    lane, graph = new_lane(pool), gpu.graph()
    result = pool.allocate(SIZE)
    with pool.announce_capture(), graph.capture(lane.handle):
        address = lane.cycle(pool, SIZE, 1)
        temporary = lane.filled(pool, SIZE, 2)
        assert temporary.address == address
        call("cuMemcpyDtoDAsync_v2", result.address, temporary.address, SIZE, lane.handle)
        temporary.free(lane.stream)
    pool.trim()
    later = [lane.filled(pool, SIZE, 3) for _ in range(4)]
    graph.launch(lane.handle)
    gpu.settle()
    assert holds_only(result, 2)
    assert all(holds_only(buffer, 3) for buffer in later)

    del later, result
    graph.destroy()
    assert all_comes_back(pool)


@pytest.mark.parametrize("blocking", [False, True])
def test_a_capture_survives_a_marked_free_and_pressure_elsewhere(gpu, pool, new_lane, blocking):
    capturing, other = new_lane(pool, gpu.stream(blocking=blocking)), new_lane(pool)
    marked = other.filled(pool, SIZE, 0)
    marked.record_use(capturing.stream)
    graph = gpu.graph()
    with graph.capture(capturing.handle), ThreadPoolExecutor(1) as other_thread:
        result = capturing.filled(pool, SIZE, 7)
        marked.free(other.stream)
        other_thread.submit(squeeze, pool, other).result()
        squeeze(pool, other)
    graph.launch(capturing.handle)
    gpu.settle()
    assert holds_only(result, 7)

    result.free(capturing.stream)
    graph.destroy()
    assert all_comes_back(pool)


def test_an_announced_capture_survives_though_the_pool_never_sees_its_stream(gpu, pool):
    unseen, other = gpu.stream(), gpu.stream()
    result, graph = pool.allocate(SIZE), gpu.graph()
    with pool.announce_capture(), graph.capture(unseen):
        Lane(unseen, unseen).fill(result, 7)
        squeeze(pool, Lane(other, other))
    graph.launch(unseen)
    gpu.settle()
    assert holds_only(result, 7)
