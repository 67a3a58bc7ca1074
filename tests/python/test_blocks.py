"""Properties, block settings and the counters, on every device."""

import dataclasses
import pickle

import pytest

import memweir
from support import MIB, refused


@pytest.mark.parametrize("request_", [(1, 1), (1000, 4096), (3 * MIB + 1, 256)])
def test_conform_predicts_a_request_and_is_idempotent(any_device, request_):
    conformed = any_device.conform(*request_)
    assert any_device.conform(*conformed) == conformed
    assert any_device.counts() == memweir.Counts(0, 0, 0, 0)
    buffer = any_device.allocate(*request_)
    assert buffer.active_bytes == conformed.size >= request_[0]
    assert buffer.address % conformed.alignment == conformed.alignment % request_[1] == 0


@pytest.mark.parametrize("alignment", [0, 48])
def test_conform_refuses_a_bad_alignment(any_device, alignment):
    with refused(any_device, "INVALID_ARGUMENT", "power of two"):
        any_device.conform(1, alignment)


def test_the_counters_follow_buffers_and_collect(any_device):
    first, second = any_device.allocate(1000), any_device.allocate(MIB)
    counts = any_device.counts()
    assert (counts.regions, counts.region_bytes) == (2, first.active_bytes + second.active_bytes)
    assert counts.block_bytes == any_device.memory_stats().reserved_bytes
    assert counts.blocks > 0
    del first, second
    assert any_device.trim(None) == 0
    assert any_device.counts() == dataclasses.replace(counts, regions=0, region_bytes=0)
    assert (any_device.collect(), any_device.collect()) == (True, False)
    assert any_device.counts() == memweir.Counts(0, 0, 0, 0)


def test_the_block_settings_are_read_back_and_obeyed(device_name):
    settings = {
        "min_block_size": 4 * MIB,
        "max_block_size": 8 * MIB,
        "max_block_count": 2,
        "nearest_multiple": 1024,
    }
    device = memweir.open_device(device_name, **settings)
    info = device.info()
    assert ({name: getattr(info, name) for name in settings}, info.mode) == (settings, "blocks")
    with refused(device, "OUT_OF_RANGE", "block"):
        device.allocate(8 * MIB + 1)
    buffers = [device.allocate(1), device.allocate(8 * MIB)]
    assert buffers[0].active_bytes == 1024
    assert device.counts().block_bytes >= 12 * MIB
    with refused(device, "RESOURCE_EXHAUSTED"):
        device.allocate(8 * MIB)


@pytest.mark.parametrize(
    "settings",
    [{"min_block_size": "8MiB", "max_block_size": "4MiB"}, {"mode": "pages", "max_block_count": 1}],
)
def test_contradictory_settings_are_refused(device_name, settings):
    with pytest.raises(memweir.Error, match=r"block|pages"):
        memweir.open_device(device_name, **settings)


def test_a_dedicated_buffer_shares_no_block(device_name):
    device = memweir.open_device(device_name, mode="blocks")
    account = device.create_account("alone")
    alone = account.allocate(256, properties=memweir.Properties(dedicated=True))
    others = [device.allocate(256), device.allocate(256)]
    assert (device.counts().blocks, device.counts().regions) == (2, 1 + len(others))
    assert account.stats().active_bytes == alone.active_bytes


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"visibility": "public"}, memweir.Error, "host_only"),
        ({"usage": "storage"}, memweir.Error, "static_storage"),
        ({"caching": 1}, TypeError, "caching must be text"),
        ({"dedicated": "no"}, TypeError, "dedicated must be a bool"),
        ({"memory_type_bits": 2**32}, memweir.Error, "32 bits"),
        ({"dedicated_image": -1}, memweir.Error, "negative"),
    ],
)
def test_bad_properties_are_refused_where_they_are_made(fields, error, cause):
    with pytest.raises(error, match=cause):
        memweir.Properties(**fields)


def test_properties_must_be_properties(sim):
    with pytest.raises(TypeError, match=r"memweir\.Properties"):
        sim.allocate(1, properties={"dedicated": True})


def test_properties_can_be_pickled(vulkan):
    properties = memweir.Properties(visibility="device_only")
    copied = pickle.loads(pickle.dumps(properties))
    assert copied == properties
    assert not vulkan.allocate(1, properties=copied).mappable
