"""Explaining and replaying Memweir's own recordings, and live devices."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

import memweir
from kernel import running_kernel
from snapshots import devices, run, run_json
from support import EXAMPLE_TRACE, MIB, PROJECT, run_python

PEAKS = ("peak_requested_bytes", "peak_active_bytes", "peak_reserved_bytes")


def churn(device, rounds=400):
    generator, held = random.Random(3), []
    for _ in range(rounds):
        held.append(device.allocate(generator.randrange(1, generator.choice([5000, 40 * MIB]))))
        if len(held) > 12:
            held.pop(generator.randrange(len(held))).free()
    return held


@pytest.mark.parametrize("name", ["sim", "sim-blocks", "host"])
def test_recording_then_replaying_gives_the_same_peaks(tmp_path, name):
    path = tmp_path / "run.pickle"
    with memweir.open_device(name) as device:
        device.start_recording()
        churn(device)
        device.save_snapshot(path)
        true_peaks = [getattr(device.memory_stats(), key) for key in PEAKS]
    replayed = run_json("replay", path, "--device", name)
    (explained,) = devices(path)
    assert [replayed[key] for key in PEAKS] == [explained[key] for key in PEAKS] == true_peaks
    assert (explained["name"], explained["notes"], explained["contradictions"]) == (name, [], [])
    losses = list(explained["losses"].values())[:4]
    assert explained["peak_requested_bytes"] + sum(losses) <= explained["peak_reserved_bytes"]


def test_the_variable_records_a_replay_and_never_overwrites_what_is_read(tmp_path):
    path = tmp_path / "run.pickle"

    def command(*arguments):
        source = f"from memweir._cli.main import main; main({list(map(str, arguments))})"
        assert run_python(source, env={"MEMWEIR_RECORD": str(path)}).returncode == 0

    command("replay", EXAMPLE_TRACE)
    recorded = path.read_bytes()
    first, second = run_json("replay", EXAMPLE_TRACE), run_json("replay", path)
    assert [first[key] for key in PEAKS] == [second[key] for key in PEAKS]
    command("explain", path)
    command("replay", path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], recorded)


def test_a_ring_that_wrapped_says_so_and_keeps_its_holders(sim):
    sim.start_recording(max_events=64, stacks=False)
    weights = sim.allocate(700 * MIB, tag="weights")
    held = churn(sim)
    weights.free()
    (device,) = devices(sim)
    assert (device["holders"][0]["tag"], device["contradictions"]) == ("weights", [])
    assert ["The ring was full" in note for note in device["notes"]] == [True]
    assert device["requested_bytes"] == sum(buffer.size for buffer in held)


def fail(device, *arguments, **options):
    with pytest.raises(memweir.OutOfMemoryError) as caught:
        device.allocate(*arguments, **options)
    return caught.value.details


@pytest.mark.parametrize(
    ("name", "settings", "size", "cause", "fits"),
    [
        ("sim", {}, 200, "exhaustion", False),
        ("sim", {"budget": "200MiB"}, 100, "budget", False),
        ("sim", {"outside": "56MiB"}, 100, "other_process", False),
        ("sim-blocks", {}, 126, "fragmentation", True),
    ],
)
def test_a_live_device_is_explained_as_its_error_was(name, settings, size, cause, fits):
    with memweir.open_device(name, capacity="256MiB", **settings) as device:
        device.start_recording()
        layers = [device.allocate(2 * MIB, tag="layer") for _ in range(95)]
        del layers[::3]
        details = fail(device, size * MIB, tag="batch")
        (explained,) = devices(device)
    (oom,) = explained["ooms"]
    assert (oom["cause"], oom["tag"], explained["replay"]["fits"]) == (cause, "batch", fits)
    for key in ("cause", "requested_bytes", "live_bytes", "cached_bytes", "headroom_bytes"):
        assert oom[key] == getattr(details, key)
    holder = explained["holders"][0]
    assert (holder["tag"], holder["allocations"]) == ("layer", 95)
    assert holder["site"].startswith(f"{__file__}:")


def test_a_replay_does_not_claim_to_lift_an_accounts_limit(sim):
    sim.start_recording()
    fail(sim, 20 * MIB, account=sim.create_account("tenant", limit="8MiB"))
    assert devices(sim)[0]["replay"]["fits"] is None
    assert "the account tenant refused it" in str(memweir.explain(sim))


def test_a_device_that_is_not_recording_tells_its_state(sim):
    with sim.allocate(3 * MIB, tag="weights"):
        text = str(memweir.explain(sim))
    assert "3 MiB is requested" in text
    assert "start_recording()" in text


def test_the_first_format_is_still_read():
    path = Path(__file__).with_name("recording_v1.pickle")
    (device,) = run_json("explain", path, status=1)["devices"]
    assert [(each["requested_bytes"], each["tag"]) for each in device["ooms"]] == [
        (40 * MIB, "batch")
    ]
    assert (device["peak_requested_bytes"], device["notes"]) == (48 * MIB, [])
    assert (device["holders"][0]["tag"], device["holders"][0]["account"]) == ("weights", "model")
    assert "adopted memory are left out" in run("replay", path).stdout


def test_the_example_runs_out_and_writes_its_page(tmp_path):
    script = PROJECT / "examples/explain_trace.py"
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert output.startswith("Out of memory on device 0")
    assert "activations" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_notebook_shows_the_report_of_a_live_device():
    with running_kernel() as run_cell:
        cell = run_cell("""
            import memweir
            device = memweir.open_device("sim")
            device.start_recording()
            kept = device.allocate("3MiB", tag="<b>kept</b>")
            memweir.explain(device)
        """)
    assert cell.shown()[0].startswith("No failure is recorded on device 0 (sim)")
    assert cell.shown("text/html")[0].startswith("<iframe sandbox=")
    assert "&amp;lt;b&amp;gt;kept" in cell.shown("text/html")[0]
