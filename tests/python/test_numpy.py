"""NumPy's arrays on a pool."""

import asyncio
import contextvars
import io
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import memweir
from support import GIB, MIB, requested, resident_bytes, run_python


@pytest.fixture
def pool(host):
    with memweir.numpy.use(host):
        yield host


@pytest.fixture
def uninstall_afterwards():
    yield
    memweir.numpy.uninstall()


@pytest.mark.parametrize("size", [1, 1000, 65535, 65536, 3 * MIB])
def test_an_array_shows_in_the_figures_for_as_long_as_it_lives(pool, size):
    array = np.empty(size, "uint8")
    assert get_handler_name(array) == "memweir"
    assert pool.holders() == [memweir.Holder(None, "numpy", size, 1)]
    del array
    stats = pool.memory_stats()
    assert (stats.requested_bytes, stats.active_bytes) == (0, 0)


def test_the_block_restores_what_was_there(host):
    with memweir.open_device("host") as other, memweir.numpy.use(host):
        with memweir.numpy.use(other, tag="inner") as inner:
            assert inner is other is memweir.numpy.installed_device()
            kept = np.empty(10)
        assert memweir.numpy.installed_device() is host
        outer = np.empty(20)
        assert (other.tag_totals(), requested(host)) == ({"inner": kept.nbytes}, outer.nbytes)
    assert (get_handler_name(), memweir.numpy.installed_device()) == ("default_allocator", None)


def test_install_lasts_until_uninstall_however_often_it_ran(host, uninstall_afterwards):
    before = np.arange(1000)
    assert memweir.numpy.install() is memweir.device("host")
    assert memweir.numpy.install(host, budget="64MiB") is host
    during = np.arange(1000)
    before.resize(2000, refcheck=False)
    memweir.numpy.uninstall()
    assert (get_handler_name(), memweir.numpy.installed_device()) == ("default_allocator", None)
    assert (requested(host), host.info().budget_bytes) == (during.nbytes, 64 * MIB)
    during.resize(100_000, refcheck=False)
    assert requested(host) == during.nbytes


def test_an_install_inside_a_block_outlasts_it(host, uninstall_afterwards):
    with memweir.numpy.use():
        memweir.numpy.install(host)
    assert memweir.numpy.installed_device() is host
    memweir.numpy.uninstall()
    assert get_handler_name() == "default_allocator"


def test_bad_arguments_change_nothing(host, sim):
    with pytest.raises(memweir.Error, match="which sim lacks"):
        memweir.numpy.install(sim)
    with pytest.raises(memweir.Error, match="another device"):
        memweir.numpy.install(host, account=sim.create_account("a"), budget="1GiB")
    with pytest.raises(memweir.Error, match="lots"):
        memweir.numpy.install(host, budget="lots")
    with pytest.raises(TypeError, match="device must be"):
        memweir.numpy.install(0)
    assert (get_handler_name(), host.info().budget_bytes) == ("default_allocator", None)


@pytest.mark.parametrize("size", [1, 300, 70_000, MIB + 3, 40 * MIB + 3])
def test_zeros_clears_recycled_memory(pool, size):
    dirty = np.full(size, 255, "uint8")
    address = dirty.ctypes.data
    del dirty
    zeros = np.zeros(size, "uint8")
    assert size < 300 or abs(zeros.ctypes.data - address) < size
    assert not zeros.any()


