"""The error, the report, and collecting garbage before giving up."""

import gc
import json
import pickle

import pytest

import memweir
from support import GIB, MIB


def fail(device, size):
    with pytest.raises(memweir.OutOfMemoryError) as caught:
        device.allocate(size)
    return caught.value


def test_the_error_explains_itself_with_figures_that_add_up(sim):
    assert sim.last_oom() is None
    weights = sim.allocate("800MiB", tag="weights")
    error = fail(sim, "500MiB")
    details = error.details
    assert isinstance(error, MemoryError)
    assert isinstance(error, memweir.Error)
    assert error.code is memweir.ErrorCode.RESOURCE_EXHAUSTED
    assert error.cause is memweir.OomCause.EXHAUSTION
    assert (details.requested_bytes, details.budget_bytes) == (500 * MIB, None)
    assert details.reserved_bytes == (
        details.live_bytes + details.in_flight_bytes + details.cached_bytes
    )
    assert details.reserved_bytes + details.outside_bytes + details.device_free_bytes == GIB
    assert details.holders == (memweir.Holder(None, "weights", weights.size, 1),)
    assert "weights" in str(error)
    assert details.advice in str(error) == str(details)
    assert sim.last_oom() == details


def test_unfinished_work_is_a_cause(sim):
    stream = sim.create_stream()
    stream.submit()
    sim.allocate("800MiB", stream=stream).free()
    assert fail(sim, "500MiB").cause == "in_flight"


def test_errors_pickle(sim):
    error = fail(sim, "2GiB")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.details) == (type(error), str(error), error.details)

    plain = pickle.loads(pickle.dumps(memweir.Error("no", memweir.ErrorCode.NOT_FOUND)))
    assert (str(plain), plain.code) == ("no", memweir.ErrorCode.NOT_FOUND)


def test_a_kept_error_names_the_holder_but_holds_no_buffer(sim):
    def forward():
        activations = sim.allocate("800MiB", tag="forward")
        return activations, sim.allocate("800MiB")

    try:
        forward()
    except memweir.OutOfMemoryError as error:
        kept = error
    assert kept.details.holders[0].tag == "forward"
    kept.__traceback__ = None  # It has the frame of `forward`, as any exception's would.
    assert sim.memory_stats().active_bytes == 0


@pytest.mark.usefixtures("no_automatic_collection")
def test_garbage_is_collected_within_the_request(sim):
    for _ in range(10):
        cycle = [sim.allocate("800MiB")]
        cycle.append(cycle)
        del cycle
    assert (sim.memory_stats().num_allocs, sim.memory_stats().num_oom) == (10, 0)
    assert sim.failure_report().trim_retry_count == 0


@pytest.mark.usefixtures("no_automatic_collection")
def test_a_request_collects_once_and_only_when_it_would_fail(sim):
    def full_collections():
        return gc.get_stats()[-1]["collections"]

    before = full_collections()
    sim.allocate("800MiB")
    assert full_collections() == before
    fail(sim, "2GiB")
    assert (full_collections(), sim.memory_stats().num_oom) == (before + 1, 1)


def test_the_report_counts_physical_failures_only(sim):
    fail(sim, 3 * GIB)
    fail(sim, 2 * GIB)
    report = sim.failure_report()
    assert list(json.loads(report.to_json()).items()) == [
        ("device_ordinal", 0),
        ("callback_installed", True),
        ("callback_install_unavailable", False),
        ("allocation_failure_count", 2),
        ("total_failed_allocation_bytes", 5 * GIB),
        ("largest_failed_allocation_bytes", 3 * GIB),
        ("trim_retry_count", 0),
        ("pool_usage_observation_count", 2),
        ("last_failed_allocation_bytes", 2 * GIB),
        ("last_pool_reserved_current_bytes", 0),
        ("last_pool_used_current_bytes", 0),
    ]
    sim.set_budget("10MiB")
    assert fail(sim, "20MiB").cause == "budget"
    assert sim.failure_report() == report


def test_more_than_the_host_has_is_an_error_and_not_a_later_kill(host):
    total = host.memory_stats().device_total_bytes
    assert fail(host, total + GIB).details.device_total_bytes == total
