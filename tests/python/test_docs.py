"""Every Python block in the documents runs by itself, in a fresh interpreter.

One that opens with "python gpu" needs a GPU or a framework: tests/frameworks runs those.
"""

import re
import textwrap

import pytest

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
