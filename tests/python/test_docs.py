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

BLOCK = re.compile(r"^ *```python( gpu)?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def python_blocks(*, for_gpu):
    for document in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]:
        text = document.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            if bool(block[1]) == for_gpu:
                yield pytest.param(textwrap.dedent(block[2]), id=f"{document.name}:{line}")


@pytest.mark.parametrize("source", list(python_blocks(for_gpu=False)))
def test_the_block_runs(source, tmp_path):
    result = run_python(source, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("source", list(python_blocks(for_gpu=True)))
def test_the_block_for_a_gpu_compiles(source):
    compile(source, "block", "exec")


def readme_block(language):
    (source,) = re.findall(
        f"^```{language}\n(.*?)^```", (PROJECT / "README.md").read_text(), re.M | re.S
    )
    return source


def test_the_c_block_of_the_readme_runs(tmp_path):
    library = Path(memweir.library_path())
    program = tmp_path / "block"
    source = tmp_path / "block.c"
    source.write_text(readme_block("c"))
    flags = [
        "-std=c99",
        "-Wall",
        "-Werror",
        f"-I{memweir.include_dir()}",
        f"-Wl,-rpath,{library.parent}",
    ]
    subprocess.run(["cc", *flags, source, library, "-o", program], check=True)
    assert subprocess.run([program], check=False).returncode == 0


def test_the_kotlin_block_of_the_readme_is_one_that_the_jvm_tests_run():
    assert f"```kotlin\n{readme_block('kotlin')}```" in (PROJECT / "docs/kotlin.md").read_text()
