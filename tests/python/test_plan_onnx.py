"""Planning ONNX models."""

import json
import math

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import memweir
from memweir import BufferKind, Program
from memweir._cli.main import main
from support import run_python

node = helper.make_node


@pytest.fixture
def save(tmp_path):
    def save_model(*nodes, outputs=("y",), constants=(), declared=()):
        graph = helper.make_graph(
            nodes,
            "test",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 100])],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(np.ones((100, 100), np.float32), "w"), *constants],
            value_info=declared,
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("vendor", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save_model


def sizes_in(path, shapes):
    return {buffer.name: buffer.size for buffer in Program.from_onnx(path, shapes).buffers}


@pytest.mark.parametrize("shape", ["batch=100", "x=100x100", "x=100,100"])
def test_a_model_has_the_statistics_of_its_program(save, shape):
    path = save(*(node("MatMul", [left, "w"], [result]) for left, result in ("xa", "ab", "by")))
    result = CliRunner().invoke(main, ["plan", str(path), "--shape", shape, "--json"])
    assert list(json.loads(result.stdout)["stats"].values())[:5] == [
        40_000,
        40_000,
        40_000,
        0,
        40_000,
    ]
    shown = CliRunner().invoke(main, ["plan", str(path), "--shape", shape]).stdout
    assert "temp_size_in_bytes" in shown


def test_shapes_that_the_graph_computes_are_followed(save):
    path = save(
        node("Shape", ["x"], ["shape"]),
        node("Constant", [], ["two"], value_ints=[2, 2]),
        node("Mul", ["shape", "two"], ["doubled"]),
        node("Greater", ["doubled", "shape"], ["grew"]),
        node("Where", ["grew", "doubled", "shape"], ["chosen"]),
        node("ConstantOfShape", ["chosen"], ["zeros"]),
        node("Cast", ["zeros"], ["y"], to=TensorProto.INT4),
    )
    sizes = sizes_in(path, {"batch": 300})
    assert (sizes["zeros"], sizes["y"]) == (600 * 200 * 4, 600 * 200 // 2)


def test_lifetimes_unused_results_and_returned_inputs(save):
    path = save(
        node("Relu", ["x"], ["early"]),
        node("Neg", ["early"], ["unused"]),
        node("Add", ["early", "early"], ["y"]),
        outputs=("y", "x"),
    )
    buffers = {each.name: each for each in Program.from_onnx(path, {"batch": 1}).buffers}
    assert [(buffers[name].lower, buffers[name].upper) for name in ("early", "unused")] == [
        (0, 3),
        (1, 2),
    ]
    assert (buffers["y"].lower, buffers["x (output)"].kind) == (2, BufferKind.OUTPUT)


def test_an_unknown_operator_needs_a_declared_shape(save):
    nodes = node("Fused", ["x"], ["a"], domain="vendor"), node("Relu", ["a"], ["y"])
    with pytest.raises(memweir.Error, match=r"'a' with an unresolved shape.*operator is unknown"):
        sizes_in(save(*nodes), {"batch": 2})
    declared = [helper.make_tensor_value_info("a", TensorProto.FLOAT16, ["batch", "found"])]
    assert sizes_in(save(*nodes, declared=declared), {"batch": 2, "found": 7})["y"] == 28


@pytest.mark.parametrize(
    ("only_node", "shapes", "cause"),
    [
        (node("Relu", ["x"], ["y"]), {}, "'x' has the unresolved dimension 'batch': give --shape"),
        (node("Relu", ["x"], ["y"]), {"bach": 1}, "'bach' is no input.*'batch'"),
        (node("Relu", ["x"], ["y"]), {"x": [1, 99]}, "fixed at 100"),
        (node("Relu", ["x"], ["y"]), {"x": [1, 100], "batch": 2}, "given as 1 and as 2"),
        (node("Relu", ["x"], ["y"]), {"batch": 1 << 60}, "'x'.* overflows"),
        (node("Relu", ["z"], ["y"]), {"batch": 1}, "reads 'z' before"),
        (node("Relu", ["x"], ["z"]), {"batch": 1}, "no node makes the output 'y'"),
        (node("NonZero", ["x"], ["y"]), {"batch": 1}, "'y' with an unresolved shape: it depends"),
        (node("MatMul", ["w", "x"], ["y"]), {"batch": 1}, "MatMul node 'y' does not accept"),
        (node("Loop", [], ["y"], body=onnx.GraphProto()), {"batch": 1}, "control flow"),
    ],
)
def test_a_model_that_cannot_be_planned_says_why(save, only_node, shapes, cause):
    with pytest.raises(memweir.Error, match=cause):
        Program.from_onnx(save(only_node), shapes)


@pytest.mark.parametrize("content", [b"", b"id,lower,upper,size\n"])
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(memweir.Error, match="not an ONNX model"):
        Program.from_onnx(tmp_path / "model.onnx")


def test_without_the_package_the_error_says_what_to_install():
    result = run_python("""
        import sys, memweir
        sys.modules["onnx"] = None
        memweir.Program.from_onnx("model.onnx")
    """)
    assert "memweir.Error: reading a model needs onnx: pip install 'memweir[onnx]'" in result.stderr


@pytest.mark.all
def test_every_tensor_of_a_real_model_has_the_size_that_onnx_runtime_gives_it():
    import huggingface_hub
    import onnxruntime

    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    program = Program.from_onnx(path, {"batch_size": 2, "sequence_length": 48})
    planned = {
        each.name: each.size for each in program.buffers if each.kind is BufferKind.TEMPORARY
    }
    model = onnx.load(path)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, planned))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feeds = {each.name: np.ones((2, 48), np.int64) for each in session.get_inputs()}
    results = session.run(list(planned), feeds)
    assert len(planned) > 300
    assert planned == {name: result.nbytes for name, result in zip(planned, results, strict=True)}

    stats = program.compile().memory_stats()
    assert (stats.argument_size_in_bytes, stats.output_size_in_bytes) == (3 * 96 * 8, 96 * 384 * 4)
    weights = sum(4 * math.prod(each.dims) for each in model.graph.initializer)
    assert weights <= stats.generated_code_size_in_bytes < 1.001 * weights
    assert stats.temp_size_in_bytes < sum(planned.values()) / 10
