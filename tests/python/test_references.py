"""References and crops, on every device."""

import pytest

import memweir
from support import MIB, refused, requested


@pytest.mark.parametrize("release", [memweir.Buffer.free, memweir.Buffer.reclaim])
def test_each_retain_takes_one_more_release(any_device, release):
    buffer = any_device.allocate(100)
    assert buffer.retain().retain() is buffer
    for _ in range(3):
        assert (buffer.freed, requested(any_device)) == (False, 100)
        release(buffer)
    assert (buffer.freed, any_device.memory_stats().num_frees) == (True, 1)
    with refused(any_device, "FAILED_PRECONDITION", "double free"):
        release(buffer)
    with refused(any_device, "FAILED_PRECONDITION", "use after free"):
        buffer.retain()


def test_a_dropped_buffer_releases_all_its_references(any_device):
    buffer = any_device.allocate(100).retain().retain()
    del buffer
    assert any_device.counts().regions == 0


def test_a_with_block_releases_one_reference(any_device):
    buffer = any_device.allocate(100)
    with buffer.retain():
        pass
    assert not buffer.freed


def test_the_stream_of_an_earlier_release_is_waited_for(any_device):
    stream = any_device.create_stream()
    buffer = any_device.allocate(MIB).retain()
    stream.submit()
    buffer.reclaim(stream)
    buffer.free()
    assert any_device.memory_stats().active_bytes == MIB
    stream.advance()
    assert any_device.memory_stats().active_bytes == 0


def test_a_crop_of_a_crop_is_offset_from_its_parent(any_device):
    root = any_device.allocate(4096)
    counts = any_device.counts()
    crop = root.crop("1KiB").crop(offset=24, size=100)
    assert (crop.owner, crop.owner_offset, crop.size, crop.active_bytes) == (root, 1048, 100, 0)
    assert (root.owner, root.owner_offset, crop.address) == (root, 0, root.address + 1048)
    assert any_device.counts() == counts


def test_freeing_a_crop_spares_its_owner(any_device):
    root = any_device.allocate(100)
    root.crop().free()
    assert (root.freed, requested(any_device)) == (False, 100)


@pytest.mark.parametrize("freed", [False, True])
def test_a_crop_keeps_its_owner_alive(any_device, freed):
    root = any_device.allocate(MIB)
    crop = root.crop(10, 10)
    if freed:
        root.free()
        with refused(any_device, "FAILED_PRECONDITION", "double free"):
            root.free()
    del root
    assert (any_device.counts().regions, crop.crop(5).owner.size) == (1, MIB)
    crop.free()
    assert any_device.counts().regions == 0


def test_a_crop_keeps_the_stream_and_account_of_its_freed_owner(host):
    stream = host.create_stream()
    root = host.create_account("held").allocate(MIB, stream=stream)
    crop = root.crop()
    root.free()
    with refused(host, "ALREADY_EXISTS"):
        host.create_account("held")
    stream.submit()
    crop.free()
    assert host.memory_stats().active_bytes == MIB
    stream.advance()
    assert host.create_account("held").stats().active_bytes == 0


def test_a_use_of_a_crop_holds_back_the_owner(any_device):
    stream = any_device.create_stream()
    with any_device.allocate(MIB) as root:
        root.crop(256).record_use(stream)
        stream.submit()
    assert any_device.memory_stats().active_bytes == MIB
    stream.advance()
    assert any_device.memory_stats().active_bytes == 0


@pytest.mark.parametrize("bounds", [(101,), (0, 101), (100, 1), (2**64 - 1, 2), (2, 2**64 - 1)])
def test_a_crop_out_of_bounds_is_refused(any_device, bounds):
    parent = any_device.allocate(4096).crop(0, 100)
    with refused(any_device, "OUT_OF_RANGE", "buffer of 100 bytes"):
        parent.crop(*bounds)
    assert parent.crop(100).size == 0


def test_a_crop_cannot_be_detached(any_device):
    crop = any_device.allocate(100).crop()
    with refused(any_device, "FAILED_PRECONDITION", "crop"):
        crop.detach()
