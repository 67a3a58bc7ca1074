"""Real PyTorch programs: the manual's recipe for a mapped model, and ranks under torchrun."""

import re
import subprocess
import sys

import pytest

import memweir
from support import MIB, PROJECT

pytestmark = [pytest.mark.all, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_the_manuals_model_runs_in_place_and_gives_the_ordinary_logits(name):
    import torch
    import transformers

    manual = (PROJECT / "docs/python.md").read_text()
    (recipe,) = re.findall("^```python large\n(.*?)^```", manual, re.M | re.S)
    made = {}
    exec(re.sub("^name = .*", f"name = {name!r}", recipe, flags=re.M), made)
    model, addresses = made["model"], {view.address for view in made["weights"].values()}
    assert {parameter.data_ptr() for parameter in model.parameters()} <= addresses
    ordinary = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    tokens = torch.arange(100, 116)[None]
    with torch.no_grad():
        assert torch.equal(model(tokens).logits, ordinary(tokens).logits)


@pytest.mark.parametrize("launcher_is_outside", [False, True])
def test_each_rank_under_torchrun_has_a_report_and_a_recording(tmp_path, launcher_is_outside):
    script = tmp_path / "job.py"
    script.write_text("import os, numpy\nnumpy.empty((int(os.environ['RANK']) + 1) << 20, 'u1')")
    run = ["-m", "memweir", "run", "--record", tmp_path]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    words = [*launcher, *run] if launcher_is_outside else [*run, *launcher]
    result = subprocess.run([sys.executable, *words, script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "memweir: rank 1: host peaked at 2 MiB" in result.stderr
    devices = memweir.explain(tmp_path, progress=False).to_dict()["devices"]
    peaks = {each["rank"]: each["peak_requested_bytes"] for each in devices}
    assert (peaks[0], peaks[1]) == (MIB, 2 * MIB)


def test_cpu_tensors_come_under_the_budget_on_request(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import torch\nkept = torch.empty(8 << 20)\ntorch.empty(16 << 20)")
    words = ["-m", "memweir", "run", "--cpu-tensors", "--budget", "64MiB", script]
    result = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r"Cause: budget.*32 MiB +100% +1  .*job.py:2", result.stderr, re.S)
