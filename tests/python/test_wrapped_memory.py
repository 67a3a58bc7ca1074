"""Mapped files and adopted memory."""

import os

import numpy as np
import pytest

import memweir

CONTENTS = bytes(range(256)) * 40


@pytest.fixture
def path(tmp_path):
    file = tmp_path / os.fsdecode(b"weights-\xff.bin")  # A name need not be UTF-8.
    file.write_bytes(CONTENTS)
    return file


def wrapped(device):
    stats = device.memory_stats()
    return stats.wrapped_bytes, stats.wrapped_allocs


def test_a_file_is_mapped_read_only_and_outside_the_budget(host, path):
    host.set_budget(0)
    with host.map_file(path, tag="weights") as buffer:
        assert (bytes(buffer), buffer.wrapped, buffer.read_only) == (CONTENTS, True, True)
        assert wrapped(host) == (len(CONTENTS), 1)
        assert host.tag_totals() == {"weights": len(CONTENTS)}
        with pytest.raises(TypeError, match="read-only"):
            memoryview(buffer)[0] = 1
        assert not np.frombuffer(buffer, dtype=np.uint8).flags.writeable
    assert wrapped(host) == (0, 0)


def test_a_range_needs_no_alignment(host, path):
    assert bytes(host.map_file(str(path), offset=4099, size="1KiB")) == CONTENTS[4099:5123]
    assert bytes(host.map_file(path, offset=7, size=0)) == b""


def test_copy_on_write_leaves_the_file_alone(host, path):
    buffer = host.map_file(path, copy_on_write=True)
    memoryview(buffer)[:3] = b"new"
    assert (bytes(buffer)[:3], path.read_bytes()) == (b"new", CONTENTS)


def test_an_empty_file_is_an_empty_buffer(host, path):
    path.write_bytes(b"")
    assert bytes(host.map_file(path)) == b""


def test_a_file_that_cannot_be_mapped_is_named(host, path):
    with pytest.raises(memweir.Error, match="absent") as caught:
        host.map_file(path.with_name("absent"))
    assert caught.value.code is memweir.ErrorCode.NOT_FOUND
    with pytest.raises(memweir.Error, match=path.parent.name):
        host.map_file(path.parent)
    with pytest.raises(memweir.Error, match="weights"):
        host.map_file(path, offset=1, size=len(CONTENTS))
    with pytest.raises(memweir.Error, match="NUL"):
        host.map_file(f"{path}\0")
    assert wrapped(host) == (0, 0)


def test_an_array_is_adopted_in_place(host):
    array = np.zeros((10, 10), order="F")
    buffer = host.adopt(array)
    assert (buffer.address, buffer.read_only) == (array.ctypes.data, False)
    assert wrapped(host) == (800, 1)


def test_immutable_and_empty_sources_are_adopted(host):
    assert memoryview(host.adopt(b"bytes")).readonly
    assert bytes(host.adopt(bytearray())) == b""


def test_a_source_is_held_until_its_work_has_finished(host):
    source, released = bytearray(100), []
    stream = host.create_stream()
    stream.submit()
    host.adopt(source, release=lambda: released.append(True)).free(stream)
    with pytest.raises(BufferError):
        source.clear()
    assert not released
    stream.advance()
    assert (wrapped(host), released) == ((0, 0), [True])
    source.clear()


def test_a_refused_source_is_not_held_or_released(host, sim):
    source, released = bytearray(100), []
    with pytest.raises(memweir.Error, match="device"):
        host.adopt(source, release=lambda: released.append(True), account=sim.create_account("a"))
    source.clear()
    assert not released


def test_a_release_does_not_disturb_an_exception_in_flight(host):
    released = []
    with pytest.raises(ZeroDivisionError):
        print(host.adopt(b"bytes", release=lambda: released.append(True)), 1 / 0)
    assert released == [True]


def test_what_is_not_one_piece_of_memory_is_refused(host):
    with pytest.raises(memweir.Error, match="contiguous"):
        host.adopt(np.zeros(10)[::2])
    with pytest.raises(TypeError):
        host.adopt("text")
