"""Runtimes that other people wrote, on an installed Memweir that they find with dlopen."""

import importlib.metadata
import random

import pytest
from building import LIBRARY, PROJECT, STRICT, attempt, build_project, run

pytestmark = pytest.mark.all

MIB = 1 << 20
ONNXRUNTIME = PROJECT / "build/onnxruntime"


def build_example(examples, name, prefixes, program):
    tree = examples.with_name(name)
    flags = f"-DCMAKE_C_FLAGS={' '.join(STRICT)}"
    build_project(
        examples / name, tree, f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}", flags
    )
    assert "libmemweir" not in run("readelf", "--dynamic", tree / program)
    return tree / program


def figures_in(line):
    return {name: int(value) for name, value in (word.split("=") for word in line.split())}


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob(LIBRARY.name))


@pytest.fixture(scope="module")
def blur(examples, prefix):
    halide = importlib.metadata.distribution("halide").locate_file("halide")
    return build_example(examples, "halide", [prefix, halide], "blur")


def test_a_halide_pipeline_has_its_intermediates_on_the_pool(blur, library):
    figures = figures_in(run(blur, library, HL_NUM_THREADS="4"))
    strips = 2 * 1024 // 32
    assert figures["frames"] == 3
    assert figures["num_allocs"] > 3 * strips
    assert figures["peak_requested_bytes"] > 4 * MIB
    assert figures["requested_bytes"] == 0


def test_a_halide_pipeline_over_its_budget_fails_and_leaks_nothing(blur, library):
    result = attempt(blur, library, MEMWEIR_HOST_BUDGET="2MiB")
    figures = figures_in(result.stdout)
    assert (result.returncode, figures["frames"], figures["requested_bytes"]) == (1, 0, 0)
    assert "budget" in result.stderr
    assert "Halide: Out of memory" in result.stderr


@pytest.fixture(scope="module")
def encoder(examples, prefix):
    """The program and its model."""
    import huggingface_hub

    if not (ONNXRUNTIME / "lib/libonnxruntime.so").exists():
        pytest.skip("ONNX Runtime is not installed: ./dev test --all does so with micromamba")
    model = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return build_example(examples, "onnxruntime", [prefix, ONNXRUNTIME], "encoder"), model


def test_onnxruntime_gives_the_same_outputs_as_under_its_own_arena(encoder, library):
    chance = random.Random(1)
    shapes = [f"{chance.randint(1, 6)} {chance.randint(1, 128)}" for _ in range(12)]
    # A shape that comes again gets one block for all its tensors.
    requests = "\n".join([*shapes, "trim", *shapes[:4], ""])
    expected = run(*encoder, stdin=requests).splitlines()
    *answers, last = run(*encoder, library, stdin=requests).splitlines()

    assert answers == expected
    assert len(set(answers[:12])) == 12
    assert answers[12:] == ["trimmed", *answers[:4]]
    figures = figures_in(last)
    assert figures["peak_requested_bytes"] > 40 * MIB, "the packed weights are on the pool"
    assert figures["num_allocs"] > 12 * 50, "and so is each request's work"
    assert figures["requested_bytes"] == 0


def test_onnxruntime_survives_a_request_that_is_over_the_budget(encoder, library):
    result = attempt(*encoder, library, stdin="2 16\n64 512\n2 16\n", MEMWEIR_HOST_BUDGET="200MiB")
    assert result.returncode == 0, result.stderr
    before, refused, after, last = result.stdout.splitlines()
    assert (refused, after) == ("failed", before)
    assert "budget" in result.stderr
    figures = figures_in(last)
    assert figures["peak_reserved_bytes"] <= 200 * MIB
    assert figures["requested_bytes"] == 0
