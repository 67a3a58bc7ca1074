import ctypes
import sys

import cuda_driver
import pytest
from pools import MODES

sys.path.append(str(cuda_driver.PROJECT / "tests/python"))
from recordings import churn, curve, is_in_order, load, peaks, peaks_of


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("kind", [*MODES, "pinned"])
def test_a_recording_gives_the_exact_figures(new_pool, gpu, kind, check, capfd):
    pool = new_pool(kind, check=check)
    pool.start_recording()
    live = []
    seen = churn(pool, 150, live, streams=[gpu.stream(), gpu.stream()])
    snapshot = load(pool.snapshot())
    assert is_in_order(seen, curve(snapshot))
    assert peaks_of(snapshot) == peaks(pool)
    assert capfd.readouterr().err == ""


def test_pytorchs_hook_has_the_stack_of_a_caller_that_dropped_the_gil():
    source = """
        import ctypes, pickle, cuda_driver, memweir
        device = memweir.device("cuda:0")
        device.start_recording()
        allocate = ctypes.CDLL(str(memweir.library_path())).MW_Torch_Allocate
        def forward():
            allocate(ctypes.c_size_t(1000), 0, None)
        forward()
        (made,) = [e for e in pickle.loads(device.snapshot())["device_traces"][0] if "account" in e]
        print(made["size"], made["frames"][0]["name"])
    """
    assert cuda_driver.run_python(source) == "1000 forward\n"


def test_pinned_memory_has_guards(new_pool, capfd):
    with new_pool("pinned", check=True).allocate(100) as buffer:
        ctypes.memset(buffer.address, 0, 101)
    assert "cuda-pinned: overflow: a write to offset 100 " in capfd.readouterr().err


if not cuda_driver.REAL_GPU:

    @pytest.mark.parametrize(
        ("mode", "release"),
        [("pages", "cuMemRelease"), ("blocks", "cuMemFree"), ("async", "cuMemFreeAsync")],
    )
    def test_memory_whose_release_failed_stays_active_in_the_recording(mode, release):
        source = """
            import sys, cuda_driver, memweir
            sys.path.append(str(cuda_driver.PROJECT / "tests/python"))
            from recordings import curve, figures, load
            device = memweir.open_device("cuda:0", mode=sys.argv[1])
            device.start_recording()
            buffer = device.allocate(64 << 20)
            cuda_driver._status("StandInFail", sys.argv[2].encode(), 0, 1, 999)
            buffer.free()
            device.trim()
            points = curve(load(device.snapshot()))
            print(points[0], points[-1] == figures(device), points[-1][1] > 0)
        """
        assert cuda_driver.run_python(source, mode, release) == "(0, 0, 0) True True\n"
