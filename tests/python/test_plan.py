"""Describing, compiling, loading and drawing a program."""

import dataclasses
import math
import random
import signal
import threading
import xml.etree.ElementTree as ET

import pytest

import memweir
from memweir import BufferKind, Gap, Program, Verdict
from support import MIB, refused, requested

SVG = "{http://www.w3.org/2000/svg}"


def products(donor=None):
    """a @ w @ w @ w"""
    program = Program(code=b"shader")
    program.argument("a", 40_000, upper=1)
    program.argument("w", 40_000)
    program.temporary("aw", 40_000, 0, 2)
    program.temporary("aww", 40_000, 1, 3)
    program.output("result", 40_000, lower=2, donor=donor)
    return program


@pytest.fixture(scope="module")
def hard():
    """No plan of it is proven optimal in any time that a test would wait."""
    chance = random.Random(1)
    program = Program()
    for index in range(600):
        size, alignment = chance.randrange(1, 1 << 20), chance.choice([1, 4096, 10_007])
        program.temporary(f"t{index}", size, index, index + 40, alignment=alignment)
    return program


@pytest.mark.parametrize(("donor", "alias", "temp"), [(None, 0, 40_000), ("a", 40_000, 80_000)])
def test_the_statistics_are_xlas(donor, alias, temp):
    executable = products(donor).compile()
    stats = executable.memory_stats()
    assert dataclasses.astuple(stats)[:10] == (6, 80_000, 40_000, alias, temp, 0, 0, 0, 0, 0)
    assert stats.device_bytes == 160_006
    assert stats.peak_memory_in_bytes == 160_000 - alias
    assert (executable.arena_bytes, executable.lower_bound_bytes) == (temp, temp)
    assert executable.optimal


def test_gaps_pins_alignments_and_spaces_reach_the_planner():
    program = Program(host_code="1KiB")
    program.temporary("window", 100, 0, 9, gaps=[Gap(3, 6, offset=60, size=40), (7, 8)], offset=20)
    program.temporary("beneath", 80, 3, 6)
    program.temporary("within", 120, 7, 8)
    program.temporary("aligned", 30, 0, 1, alignment=50)
    program.temporary("staging", "2KiB", -5, 0, space="host")
    executable = program.compile()
    assert [offset for _, offset in executable.placements()] == [20, 0, 0, 150, 0]
    assert (executable.arena_bytes, executable.host_arena_bytes) == (180, 2048)
    assert executable.memory_stats().host_generated_code_size_in_bytes == 1024
    home = executable.allocations[executable.placement("staging").allocation]
    assert (home.kind, home.space) == (BufferKind.TEMPORARY, memweir.MemorySpace.HOST)


def test_the_three_verdicts(hard):
    first = hard.compile(work_limit=0)
    verdicts = [
        hard.compile(capacity=capacity, time_limit=0).verdict
        for capacity in (first.arena_bytes, first.arena_bytes - 1, first.lower_bound_bytes - 1)
    ]
    assert verdicts == [Verdict.FITS, Verdict.UNDECIDED, Verdict.DOES_NOT_FIT]


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (("t", 1, 3, 3), {}, r"'t': its lifetime, \[3, 3\), is empty"),
        (("t", 1, 3, 2), {}, "'t'.* reversed"),
        (("t", -1, 0, 1), {}, "'t': its size, -1, is negative"),
        (("t", 1 << 64, 0, 1), {}, "'t'.* overflows"),
        (("t", "lots", 0, 1), {}, "'t'.*lots"),
        (("t", 1, 0, 1 << 63), {}, "'t'.* overflows"),
        (("a", 1, 0, 1), {}, "'a': it is a duplicate"),
        (("", 1, 0, 1), {}, "must not be empty"),
        (("t", 1, 0, 1), {"alignment": 0}, "'t': its alignment"),
        (("t", 1, 0, 1), {"space": "disk"}, "'t': its space"),
    ],
)
def test_a_bad_buffer_is_refused_at_once_and_not_added(arguments, options, cause):
    program = products()
    with pytest.raises(memweir.Error, match=cause):
        program.temporary(*arguments, **options)
    assert program.buffers == products().buffers


def test_bad_donors_types_and_limits_are_refused():
    program = products()
    with pytest.raises(memweir.Error, match="'nobody', has not been added"):
        program.output("other", 1, donor="nobody")
    with pytest.raises(TypeError, match="buffer 't'"):
        program.temporary("t", 1, 0.5, 2)
    for limit in (-1, math.nan):
        with pytest.raises(memweir.Error, match="time_limit"):
            program.compile(time_limit=limit)
    program.output("other", 1, donor="w")
    with pytest.raises(memweir.Error, match="'other' cannot take over buffer 'w'"):
        program.compile()


def test_another_thread_runs_during_a_compile_and_can_finish_it(hard):
    started, enough, results = threading.Event(), threading.Event(), []

    def stop():
        started.set()
        return enough.is_set()

    thread = threading.Thread(
        target=lambda: results.append(hard.compile(time_limit=math.inf, stop=stop))
    )
    thread.start()
    started.wait()
    enough.set()
    thread.join()
    assert results[0].lower_bound_bytes < results[0].arena_bytes


