"""Failure handlers and log sinks."""

import gc
import signal
import time
import weakref

import pytest

import memweir
from support import GIB, HANG_SECONDS


def test_a_handler_frees_memory_and_asks_for_a_retry(sim):
    cache = [sim.allocate("800MiB", tag="cache")]
    seen = []

    def drop_cache(details, retries):
        seen.append((details.holders[0].tag, retries))
        cache.clear()
        return True

    sim.add_failure_handler(drop_cache)
    sim.allocate("800MiB")
    assert seen == [("cache", 0)]
    assert (sim.failure_report().trim_retry_count, sim.memory_stats().num_oom) == (1, 0)


def test_a_handler_that_always_asks_for_a_retry_is_given_up_on(sim):
    seen = []
    sim.add_failure_handler(lambda details, retries: seen.append(retries) or True)
    with pytest.raises(memweir.OutOfMemoryError):
        sim.allocate(2 * GIB)
    assert seen == list(range(8))


def test_handlers_run_in_order_until_removed(sim):
    seen = []
    with sim.add_failure_handler(lambda details, retries: seen.append("first")) as first:
        sim.add_failure_handler(lambda details, retries: seen.append("second"))
        with pytest.raises(memweir.OutOfMemoryError):
            sim.allocate(2 * GIB)
    first.remove()
    with pytest.raises(memweir.OutOfMemoryError):
        sim.allocate(2 * GIB)
    assert seen == ["first", "second", "second"]
    assert repr(first) == "<memweir.Hook, removed>"


def test_a_handler_can_remove_itself(sim):
    seen = []

    def once(details, retries):
        hook.remove()
        seen.append(retries)
        return True

    hook = sim.add_failure_handler(once)
    with pytest.raises(memweir.OutOfMemoryError):
        sim.allocate(2 * GIB)
    assert seen == [0]


def test_an_exception_in_a_handler_is_reported(sim, unraisable):
    sim.add_failure_handler(lambda details, retries: 1 / 0)
    with pytest.raises(memweir.OutOfMemoryError):
        sim.allocate(2 * GIB)
    assert [type(error) for error in unraisable] == [ZeroDivisionError]


def test_ctrl_c_in_a_hook_reaches_the_program(sim, request):
    # A shell's background job starts with the signal ignored.
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, former))

    def interrupted(record):
        hook.remove()
        raise KeyboardInterrupt

    def allocate_and_go_on():
        sim.allocate(1)
        sim.memory_stats()

    hook = sim.add_log_sink(interrupted)
    with pytest.raises(KeyboardInterrupt):
        allocate_and_go_on()


def test_a_sink_sees_the_driver_calls_until_removed(sim):
    records = []
    with sim.add_log_sink(records.append):
        sim.allocate("100MiB").free()
    created = sum(record.size for record in records if record.operation == "create_page")
    assert created == sim.memory_stats().reserved_bytes
    assert all(record.failure is None for record in records)
    records.clear()
    sim.trim()
    assert (records, sim.driver_stats().dropped_log_records) == ([], 0)


def test_an_exception_in_a_sink_is_reported_and_counted(sim, unraisable):
    with sim.add_log_sink(lambda record: 1 / 0):
        sim.allocate(100)
    assert len(unraisable) == sim.driver_stats().dropped_log_records > 0


def test_a_sink_runs_on_the_idle_release_thread():
    device = memweir.open_device("sim", idle_release_ms=1)
    operations = []
    device.add_log_sink(lambda record: operations.append(record.operation))
    device.allocate("100MiB").free()
    deadline = time.monotonic() + HANG_SECONDS
    while "release_page" not in operations and time.monotonic() < deadline:
        time.sleep(0.001)
    assert "release_page" in operations


def test_a_handler_that_refers_to_its_device_does_not_keep_it():
    device = memweir.open_device("sim")
    hook = device.add_failure_handler(lambda details, retries, device=device: device.trim())
    reference = weakref.ref(device)
    del device, hook
    gc.collect()
    assert reference() is None


def test_what_cannot_be_called_is_refused_at_once(sim):
    for add in (sim.add_failure_handler, sim.add_log_sink):
        with pytest.raises(TypeError, match="callable"):
            add("print")
