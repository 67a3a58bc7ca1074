"""Accounts, reservations and tags."""

import gc

import pytest

import memweir
from support import MIB


def test_a_parent_counts_and_limits_its_children(sim):
    server = sim.create_account("server", limit="100MiB")
    cache = server.create_account("cache")
    kept = cache.allocate("60MiB")
    with pytest.raises(memweir.OutOfMemoryError) as caught:
        sim.allocate("60MiB", account=cache)
    details = caught.value.details
    assert (details.cause, details.account) == ("budget", "server")
    assert (details.account_limit_bytes, details.account_used_bytes) == (100 * MIB, kept.size)
    assert (cache.path, cache.stats().limit_bytes) == ("server/cache", None)
    assert repr(server) == "<memweir.Account 'server', 60 MiB of 100 MiB active>"

    server.set_limit(None)
    cache.allocate("60MiB")
    stats = server.stats()
    assert (stats.peak_active_bytes, stats.num_allocs, stats.num_oom) == (120 * MIB, 2, 1)


def test_a_limit_of_zero_allows_nothing(sim):
    with pytest.raises(memweir.OutOfMemoryError):
        sim.create_account("none", limit=0).allocate(1)


def test_closing_is_refused_while_a_buffer_lives(sim):
    account = sim.create_account("model")
    buffer = account.allocate(100)
    with pytest.raises(memweir.Error, match="live"):
        account.close()
    buffer.free()
    account.close()
    account.close()
    with pytest.raises(memweir.Error, match="closed"):
        account.allocate(100)


def test_a_with_block_does_not_hide_the_error_that_ended_it(sim):
    kept = []
    with pytest.raises(memweir.OutOfMemoryError), sim.create_account("a", limit="1MiB") as account:
        kept.extend(account.allocate("1MiB") for _ in range(2))
    assert len(kept) == 1


def test_accounts_dropped_in_a_cycle_close_after_their_buffers(sim):
    parent = sim.create_account("model", reserve="900MiB")
    child = parent.create_account("layer")
    cycle = [child.allocate(100), child, parent]
    cycle.append(cycle)
    del parent, child, cycle
    gc.collect()
    assert sim.create_account("model", reserve="900MiB").stats().num_allocs == 0


def test_reserved_room_is_for_its_owner_until_closed(sim):
    with sim.reserve("800MiB") as room:
        with pytest.raises(memweir.OutOfMemoryError):
            sim.allocate("400MiB")
        with pytest.raises(memweir.OutOfMemoryError):
            sim.reserve("400MiB")
        with room.allocate("400MiB"), room.allocate("400MiB"):
            assert room.stats().active_bytes == room.stats().reserve_bytes
    assert sim.allocate("400MiB").size == 400 * MIB


@pytest.mark.parametrize("name", ["", "a/b", "taken"])
def test_a_bad_name_is_refused(sim, name):
    with sim.create_account("taken"), pytest.raises(memweir.Error):
        sim.create_account(name)


def test_holders_and_tag_totals_sum_to_requested(sim):
    account = sim.create_account("model")
    buffers = [
        sim.allocate(100, tag="größe"),
        sim.allocate(200, tag="größe"),
        account.allocate(250, tag="größe"),
        sim.allocate(400),
    ]
    assert sim.holders() == [
        memweir.Holder(None, None, 400, 1),
        memweir.Holder(None, "größe", 300, 2),
        memweir.Holder("model", "größe", 250, 1),
    ]
    assert list(sim.tag_totals().items()) == [("größe", 550), (None, 400)]
    buffers.clear()
    assert sim.tag_totals() == {}


def test_a_reservation_collects_garbage_within_its_one_request(sim, no_automatic_collection):
    sim.set_budget(64 * MIB)
    cycle = [sim.allocate(48 * MIB)]
    cycle.append(cycle)
    del cycle
    with sim.reserve(32 * MIB):
        assert sim.memory_stats().num_oom == 0
