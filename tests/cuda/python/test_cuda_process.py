"""What happens once in a process, so each test starts one."""

import json

import pytest
from cuda_driver import PROJECT, REAL_GPU, run_python
from pools import MODES

WHY_UNAVAILABLE = """
    import memweir
    try:
        memweir.device("cuda:0")
    except memweir.Error as error:
        print(error.code.name, error)
    [entry] = [entry for entry in memweir.devices() if entry.name == "cuda:0"]
    assert not entry.available and entry.reason
    memweir.device("host").allocate(1)
"""


def test_a_driver_that_cannot_be_loaded_is_named(tmp_path):
    # The dynamic linker stops at the first file with the right name, even if it cannot load it.
    (tmp_path / "libcuda.so.1").touch()
    output = run_python(WHY_UNAVAILABLE, LD_LIBRARY_PATH=str(tmp_path))
    assert output.startswith("UNAVAILABLE")
    assert "libcuda.so.1" in output


def test_a_driver_with_no_gpu_says_so():
    output = run_python(WHY_UNAVAILABLE, CUDA_VISIBLE_DEVICES="", CUDA_STAND_IN="devices=0")
    assert output.startswith("UNAVAILABLE")
    assert "no GPU" in output


def test_no_context_is_made_until_memory_is_needed():
    program = """
        import cuda_driver, memweir, pools
        memweir.devices()
        opened = [pools.open_pool(kind) for kind in [*pools.MODES, "pinned"]]
        for pool in opened:
            pool.memory_stats(), pool.trim()
        print(cuda_driver.has_context())
        opened[0].allocate(1)
        print(cuda_driver.has_context())
    """
    assert run_python(program).split() == ["False", "True"]


@pytest.mark.parametrize("kind", [*MODES, "pinned"])
def test_exit_is_clean_with_live_buffers_and_pending_frees(kind):
    # Each run is a child that was forked before CUDA was loaded, which saves starting Python.
    program = """
        import os, sys, cuda_driver, pools
        for run in range(int(sys.argv[2])):
            if child := os.fork():
                print(os.waitpid(child, 0)[1], flush=True)
                continue
            pool = pools.open_pool(sys.argv[1], idle_release_ms=run % 2)
            work = pools.open_pool("pages")
            with cuda_driver.current():
                stream = pool.create_stream()
                raw = cuda_driver.result_of("cuStreamCreate", 1)
                live = pool.allocate(1000, stream=stream)
                for handle, name in (stream.native, stream), (raw, raw):
                    buffer = pool.allocate("8MiB", stream=name)
                    # Enough to keep a GPU busy, where the stand-in's work lags anyway.
                    for _ in range(100 if cuda_driver.REAL_GPU else 1):
                        pools.Lane(handle, handle).cycle(work, 1 << 28, 0)
                    buffer.free(name)
            break
    """
    runs = 2 if REAL_GPU else 25
    output = run_python(program, kind, str(runs), CUDA_STAND_IN="lazy_copies=1")
    assert output.split() == ["0"] * runs


def test_a_forked_child_gets_errors_and_leaves_its_parent_unharmed():
    program = """
        import os, memweir, pools
        opened = [pools.open_pool(kind) for kind in [*pools.MODES, "pinned"]]
        buffers = [pool.allocate(6, stream=pool.create_stream()) for pool in opened]
        for buffer in buffers:
            buffer.upload(b"parent")
        if os.fork() == 0:
            for pool, buffer in zip(opened, buffers):
                try:
                    pool.allocate(6)
                except memweir.Error as error:
                    print("fork" in str(error), flush=True)
                buffer.free()
                pool.close()
            os._exit(0)
        print(os.wait()[1], *(buffer.download().decode() for buffer in buffers))
    """
    assert run_python(program).split() == ["True"] * 4 + ["0"] + ["parent"] * 4


def test_a_replay_reserves_what_the_simulated_device_does_and_stops_calling_the_driver():
    def replay(device):
        trace = str(PROJECT / "examples/traces/bert_serve.csv.gz")
        program = "import runpy; runpy.run_module('memweir', run_name='__main__')"
        arguments = ["replay", trace, "--device", device, "--repeat", "10", "--json"]
        return json.loads(run_python(program, *arguments))

    on_gpu = replay("cuda:0")
    assert on_gpu["peak_reserved_bytes"] == replay("sim")["peak_reserved_bytes"] > 0
    assert (on_gpu["warm_driver_calls"], on_gpu["num_oom"]) == (0, 0)