def test_a_signal_cancels_a_compile(hard):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            hard.compile(time_limit=math.inf)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_loading_requests_the_predicted_bytes_and_an_output_outlasts_the_rest(any_device):
    executable = products().compile()
    assert executable.fits(any_device)
    with executable.load(any_device, tag="step") as loaded:
        assert requested(any_device) == executable.memory_stats().device_bytes - len(b"shader")
        assert loaded["aw"].owner is loaded["result"]
        assert list(loaded) == ["a", "w", "aw", "aww", "result"]
        result = loaded.outputs["result"]
    assert requested(any_device) == result.size == 40_000
    with refused(any_device, "FAILED_PRECONDITION", "closed"):
        loaded["a"]


def test_a_computation_in_the_planned_memory_is_right(host):
    import numpy as np

    def matrix(name):
        return np.frombuffer(loaded[name], np.int32).reshape(100, 100)

    a, w = np.random.default_rng(1).integers(0, 9, (2, 100, 100), np.int32)
    loaded = products().compile().load(host, bind={"a": host.adopt(a), "w": host.adopt(w)})
    for left, result in (("a", "aw"), ("aw", "aww"), ("aww", "result")):
        np.einsum("ij,jk", matrix(left), matrix("w"), out=matrix(result))
    assert (matrix("result") == a @ w @ w @ w).all()


def test_a_donated_buffer_becomes_the_output_and_can_feed_the_next_run(sim):
    state = sim.allocate(40_000)
    loaded = products("a").compile().load(sim, donate={"a": state})
    before = (loaded.allocations, sim.memory_stats().num_allocs)
    assert loaded["result"] is state
    loaded.renew(donate={"a": loaded["result"]})
    assert (loaded.allocations, sim.memory_stats().num_allocs) == before


def test_renewing_replaces_only_the_outputs(sim):
    loaded = products().compile().load(sim)
    result, weights, arena = loaded["result"], loaded["w"], loaded["aww"].owner
    loaded.renew()
    assert loaded["result"].address != result.address
    assert (loaded["w"], loaded["aww"].owner) == (weights, arena)


def test_bad_bindings_are_refused(sim, host):
    executable = products("a").compile()
    buffer, small, foreign = sim.allocate(40_000), sim.allocate(1), host.allocate(40_000)
    for options, code, cause in [
        ({"bind": {"b": buffer}}, "NOT_FOUND", "no buffer 'b'"),
        ({"bind": {"aw": buffer}}, "INVALID_ARGUMENT", "temporary"),
        ({"bind": {"a": buffer}}, "INVALID_ARGUMENT", "donate"),
        ({"donate": {"result": buffer}}, "INVALID_ARGUMENT", "only an argument"),
        ({"bind": {"w": small}}, "INVALID_ARGUMENT", "'w': it needs 40000 bytes"),
        ({"bind": {"w": foreign}}, "INVALID_ARGUMENT", "another device"),
        ({"bind": {"w": buffer}, "donate": {"a": buffer}}, "INVALID_ARGUMENT", "overlaps"),
    ]:
        with refused(sim, code, cause):
            executable.load(sim, **options)
    with pytest.raises(TypeError, match="not bytes"):
        executable.load(sim, bind={"w": bytes(40_000)})
    with pytest.raises(TypeError, match="not str"):
        executable.load("sim")


def test_accounts_and_the_host_space_are_honoured(sim, host):
    program = Program()
    program.temporary("large", 3 * MIB, 0, 1)
    program.output("logged", 100, space="host")
    executable = program.compile()
    account = sim.create_account("job", limit=2 * MIB)
    assert not executable.fits(sim, account=account)
    with pytest.raises(memweir.OutOfMemoryError, match="job"):
        executable.load(sim, host_device=host, account=account)
    with executable.load(sim, host_device=host):
        assert (requested(sim), requested(host)) == (3 * MIB, 100)
    assert executable.load(sim)["logged"].host_accessible


def test_a_plan_draws_each_temporary_and_keeps_names_as_text():
    program = products()
    program.temporary("<script>&\x1b", 10, 0, 3, gaps=[(1, 2)])
    picture = ET.fromstring(program.compile()._repr_svg_())
    hints = [title.text.split(":")[0] for title in picture.iter(f"{SVG}title")]
    assert sorted(hints) == ["<script>&\\x1b", "aw", "aww", "result"]
    assert "no temporaries" in Program().compile().to_svg()


def test_a_large_plan_draws_its_largest_buffers_and_says_so():
    program = Program()
    for step in range(5000):
        program.temporary(str(step), 1 + step, step, step + 1)
    svg = program.compile().to_svg()
    assert svg.count("<title>") == 4000
    assert "<title>4999:" in svg
    assert "of 5,000 temporaries" in svg
