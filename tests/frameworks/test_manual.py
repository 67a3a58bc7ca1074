"""The blocks of the manual that open with "python gpu"."""

import re
from pathlib import Path

import pytest
from framework_support import run_alone

PROJECT = Path(__file__).parents[2]
BLOCK = re.compile(r"^ *```python gpu\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def blocks():
    for document in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]:
        for number, source in enumerate(BLOCK.findall(document.read_text()), start=1):
            marks = [pytest.mark.kernels] if "cupy" in source else []
            yield pytest.param(source, id=f"{document.name}-{number}", marks=marks)


@pytest.mark.usefixtures("plain_torch", "plain_cuda")
@pytest.mark.parametrize("source", list(blocks()))
def test_the_block_runs(source):
    run_alone(source)
