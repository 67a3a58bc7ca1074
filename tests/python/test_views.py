"""Typed, shaped views: their layouts, their lifetimes, and the buffer protocol."""

import gc
import hashlib
import io
import pickle
import sys
import threading

import ml_dtypes
import numpy as np
import pytest

import memweir
from support import MIB, refused, requested

NUMPY_TYPES = [np.dtype(code).name for code in "?bhilBHILefdFD"]
CONSUMERS = [np.asarray, np.from_dlpack]


@pytest.mark.parametrize("consume", CONSUMERS)
@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_numpy_takes_every_type_without_a_copy(host, dtype, consume):
    view = host.empty((2, 3), dtype)
    array = consume(view)
    assert (array.dtype, array.shape, array.ctypes.data) == (dtype, (2, 3), view.address)
    expected = np.arange(6).astype(dtype)
    np.asarray(view).flat = expected
    assert view.buffer.download() == expected.tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_numpy_takes_small_floats_through_ml_dtypes(host, dtype):
    view = host.empty((2, 2), dtype)
    array = np.asarray(view)
    assert (array.dtype, array.ctypes.data) == (getattr(ml_dtypes, dtype), view.address)
    array[:] = [[1, 2], [3, 4]]
    assert np.array(view).ctypes.data != view.address
    assert np.asarray(view, "float32").tolist() == [[1, 2], [3, 4]]
    with pytest.raises(BufferError, match="no format"):
        memoryview(view)
    del view
    assert requested(host) == array.nbytes


def test_without_ml_dtypes_the_error_says_what_to_do(host, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(memweir.Error, match=r"NumPy has no bfloat16.*ml_dtypes"):
        np.asarray(host.empty(2, "bfloat16"))


@pytest.mark.parametrize(
    ("given", "name"),
    [(np.float16, "float16"), (np.dtype("u2"), "uint16"), (float, "float64"), (np.bool_, "bool")],
)
def test_a_dtype_may_be_another_librarys(host, given, name):
    assert host.empty(1, given).dtype == name


@pytest.mark.parametrize("consume", CONSUMERS)
@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        (None, {}, [0, 1, 2, 3, 4, 5]),
        ((-1, 2), {"offset": 8}, [[2, 3], [4, 5]]),
        (2, {"offset": 4, "strides": 12}, [1, 4]),
        ((3, 2), {"strides": (4, 12)}, [[0, 3], [1, 4], [2, 5]]),
        ((2, 2), {"strides": (0, 4)}, [[0, 1], [0, 1]]),
        ((), {"offset": 20}, 5),
        ((2, 0), {"offset": 24}, [[], []]),
    ],
)
def test_layouts(host, consume, shape, options, expected):
    buffer = host.allocate(24)
    buffer.upload(np.arange(6, dtype="int32"))
    assert consume(buffer.view("int32", shape, **options)).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "shape", "options", "code", "match"),
    [
        ("float32", (5, 5), {}, "OUT_OF_RANGE", r"\(5, 5\) of float32 needs 100 bytes.* has 96"),
        ("float32", 24, {"offset": 1}, "OUT_OF_RANGE", "at offset 1"),
        ("uint8", None, {"offset": 97}, "OUT_OF_RANGE", "at offset 97"),
        ("uint8", 2, {"strides": 96}, "OUT_OF_RANGE", "needs 97 bytes"),
        ("uint8", 3, {"strides": 2**63 - 1}, "OUT_OF_RANGE", "needs"),
        ("uint8", (2**32, 2**32), {}, "INVALID_ARGUMENT", "overflows"),
        ("uint8", (0, 2**64), {}, "INVALID_ARGUMENT", "overflows"),
        ("uint8", (-1, -1), {}, "INVALID_ARGUMENT", "negative"),
        ("uint8", (-1, 0), {}, "INVALID_ARGUMENT", "do not divide"),
        ("int32", (-1, 5), {}, "INVALID_ARGUMENT", "do not divide"),
        ("uint8", (1,) * 65, {}, "INVALID_ARGUMENT", "65 dimensions"),
        ("int32", 2, {"strides": 6}, "INVALID_ARGUMENT", "multiples of 4"),
        ("int32", 2, {"strides": -4}, "INVALID_ARGUMENT", "not negative"),
        ("int32", 2, {"strides": (4, 4)}, "INVALID_ARGUMENT", "do not match"),
        ("int32", 2, {"offset": -4}, "INVALID_ARGUMENT", "negative"),
        ("float7", 2, {}, "INVALID_ARGUMENT", "unknown dtype 'float7'"),
        (np.dtype(">f4"), 2, {}, "INVALID_ARGUMENT", "unknown dtype '>f4'"),
    ],
)
def test_a_bad_layout_names_its_fault(host, dtype, shape, options, code, match):
    buffer = host.allocate(96)
    with refused(host, code, match):
        buffer.view(dtype, shape, **options)


