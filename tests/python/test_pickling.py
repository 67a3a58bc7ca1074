"""Buffers and views of a shareable heap, through pickle and multiprocessing."""

import copy
import pickle

import numpy
import pytest

import memweir
from peer import eventually
from support import run_python


def test_a_pickle_keeps_the_memory_until_it_is_loaded_once(host):
    heap = host.create_heap("shared", shareable=True)
    with host.allocate(4, heap=heap) as buffer:
        buffer.upload(b"sent")
        pickled = pickle.dumps(buffer)
    heap.close()
    host.trim()
    with pickle.loads(pickled) as opened:
        assert opened.download() == b"sent"
        with pytest.raises(memweir.Error, match="one opening"):
            pickle.loads(pickled)
    eventually(lambda: host.memory_stats().reserved_bytes == 0)


def test_a_view_keeps_its_layout_and_its_bytes(host):
    buffer = host.allocate(400, heap=host.create_heap("shared", shareable=True))
    numpy.asarray(buffer.view("float32"))[:] = numpy.arange(100)
    view = buffer.view("float32", (3, 2), offset=8, strides=(4, 40))
    loaded = numpy.asarray(pickle.loads(pickle.dumps(view)))
    assert loaded.tolist() == [[2, 12], [3, 13], [4, 14]]
    loaded[1, 1] = -1
    assert numpy.asarray(view)[1, 1] == -1


def test_other_buffers_cannot_be_pickled_and_none_can_be_copied(host):
    with pytest.raises(TypeError, match=r"cannot pickle.*not shareable"):
        pickle.dumps(host.allocate(4).view())
    buffer = host.allocate(4, heap=host.create_heap("shared", shareable=True))
    for duplicate in (copy.copy, copy.deepcopy):
        for original in (buffer, buffer.view()):
            with pytest.raises(TypeError, match="cannot copy"):
                duplicate(original)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_sends_batches_through_a_queue_and_fills_a_buffer(method, tmp_path):
    script = tmp_path / "loader.py"
    script.write_text(f"""
import multiprocessing, memweir

def load(batches, orders):
    host = memweir.device("host")
    heap = host.create_heap("batches", shareable=True)
    for number in range(20):
        batch = host.allocate("1MiB", heap=heap)
        batch.upload(bytes([number]) * batch.size)
        batches.put(batch.view("uint8", (1024, 1024)))
    orders.get().upload(b"done")

if __name__ == "__main__":
    context, host = multiprocessing.get_context({method!r}), memweir.device("host")
    result = host.allocate(4, heap=host.create_heap("results", shareable=True))
    batches, orders = context.Queue(), context.Queue()
    worker = context.Process(target=load, args=(batches, orders))
    worker.start()
    views = [batches.get(timeout=60) for _ in range(20)]
    orders.put(result)
    worker.join()
    assert [memoryview(view)[1023, 1023] for view in views] == list(range(20))
    print(result.download(), worker.exitcode)
""")
    result = run_python(
        f"import os, sys; os.execv(sys.executable, [sys.executable, {str(script)!r}])"
    )
    assert (result.stdout, result.stderr) == ("b'done' 0\n", "")
