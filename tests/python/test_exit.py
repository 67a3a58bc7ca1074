"""A program may end at any moment, and must still end cleanly."""

import pytest

from support import run_python

PROGRAMS = {
    "live objects": """
        import memweir
        for dev in memweir.device("host"), memweir.open_device("host"):
            dev.add_log_sink(lambda record: None)
            dev.add_failure_handler(lambda details, retries: False)
            stream = dev.create_stream(wait=lambda point, timeout: 0)
            account = dev.create_account("model").create_account("layer")
            stream.submit()
            account.allocate(1000, stream=stream).free()
            dev.adopt(bytearray(10), release=lambda: None).free(stream)
            buffer = account.allocate(1000, stream=stream)
            view = memoryview(buffer)
            buffer.free()
            cycle = [dev, stream, account, view, dev.adopt(b"bytes"), dev.allocate(1)]
            cycle.append(cycle)
    """,
    "the idle-release thread in a sink": """
        import threading, time, memweir
        dev = memweir.device("sim", idle_release_ms=1)
        dev.allocate("8GiB").free()
        entered = threading.Event()
        dev.add_log_sink(lambda record: (entered.set(), time.sleep(0.0001)))
        dev.allocate("9GiB").free()
        entered.clear()
        entered.wait(1)
    """,
    "daemon threads in the library": """
        import threading, time, memweir
        def churn():
            dev = memweir.open_device("sim", capacity="1GiB")
            dev.add_log_sink(lambda record: time.sleep(0))
            while True:
                dev.allocate("100MiB").free()
                dev.trim()
                started.set()
        started = threading.Event()
        for _ in range(4):
            threading.Thread(target=churn, daemon=True).start()
        started.wait()
    """,
    "use in a late exit handler": """
        import atexit
        atexit.register(lambda: (dev.allocate("50MiB"), dev.trim(), adopted.free()))
        import memweir
        dev = memweir.open_device("host")
        dev.add_log_sink(lambda record: None)
        adopted = dev.adopt(bytearray(10))
    """,
}


@pytest.mark.parametrize("times", [5, pytest.param(100, marks=pytest.mark.all)])
@pytest.mark.parametrize("program", PROGRAMS)
def test_exit_is_clean(program, times):
    for _ in range(times):
        result = run_python(PROGRAMS[program])
        assert (result.returncode, result.stderr) == (0, "")


def test_a_callback_under_way_may_finish_before_exit():
    """Else the idle-release thread is stranded in it, and the exit waits seconds for that."""
    result = run_python("""
        import threading, time, memweir
        dev = memweir.device("sim", idle_release_ms=1)
        entered = threading.Event()
        def sink(record):
            if threading.current_thread() is not threading.main_thread() and not entered.is_set():
                entered.set()
                time.sleep(0.1)
                print("finished", flush=True)
        dev.add_log_sink(sink)
        dev.allocate("1GiB").free()
        entered.wait()
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "finished\n", "")