@pytest.mark.parametrize("shape", [1.5, (1, "2"), "12"])
def test_a_shape_is_integers(host, shape):
    with pytest.raises(TypeError, match="shape must be integers"):
        host.empty(shape)


def test_the_buffer_protocol_gives_only_what_is_asked_for(host):
    view = host.empty((2, 4), "bfloat16")
    assert io.BytesIO(bytes(range(16))).readinto(view) == 16
    assert hashlib.sha256(view).digest() == hashlib.sha256(bytes(range(16))).digest()
    transposed = view.buffer.view("int16", (4, 2), strides=(2, 8))
    with memoryview(transposed) as seen:
        assert (seen.format, seen.strides, seen.f_contiguous) == ("h", (2, 8), True)
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha256(transposed)


@pytest.mark.parametrize("consume", CONSUMERS)
def test_an_array_outlives_its_view_its_buffer_and_its_device(real_device, consume):
    buffer = real_device.allocate(MIB)
    view = buffer.view("int32")
    np.asarray(view)[:] = 7
    array = consume(view)
    buffer.free()
    del view, buffer
    real_device.trim()
    np.asarray(real_device.empty(MIB, "uint8"))[:] = 0
    with refused(real_device, "FAILED_PRECONDITION", "view"):
        real_device.destroy()
    real_device.close()
    assert (array == 7).all()


@pytest.mark.parametrize("consume", [*CONSUMERS, memoryview, lambda view: view.__dlpack__()])
def test_the_memory_goes_with_the_last_user(real_device, consume, no_automatic_collection):
    user = consume(real_device.empty(MIB, "uint8"))
    assert requested(real_device) == MIB
    del user
    assert requested(real_device) == 0
    real_device.destroy()


def test_nothing_that_a_view_hands_out_can_free_it(host):
    buffer = host.allocate(100)
    view = buffer.view()
    view.buffer.free()
    host.free_address(view.address)
    buffer_after = host.allocate(100)
    assert view.address != buffer_after.address
    with pytest.raises(memweir.Error, match="already freed"):
        host.free_address(view.address)
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(view)


def test_a_freed_buffer_has_no_view(host):
    buffer = host.allocate(8)
    buffer.free()
    with pytest.raises(memweir.Error, match="use after free"):
        buffer.view()


def test_a_free_under_a_view_still_waits_for_its_stream(host):
    stream = host.create_stream()
    buffer = host.allocate(MIB)
    array = np.from_dlpack(buffer.view())
    stream.submit()
    buffer.free(stream)
    del array
    assert host.memory_stats().active_bytes == MIB
    stream.advance()
    assert host.memory_stats().active_bytes == 0


def test_a_dropped_account_closes_with_the_last_array(host):
    array = np.from_dlpack(host.empty(8, account=host.create_account("model")))
    gc.collect()
    assert [(a.path, a.requested_bytes) for a in host.account_stats()] == [("model", 32)]
    del array
    assert host.account_stats() == []
    host.create_account("model")


def test_memory_that_the_cpu_cannot_map_is_refused_by_each_protocol(sim):
    view = sim.empty((2, 2))
    assert repr(view) == "<memweir.View float32 (2, 2), 16 B>"
    for consume in (memoryview, *CONSUMERS):
        with pytest.raises(BufferError, match="simulated or device-only"):
            consume(view)
    assert not hasattr(view, "__cuda_array_interface__")


def test_a_read_only_file_gives_read_only_arrays(host, tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(bytes(8))
    view = host.map_file(path).view("int16")
    for array in (np.asarray(view), np.from_dlpack(view), np.asarray(view.buffer.view("bfloat16"))):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"x").readinto(view)


def test_threads_make_and_drop_views_of_one_buffer(host):
    buffer = host.allocate(MIB, account=host.create_account("shared"))

    def work(index):
        for _ in range(200):
            np.asarray(np.from_dlpack(buffer.view("int64", 1, offset=8 * index)).data)
            np.asarray(buffer.view("int64"))[index] = index

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert np.asarray(buffer.view("int64", 4)).tolist() == [0, 1, 2, 3]
    buffer.free()
    assert requested(host) == 0
