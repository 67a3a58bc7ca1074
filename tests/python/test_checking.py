"""The checking mode, and AddressSanitizer in a host program with the ordinary library."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

import memweir
from recordings import churn
from support import HANG_SECONDS, MIB, run_python


@pytest.fixture(params=["pages", "blocks"])
def checked(request):
    with memweir.open_device("host", check=True, mode=request.param) as device:
        yield device


@pytest.fixture
def findings(capfd):
    return lambda: capfd.readouterr().err.splitlines()


def scribble(address, size=1):
    ctypes.memset(address, 7, size)


def test_a_correct_program_has_no_finding(checked, findings):
    live, stream = [], checked.create_stream()

    def tick():
        for buffer in live:
            scribble(buffer.address, buffer.size)
        stream.advance()
        stream.submit()

    churn(checked, 200, live, streams=[stream], tick=tick)
    stream.advance()
    live.clear()
    checked.trim()
    checked.close()
    assert findings() == []


@pytest.mark.parametrize("size", [1, 100, 256, 2 * MIB])
def test_an_overflow_is_found_at_the_free(checked, findings, size):
    buffer = checked.allocate(size, tag="row\n\x1b")
    address = buffer.address
    scribble(address + size, 4)
    buffer.free()
    (finding,) = findings()
    assert finding.startswith(
        f"memweir: check of host: overflow: a write to offsets {size} to {size + 3} "
    )
    assert finding.endswith(f"at {address:#x} (tag 'row\\x0a\\x1b')")


def test_an_underflow_shows_in_the_guard_below(checked, findings):
    below, above = checked.allocate(100), checked.allocate(100)
    scribble(above.address - 4, 4)
    below.free()
    assert f"or an underflow of a buffer at {above.address:#x}" in findings()[0]


@pytest.mark.parametrize("then", ["reuse", "trim", "close"])
def test_freed_memory_is_poisoned_and_a_write_to_it_is_found(checked, findings, then):
    buffer = checked.allocate(1000, tag="stale")
    address = buffer.address
    buffer.free()
    assert ctypes.string_at(address, 1000) == b"\xdd" * 1000
    scribble(address + 900)
    checked.allocate(10).free()  # It takes only the start.
    assert findings() == []
    {"reuse": lambda: checked.allocate(1000), "trim": checked.trim, "close": checked.close}[then]()
    (finding,) = findings()
    assert "use after free: a write to offset 900 of the buffer of 1000 bytes" in finding
    assert "'stale'" in finding


def test_a_write_after_free_is_found_before_its_page_moves(findings):
    with memweir.open_device("host", check=True) as device:
        held = [device.allocate(8 * MIB, tag="home") for _ in range(4)]
        homes = [buffer.address for buffer in held]
        held[0].free()
        held[2].free()
        scribble(homes[0] + 4 * MIB)
        stitched = device.allocate(12 * MIB, tag="stitched")
        away = stitched.address
        assert not homes[0] <= away <= homes[-1]
        assert "'home'" in findings()[0]
        stitched.free()
        scribble(away)
        device.trim()
        assert "'stitched'" in findings()[0]
        held.clear()


def test_work_in_flight_may_use_a_freed_buffer(checked, findings):
    stream = checked.create_stream()
    buffer = checked.allocate(100, stream=stream)
    address = buffer.address
    stream.submit()
    buffer.free()
    scribble(address, 100)
    assert ctypes.string_at(address, 100) == b"\7" * 100
    stream.advance()
    checked.trim()
    assert findings() == []


def test_findings_end_after_a_hundred(checked, findings):
    for _ in range(150):
        with checked.allocate(1) as buffer:
            scribble(buffer.address + 1)
    lines = findings()
    assert (len(lines), lines[-1]) == (
        101,
        "memweir: check of host: further writes are not reported",
    )


@pytest.mark.parametrize("end", ["close", "destroy"])
def test_leaks_are_listed_by_tag_on_every_device(device_name, findings, end):
    device = memweir.open_device(device_name, check=True)
    account = device.create_account("server")
    kept = [device.allocate(5), *(device.allocate(50, tag="kv", account=account) for _ in range(2))]
    device.allocate(7, tag="freed").free()
    getattr(device, end)()
    assert findings() == [
        f"memweir: check of {device_name}: leak: 3 buffers (105 bytes) still live at close",
        "  100 bytes in 2 buffers: tag 'kv', account 'server'",
        "  5 bytes in 1 buffer: no tag",
    ]
    del kept


def test_a_destroy_that_is_refused_lists_no_leak(checked, findings):
    with checked.allocate(8) as buffer, memoryview(buffer):
        with pytest.raises(memweir.Error, match="exported"):
            checked.destroy()
        assert findings() == []


def test_only_the_variable_turns_it_on_for_any_program():
    source = """
        import ctypes, memweir
        with memweir.open_device("host").allocate(8) as buffer:
            ctypes.memset(buffer.address, 0, 9)
    """
    assert run_python(source).stderr == ""
    result = run_python(source, env={"MEMWEIR_CHECK": "1"})
    assert (result.returncode, "overflow" in result.stderr) == (0, True)


@pytest.fixture(scope="module")
def misuse(tmp_path_factory):
    """Runs a case of misuse.c, built with AddressSanitizer unless told otherwise."""
    folder, library = tmp_path_factory.mktemp("misuse"), Path(memweir.library_path())
    source = Path(__file__).with_name("misuse.c")
    for name, flags in [("plain", []), ("sanitized", ["-fsanitize=address"])]:
        paths = [f"-I{memweir.include_dir()}", library, f"-Wl,-rpath,{library.parent}"]
        subprocess.run(["cc", *flags, source, *paths, "-o", folder / name], check=True)
    # GCC 12's sanitizer cannot start under the wide address randomisation of newer kernels.
    fixed = subprocess.run(["setarch", "-R", "true"], check=False).returncode == 0

    def run(case, program="sanitized", **env):
        command = [*(["setarch", "-R"] if fixed else []), folder / program, case]
        env = {**os.environ, "ASAN_OPTIONS": "symbolize=0:detect_leaks=0", **env}
        return subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=HANG_SECONDS, check=False
        )

    return run


def test_a_shared_device_is_checked_at_exit(misuse):
    result = misuse("overflow", "plain", MEMWEIR_CHECK="1")
    assert result.returncode == 0
    assert (
        "1 buffer (100 bytes) still live at exit\n  100 bytes in 1 buffer: tag 'c'" in result.stderr
    )
    assert "overflow: a write to offset 100 " in result.stderr


@pytest.mark.parametrize("check", ["0", "1"])
@pytest.mark.parametrize("case", ["freed", "overflow", "retired", "stitched", "moved home"])
def test_the_sanitizer_sees_into_the_pool(misuse, case, check):
    result = misuse(case, MEMWEIR_CHECK=check)
    assert result.stdout == "so far, so good\n"
    assert "AddressSanitizer: use-after-poison" in result.stderr


def test_with_guards_the_sanitizer_sees_an_overflow_towards_a_neighbour(misuse):
    assert "use-after-poison" in misuse("neighbour", MEMWEIR_CHECK="1").stderr


@pytest.mark.parametrize("check", ["0", "1"])
@pytest.mark.parametrize("mode", ["pages", "blocks"])
def test_the_sanitizer_has_no_complaint_of_correct_use(misuse, mode, check):
    result = misuse("correct", MEMWEIR_CHECK=check, MEMWEIR_MODE=mode)
    assert (result.returncode, result.stderr) == (0, "")
