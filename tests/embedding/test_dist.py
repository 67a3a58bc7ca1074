"""What `./dev package` has built runs outside the checkout, and on an old system."""

import importlib.util
import json
import os
import platform
import re
import runpy
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
from building import INCLUDE, PROJECT, run
from using import (
    OVER_BUDGET,
    UNOPTIMISED,
    VERSION,
    install_with_pip,
    library_dir_in,
    use_with_find_package,
    use_with_pip,
)

DIST = Path(os.environ.get("MEMWEIR_TEST_DIST", ""))
pytestmark = [
    pytest.mark.all,
    pytest.mark.skipif(not DIST.is_absolute(), reason="MEMWEIR_TEST_DIST names no packages"),
]

PROCESSOR = platform.machine()
JVM_NAMES = {"x86_64": "amd64", "aarch64": "aarch64"}
ELF_NAMES = {"x86_64": "X86-64", "aarch64": "AArch64"}
WHEEL = DIST / "memweir-{0}-cp{1}{2}-cp{1}{2}-manylinux_2_28_{3}.whl".format(
    VERSION, *sys.version_info[:2], PROCESSOR
)
JAR = DIST / f"memweir-{VERSION}.jar"

# The newest symbols that manylinux_2_28 allows.
NEWEST = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
# These hold state that the library shares with its host, so it must have no copies of its own.
THE_HOSTS = {
    "__cxa_get_globals",
    "__cxa_throw",
    "__gxx_personality_v0",
    "_Znwm",  # operator new
    "_ZTISt9exception",  # The type of std::exception.
    "_ZNSs4_Rep20_S_empty_rep_storageE",  # The empty std::string of PyTorch's older wheels.
}


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Path]:
    """The archive of each processor, unpacked."""
    folder = tmp_path_factory.mktemp("archives")
    names = {processor: f"memweir-{VERSION}-linux-{processor}" for processor in JVM_NAMES}
    for name in names.values():
        run("tar", "--extract", "--file", DIST / f"{name}.tar.gz", cwd=folder)
    return {processor: folder / name for processor, name in names.items()}


