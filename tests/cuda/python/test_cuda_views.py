"""Views of CUDA memory. The consumer is played by hand: it takes a pointer, and fills it."""

import ctypes
import json

import pytest
from cuda_driver import LEGACY_STREAM, MIB, PER_THREAD_STREAM, current, fill, let_run, run_python
from pools import all_comes_back, holds_only

import memweir

SIZE = 4 * MIB
EARLY, LATE = 0xAA, 0xBB

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def pointer_and_device(capsule):
    """The first fields of a DLManagedTensor."""
    tensor = _capsule_pointer(capsule, b"dltensor")
    device = (ctypes.c_int32 * 2).from_address(tensor + 8)
    return ctypes.c_uint64.from_address(tensor).value, tuple(device)


@pytest.mark.parametrize("stream", ["own", None, LEGACY_STREAM, PER_THREAD_STREAM])
def test_dlpack_makes_the_consumer_wait_for_the_producer(gpu, pool, new_lane, stream):
    producer = new_lane(pool)
    stream = gpu.stream() if stream == "own" else stream
    view = pool.empty(SIZE, "uint8", stream=producer.stream)
    gpu.stall(producer.handle)
    fill(producer.handle, view.address, SIZE, EARLY)
    capsule = view.__dlpack__(stream=stream)
    assert pointer_and_device(capsule) == (view.address, view.__dlpack_device__())
    fill(stream or LEGACY_STREAM, view.address, SIZE, LATE)
    let_run(stream or LEGACY_STREAM)
    gpu.settle()
    assert holds_only(view.buffer, LATE)


@pytest.mark.parametrize("protocol", ["dlpack", "dlpack without a stream", "array interface"])
def test_the_memory_outlasts_the_consumers_work(gpu, pool, new_lane, protocol):
    producer, consumer = new_lane(pool), gpu.stream()
    view = pool.empty(SIZE, "uint8", stream=producer.stream)
    if protocol == "array interface":
        address = view.__cuda_array_interface__["data"][0]
    else:
        stream = consumer if protocol == "dlpack" else -1
        address = pointer_and_device(view.__dlpack__(stream=stream))[0]
    stall = gpu.stall(consumer)
    fill(consumer, address, SIZE, EARLY)
    del view
    assert pool.memory_stats().active_bytes == SIZE or stall.expired
    gpu.settle()
    assert all_comes_back(pool)


def test_the_array_interface_names_a_stream_that_covers_the_producer(gpu, pool, new_lane):
    producer = new_lane(pool)
    view = pool.empty((2, SIZE // 8), "float32", stream=producer.stream)
    gpu.stall(producer.handle)
    fill(producer.handle, view.address, SIZE, EARLY)
    interface = view.__cuda_array_interface__
    assert interface == {
        "version": 3,
        "shape": (2, SIZE // 8),
        "strides": None,
        "typestr": "<f4",
        "data": (view.address, False),
        "stream": LEGACY_STREAM,
    }
    fill(interface["stream"], view.address, SIZE, LATE)
    let_run(interface["stream"])
    gpu.settle()
    assert holds_only(view.buffer, LATE)


def test_the_array_interface_of_strided_and_empty_views(new_pool):
    buffer = new_pool("pages").allocate(64)
    strided = buffer.view("bool", (2, 2), offset=3, strides=(1, 8)).__cuda_array_interface__
    assert (strided["strides"], strided["typestr"]) == ((1, 8), "|b1")
    assert strided["data"][0] == buffer.address + 3
    assert buffer.view("int8", 0).__cuda_array_interface__["data"][0] == 0


def test_a_view_knows_its_gpu_after_the_device_has_closed(gpu):
    last = [entry.name for entry in memweir.devices() if entry.name.startswith("cuda:")][-1]
    with memweir.open_device(last) as pool:
        view = pool.empty(4)
    ordinal = int(last.removeprefix("cuda:"))
    with current(ordinal):
        assert pointer_and_device(view.__dlpack__()) == (view.address, (2, ordinal))


def test_what_a_gpu_cannot_do_is_refused(new_pool):
    view = new_pool("pages").empty(4)
    for options, match in [
        ({"stream": 0}, "no CUDA stream"),
        ({"copy": True}, "in place only"),
        ({"dl_device": (1, 0)}, "cannot move"),
    ]:
        with pytest.raises(BufferError, match=match):
            view.__dlpack__(**options)
    with pytest.raises(BufferError, match="cannot map"):
        memoryview(view)


def test_pinned_memory_is_the_cpus_and_outlasts_copies_from_it(gpu, new_pool):
    pool, stream = new_pool("pinned"), gpu.stream()
    view = pool.empty(SIZE, "uint8")
    assert pointer_and_device(view.__dlpack__()) == (view.address, (1, 0))
    assert not hasattr(view, "__cuda_array_interface__")
    stall = gpu.stall(stream)
    fill(stream, view.address, SIZE, EARLY)
    del view
    assert pool.memory_stats().active_bytes == SIZE or stall.expired
    gpu.settle()
    assert all_comes_back(pool)


def test_a_pinned_numpy_array_outlasts_copies_from_it(gpu, new_pool):
    import numpy

    pool, stream = new_pool("pinned"), gpu.stream()
    with memweir.numpy.use(pool):
        array = numpy.empty(1024, "uint8")
        address = array.ctypes.data
        stall = gpu.stall(stream)
        fill(stream, address, array.nbytes, EARLY)
        del array
        assert numpy.empty(1024, "uint8").ctypes.data != address or stall.expired


def test_a_misaligned_view_is_kept_from_the_gpu(pool):
    view = pool.allocate(256).view("float32", 16, offset=2)
    with pytest.raises(BufferError, match="not aligned for float32"):
        view.__dlpack__()


def test_a_model_file_goes_up_tensor_by_tensor(pool, tmp_path):
    contents = {"odd": b"abc", "large": bytes(range(251)) * 40_000}
    header, start = {}, 0
    for name, data in contents.items():
        offsets = [start, start := start + len(data)]
        header[name] = {"dtype": "U8", "shape": [len(data)], "data_offsets": offsets}
    text = json.dumps(header).encode()
    path = tmp_path / "model.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(contents.values()))
    steps = []
    views = memweir.load_safetensors(path, pool, progress=lambda done, _: steps.append(done))
    assert {name: view.buffer.download() for name, view in views.items()} == contents
    assert [view.address % 256 for view in views.values()] == [0, 0]
    assert steps == [0, 3, 3 + 8 * MIB, start]
    views.clear()
    assert all_comes_back(pool)


def test_a_process_ends_cleanly_with_pinned_arrays_and_capsules_alive():
    source = """
        import cuda_driver, memweir, numpy
        pinned = memweir.numpy.install("cuda-pinned")
        array = numpy.zeros(1 << 20) + numpy.ones(1)
        capsule = memweir.device("cuda:0").empty(8).__dlpack__()
        print(pinned.memory_stats().requested_bytes, array.sum())
    """
    assert run_python(source) == f"{8 * MIB} {float(MIB)}\n"
