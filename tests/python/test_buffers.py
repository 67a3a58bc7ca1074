"""The life of a buffer, and of the views of it."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import memweir
from support import MIB, requested


def test_a_view_is_the_buffers_own_memory(host):
    buffer = host.allocate("4 KiB", alignment=MIB)
    array = np.frombuffer(buffer, dtype=np.uint8)
    array[:] = 7
    assert (array.ctypes.data, buffer.address % MIB) == (buffer.address, 0)
    assert bytes(buffer) == b"\x07" * 4096


def test_a_dropped_buffer_is_freed(host):
    buffer = host.allocate(100)
    assert requested(host) == 100
    del buffer
    assert requested(host) == 0


def test_a_with_block_frees_once(host):
    with host.allocate(100) as first, host.allocate(100) as second:
        second.free()
    assert first.freed
    assert host.memory_stats().num_frees == 2


def test_a_view_keeps_a_dropped_buffer_and_its_dropped_device():
    view = memoryview(memweir.open_device("host").allocate(MIB))
    view[-4:] = b"last"
    assert view[-4:] == b"last"


@pytest.mark.parametrize("by_address", [False, True])
def test_a_free_waits_for_the_last_view(host, by_address):
    buffer = host.allocate(4)
    first, second = memoryview(buffer), np.frombuffer(buffer, dtype=np.uint8)
    first[:] = b"kept"
    if by_address:
        host.free_address(buffer.address)
    else:
        buffer.free()
    assert buffer.freed
    first.release()
    host.trim()
    memoryview(host.allocate(4))[:] = b"else"
    assert (second.tobytes(), requested(host)) == (b"kept", 4)
    with pytest.raises(memweir.Error, match="double free"):
        buffer.free()
    del second
    assert requested(host) == 0


def test_a_second_free_is_an_error_that_changes_nothing(host):
    buffer = host.allocate(100)
    buffer.free()
    successor = host.allocate(100)
    with pytest.raises(memweir.Error, match="double free"):
        buffer.free()
    assert requested(host) == successor.size


@pytest.mark.parametrize("use", [memoryview, lambda buffer: buffer.address, memweir.Buffer.detach])
def test_use_after_free_is_an_error(host, use):
    buffer = host.allocate(100)
    buffer.free()
    with pytest.raises(memweir.Error, match="use after free"):
        use(buffer)


def test_a_buffer_freed_by_address_has_no_view_and_spares_its_successor(host):
    buffer = host.allocate(100)
    host.free_address(buffer.address)
    successor = host.allocate(100)
    assert buffer.freed
    with pytest.raises(memweir.Error):
        memoryview(buffer)
    del buffer
    assert not successor.freed


def test_a_detached_buffer_lives_until_its_address_is_freed(host):
    address = host.allocate(100).detach()
    assert requested(host) == 100
    host.free_address(address)
    assert requested(host) == 0
    with pytest.raises(memweir.Error, match="address"):
        host.free_address(address)


def test_detach_is_refused_where_it_would_dangle_or_leak(host):
    viewed = host.allocate(100)
    with memoryview(viewed), pytest.raises(memweir.Error, match="live view"):
        viewed.detach()
    with pytest.raises(memweir.Error, match="adopted"):
        host.adopt(b"bytes").detach()


def test_simulated_memory_has_no_view(sim):
    buffer = sim.allocate(100)
    assert not buffer.host_accessible
    with pytest.raises(memweir.Error, match="simulated"):
        memoryview(buffer)


def test_an_empty_buffer_works(host):
    buffer = host.allocate(0)
    assert (buffer.address, buffer.size, bytes(buffer)) == (0, 0, b"")
    buffer.free()
    stats = host.memory_stats()
    assert (stats.num_allocs, stats.num_frees, stats.reserved_bytes) == (1, 1, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"nbytes": -1}, "negative"),
        ({"nbytes": 2**64}, "overflows"),
        ({"nbytes": 2**64 - 1}, "overflow"),
        ({"nbytes": "a lot"}, "a lot"),
        ({"nbytes": 1, "alignment": 48}, "power of two"),
        ({"nbytes": 1, "alignment": 0}, "power of two"),
        ({"nbytes": 1, "tag": "a\0b"}, "NUL"),
        ({"nbytes": 1, "tag": "\udc80"}, "Unicode"),
    ],
)
def test_a_bad_request_names_its_cause_and_changes_nothing(sim, arguments, cause):
    before = sim.memory_stats()
    with pytest.raises(memweir.Error, match=cause):
        sim.allocate(**arguments)
    assert sim.memory_stats() == before


@pytest.mark.parametrize(
    "arguments",
    [
        {"nbytes": 1.5},
        {"nbytes": None},
        {"nbytes": True},
        {"stream": "default"},
        {"account": "a"},
        {"tag": 3},
    ],
)
def test_an_argument_of_the_wrong_type_is_a_type_error(sim, arguments):
    with pytest.raises(TypeError, match="must be"):
        sim.allocate(**{"nbytes": 1, **arguments})


def test_a_buffer_cannot_be_forged_or_copied(host):
    with pytest.raises(TypeError):
        memweir.Buffer()
    with pytest.raises(TypeError):
        copy.copy(host.allocate(1))


def test_threads_get_memory_of_their_own(host):
    def churn(mark):
        for size in range(1, 200_000, 997):
            with host.allocate(size) as buffer, memoryview(buffer) as view:
                view[:] = bytes([mark]) * size
                host.trim()  # It drops the GIL, so the other threads run here.
                assert view == bytes([mark]) * size

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    stats = host.memory_stats()
    assert (stats.active_bytes, stats.num_frees) == (0, stats.num_allocs)