@pytest.fixture(scope="module")
def python(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An interpreter with the wheel."""
    return install_with_pip(WHEEL, tmp_path_factory.mktemp("environment"))


def library_in(prefix: Path) -> Path:
    return library_dir_in(prefix) / "libmemweir.so.1"


@pytest.mark.parametrize("processor", JVM_NAMES)
def test_the_library_needs_no_newer_system_than_manylinux_2_28(prefixes, processor):
    library = library_in(prefixes[processor])
    facts = run("readelf", "--wide", "--file-header", "--dynamic", "--segments", library)
    assert ELF_NAMES[processor] in facts
    assert not re.search("RPATH|RUNPATH", facts)
    if processor == "aarch64":
        assert set(re.findall(r"^ *LOAD .* (\w+)$", facts, re.M)) == {"0x10000"}

    versions = re.findall(r"Name: (\w+)_(\S+)", run("readelf", "--version-info", library))
    assert {family for family, _ in versions} == set(NEWEST)
    for family, version in versions:
        assert tuple(map(int, version.split("."))) <= NEWEST[family], family


@pytest.mark.parametrize("processor", JVM_NAMES)
def test_the_library_uses_its_hosts_exceptions_and_heap(prefixes, processor):
    symbols = run("readelf", "--wide", "--dyn-syms", library_in(prefixes[processor]))
    assert set(re.findall(r" UND (\w+)@", symbols)) >= THE_HOSTS


@pytest.mark.parametrize("processor", JVM_NAMES)
def test_the_library_has_every_back_end_and_is_the_jars(prefixes, processor):
    library = library_in(prefixes[processor]).read_bytes()
    assert b"cuMemCreate" in library
    assert b"vkAllocateMemory" in library
    with zipfile.ZipFile(JAR) as jar:
        assert jar.read(f"io/memweir/linux-{JVM_NAMES[processor]}/libmemweir.so.1") == library


def test_the_archive(examples, prefixes, tmp_path):
    use_with_find_package(examples, prefixes[PROCESSOR], tmp_path)
    header = "memweir/memweir.h"
    for prefix in prefixes.values():
        assert (prefix / "include" / header).read_text() == (INCLUDE / header).read_text()


def test_the_jar(examples, tmp_path):
    model = tmp_path / "model.bin"
    model.write_bytes(bytes(range(251)) * 10_000)
    maven = ["mvn", "--batch-mode", "--quiet"]
    files = [f"-Dfile={JAR}", f"-DpomFile={JAR.with_suffix('.pom')}"]
    run(*maven, "install:install-file", *files, cwd=tmp_path)
    options = [f"-Dmemweir.version={VERSION}", f"-Dmodel={model}"]
    goals = ["compile", "exec:exec@kotlin", "exec:exec@java"]
    output = run(*maven, *options, *goals, cwd=examples / "jvm")
    assert "Admitted 5 requests" in output
    assert f"CRC-32 {zlib.crc32(model.read_bytes()):08x}" in output


def test_the_sdist(examples, tmp_path, monkeypatch):
    monkeypatch.setenv("CMAKE_ARGS", UNOPTIMISED)
    use_with_pip(examples, DIST / f"memweir-{VERSION}.tar.gz", tmp_path)


def test_the_wheel(examples, tmp_path):
    use_with_pip(examples, WHEEL, tmp_path)


def test_auditwheel_agrees_with_the_wheels_tag():
    report = " ".join(run(sys.executable, "-m", "auditwheel", "show", WHEEL).split())
    (minor,) = re.findall(r'following platform tag: "manylinux_2_(\d+)_', report)
    assert int(minor) <= 28


def test_the_wheel_opens_vulkan(python):
    source = "import memweir; print(memweir.open_device('vulkan:0').allocate(1000).size)"
    assert run(python, "-c", source) == "1000\n"


def test_the_wheel_runs_on_glibc_2_28_and_the_runtime_of_gcc_7(python, tmp_path):
    runtime = PROJECT / "build/package/old/lib"
    if not runtime.exists():
        pytest.skip("GCC 7's runtime was not fetched")
    glibc = PROJECT / "build/toolchain/x86_64-conda-linux-gnu/sysroot/lib64"
    # The system's Python needs the system's glibc. The one that built the wheel does not.
    old_python = PROJECT / "build/package/python-{}.{}/bin/python".format(*sys.version_info)
    loader = [glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", glibc]
    output = run(
        "env",
        f"LD_PRELOAD={runtime / 'libgcc_s.so.1'}:{runtime / 'libstdc++.so.6'}",
        *loader,
        old_python,
        "-c",
        OVER_BUDGET + "print(open('/proc/self/maps').read())",
        cwd=tmp_path,
        PYTHONPATH=site_packages_of(python),
    )
    assert "weights" in output
    assert set(re.findall(r"/(libc[-.][\w.]+|libstdc\+\+[\w.]+)$", output, re.M)) == {
        "libc-2.28.so",
        "libstdc++.so.6.0.24",
    }


def site_packages_of(python: Path) -> Path:
    (folder,) = python.parents[1].glob("lib/python*/site-packages")
    return folder


RUNS_OUT_IN_PYTORCH = """
import ctypes, json, memweir.torch, torch

memweir.torch.install()
pool = memweir.device("cuda:0")
tensor = torch.empty(1000, dtype=torch.uint8, device="cuda")
assert pool.memory_stats().requested_bytes == 1000
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    uncaught = ctypes.CDLL("libstdc++.so.6")._ZSt19uncaught_exceptionsv()
    print(json.dumps([memweir.library_path(), uncaught]))
"""


@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_wheel_serves_pytorch(python, tmp_path, has_compiler):
    """With a compiler it builds the shim. Without one, the library throws PyTorch's error."""
    torch = importlib.util.find_spec("torch")
    if torch is None:
        pytest.skip("PyTorch is not installed")
    (site_packages_of(python) / "borrowed.pth").write_text(str(Path(torch.origin).parents[1]))
    rehearsal = runpy.run_path(str(PROJECT / "tests/gpu_check/rehearsal.py"))
    variables = rehearsal["build"](PROJECT / "build/rehearsal")
    variables |= {"XDG_CACHE_HOME": tmp_path, "CXX": "c++" if has_compiler else "no-such-compiler"}

    output = run(python, "-c", RUNS_OUT_IN_PYTORCH, cwd=tmp_path, **variables)
    assert json.loads(output) == [str(site_packages_of(python) / "memweir/lib/libmemweir.so.1"), 0]
    assert len(list(tmp_path.glob("memweir/torch-*-cuda-*.so"))) == has_compiler
