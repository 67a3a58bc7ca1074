"""When and where recordings are written."""

import os
import re

import pytest

import memweir
from recordings import events, load
from support import GIB, refused, run_python

PRELUDE = """
import contextlib, ctypes, os, subprocess, sys, memweir
def fail(device, size=1 << 50):
    with contextlib.suppress(memweir.OutOfMemoryError):
        device.allocate(size)
        sys.exit("it fitted")
"""


def run(source, folder, **env):
    result = run_python(PRELUDE + source, cwd=folder, env={"MEMWEIR_RECORD": "run.pickle", **env})
    assert result.returncode == 0, result.stderr
    return result


def tags(path, device=0):
    return [event.get("tag") for event in events(load(path.read_bytes()), "alloc", device)]


def names(folder):
    return sorted(re.sub(r"\d+", "N", path.name) for path in folder.iterdir())


def test_the_variable_puts_every_device_in_one_file_at_exit(tmp_path):
    source = """
memweir.open_device("sim").allocate(1, tag="closed").free()
memweir.open_device("sim", record="none").allocate(1, tag="left out").free()
kept = memweir.device("host").allocate(1, tag="open")
ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))  # So that the pool never ends.
os.chdir("/")
"""
    assert run(source, tmp_path, MEMWEIR_RECORD_STACKS="1").stderr == ""
    assert names(tmp_path) == ["run.pickle"]
    snapshot = load((tmp_path / "run.pickle").read_bytes())
    assert [device["name"] for device in snapshot["memweir"]["devices"]] == ["sim", "host"]
    assert [tags(tmp_path / "run.pickle", device) for device in (0, 1)] == [["closed"], ["open"]]
    assert events(snapshot, "alloc", 1)[0]["frames"][-1]["name"] == "<module>"


def test_the_file_is_there_when_the_failure_ends_the_process(tmp_path):
    result = run("fail(memweir.device('sim')); os._exit(0)", tmp_path)
    assert f"memweir explain '{tmp_path / 'run.pickle'}'" in result.stderr
    assert len(events(load((tmp_path / "run.pickle").read_bytes()), "oom")) == 1


def test_a_failure_that_left_the_ring_is_not_overwritten(tmp_path):
    source = """
device = memweir.device("sim")
fail(device)
for _ in range(20):
    device.allocate(1).free()
"""
    run(source, tmp_path, MEMWEIR_RECORD_EVENTS="10")
    assert events(load((tmp_path / "run.pickle").read_bytes()), "oom")
    assert len(tags(tmp_path / "run.end.pickle")) == 5


def test_a_storm_of_failures_is_not_written_each_time_but_its_end_is(tmp_path):
    source = """
import gc
gc.collect = lambda: 0
device, written = memweir.device("sim"), []
for index in range(2000):
    fail(device, (1 << 50) + index)
    status = os.stat("run.pickle")
    written.append((status.st_ino, status.st_size))
print(len(set(written)))
"""
    result = run(source, tmp_path)
    assert 8 <= int(result.stdout) < 200
    assert result.stderr.count("\n") == 1
    failures = events(load((tmp_path / "run.pickle").read_bytes()), "oom")
    assert (len(failures), sum("details" in failure for failure in failures)) == (2000, 64)


def test_ranks_and_children_write_files_of_their_own(tmp_path):
    (tmp_path / "run.pickle").write_text("of an earlier run")
    source = """
device = memweir.device("sim")
device.allocate(1, tag="parent").free()
child = [sys.executable, "-c", "import memweir; memweir.device('sim').allocate(1, tag='child')"]
subprocess.run(child, env={**os.environ, "RANK": "3", "WORLD_SIZE": "4"}, check=True)
subprocess.run(child, check=True)
if os.fork() == 0:
    device.allocate(1, tag="forked").free()
    sys.exit()
os.wait()
"""
    assert "another process has written" in run(source, tmp_path).stderr
    assert tags(tmp_path / "run.rank3.pickle") == tags(tmp_path / "run.pickle") == ["child"]
    assert sorted(map(tags, tmp_path.glob("run.pid*"))) == [["parent"], ["parent", "forked"]]


