"""What needs a process in which PyTorch has not been set up yet."""

import pytest
from framework_support import run_alone

pytestmark = pytest.mark.usefixtures("plain_torch")


def test_installing_late_says_what_to_do_and_a_mem_pool_still_works():
    run_alone("""
        import pytest, torch, memweir.torch
        outside = torch.empty(1, device="cuda")
        with pytest.raises(memweir.Error, match="too late.*straight after.*mem_pool"):
            memweir.torch.install()
        assert not memweir.torch.is_installed()

        device = memweir.device("cuda:0", budget="64MiB")
        pool = memweir.torch.mem_pool()
        with torch.cuda.use_mem_pool(pool):
            tensor = torch.arange(1000).cuda()
            with pytest.raises(torch.OutOfMemoryError):
                torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
        assert tensor.cpu().tolist() == list(range(1000))
        assert [holder.account for holder in device.holders()] == ["torch-mempool"]
        assert torch.cuda.memory_allocated() >= 8000
        del tensor, pool
        torch.cuda.empty_cache()
        assert device.holders() == []
    """)


def test_installing_starts_no_driver_and_the_process_forks_and_exits_well():
    run_alone("""
        import os, torch, memweir.torch
        memweir.torch.install()
        assert torch.cuda.memory_allocated() == 0 and not torch.cuda.is_initialized()
        if os.fork() == 0:
            os._exit(torch.arange(4).cuda().cpu().tolist() != [0, 1, 2, 3])
        assert os.wait()[1] == 0

        live = torch.empty(1 << 20, device="cuda")
        inherited = torch.empty(1 << 20, device="cuda")
        if os.fork() == 0:
            del inherited
            os._exit(0)
        assert os.wait()[1] == 0

        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            torch.cuda._sleep(100_000_000)
        inherited.record_stream(side)
        live.record_stream(side)
        del inherited
    """)


def test_memory_is_given_back_after_a_failed_capture():
    run_alone("""
        import os, pytest, torch, memweir.torch
        memweir.torch.install()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            graph.capture_begin()
            with pytest.raises(RuntimeError):
                stream.synchronize()
            with pytest.raises(RuntimeError):
                graph.capture_end()
        torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() < 256 << 20
        os._exit(0)  # The stand-in holds the ruined capture against us.
    """)
