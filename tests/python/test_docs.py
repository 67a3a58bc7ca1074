"""Every block of code in the documents runs by itself, in a process of its own.

One that opens with "python gpu" needs a GPU or a framework: tests/frameworks runs those.
"""

import re
import subprocess
import textwrap
from pathlib import Path

import pytest

import memweir
from support import PROJECT, run_python


def blocks(language):
    pattern = re.compile(f"^ *```{language}\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
    found = []
    for document in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]:
        text = document.read_text()
        for block in pattern.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            found.append(pytest.param(textwrap.dedent(block[1]), id=f"{document.name}:{line}"))
    assert found, f"no block opens with {language}"
    return found


@pytest.mark.parametrize("source", blocks("python"))
def test_the_block_runs(source, tmp_path):
    result = run_python(source, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("source", blocks("python gpu"))
def test_the_block_for_a_gpu_compiles(source):
    compile(source, "block", "exec")


@pytest.mark.parametrize("text", blocks("c"))
def test_the_c_block_runs(text, tmp_path):
    library = Path(memweir.library_path())
    program = tmp_path / "block"
    source = tmp_path / "block.c"
    source.write_text(text)
    flags = [
        "-std=c99",
        "-Wall",
        "-Werror",
        f"-I{memweir.include_dir()}",
        f"-Wl,-rpath,{library.parent}",
    ]
    subprocess.run(["cc", *flags, source, library, "-o", program], check=True)
    assert subprocess.run([program], check=False).returncode == 0


@pytest.mark.parametrize("source", blocks("kotlin") + blocks("java"))
def test_the_block_for_the_jvm_is_one_that_its_tests_run(source):
    assert source in (PROJECT / "docs/kotlin.md").read_text()
