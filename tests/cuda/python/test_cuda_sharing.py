"""A GPU's buffers between real processes."""

import runpy
from pathlib import Path

import pytest
from cuda_driver import MIB, REAL_GPU, STAND_IN, fill

import memweir

peer = runpy.run_path(str(Path(__file__).parents[2] / "python/peer.py"))


@pytest.fixture
def device(gpu, monkeypatch):
    if not REAL_GPU:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(STAND_IN), prepend=":")
    with memweir.open_device("cuda:0") as opened:
        yield opened


@pytest.mark.parametrize("check", ["check_killed_owner", "check_killed_receiver"])
def test_nothing_is_lost_when_a_process_is_killed(device, check):
    peer[check](device)


def test_another_process_sees_the_work_on_a_stitched_buffer(gpu, device):
    device.set_budget(32 * MIB)
    heap = device.create_heap("shared", shareable=True)
    _neighbours = [device.allocate(4 * MIB, heap=heap) for _ in range(8)][::2]
    buffer = device.allocate(15 * MIB, heap=heap)
    fill(gpu.stream(), buffer.address, buffer.size, 7)
    with peer["Peer"]("cuda:0") as receiver:
        assert receiver(f"set(device.open_shared({buffer.share()!r}).download())") == {7}
    buffer.free()
    peer["eventually"](lambda: device.memory_stats().active_bytes == 16 * MIB)


if not REAL_GPU:

    def test_a_driver_without_events_for_a_context_shares_too(device, monkeypatch):
        monkeypatch.setenv("CUDA_STAND_IN", "version=12040")
        with peer["Peer"]("cuda:0") as owner:
            assert device.open_shared(owner.share(b"sent"), timeout=5).download() == b"sent"
