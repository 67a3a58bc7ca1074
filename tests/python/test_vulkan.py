"""What only Vulkan has: regions with handles, semaphores, and a caller's own device."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import memweir
from memweir import Properties
from support import HANG_SECONDS, MIB, refused
from vulkan_calls import LosableDriver, VulkanCalls


@pytest.fixture
def calls(vulkan):
    return VulkanCalls(vulkan.info().vulkan)


def test_these_tests_run_under_the_validation_layer(vulkan):
    assert "libVkLayer_khronos_validation" in Path("/proc/self/maps").read_text()


def test_buffers_share_their_blocks_object(vulkan):
    first, second = vulkan.allocate(256), vulkan.allocate(256)
    assert first.region.block == second.region.block != 0
    assert first.region.object == second.region.object != 0
    assert first.region.object_offset != second.region.object_offset
    assert second.crop(16).region.object_offset == second.region.object_offset + 16
    assert (first.host_accessible, first.mappable) == (False, True)


def test_an_object_of_its_own_is_cached_by_a_free(vulkan):
    own = Properties(own_object=True)
    shared, buffer = vulkan.allocate(256), vulkan.allocate(256, properties=own)
    region = buffer.region
    assert region.object not in (0, shared.region.object)
    assert region.object_offset == 0
    buffer.free()
    assert vulkan.allocate(256, properties=own).region == region


def test_a_device_address_is_given_on_request(vulkan):
    buffer = vulkan.allocate(1024, properties=Properties(device_address=True))
    assert buffer.crop(256).region.device_address == buffer.region.device_address + 256 > 256


def test_memory_for_a_callers_requirements_has_no_object(vulkan):
    image = vulkan.allocate(
        4096, 4096, properties=Properties(memory_type_bits=1, optimal_tiling=True)
    )
    linear = vulkan.allocate(4096, properties=Properties(memory_type_bits=1))
    assert (image.region.object, image.region.memory_type) == (0, 0)
    assert image.region.block_offset % 4096 == 0
    assert image.region.block not in (0, linear.region.block)
    with pytest.raises(memweir.Error, match="type"):
        vulkan.allocate(4096, properties=Properties(memory_type_bits=1 << 31))


@pytest.mark.parametrize(
    "fields",
    [
        {"visibility": "host_only"},
        {"visibility": "host_to_device", "caching": "uncached_coherent"},
        {"visibility": "device_to_host", "caching": "cached"},
        {"usage": "uniform_storage"},
        {"usage": "transfer_src_dst"},
    ],
)
def test_memory_for_the_cpu_is_mappable(vulkan, fields):
    buffer = vulkan.allocate(2, properties=Properties(**fields))
    memoryview(buffer)[:] = b"ok"
    assert buffer.download() == b"ok"


@pytest.mark.parametrize("offset", [0, 3])
def test_a_file_is_wrapped_or_uploaded(vulkan, tmp_path, offset):
    data = bytes(range(256)) * 64
    (tmp_path / "weights").write_bytes(data)
    buffer = vulkan.map_file(tmp_path / "weights", offset)
    assert buffer.download() == data[offset:]
    assert vulkan.memory_stats().wrapped_bytes == (buffer.size if buffer.wrapped else 0)
    assert not (offset and buffer.wrapped)


def test_a_dropped_stream_is_not_taken_for_finished(vulkan, calls):
    stream = vulkan.create_stream()
    semaphore, buffer = stream.native, vulkan.allocate(MIB, stream=stream)
    point = stream.submit()
    del buffer, stream
    vulkan.collect()
    assert vulkan.memory_stats().active_bytes == MIB
    calls.signal(semaphore, point)
    assert vulkan.collect()
    assert vulkan.memory_stats().active_bytes == 0


def test_a_stream_follows_the_callers_semaphore_until_it_is_released(vulkan, calls):
    semaphore, released = calls.create_timeline(), []
    stream = vulkan.create_stream(native=semaphore, release=lambda: released.append(True))
    assert stream.native == semaphore
    stream.submit(5)
    calls.signal(semaphore, 3)
    assert stream.completed == 3
    del stream
    vulkan.collect()
    assert released == []
    calls.signal(semaphore, 5)
    vulkan.collect()
    assert released == [True]
    calls.destroy_semaphore(semaphore)


def test_a_request_parks_on_a_semaphore_without_the_gil():
    device = memweir.open_device("vulkan:0", budget="64MiB", park_timeout_ms=HANG_SECONDS * 1000)
    stream = device.create_stream()
    with device.allocate("40MiB", stream=stream):
        point = stream.submit()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(device.allocate, "40MiB")
        while device.memory_stats().num_inflight_park_waits == 0 and not waiting.done():
            pass
        VulkanCalls(device.info().vulkan).signal(stream.native, point)
        assert waiting.result().size == 40 * MIB
    assert device.memory_stats().num_inflight_park_waits == 1


def test_a_pool_works_on_the_callers_handles(vulkan):
    handles = vulkan.info().vulkan
    assert 0 not in (handles.instance, handles.physical_device, handles.device, handles.queue)
    guest = memweir.open_device("vulkan:7", vulkan=handles)
    assert (guest.name, guest.info().vulkan) == ("vulkan:7", handles)
    buffer = guest.allocate(4, properties=Properties(visibility="device_only"))
    buffer.upload(b"lent")
    assert buffer.download() == b"lent"
    assert guest.destroy().live_buffers == 1
    assert vulkan.allocate(1).region.block != 0


def test_what_the_caller_did_not_enable_is_not_used(vulkan):
    handles = dataclasses.replace(
        vulkan.info().vulkan, timeline_semaphore=False, buffer_device_address=False
    )
    guest = memweir.open_device("vulkan:0", vulkan=handles)
    assert guest.create_stream().native is None
    with pytest.raises(memweir.Error, match="address"):
        guest.allocate(1, properties=Properties(device_address=True))
    guest.destroy()


def test_a_lost_device_is_an_error_and_not_a_lack_of_memory():
    driver = LosableDriver()
    handles = memweir.VulkanHandles(
        get_instance_proc_addr=driver.address_of(b"vkGetInstanceProcAddr")
    )
    device = memweir.open_device("vulkan:0", vulkan=handles)
    buffer = device.allocate(100)
    driver.lost = True
    before = device.counts()
    with pytest.raises(memweir.Error, match=r"(?i)lost") as caught:
        device.allocate(100, properties=Properties(dedicated=True))
    assert not isinstance(caught.value, MemoryError)
    assert (device.counts(), device.memory_stats().num_oom) == (before, 0)
    assert device.destroy().live_bytes == buffer.size


def test_bad_handles_are_refused(vulkan):
    handles = vulkan.info().vulkan
    with pytest.raises(memweir.Error, match="physical"):
        memweir.open_device("vulkan:0", vulkan=dataclasses.replace(handles, physical_device=0))
    with pytest.raises(memweir.Error, match=r"(?i)vulkan"):
        memweir.open_device("host", vulkan=handles)
    with pytest.raises(TypeError, match="VulkanHandles"):
        memweir.open_device("vulkan:0", vulkan=handles.device)
    with refused(vulkan, "INVALID_ARGUMENT", "null"):
        vulkan.create_stream(native=0)


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(memweir.Error, match="vulkan:99"):
        memweir.open_device("vulkan:99")


def test_other_devices_have_no_vulkan_objects(host):
    assert (host.info().vulkan, host.create_stream().native) == (None, None)
    assert host.allocate(1).region.object == 0
    with pytest.raises(memweir.Error):
        host.create_stream(native=1)
