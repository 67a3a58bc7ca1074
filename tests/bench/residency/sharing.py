"""Handing a buffer to another process on the host, beside multiprocessing.shared_memory."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.shared_memory import SharedMemory

from notebooks.timing import Turn, compare, show_ratios, show_time

import memweir

MIB = 1 << 20
GIB = 1 << 30


def _receive(pipe: Connection) -> None:
    """Opens each token or name, and answers with the last byte once it has closed it again."""
    host = memweir.device("host")
    while message := pipe.recv():
        if isinstance(message, bytes):
            with host.open_shared(message) as buffer:
                last = memoryview(buffer)[-1]
        else:
            memory = SharedMemory(message)
            last = memoryview(memory.buf or b"")[-1]
            memory.close()
        pipe.send(last)


def _timed(hand_over: Callable[[], None]) -> Turn:
    """Two processes work, so this is the time on the clock."""

    def turn(repetitions: int) -> float:
        start = time.perf_counter()
        for _ in range(repetitions):
            hand_over()
        return time.perf_counter() - start

    return turn


def hand_over_rows() -> list[tuple[str, str, str, str]]:
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    receiver = context.Process(target=_receive, args=(far_end,), daemon=True)
    receiver.start()
    heap = (host := memweir.device("host")).create_heap("shared", shareable=True)

    def send(message: bytes | str, memory: memoryview | None) -> None:
        assert memory is not None
        memory[-1] = 7
        pipe.send(message)
        if pipe.recv() != 7:
            raise RuntimeError("the receiver read another byte")

    def new_buffer(size: int) -> None:
        with host.allocate(size, heap=heap) as buffer:
            send(buffer.share(), memoryview(buffer))

    def new_segment(size: int) -> None:
        memory = SharedMemory(create=True, size=size)
        send(memory.name, memory.buf)
        memory.close()
        memory.unlink()

    buffer, segment = host.allocate(MIB, heap=heap), SharedMemory(create=True, size=MIB)
    contests: dict[str, tuple[Callable[[], None], Callable[[], None]]] = {
        "A new buffer of 1 MiB / shared_memory": (
            lambda: new_buffer(MIB),
            lambda: new_segment(MIB),
        ),
        "A new buffer of 1 GiB / shared_memory": (
            lambda: new_buffer(GIB),
            lambda: new_segment(GIB),
        ),
        "The same buffer again / shared_memory": (
            lambda: send(buffer.share(), memoryview(buffer)),
            lambda: send(segment.name, segment.buf),
        ),
        "1 GiB / 1 MiB, both Memweir's": (lambda: new_buffer(GIB), lambda: new_buffer(MIB)),
    }
    rows = []
    for title, (first, second) in contests.items():
        first()
        second()
        times = compare(_timed(first), _timed(second))
        rows.append(
            (title, show_time(times.ours), show_time(times.theirs), show_ratios(times.slowdowns))
        )
    segment.unlink()
    pipe.send(None)
    receiver.join()
    return rows
