"""Mappings, views and copies, on the devices that have real memory."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import memweir
from support import MIB, refused, requested

DEVICE_ONLY = memweir.Properties(visibility="device_only")


def test_a_with_block_maps_and_unmaps(real_device):
    buffer = real_device.allocate(5)
    with buffer.map() as view:
        view[:] = b"hello"
    assert buffer.download() == bytes(buffer) == b"hello"
    with pytest.raises(ValueError, match="released"):
        view[0]
    with refused(real_device, "FAILED_PRECONDITION", "map"):
        buffer.unmap()


def test_mappings_are_counted_and_no_unmap_takes_a_view_away(real_device):
    buffer = real_device.allocate(4)
    view = buffer.map().view
    buffer.map()
    view[:] = b"once"
    buffer.flush()
    buffer.invalidate()
    buffer.unmap()
    buffer.unmap()
    with refused(real_device, "FAILED_PRECONDITION"):
        buffer.unmap()
    view[0:1] = b"O"
    assert buffer.download() == b"Once"


def test_a_view_can_be_flushed_and_invalidated(real_device):
    buffer = real_device.allocate(4)
    with memoryview(buffer) as view:
        view[:] = b"mine"
        buffer.flush()
        assert buffer.download() == b"mine"
        buffer.upload(b"ours")
        buffer.invalidate()
        assert view == b"ours"
    for use in (buffer.flush, buffer.invalidate, buffer.unmap):
        with refused(real_device, "FAILED_PRECONDITION", "not mapped"):
            use()


def test_an_array_outlives_its_mapping_and_its_buffer(real_device):
    buffer = real_device.allocate(MIB)
    with buffer.map() as view:
        array = np.frombuffer(view, dtype=np.uint8)
        array[:] = 7
        buffer.free()
    del view
    real_device.collect()
    real_device.allocate(MIB).upload(bytes(MIB))
    assert (array.min(), requested(real_device)) == (7, MIB)
    del array
    assert requested(real_device) == 0


def test_a_free_by_address_waits_for_a_view(real_device):
    buffer = real_device.allocate(4)
    with memoryview(buffer):
        real_device.free_address(buffer.address)
        assert (buffer.freed, requested(real_device)) == (True, 4)
    assert requested(real_device) == 0


def test_neighbours_are_mapped_at_once(real_device):
    buffers = [real_device.allocate(256) for _ in range(8)]
    views = [memoryview(buffer) for buffer in buffers]
    for mark, view in enumerate(views):
        view[:] = bytes([mark]) * 256
    assert [set(buffer.download()) for buffer in buffers] == [{mark} for mark in range(8)]


def test_threads_share_one_buffer_through_references_crops_and_views(real_device):
    root = real_device.allocate(4 * 256)

    def churn(mark):
        for _ in range(200):
            with root.retain(), root.crop(mark * 256, 256) as crop, crop.map() as view:
                view[:] = bytes([mark]) * 256
                assert memoryview(root)[mark * 256] == crop.download()[-1] == mark

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    root.free()
    assert real_device.destroy().live_buffers == 0


def test_a_view_of_a_crop_is_that_part_and_keeps_it(real_device):
    root = real_device.allocate(10)
    root.upload(b"0123456789")
    with root.crop(2).crop(1, 3) as crop:
        view = memoryview(crop)
    view[1:2] = b"x"
    assert root.download() == b"0123x56789"
    root.free()
    assert (view, real_device.counts().regions) == (b"3x5", 1)
    view.release()
    assert real_device.counts().regions == 0


def test_an_empty_buffer_maps_and_copies(real_device):
    buffer = real_device.allocate(0)
    buffer.upload(b"")
    with buffer.map() as view:
        assert view == buffer.download() == b""


@pytest.mark.parametrize("properties", [None, DEVICE_ONLY])
def test_what_is_uploaded_is_downloaded(real_device, properties):
    data = random.Random(0).randbytes(9 * MIB + 3)  # More than two staging windows.
    buffer = real_device.allocate(len(data) + 7, properties=properties)
    buffer.upload(data, offset=7)
    assert buffer.download(7) == data
    target = np.empty((2, 3), dtype=np.uint16)
    buffer.crop(7).download_into(target, "5MiB")
    assert target.tobytes() == buffer.download(5 * MIB + 7, 12) == data[5 * MIB :][:12]
    assert requested(real_device) == buffer.size


@pytest.mark.parametrize(
    ("copy", "code"),
    [
        (lambda buffer: buffer.upload(b"12345"), "OUT_OF_RANGE"),
        (lambda buffer: buffer.upload(b"12", 2**64 - 1), "OUT_OF_RANGE"),
        (lambda buffer: buffer.upload(b"1", -1), "INVALID_ARGUMENT"),
        (lambda buffer: buffer.upload(memoryview(b"1234")[::2]), "INVALID_ARGUMENT"),
        (lambda buffer: buffer.download(0, 2**62), "OUT_OF_RANGE"),
        (lambda buffer: buffer.download_into(bytearray(2), 3), "OUT_OF_RANGE"),
        (lambda buffer: buffer.download_into(b"no"), "INVALID_ARGUMENT"),
    ],
)
def test_a_bad_copy_changes_nothing(real_device, copy, code):
    buffer = real_device.allocate(4)
    buffer.upload(b"kept")
    with refused(real_device, code):
        copy(buffer)
    assert buffer.download() == b"kept"


def test_a_read_only_buffer_takes_no_upload_even_through_a_crop(host):
    crop = host.adopt(b"fixed").crop(1)
    with pytest.raises(memweir.Error, match=r"read.only"):
        crop.upload(b"x")
    with crop.map() as view:
        assert (view.readonly, view) == (True, b"ixed")


@pytest.mark.parametrize("use", [memoryview, memweir.Buffer.map])
def test_device_only_memory_cannot_be_mapped(vulkan, use):
    buffer = vulkan.allocate(100, properties=DEVICE_ONLY)
    assert not buffer.mappable
    with refused(vulkan, "FAILED_PRECONDITION", "device-only"):
        use(buffer)
    assert vulkan.destroy().live_buffers == 1


@pytest.mark.parametrize(
    "use", [memweir.Buffer.map, memweir.Buffer.download, lambda buffer: buffer.upload(b"x")]
)
def test_simulated_memory_has_no_bytes(sim, use):
    buffer = sim.allocate(100)
    with refused(sim, "FAILED_PRECONDITION"):
        use(buffer)
