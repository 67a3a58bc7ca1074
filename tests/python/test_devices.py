"""Opening devices, their settings, and their figures."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest

import memweir
from support import GIB, MIB, run_python


def test_the_built_in_devices_are_available():
    available = {entry.name for entry in memweir.devices() if entry.available and not entry.reason}
    assert available >= {"host", "sim", "sim-blocks"}


def test_an_unknown_device_is_named():
    with pytest.raises(memweir.Error, match="toaster"):
        memweir.device("toaster")


def test_a_shared_device_is_one_object_and_stays_open():
    with memweir.device("sim-blocks") as device:
        device.allocate(100).free()
        count = device.memory_stats().num_allocs
    first = weakref.ref(device)
    del device
    gc.collect()
    assert memweir.device("sim-blocks") is first()
    assert memweir.device("sim-blocks").memory_stats().num_allocs == count


def test_a_shared_device_reads_the_environment_and_refuses_a_contradiction():
    result = run_python(
        """
        import memweir
        print(memweir.device("sim").info().budget_bytes)
        print(memweir.open_device("sim").info().budget_bytes)
        try:
            memweir.device("sim", budget="2GiB")
        except memweir.Error as error:
            print(error.code.name)
        """,
        env={"MEMWEIR_BUDGET": "1GiB"},
    )
    assert result.stdout.split() == [str(GIB), "None", "FAILED_PRECONDITION"], result.stderr


def test_settings_are_keyword_arguments():
    device = memweir.open_device(
        "sim", capacity=np.int64(GIB), granularity="64KiB", budget="0.5GiB", track_failures=False
    )
    assert device.memory_stats().device_total_bytes == GIB
    assert device.info() == memweir.DeviceInfo("sim", "pages", None, False, 65536, GIB // 2)
    assert not device.failure_report().callback_installed


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"budgte": 1}, "budgte"), ({"budget": "lots"}, "lots"), ({"budget": -1}, "-1")],
)
def test_a_bad_setting_is_named(settings, named):
    with pytest.raises(memweir.Error, match=named):
        memweir.open_device("sim", **settings)


def test_a_setting_of_the_wrong_type_is_named():
    with pytest.raises(TypeError, match="budget"):
        memweir.open_device("sim", budget=1.5)


def test_buffers_outlast_a_closed_device(host):
    buffer = host.allocate(4)
    host.close()
    memoryview(buffer)[:] = b"live"
    assert bytes(buffer) == b"live"
    buffer.free()
    assert "closed" in repr(host)
    with pytest.raises(memweir.Error, match="closed"):
        host.allocate(4)


def test_memory_stats_has_the_public_fields_in_order(sim):
    stats = sim.memory_stats()
    assert [field.name for field in dataclasses.fields(stats)] == [
        "device_free_bytes",
        "device_total_bytes",
        "device_memory_source",
        "active_bytes",
        "requested_bytes",
        "reserved_bytes",
        "cached_bytes",
        "peak_active_bytes",
        "peak_reserved_bytes",
        "peak_requested_bytes",
        "num_allocs",
        "num_frees",
        "num_oom",
        "num_inflight_park_waits",
        "wrapped_bytes",
        "wrapped_allocs",
    ]
    assert stats.device_memory_source is memweir.MemorySource.SIMULATED
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.num_oom = 1


def test_the_figures_follow_allocations(sim):
    kept = sim.allocate(1000)
    sim.allocate(50 * MIB).free()
    stats = sim.memory_stats()
    assert (stats.requested_bytes, stats.active_bytes) == (1000, kept.active_bytes)
    assert stats.reserved_bytes == stats.active_bytes + stats.cached_bytes
    assert (stats.peak_requested_bytes, stats.num_allocs, stats.num_frees) == (
        50 * MIB + 1000,
        2,
        1,
    )

    pjrt = sim.pjrt_memory_stats()
    assert (pjrt.bytes_in_use, pjrt.pool_bytes) == (stats.active_bytes, stats.reserved_bytes)
    assert (pjrt.bytes_limit, pjrt.bytes_reserved) == (GIB, None)

    sim.reset_peak_memory_stats()
    assert sim.memory_stats().peak_requested_bytes == 1000


def test_trim_keeps_what_it_is_told_to_and_the_ledger_agrees(sim):
    sim.allocate(400 * MIB).free()
    reserved = sim.memory_stats().reserved_bytes
    released = sim.trim("200MiB")
    assert 0 < sim.memory_stats().reserved_bytes == reserved - released <= 200 * MIB
    assert sim.accounting_snapshot() == (reserved - released, released)
    sim.trim()
    assert sim.accounting_snapshot() == (0, reserved)


def test_an_idle_trim_spares_what_was_just_used(sim):
    sim.allocate(400 * MIB).free()
    sim.trim(idle_only=True)
    assert sim.memory_stats().reserved_bytes >= 400 * MIB
    sim.trim(idle_only=True)
    assert sim.memory_stats().reserved_bytes == 0


def test_the_budget_can_be_set_and_lifted(sim):
    sim.set_budget("10MiB")
    with pytest.raises(memweir.OutOfMemoryError):
        sim.allocate("11MiB")
    sim.set_budget(None)
    assert sim.allocate("11MiB").size == 11 * MIB


def test_reprs_have_units(sim):
    buffer = sim.allocate("1.5MiB")
    assert repr(buffer) == f"<memweir.Buffer of 1.5 MiB at {buffer.address:#x}>"
    assert "1.5 MiB active" in repr(sim)
    assert " requested_bytes=1.5 MiB, " in repr(sim.memory_stats())
    assert "released_bytes=0 B" in repr(sim.accounting_snapshot())
    buffer.free()
    assert repr(buffer) == "<memweir.Buffer of 1.5 MiB, freed>"


@pytest.mark.parametrize(
    ("nbytes", "text"),
    [(0, "0 B"), (1023, "1023 B"), (1536, "1.5 KiB"), (MIB - 1, "1 MiB"), (2**64, "16 EiB")],
)
def test_format_size(nbytes, text):
    assert memweir.format_size(nbytes) == text


def test_parse_size():
    assert [memweir.parse_size(size) for size in (7, "64 KiB", "2GB")] == [7, 65536, 2 * 10**9]
