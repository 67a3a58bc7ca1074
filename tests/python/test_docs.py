"""Every Python block in the documents runs by itself, in a fresh interpreter."""

import re
import textwrap

import pytest

from support import PROJECT, run_python

BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def python_blocks():
    for document in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]:
        text = document.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[1]), id=f"{document.name}:{line}")


@pytest.mark.parametrize("source", list(python_blocks()))
def test_the_block_runs(source, tmp_path):
    result = run_python(source, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
