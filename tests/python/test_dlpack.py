"""The capsules of a view, field by field, and their ends."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from dlpack_capsule import Unversioned, Versioned, consume, delete
from support import requested, run_python

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("max_version", "struct"),
    [(None, Unversioned), ((0, 8), Unversioned), ((1, 0), Versioned), ((2, 0), Versioned)],
)
def test_the_consumers_version_picks_the_struct(host, max_version, struct):
    view = host.allocate(100).view("bfloat16", (2, 3), offset=10, strides=(2, 8))
    address = view.address
    managed = consume(view.__dlpack__(max_version=max_version))
    del view
    tensor = managed.tensor
    assert type(managed) is struct
    assert struct is Unversioned or (managed.version[0], managed.flags) == (1, 0)
    assert (tensor.data, tensor.byte_offset, tensor.device[:]) == (address, 0, [1, 0])
    assert (tensor.code, tensor.bits, tensor.lanes) == (4, 16, 1)
    assert (tensor.ndim, tensor.shape[:2], tensor.strides[:2]) == (2, [2, 3], [1, 4])
    assert requested(host) == 100
    delete(managed)
    assert requested(host) == 0


def test_an_empty_tensor_has_no_data(host):
    managed = consume(host.allocate(8).view("uint8", (0, 3)).__dlpack__(max_version=(1, 0)))
    assert (managed.tensor.data, managed.tensor.strides[:2]) == (None, [3, 1])
    delete(managed)


def test_read_only_is_flagged_and_refused_where_it_cannot_be(host):
    view = host.adopt(b"abcd").view()
    managed = consume(view.__dlpack__(max_version=(1, 0)))
    assert managed.flags == 1
    delete(managed)
    with pytest.raises(BufferError, match="read-only"):
        view.__dlpack__()
    delete(consume(view.__dlpack__(copy=True)))


def test_a_copy_is_flagged_writable_and_holds_nothing(host):
    view = host.adopt(b"abcdef").view("uint8", 2, offset=1, strides=3)
    managed = consume(view.__dlpack__(max_version=(1, 0), copy=True))
    array = np.from_dlpack(view, copy=True)
    del view
    assert (managed.flags, requested(host), array.tobytes()) == (2, 0, b"be")
    assert ctypes.string_at(managed.tensor.data, 4) == b"bcde"
    delete(managed)


def test_another_device_or_a_stream_is_refused(host):
    view = host.empty(1)
    assert view.__dlpack_device__() == (1, 0)
    assert np.from_dlpack(view, device="cpu", copy=False).ctypes.data == view.address
    with pytest.raises(BufferError, match="cannot move"):
        view.__dlpack__(dl_device=(2, 0))
    with pytest.raises(BufferError, match="no streams"):
        view.__dlpack__(stream=7)


def test_a_consumer_that_ignores_read_only_harms_neither_the_file_nor_the_process(tmp_path):
    (tmp_path / "weights").write_bytes(b"abcd")
    source = f"""
        import ctypes, memweir
        from dlpack_capsule import consume
        view = memweir.device("host").map_file({str(tmp_path / "weights")!r}).view()
        ctypes.memset(consume(view.__dlpack__(max_version=(1, 0))).tensor.data, 0, 4)
    """
    assert run_python(source, cwd=HERE).returncode == 0
    assert (tmp_path / "weights").read_bytes() == b"abcd"


def test_a_deleter_runs_on_a_foreign_thread_while_python_holds_the_gil():
    source = """
        import ctypes, memweir
        from ctypes import byref, c_void_p
        from dlpack_capsule import consume
        dev = memweir.open_device("host")
        managed = consume(dev.empty(8).__dlpack__())
        libc, thread = ctypes.PyDLL(None), c_void_p()
        libc.pthread_create(byref(thread), None, c_void_p(managed.deleter), byref(managed))
        libc.pthread_join(thread, None)
        print(dev.memory_stats().requested_bytes)
    """
    result = run_python(source, cwd=HERE)
    assert (result.returncode, result.stdout) == (0, "0\n"), result.stderr


def test_deleters_run_after_python_has_shut_down():
    source = """
        import ctypes, memweir
        from dlpack_capsule import consume
        dev = memweir.open_device("host")
        in_account = dev.empty(8, account=dev.create_account("a"))
        at_exit = getattr(ctypes.CDLL(None), "__cxa_atexit")
        for view in (dev.empty(8), in_account, dev.adopt(bytearray(8)).view()):
            managed = consume(view.__dlpack__())
            assert at_exit(ctypes.c_void_p(managed.deleter), ctypes.byref(managed), None) == 0
    """
    result = run_python(source, cwd=HERE)
    assert (result.returncode, result.stderr) == (0, "")