def test_a_process_that_starts_later_leaves_the_file_of_one_that_lives(tmp_path):
    source = """
device = memweir.device("sim")
fail(device)
for _ in range(20):
    device.allocate(1).free()
os.closerange(3, 1000)
subprocess.run([sys.executable, "-c", "import memweir; memweir.device('sim').allocate(1, tag='c')"])
"""
    run(source, tmp_path, MEMWEIR_RECORD_EVENTS="10")
    assert events(load((tmp_path / "run.pickle").read_bytes()), "oom")
    assert list(map(tags, tmp_path.glob("run.pid*"))) == [["c"]]


def test_a_forked_child_does_not_keep_its_dead_parents_file_from_the_next_run(tmp_path):
    source = """
fail(memweir.device("sim"))
parent = os.getpid()
if os.fork() == 0:
    while os.getppid() == parent:
        os.sched_yield()
    later = "import memweir; memweir.device('sim').allocate(1, tag='next')"
    subprocess.run([sys.executable, "-c", later])
os._exit(0)
"""
    run(source, tmp_path)
    assert (names(tmp_path), tags(tmp_path / "run.pickle")) == (["run.pickle"], ["next"])


@pytest.mark.parametrize(
    ("path", "before", "cause"),
    [
        ("missing/run.pickle", "", "No such file"),
        ("pipe", "os.mkfifo('pipe')", "not a regular file"),
        ("run.pickle", "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (99, 99))", "too large"),
    ],
)
def test_a_path_that_cannot_be_written_costs_one_warning(tmp_path, path, before, cause):
    source = f"""
import signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
{before}
device = memweir.device("sim")
fail(device), fail(device), device.allocate(1)
"""
    (warning,) = run(source, tmp_path, MEMWEIR_RECORD=path).stderr.splitlines()
    assert warning.startswith("memweir: the recording is not saved: cannot write")
    assert cause in warning
    assert not any(path.is_file() for path in tmp_path.iterdir())


def test_a_warning_into_a_closed_pipe_does_not_end_the_process(tmp_path):
    source = """
import signal
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
reading, writing = os.pipe()
os.close(reading), os.dup2(writing, 2)
fail(memweir.device("sim"))
print("alive")
"""
    assert run(source, tmp_path).stdout == "alive\n"


def test_a_call_writes_to_the_very_path_and_each_recording_replaces_the_last(sim, tmp_path):
    (tmp_path / "link").symlink_to("run.pickle")
    sim.save_snapshot(tmp_path / "run.pickle")
    for tag in ("first", "second"):
        sim.start_recording(tmp_path / "link")
        sim.allocate(1, tag=tag).free()
        sim.stop_recording()
        assert tags(tmp_path / "run.pickle") == [tag]
    sim.save_snapshot(tmp_path)
    assert names(tmp_path) == ["link", "memweir.pickle", "run.pickle"]


def test_a_call_refuses_a_bad_path_and_loses_no_event(sim, tmp_path):
    path = tmp_path / "folder/run.pickle"
    for call in (sim.start_recording, sim.save_snapshot):
        with refused(sim, "NOT_FOUND", "cannot write .*folder/run.pickle"):
            call(path)
        for bad, cause in [("", "empty"), ("a\0b", "NUL")]:
            with refused(sim, "INVALID_ARGUMENT", cause):
                call(bad)
    path.parent.mkdir()
    sim.start_recording(path)
    sim.allocate(1, tag="kept").free()
    path.parent.rmdir()
    with refused(sim, "NOT_FOUND"):
        sim.stop_recording()
    sim.start_recording(tmp_path / os.fsdecode(b"\xff"))
    sim.stop_recording()
    assert tags(tmp_path / os.fsdecode(b"\xff")) == ["kept"]


def test_the_setting_writes_on_close_and_keeps_the_latest_devices_and_any_failure(tmp_path):
    for index in range(12):
        with memweir.open_device("sim", capacity=GIB, record=tmp_path / "run.pickle") as device:
            device.allocate(1, tag=str(index)).free()
            if index == 1:
                with pytest.raises(memweir.OutOfMemoryError):
                    device.allocate(2 * GIB)
    kept = [int(tags(tmp_path / "run.pickle", device)[0]) for device in range(8)]
    assert kept == [1, *range(5, 12)]


def test_a_shared_device_has_one_path(tmp_path):
    source = "memweir.device('sim'), memweir.device('sim', record='run.pickle')\n"
    source += "memweir.device('sim', record='other.pickle')"
    result = run_python(PRELUDE + source, cwd=tmp_path, env={"MEMWEIR_RECORD": "run.pickle"})
    assert "record='run.pickle', which contradicts 'other.pickle'" in result.stderr
