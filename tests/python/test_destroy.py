"""Ending a private device with everything in it."""

import pytest

import memweir
from support import MIB, refused


def test_destroy_reports_what_was_live(any_device):
    buffers = [any_device.allocate(size) for size in (100, 200, 400)]
    buffers[1].free()
    assert any_device.destroy() == memweir.DestroyReport(live_buffers=2, live_bytes=500)
    assert all(buffer.freed for buffer in buffers)


def test_its_objects_give_errors_and_end_quietly(any_device, unraisable):
    with (
        any_device.add_log_sink(lambda record: None) as hook,
        any_device.create_stream() as stream,
        any_device.create_account("gone") as account,
        account.allocate(MIB, stream=stream).retain() as buffer,
        buffer.crop(256) as crop,
    ):
        any_device.destroy()
        uses = [any_device.counts, any_device.destroy, stream.submit, account.stats]
        for use in [*uses, buffer.free, buffer.retain, buffer.map, crop.crop, crop.download]:
            with pytest.raises(memweir.Error):
                use()
        assert "removed" in repr(hook)
        assert "freed" in repr(buffer)
    del uses, use, hook, stream, account, buffer, crop
    assert unraisable == []


@pytest.mark.parametrize("of_crop", [False, True])
def test_a_live_view_refuses_it(real_device, of_crop):
    buffer = real_device.allocate(4)
    with memoryview(buffer.crop() if of_crop else buffer) as view:
        buffer.free()
        with refused(real_device, "FAILED_PRECONDITION", "view"):
            real_device.destroy()
        view[:] = b"safe"
    assert real_device.destroy().live_buffers == 0


def test_unfinished_work_refuses_it(any_device):
    stream = any_device.create_stream()
    buffer = any_device.allocate(100, stream=stream)
    stream.submit()
    with refused(any_device, "DEADLINE_EXCEEDED"):
        any_device.destroy()
    stream.advance()
    assert any_device.destroy().live_bytes == buffer.size


def test_adopted_memory_is_let_go(host):
    source, released = bytearray(8), []
    buffer = host.adopt(source, release=lambda: released.append(True))
    host.destroy()
    source.clear()
    assert (released, buffer.freed) == ([True], True)


def test_a_shared_device_cannot_be_destroyed():
    device = memweir.device("sim-blocks")
    with pytest.raises(memweir.Error, match=r"shared|private"):
        device.destroy()
    assert device.allocate(100).size == 100
