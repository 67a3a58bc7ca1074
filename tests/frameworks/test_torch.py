"""What holds under memweir.torch.install() with the compiled allocator, and with the fallback too.

Only copies move data here, so the stand-in will do.
"""

import time

import pytest
from framework_support import LONG_KERNEL_CYCLES, MIB, held_by, overlap

import memweir

SIZE = 8 * MIB


def values(tensor):
    on_host = tensor.cpu()
    return {int(on_host.min()), int(on_host.max())}


def test_tensors_come_from_the_shared_pool(torch, pool, filled):
    memweir.torch.install()
    assert memweir.torch.is_installed()
    before = held_by(pool, "torch")
    tensor = filled(7)
    assert held_by(pool, "torch") == before + SIZE
    assert values(tensor.clone()) == {7}
    del tensor
    assert held_by(pool, "torch") == before


def test_empty_tensors_come_and_go(torch, new):
    tensors = [new(0) for _ in range(3)]
    tensors[0].record_stream(torch.cuda.Stream())
    assert [tensor.data_ptr() for tensor in tensors] == [0, 0, 0]
    assert tensors[1].resize_(10).data_ptr() != 0


@pytest.mark.parametrize("module", ["cuda", "accelerator"])
def test_the_statistics_answer(torch, pool, new, module):
    api = getattr(torch, module, None)
    if not hasattr(api, "memory_stats"):  # torch.accelerator has had them since 2.9.
        api = torch.cuda
    kept = new()
    api.reset_peak_memory_stats()
    api.reset_accumulated_memory_stats()
    start = api.memory_allocated()
    assert api.max_memory_allocated() == start >= kept.numel()
    new(3 * SIZE)
    assert (api.memory_allocated(), api.max_memory_allocated()) == (start, start + 3 * SIZE)
    assert api.memory_reserved() == pool.memory_stats().reserved_bytes
    assert api.max_memory_reserved() >= start + 3 * SIZE
    stats = api.memory_stats()
    assert stats["allocated_bytes.all.allocated"] == stats["allocated_bytes.all.freed"] == 3 * SIZE
    assert stats["allocation.all.allocated"] == 1


def test_the_summary_prints(torch, new):
    new()
    assert "Allocated memory" in torch.cuda.memory_summary()
    with pytest.raises(RuntimeError, match="no such GPU"):
        torch.cuda.memory_allocated(99)


def test_empty_cache_gives_back_memory_that_work_still_used(torch, new):
    new()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    tensor = new(512 * MIB)
    torch.cuda._sleep(LONG_KERNEL_CYCLES)
    del tensor
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before


def test_out_of_memory_has_pytorchs_type_and_our_explanation(torch, pool, new):
    failures = torch.cuda.memory_stats().get("num_ooms", 0)
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. ") as caught:
        new(2 * torch.cuda.mem_get_info()[1])
    assert pool.last_oom().advice in str(caught.value)
    assert torch.cuda.memory_stats()["num_ooms"] == failures + 1
    assert new().data_ptr() != 0


def test_the_memory_fraction_is_a_limit(torch, pool, new):
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(0.125)
    try:
        assert torch.cuda.get_per_process_memory_fraction() == 0.125
        with pytest.raises(torch.OutOfMemoryError):
            new(total // 7)
        assert (pool.last_oom().cause, pool.last_oom().account) == ("budget", "torch")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_record_stream_protects_a_slow_reader(torch, new, filled):
    side, source, copy, other = torch.cuda.Stream(), filled(1), new(), filled(2)
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_KERNEL_CYCLES)
        copy.copy_(source)
    source.record_stream(side)
    del source
    later = [other.clone() for _ in range(4)]
    side.synchronize()
    assert (values(copy), values(later[0])) == ({1}, {2})


def test_a_graph_keeps_its_memory_until_it_is_dropped(torch, filled):
    source, other = filled(1), filled(9)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        temporary = source.clone()
        address = temporary.data_ptr()
        result = temporary.clone()
        del temporary
        assert torch.cuda.memory_allocated() >= 3 * SIZE
    torch.cuda.empty_cache()
    with torch.cuda.stream(torch.cuda.graph.default_capture_stream):
        later = [other.clone() for _ in range(4)]
    torch.cuda.synchronize()
    assert not any(overlap(tensor.data_ptr(), address, SIZE) for tensor in later)
    source.copy_(filled(2))
    graph.replay()
    assert values(result) == {2}
    assert all(values(tensor) == {9} for tensor in later)

    del graph, result, later
    for _ in range(100):  # The driver tells of a graph's end on a thread of its own.
        torch.cuda.empty_cache()
        if torch.cuda.memory_reserved() <= before + 2 * MIB:
            break
        time.sleep(0.01)
    assert torch.cuda.memory_reserved() <= before + 2 * MIB


def test_graphs_that_share_a_pool_share_memory(torch, filled):
    source = filled(1)
    shared = torch.cuda.graph_pool_handle()
    graphs, addresses = [], []
    for handle in (shared, None, shared):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=handle):
            addresses.append(source.clone().data_ptr())
    assert overlap(addresses[0], addresses[2], SIZE)
    assert not overlap(addresses[0], addresses[1], SIZE)


def test_frees_and_growth_during_a_capture_leave_it_valid(torch, new, filled):
    source, marked, outside = filled(3), new(), torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source.clone()
        marked.record_stream(torch.cuda.current_stream())
        del marked
        with torch.cuda.stream(outside):
            new(256 * MIB)
            new(512 * MIB)
            with pytest.raises(torch.OutOfMemoryError):
                new(1 << 42)
        torch.cuda.empty_cache()
    graph.replay()
    assert values(result) == {3}


def test_inductors_graphs_work_without_trees(torch, filled):
    from torch._inductor import compile_fx

    graphed = compile_fx.cudagraphify_impl(lambda inputs: [inputs[0].clone().clone()], [filled(0)])
    for value in (1, 2):
        assert values(graphed([filled(value)])[0]) == {value}


def test_cache_info_says_what_cudnn_can_have(torch, new, probe):
    torch.cuda.set_per_process_memory_fraction(0.125)
    try:
        size = probe.CacheInfo()
        assert 0.11 < size / torch.cuda.mem_get_info()[1] <= 0.125
        assert new(size).numel() == size
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