def test_large_zeros_stay_lazy(pool):
    before = resident_bytes()
    zeros = np.zeros(GIB, "uint8")
    zeros[GIB // 2] = 1
    assert requested(pool) == GIB
    assert resident_bytes() - before < 16 * MIB


def test_resizing_keeps_the_contents_and_gives_back_what_it_drops(pool):
    array = np.arange(1000)
    for length in (1001, 500_000, 490_000, 10):
        array.resize(length, refcheck=False)
        assert (array[:1000] == np.arange(1000)[:length]).all()
        assert not array[1000:].any()
        assert array.nbytes <= requested(pool) <= array.nbytes * 1.15


def test_growing_in_small_steps_seldom_copies(pool):
    with pool.measure() as measured:
        array = np.fromstring("1 " * 1_000_000, sep=" ")  # It grows 245 times, without the GIL.
    assert array.sum() == 1_000_000
    assert measured.stats().num_allocs < 60


def test_readers_that_reallocate(pool):
    assert np.fromiter(iter(range(50_000)), int).tolist() == list(range(50_000))
    assert np.loadtxt(io.StringIO("1 2\n" * 5000)).sum() == 15_000
    assert np.fromiter(iter(()), int).size == 0
    assert requested(pool) == 0


def test_a_budget_stops_a_runaway_loop_and_the_cause_is_attached(host):
    host.set_budget("32MiB")
    hoard = []
    with pytest.raises(MemoryError, match="Unable to allocate") as caught, memweir.numpy.use(host):
        hoard.extend(np.empty(5 * MIB, "uint8") for _ in range(100))
    details = host.last_oom()
    assert (len(hoard), details.cause, details.holders[0].tag) == (6, "budget", "numpy")
    assert caught.value.__notes__ == [str(details)]


def test_another_memory_error_gets_no_cause(host):
    host.set_budget("2MiB")

    def fail_twice():
        with memweir.numpy.use(host):
            with pytest.raises(MemoryError):
                np.zeros(GIB)
            contextvars.Context().run(np.empty, 1 << 58)

    with pytest.raises(MemoryError) as caught:
        fail_twice()
    assert not hasattr(caught.value, "__notes__")


def test_a_refused_resize_leaves_the_array_whole(pool):
    pool.set_budget("4MiB")
    array = np.arange(1000)
    with pytest.raises(MemoryError):
        array.resize(MIB, refcheck=False)
    assert array.tolist() == list(range(1000))


def test_garbage_is_collected_before_a_refusal(pool, no_automatic_collection):
    pool.set_budget("16MiB")
    for _ in range(4):
        cycle = [np.empty(12 * MIB, "uint8")]
        cycle.append(cycle)
        del cycle
    assert pool.memory_stats().num_oom == 0


def test_an_account_limits_numpy_and_can_close_once_its_arrays_are_gone(host):
    with host.create_account("cell", limit="4KiB") as account:
        with memweir.numpy.use(host, account=account):
            for size in (3000, 3001, 3002):  # Each fits only once the last is really freed.
                np.empty(size, "uint8")
            with pytest.raises(MemoryError):
                np.empty(5000, "uint8")
            np.empty(1)
        assert host.last_oom().account == "cell"


def test_spare_blocks_block_neither_a_trim_nor_another_request(pool):
    pool.set_budget("2MiB")
    np.empty(100)
    assert pool.trim() == 2 * MIB
    np.empty(100)
    assert pool.allocate("2MiB").size == 2 * MIB


def test_small_arrays_of_many_sizes_never_share_memory(pool):
    generator = random.Random(1)
    live = {}
    for step in range(20_000):
        key = generator.randrange(300)
        if key in live:
            array, value = live.pop(key)
            assert (array == value).all()
        else:
            live[key] = np.full(generator.choice([1, 7, 64, 65, 4000, 9000]), step), step
    array = None
    assert requested(pool) == sum(kept.nbytes for kept, _ in live.values())


def test_arrays_keep_a_private_device_from_ending():
    device = memweir.open_device("host")
    with memweir.numpy.use(device):
        array = np.arange(MIB)
    with pytest.raises(memweir.Error, match="NumPy"):
        device.destroy()
    device.close()
    array.resize(4 * MIB, refcheck=False)
    assert array[MIB - 1] == MIB - 1
    before = resident_bytes()
    del array
    assert before - resident_bytes() > 24 * MIB  # The closed pool went with its last array.


def test_a_device_can_be_destroyed_once_numpy_has_left_it(host):
    with memweir.numpy.use(host):
        np.empty(10)
    assert host.destroy().live_buffers == 0


def test_threads_install_for_themselves_and_free_each_others_arrays(host):
    def work(seed):
        arrays = [np.full(10 ** (step % 6), seed) for step in range(120)]
        assert all((np.sort(array) == seed).all() for array in arrays)
        return arrays[seed]

    with ThreadPoolExecutor(4, initializer=memweir.numpy.install, initargs=(host,)) as executor:
        results = list(executor.map(work, range(12)))
    assert get_handler_name() == "default_allocator"
    assert requested(host) == sum(array.nbytes for array in results)
    results.clear()
    assert requested(host) == 0


def test_asyncio_tasks_keep_their_own_choice(host):
    async def on_pool():
        with memweir.numpy.use(host):
            await asyncio.sleep(0)
            return get_handler_name()

    async def beside_it():
        return get_handler_name()

    async def both():
        return await asyncio.gather(on_pool(), beside_it())

    assert asyncio.run(both()) == ["memweir", "default_allocator"]


def test_a_fork_amid_busy_threads_gives_the_child_its_own_arrays_and_a_clean_exit():
    result = run_python("""
        import os, threading, warnings
        import numpy as np, memweir
        warnings.simplefilter("ignore", DeprecationWarning)
        dev = memweir.numpy.install()

        def churn():
            memweir.numpy.install()
            while True:
                np.zeros(1 << 17), np.ones(9), np.empty(1 << 21), dev.trim()

        for _ in range(2):
            threading.Thread(target=churn, daemon=True).start()
        shared = np.ones(1 << 18)
        for _ in range(15):
            if (child := os.fork()) == 0:
                shared += 1
                os._exit(int((shared + np.ones(1 << 18) + np.zeros(1)).sum() != 3 << 18))
            assert os.waitpid(child, 0)[1] == 0
        print((shared == 1).all())
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", "")
