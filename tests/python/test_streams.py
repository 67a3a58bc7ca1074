"""Stream-ordered frees, and the life of a stream."""

import threading

import pytest

import memweir
from support import MIB


def active(device):
    return device.memory_stats().active_bytes


def test_a_stream_counts_submitted_and_finished_work(sim):
    stream = sim.create_stream()
    assert (stream.submit(), stream.submit(10), stream.submit()) == (1, 10, 11)
    stream.advance(0)
    assert stream.completed == 0
    stream.advance(4)
    assert repr(stream) == "<memweir.Stream, submitted 11, completed 4>"
    stream.advance()
    assert stream.completed == stream.submitted == 11


@pytest.mark.parametrize(
    "free",
    [
        lambda buffer, stream: buffer.free(stream),
        lambda buffer, stream: buffer.free(after_all_work=True),
        lambda buffer, stream: (buffer.record_use(stream), buffer.free()),
    ],
    ids=["on the stream", "after all work", "recorded use"],
)
@pytest.mark.parametrize("under_a_view", [False, True])
def test_freed_memory_stays_active_until_its_work_ends(host, free, under_a_view):
    stream = host.create_stream()
    buffer = host.allocate(MIB)
    view = memoryview(buffer) if under_a_view else None
    stream.submit()
    free(buffer, stream)
    del view
    assert (host.memory_stats().requested_bytes, active(host)) == (0, MIB)
    stream.advance()
    assert active(host) == 0


def test_a_free_at_a_point_does_not_wait_for_later_work(host):
    stream = host.create_stream()
    address = host.allocate(MIB, stream=stream).detach()
    stream.submit(10)
    host.free_address(address, stream, point=5)
    stream.advance(4)
    assert active(host) == MIB
    stream.advance(5)
    assert active(host) == 0


def test_a_closed_stream_still_finishes_its_work(host):
    with host.create_stream() as stream:
        buffer = host.allocate(MIB, stream=stream)
        stream.submit()
        buffer.free()
    assert active(host) == MIB
    with pytest.raises(memweir.Error):
        host.allocate(MIB, stream=stream)
    stream.advance()
    assert active(host) == 0
    stream.close()
    assert repr(stream) == "<memweir.Stream, closed>"


@pytest.mark.parametrize("closed_first", [False, True])
def test_a_dropped_stream_strands_nothing(host, closed_first):
    stream = host.create_stream()
    stream.submit()
    host.allocate(MIB, stream=stream).free()
    if closed_first:
        stream.close()
    assert active(host) == MIB
    del stream
    assert active(host) == 0


def test_a_buffer_keeps_its_streams_unfinished(host):
    own, other = host.create_stream(), host.create_stream()
    keeper = host.allocate(MIB, stream=own)
    keeper.record_use(other)
    for stream in (own, other):
        stream.submit()
        host.allocate(MIB, stream=stream).free()
    del own, other, stream
    assert active(host) == 3 * MIB
    keeper.free()
    assert active(host) == 0


def test_a_buffer_can_be_freed_after_its_stream_is_closed(host):
    with host.create_stream() as stream:
        freed, dropped = host.allocate(MIB, stream=stream), host.allocate(MIB, stream=stream)
    freed.free()
    del dropped
    assert active(host) == 0


def test_recording_a_use_needs_a_stream(host):
    with pytest.raises(TypeError, match="Stream"):
        host.allocate(1).record_use(None)


def test_a_deferred_free_survives_the_closing_of_its_stream(host):
    stream = host.create_stream()
    buffer = host.allocate(MIB)
    with memoryview(buffer):
        stream.submit()
        buffer.free(stream)
        stream.close()
    assert active(host) == MIB
    stream.advance()
    assert active(host) == 0


def test_a_stream_of_another_device_is_refused(host, sim):
    foreign = sim.create_stream()
    buffer = host.allocate(MIB)
    for call in (lambda stream: host.allocate(1, stream=stream), buffer.record_use, buffer.free):
        with pytest.raises(memweir.Error, match="device"):
            call(foreign)
    with memoryview(buffer), pytest.raises(memweir.Error, match="another device"):
        buffer.free(foreign)
    buffer.free()
    assert active(host) == 0


def test_a_parked_request_lets_other_threads_run():
    device = memweir.open_device("host", budget="64MiB", park_timeout_ms=60_000)
    stream = device.create_stream()
    stream.submit()
    device.allocate("48MiB", stream=stream).free()

    def finish_once_parked():
        while device.memory_stats().num_inflight_park_waits == 0 and not served.wait(0.001):
            pass
        stream.advance()

    served = threading.Event()
    worker = threading.Thread(target=finish_once_parked)
    worker.start()
    try:
        device.allocate("48MiB")
    finally:
        served.set()
        worker.join()
    assert device.memory_stats().num_inflight_park_waits == 1


def test_the_pool_asks_a_wait_function_also_after_the_stream_is_dropped():
    device = memweir.open_device("host", budget="64MiB")
    waits = []

    def wait(point, timeout):
        if timeout > 0:
            waits.append(point)
        return max(waits, default=0)

    stream = device.create_stream(wait=wait)
    stream.submit(7)
    device.allocate("48MiB", stream=stream).free()
    del stream
    assert active(device) == 48 * MIB
    device.allocate("48MiB")
    assert waits == [7]
