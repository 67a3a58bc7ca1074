"""The three frameworks in one pool."""

import pytest
from framework_support import MIB, held_by

import memweir


def test_each_takes_what_the_last_one_freed(torch, cupy, cuda, pool):
    makers = {
        "torch": lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"),
        "cupy": lambda size: cupy.empty(size, "u1"),
        "numba": lambda size: cuda.device_array(size, "u1"),
    }
    makers["torch"](1)
    torch.cuda.empty_cache()
    pool.set_budget(pool.memory_stats().reserved_bytes + 1000 * MIB)
    for name, make in [*makers.items(), *makers.items()]:
        before = held_by(pool, name)
        array = make(700 * MIB)
        assert held_by(pool, name) == before + 700 * MIB
        del array

    array = makers["cupy"](700 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match="cupy"):
        makers["torch"](700 * MIB)
    with pytest.raises(memweir.OutOfMemoryError, match="cupy"):
        makers["numba"](700 * MIB)
    del array


@pytest.mark.kernels
def test_they_work_on_each_others_arrays(torch, cupy, cuda):
    array = cupy.arange(1000, dtype="f4")
    tensor = torch.from_dlpack(array)
    tensor.record_stream(torch.cuda.Stream())
    tensor[1:].mul_(2)
    assert cuda.as_cuda_array(array).copy_to_host().sum() == 999_000
    assert float(cupy.from_dlpack(tensor + 1).sum()) == 1_000_000
