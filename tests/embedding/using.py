"""Uses an installed Memweir as a program outside the checkout would."""

import json
import re
import sys
from pathlib import Path

from abi.library import library_facts
from building import LIBRARY, PROJECT, build_project, run

VERSION = re.findall(r"project\(memweir VERSION (\S+)", (PROJECT / "CMakeLists.txt").read_text())[0]
UNOPTIMISED = "-DCMAKE_CXX_FLAGS_RELEASE=-O0"
OVER_BUDGET = """
import memweir

device = memweir.open_device("host", budget="64MiB")
weights = device.allocate("48MiB", tag="weights")
memoryview(weights)[:5] = b"hello"
try:
    device.allocate("48MiB")
except memweir.OutOfMemoryError as error:
    print(error)
"""


def run_examples(linked: Path, loading: Path, library_dir: Path, **variables: Path) -> None:
    assert "objects left 0" in run(linked, **variables)
    assert "libmemweir" not in run("readelf", "--dynamic", loading)
    assert run(loading, LD_LIBRARY_PATH=library_dir).startswith(f"Memweir {VERSION}\n")


def library_dir_in(prefix: Path) -> Path:
    return next(prefix.rglob(LIBRARY.name)).parent


def use_with_find_package(examples: Path, prefix: Path, tree: Path) -> None:
    build_project(examples / "linking", tree, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert str(PROJECT / "capi") not in (tree / "build.ninja").read_text()
    run_examples(tree / "linked", tree / "loading", library_dir_in(prefix))


def install_with_pip(requirement: Path | str, folder: Path) -> Path:
    """Gives the interpreter of a new environment that has it."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", requirement, cwd=folder)
    return python


def use_with_pip(examples: Path, requirement: Path | str, folder: Path) -> None:
    python = install_with_pip(requirement, folder)
    trace = examples / "traces/bert_serve.csv.gz"
    report = json.loads(run(folder / "bin/memweir", "replay", trace, "--json", cwd=folder))
    assert 0 < report["peak_requested_bytes"] <= report["peak_reserved_bytes"]
    assert "weights" in run(python, "-c", OVER_BUDGET, cwd=folder)

    facts = (
        "import memweir as m; print(m.__version__, m.include_dir(), m.library_path(), sep='\\n')"
    )
    version, include, library = run(python, "-c", facts, cwd=folder).splitlines()
    assert (version, Path(library).is_relative_to(folder)) == (VERSION, True)
    run("cc", f"-I{include}", examples / "load_with_dlopen.c", "-ldl", "-o", folder / "loading")
    assert run(folder / "loading", library).startswith(f"Memweir {VERSION}\n")
    assert library_facts(Path(library)) == library_facts(LIBRARY)
