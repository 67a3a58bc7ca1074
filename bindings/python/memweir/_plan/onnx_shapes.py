"""Finds the shape of every tensor in a model.

ONNX's own inference loses track where shapes are computed by the graph, as in most exported
transformers. So this infers one node at a time, and runs those whose inputs are known and small.
"""

import math
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from memweir._trace.errors import quote

_MOST_ELEMENTS_TO_COMPUTE = 1 << 14
_SUBGRAPHS = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class Tensor(NamedTuple):
    element_type: int
    shape: tuple[int, ...]
    is_constant: bool = False

    @property
    def is_small(self) -> bool:
        return math.prod(self.shape) <= _MOST_ELEMENTS_TO_COMPUTE


def infer_tensors(
    model: onnx.ModelProto, shapes: Mapping[str, int | Sequence[int]]
) -> dict[str, Tensor]:
    """In the order in which they appear. Raises ValueError with the cause."""
    inference = _Inference(model)
    inference.add_inputs(shapes)
    for node in model.graph.node:
        inference.add_node(node)
    return inference.tensors


class _Inference:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._versions = {_domain(each.domain): each.version for each in model.opset_import}
        graph = model.graph
        self._declared = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        self._dimensions: dict[str, int] = {}
        self._values: dict[str, onnx.TensorProto] = {}
        self.tensors: dict[str, Tensor] = {}
        for stored in graph.initializer:
            tensor = self.tensors[stored.name] = Tensor(stored.data_type, tuple(stored.dims), True)
            if tensor.is_small and stored.data_location != onnx.TensorProto.EXTERNAL:
                self._values[stored.name] = stored
        for sparse in graph.sparse_initializer:
            dense = Tensor(sparse.values.data_type, tuple(sparse.dims), True)
            self.tensors[sparse.values.name] = dense

    def add_inputs(self, shapes: Mapping[str, int | Sequence[int]]) -> None:
        inputs = {
            each.name: each.type
            for each in self._model.graph.input
            if each.name not in self.tensors
        }
        dynamic = dict.fromkeys(
            dim.dim_param
            for kind in (*inputs.values(), *self._declared.values())
            for dim in kind.tensor_type.shape.dim
            if dim.dim_param
        )
        whole = {}
        for name, given in shapes.items():
            shape = tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))
            if not all(0 <= length < 1 << 63 for length in shape):
                raise ValueError(f"the shape of {quote(name)} has a negative or overflowing length")
            if name in inputs:
                self._match(name, inputs[name], shape)
                whole[name] = Tensor(inputs[name].tensor_type.elem_type, shape)
            elif name in dynamic and len(shape) == 1:
                self._set_dimension(name, shape[0])
            else:
                known = ", ".join(map(quote, [*inputs, *dynamic][:12]))
                raise ValueError(f"{quote(name)} is no input and no single dimension; try {known}")
        for name, kind in inputs.items():
            tensor = whole.get(name) or self._resolve(kind)
            if tensor is None:
                raise ValueError(self._unresolved_input(name, kind))
            self.tensors[name] = tensor

    def _match(self, name: str, kind: onnx.TypeProto, shape: tuple[int, ...]) -> None:
        dims = kind.tensor_type.shape.dim
        if kind.tensor_type.HasField("shape") and len(dims) != len(shape):
            raise ValueError(
                f"the input {quote(name)} has {len(dims)} dimensions, not {len(shape)}"
            )
        for dim, length in zip(dims, shape, strict=False):
            if dim.dim_param:
                self._set_dimension(dim.dim_param, length)
            elif dim.dim_value > 0 and dim.dim_value != length:
                raise ValueError(
                    f"the input {quote(name)} is fixed at {dim.dim_value}, not {length}"
                )

    def _set_dimension(self, name: str, length: int) -> None:
        if (earlier := self._dimensions.setdefault(name, length)) != length:
            raise ValueError(f"the dimension {quote(name)} is given as {earlier} and as {length}")

    def _length(self, dim: onnx.TensorShapeProto.Dimension) -> int:
        """Negative if it is unknown."""
        return (
            dim.dim_value if dim.HasField("dim_value") else self._dimensions.get(dim.dim_param, -1)
        )

    def _resolve(self, kind: onnx.TypeProto | None) -> Tensor | None:
        if kind is None or not kind.tensor_type.HasField("shape"):
            return None
        shape = tuple(map(self._length, kind.tensor_type.shape.dim))
        return None if min(shape, default=0) < 0 else Tensor(kind.tensor_type.elem_type, shape)

    def _unresolved_input(self, name: str, kind: onnx.TypeProto) -> str:
        if not kind.HasField("tensor_type"):
            return f"the input {quote(name)} is not a tensor"
        unknown = [dim.dim_param for dim in kind.tensor_type.shape.dim if self._length(dim) < 0]
        if not unknown or not all(unknown):
            return (
                f"the input {quote(name)} has an unresolved shape: give it, as --shape {name}=1x3"
            )
        return (
            f"the input {quote(name)} has the unresolved dimension{'s' * (len(unknown) > 1)} "
            f"{' and '.join(map(quote, unknown))}: "
            f"give {' '.join(f'--shape {each}=N' for each in unknown)}"
        )

    def add_node(self, node: onnx.NodeProto) -> None:
        label = f"the {node.op_type} node {quote(node.name or ''.join(node.output[:1]))}"
        if any(attribute.type in _SUBGRAPHS for attribute in node.attribute):
            raise ValueError(f"{label} has a subgraph, and control flow cannot be planned")
        inputs = [name for name in node.input if name]
        outputs = [name for name in node.output if name]
        if missing := [name for name in inputs if name not in self.tensors]:
            raise ValueError(f"{label} reads {quote(missing[0])} before any node has made it")
        if repeated := [name for name in outputs if name in self.tensors]:
            raise ValueError(f"{label} makes {quote(repeated[0])}, which exists already")
        try:
            inferred = self._infer(node, inputs)
        except Exception as error:  # ONNX's C++ raises several kinds.
            raise ValueError(f"{label} does not accept its inputs: {error}") from error

        found = {name: self._resolve(inferred.get(name)) for name in outputs}
        # The result of NonZero has no shape until it is run, but is no larger than its input.
        if node.op_type == "NonZero" or all(each and each.is_small for each in found.values()):
            for name, value in self._compute(node, inputs, outputs).items():
                self._values[name] = value
                found[name] = found[name] or Tensor(value.data_type, tuple(value.dims))
        for name in outputs:
            tensor = found[name] or self._resolve(self._declared.get(name))
            if tensor is None:
                why = (
                    "depends on data"
                    if inferred
                    else "is not declared, and the operator is unknown"
                )
                raise ValueError(f"{label} leaves {quote(name)} with an unresolved shape: it {why}")
            self.tensors[name] = tensor._replace(is_constant=node.op_type == "Constant")

    def _infer(self, node: onnx.NodeProto, inputs: list[str]) -> dict[str, onnx.TypeProto]:
        """As a model of one node: that also serves operators that are defined by a function."""
        if not onnx.defs.has(node.op_type, _domain(node.domain)):
            return {}
        names = dict.fromkeys(inputs)
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(name, *self.tensors[name][:2]) for name in names],
            [],
            [self._values[name] for name in names if name in self._values],
        )
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        return {each.name: each.type for each in inferred.graph.value_info}

    def _compute(
        self, node: onnx.NodeProto, inputs: list[str], outputs: list[str]
    ) -> dict[str, onnx.TensorProto]:
        """Nothing if the values are not known before the model runs."""
        needs_values = node.op_type not in ("Shape", "Size")
        if node.op_type.startswith(_RANDOM) or (
            needs_values and not all(name in self._values for name in inputs)
        ):
            return {}
        untyped = helper.make_empty_tensor_value_info
        graph = helper.make_graph(
            [node], "node", list(map(untyped, inputs)), list(map(untyped, outputs))
        )
        try:
            feeds = {
                name: numpy_helper.to_array(self._values[name])
                if needs_values
                else np.broadcast_to(np.int8(0), self.tensors[name].shape)
                for name in inputs
            }
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                results = ReferenceEvaluator(graph, opsets=self._versions).run(None, feeds)
            return {
                name: numpy_helper.from_array(np.asarray(result), name)
                for name, result in zip(outputs, results, strict=True)
            }
        except Exception:  # If a shape depends on the value, that is reported instead.
            return {}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
