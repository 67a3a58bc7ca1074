"""Numba under memweir.numba.install()."""

import ctypes

import numpy as np
import pytest
from framework_support import MIB, held_by, run_alone

import memweir

SIZE = 8 * MIB


def test_arrays_come_from_the_shared_pool_and_views_keep_them(cuda, pool):
    before = held_by(pool, "numba")
    host = np.arange(1000)
    view = cuda.to_device(host)[10:]
    memweir.numba.install()
    assert held_by(pool, "numba") == before + host.nbytes
    np.testing.assert_array_equal(view.copy_to_host(), host[10:])
    with cuda.defer_cleanup():
        del view
    assert held_by(pool, "numba") == before
    assert cuda.device_array(0).copy_to_host().size == 0


def test_out_of_memory_names_the_account(cuda):
    memweir.numba.account().set_limit(SIZE)
    try:
        with pytest.raises(memweir.OutOfMemoryError) as caught:
            cuda.device_array(2 * SIZE, "u1")
    finally:
        memweir.numba.account().set_limit(None)
    assert caught.value.details.account == "numba"


def test_the_memory_info_is_the_gpus(cuda, pool):
    free, total = cuda.current_context().get_memory_info()
    assert 0 < free <= total == pool.memory_stats().device_total_bytes


def test_ipc_says_which_mode_it_needs(cuda):
    with pytest.raises(memweir.Error, match="MEMWEIR_CUDA_MODE=blocks"):
        cuda.device_array(16).get_ipc_handle()


@pytest.mark.stand_in
def test_a_free_waits_for_the_work_of_every_stream(cuda, pool):
    driver = ctypes.CDLL("libcuda.so.1")
    driver.StandInLaunch.argtypes = [ctypes.c_void_p, ctypes.c_uint64, ctypes.c_size_t]
    with pool.create_stream() as first, pool.create_stream() as second:
        for stream in (first, second):  # The stand-in would see a race.
            array = cuda.device_array(SIZE, "u1")
            assert driver.StandInLaunch(stream.native, array.gpu_data.device_pointer_value, SIZE)
            del array
        driver.StandInFinishAll()


@pytest.mark.kernels
def test_a_slow_kernels_input_is_not_overwritten(cuda):
    @cuda.jit
    def slow_copy(source, target):
        for _ in range(200):
            cuda.nanosleep(1_000_000)
        target[cuda.grid(1)] = source[cuda.grid(1)]

    size = 128 * 256
    busy, other = cuda.stream(), cuda.stream()
    source, target = cuda.to_device(np.full(size, 1)), cuda.to_device(np.full(size, 0))
    slow_copy[128, 256, busy](source, target)
    del source
    later = [cuda.to_device(np.full(size, 2), other) for _ in range(4)]
    cuda.synchronize()
    assert set(target.copy_to_host()) == {1}
    assert set(later[0].copy_to_host()) == {2}


@pytest.mark.kernels
def test_ipc_handles_exist_in_blocks_mode(plain_cuda):
    source = """
        from numba import cuda
        first, second = cuda.device_array(32), cuda.device_array(32)
        handles = [cuda.current_context().get_ipc_handle(a.gpu_data) for a in (first, second)]
        apart = second.gpu_data.device_pointer_value - first.gpu_data.device_pointer_value
        assert handles[1].offset - handles[0].offset == apart
    """
    run_alone(source, NUMBA_CUDA_MEMORY_MANAGER="memweir.numba", MEMWEIR_CUDA_MODE="blocks")


def test_the_variable_installs_it_and_the_pool_survives_close(plain_cuda):
    source = """
        import numpy as np, memweir
        from numba import cuda
        array = cuda.to_device(np.arange(4))
        pool = memweir.device("cuda:0", mode="blocks")
        bystander = pool.allocate(5)
        bystander.upload(b"hello")
        assert {holder.account for holder in pool.holders()} == {"numba", None}
        cuda.close()
        assert {holder.account for holder in pool.holders()} == {None}
        del array
        assert bystander.download() == b"hello"
        live_at_exit = cuda.to_device(np.arange(4))
        assert live_at_exit.copy_to_host().tolist() == [0, 1, 2, 3]
    """
    run_alone(source, NUMBA_CUDA_MEMORY_MANAGER="memweir.numba", MEMWEIR_CUDA_MODE="blocks")


def test_installing_late_says_what_to_do(plain_cuda):
    run_alone("""
        import pytest, memweir.numba
        from numba import cuda
        cuda.current_context()
        with pytest.raises(memweir.Error, match="too late.*NUMBA_CUDA_MEMORY_MANAGER"):
            memweir.numba.install()
    """)
