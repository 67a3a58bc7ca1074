"""The little of the CUDA driver that the tests need: NVIDIA's, or the stand-in.

Import it before memweir touches CUDA, so that both use the same libcuda.so.1.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

MIB = 1 << 20
PROJECT = Path(__file__).parents[3]
REAL_GPU = os.environ.get("MEMWEIR_TEST_REAL_GPU") == "1"
STAND_IN = PROJECT / os.environ.get("MEMWEIR_TEST_STAND_IN", "build/plain/tests/cuda/stand_in")
LEGACY_STREAM = 1
PER_THREAD_STREAM = 2

_NOT_READY = 600
_PORTABLE_AND_MAPPED = 3
_HANG_SECONDS = 120

# Streams that share a hardware queue would be stalled together, and loading a kernel at its first
# use waits for all streams.
os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
os.environ["CUDA_MODULE_LOADING"] = "EAGER"

_library = ctypes.CDLL("libcuda.so.1" if REAL_GPU else str(STAND_IN / "libcuda.so.1"))
if hasattr(_library, "StandInGet") == REAL_GPU:
    raise RuntimeError("libcuda.so.1 is not the driver that MEMWEIR_TEST_REAL_GPU asks for")


def _status(function: str, *arguments: object) -> int:
    # In a register, a 64-bit value also serves for a narrower parameter.
    widened = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    return int(getattr(_library, function)(*widened))


def call(function: str, *arguments: object) -> None:
    if status := _status(function, *arguments):
        raise RuntimeError(f"{function} gave CUDA error {status}")


def result_of(function: str, *arguments: object) -> int:
    """Call a function whose first parameter receives a handle or a number that is not negative."""
    result = ctypes.c_uint64()
    call(function, ctypes.byref(result), *arguments)
    return result.value


def take_violations() -> str:
    """What the stand-in has objected to. A real driver shows such faults as wrong bytes."""
    if REAL_GPU:
        return ""
    _library.StandInTakeViolations.restype = ctypes.c_char_p
    return str(_library.StandInTakeViolations().decode())


def has_context(ordinal: int = 0) -> bool:
    flags, active = ctypes.c_uint(), ctypes.c_int()
    call("cuDevicePrimaryCtxGetState", ordinal, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


@contextlib.contextmanager
def current(ordinal: int = 0) -> Iterator[None]:
    """Make a GPU's primary context current. Like the runtime API, it never releases that."""
    call("cuInit", 0)
    call("cuCtxPushCurrent_v2", result_of("cuDevicePrimaryCtxRetain", ordinal))
    try:
        yield
    finally:
        result_of("cuCtxPopCurrent_v2")


def pinned_bytes(size: int) -> "ctypes.Array[ctypes.c_ubyte]":
    """Zeroed, and never freed: that would wait for all streams."""
    address = result_of("cuMemHostAlloc", size, _PORTABLE_AND_MAPPED)
    ctypes.memset(address, 0, size)
    return (ctypes.c_ubyte * size).from_address(address)


def fill(stream: int, address: int, size: int, value: int) -> None:
    call("cuMemsetD8Async", address, value, size, stream)


def is_idle(stream: int) -> bool:
    status = _status("cuStreamQuery", stream)
    assert status in (0, _NOT_READY)
    return status == 0


def let_run(stream: int) -> None:
    """Give the stream's work the time to finish, unless it waits for something."""
    eventually(lambda: is_idle(stream), seconds=0.1 if REAL_GPU else 0)


def eventually(condition: Callable[[], bool], seconds: float = 10) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.001)
    return True


class Stall:
    """Holds back a stream's later work until it is ended, or for so many seconds.

    A real driver may wait for all streams in any call that maps or frees memory. The time limit
    turns that deadlock into a delay, so what holds only during a stall is asserted `or expired`.
    """

    def __init__(self, stream: int, word: ctypes.c_uint32, seconds: float) -> None:
        self.expired = False
        self._word = word
        self._timer = threading.Timer(seconds, self._expire)
        self._timer.start()
        call("cuStreamWaitValue32_v2", stream, ctypes.addressof(word), 1, 0)

    def _expire(self) -> None:
        self.expired = True
        self._word.value = 1

    def end(self) -> None:
        self._timer.cancel()
        self._timer.join()
        self._word.value = 1


class Graph:
    """What was put on a stream within `capture`."""

    def __init__(self) -> None:
        self._executable = 0

    @contextlib.contextmanager
    def capture(self, stream: int) -> Iterator[None]:
        """In the global mode, which forbids the most. It raises if the capture was invalidated."""
        graph = ctypes.c_uint64()
        call("cuStreamBeginCapture_v2", stream, 0)
        try:
            yield
        finally:
            call("cuStreamEndCapture", stream, ctypes.byref(graph))
        self._executable = result_of("cuGraphInstantiateWithFlags", graph, 0)
        call("cuGraphDestroy", graph)

    def launch(self, stream: int) -> None:
        call("cuGraphLaunch", self._executable, stream)

    def destroy(self) -> None:
        if self._executable:
            call("cuGraphExecDestroy", self._executable)
        self._executable = 0


class Gpu:
    """Makes streams, stalls and graphs in the current context, and ends them all in `close`."""

    def __init__(self) -> None:
        self._words = pinned_bytes(4096)
        self._streams: list[int] = []
        self._stalls: list[Stall] = []
        self._graphs: list[Graph] = []
        # The first fill sets up what the driver needs for one, which may wait for all streams.
        scratch = result_of("cuMemAlloc_v2", MIB)
        fill(LEGACY_STREAM, scratch, MIB, 0)
        self.settle()
        call("cuMemFree_v2", scratch)

    def stream(self, *, blocking: bool = False) -> int:
        self._streams.append(result_of("cuStreamCreate", 0 if blocking else 1))
        return self._streams[-1]

    def destroy_stream(self, stream: int) -> None:
        self._streams.remove(stream)
        call("cuStreamDestroy_v2", stream)

    def stall(self, stream: int, seconds: float = 1 if REAL_GPU else _HANG_SECONDS) -> Stall:
        word = ctypes.c_uint32.from_buffer(self._words, 4 * len(self._stalls))
        self._stalls.append(Stall(stream, word, seconds))
        return self._stalls[-1]

    def graph(self) -> Graph:
        self._graphs.append(Graph())
        return self._graphs[-1]

    def settle(self) -> None:
        """End the stalls, and wait for all work."""
        for stall in self._stalls:
            stall.end()
        call("cuCtxSynchronize")

    def close(self) -> None:
        self.settle()
        for graph in self._graphs:
            graph.destroy()
        for stream in self._streams[:]:
            self.destroy_stream(stream)


def run_python(source: str, *arguments: str, **variables: str) -> str:
    """Run a program that can import this module, and has the same driver. Returns its output."""
    paths = {"PYTHONPATH": Path(__file__).parent}
    if not REAL_GPU:
        paths["LD_LIBRARY_PATH"] = STAND_IN
    environment = dict(os.environ)
    for name, path in paths.items():
        environment[name] = os.pathsep.join(filter(None, [str(path), environment.get(name)]))
    result = subprocess.run(
        [sys.executable, "-Wignore::DeprecationWarning", "-c", textwrap.dedent(source), *arguments],
        capture_output=True,
        text=True,
        env=environment | variables,
        timeout=_HANG_SECONDS,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
