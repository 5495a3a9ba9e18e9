"""Walks an ONNX graph with fixed input shapes: evaluates what is constant, and converts the rest to Relax."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import tvm
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter, onnx_input

from edgert.errors import Error

from .failures import converting
from .folding import constant, fold_constants, shape_of
from .imported import Layer, unsupported
from .onnx_graph import node_label, reads, standard_opset
from .onnx_operators import CONVERTERS, DTYPES, NODE, SHAPE_INPUTS, SUPPORTED

_SHAPE_READERS = ("Shape", "Size")


def check_operators(graph: onnx.GraphProto) -> None:
    """Refuses, in one message, everything that can be seen not to compile."""
    varying = {value.name for value in graph.input}
    refused: list[tuple[str, str]] = []
    done: list[onnx.NodeProto] = []
    for node in graph.node:
        standard = node.domain in ("", "ai.onnx")
        if standard and not node.op_type.startswith(("Random", "Bernoulli")):
            if node.op_type in _SHAPE_READERS or varying.isdisjoint(reads(node)):
                continue
            if any(name in varying for n, name in enumerate(node.input) if n in SHAPE_INPUTS.get(node.op_type, ())):
                raise _depends_on_data(node, done)
        if not standard or node.op_type not in SUPPORTED | {"If"}:
            refused.append((node.op_type if standard else f"{node.domain}.{node.op_type}", node_label(node)))
        varying.update(filter(None, node.output))
        done.append(node)
    if refused:
        raise unsupported(refused)


def _depends_on_data(culprit: onnx.NodeProto, earlier: Sequence[onnx.NodeProto]) -> Error:
    """Names the ends of the network proper: the last convolutions or dense layers, with their activations."""
    sources: dict[str, tuple[str, ...]] = {}  # the nearest heavy layers upstream of each tensor
    ends: dict[str, str] = {}
    for node in earlier:
        upstream = [source for name in node.input for source in sources.get(name, [])]
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            ends = {source: end for source, end in ends.items() if source not in upstream}
            upstream = [node.output[0]]
            ends[node.output[0]] = node.output[0]
        elif node.op_type in ("BatchNormalization", "Relu", "Sigmoid"):
            ends = {source: node.output[0] if end == node.input[0] else end for source, end in ends.items()}
        sources |= dict.fromkeys(node.output, tuple(dict.fromkeys(upstream)))
    names = list(ends.values()) or [node.output[0] for node in earlier[-1:]]
    cut = " ".join(f"--cut {name}" for name in names)
    return Error(
        f"From the {culprit.op_type} node {node_label(culprit)!r} on, the model's shapes depend on the data, and a "
        "bundle's shapes are fixed. "
        + (f"Cut the model before it, and do the rest in your program: {cut}" if names else "Make them constants.")
    )


class _Walk:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.importer = ONNXGraphImporter({}, "float32")
        self.builder = self.importer.bb
        self.values: dict[str, Any] = {"": None}  # NumPy arrays for constants, Relax expressions for the rest
        self.layers: list[Layer] = []

    def expression(self, name: str) -> relax.Expr | None:
        value = self.values[name]
        return relax.const(np.array(value, order="C"), str(value.dtype)) if isinstance(value, np.ndarray) else value

    def graph(self, graph: onnx.GraphProto) -> None:
        self.values |= {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for node in graph.node:
            with converting(node.op_type, node_label(node), (self.shape(name) for name in node.input if name)):
                self.values |= {name: x for name, x in zip(node.output, self.node(node), strict=False) if name}
                if missing := [name for name in node.output if name not in self.values]:
                    raise ValueError(f"its output {missing[0]!r} is not supported")

    def shape(self, name: str) -> tuple[int, ...]:
        value: Any = self.values.get(name)
        return shape_of(value) if isinstance(value, relax.Expr) else np.shape(value)

    def node(self, node: onnx.NodeProto) -> Iterable[Any]:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "If":
            branch = attributes["then_branch" if self.values[node.input[0]].item() else "else_branch"]
            self.graph(branch)
            return [self.values[output.name] for output in branch.output]
        given = {name: self.values[name] for name in reads(node)}
        if node.op_type in _SHAPE_READERS:
            given = {name: np.broadcast_to(np.float32(0), self.shape(name)) for name in given}
        # Quantised weights keep their scales, which the integer kernels need.
        keeps_scales = node.op_type == "DequantizeLinear" and np.ndim(given[node.input[0]]) > 1
        if not keeps_scales and not any(isinstance(value, relax.Expr) for value in given.values()):
            return self.evaluate(node, given)
        inputs = [self.expression(name) for name in node.input]
        if node.op_type.startswith("Reduce") and str(self.values[node.input[0]].ty.dtype) == "bool":
            raise ValueError("its input is bool")
        if node.op_type in CONVERTERS:
            texts = {name: value.decode() for name, value in attributes.items() if isinstance(value, bytes)}
            texts[NODE] = f"{node.op_type} node {node_label(node)!r}"
            result = CONVERTERS[node.op_type](self.builder, inputs, attributes | texts)
        else:
            attributes = self.importer._parse_attr(node.attribute)
            attributes["tvm_custom"] = {"name": node.name, "num_outputs": len(node.output)}
            result = self.importer._convert_operator(node.op_type, onnx_input(inputs), attributes, self.opset)
        self.layers.append(Layer(node.output[0], node.op_type))
        return self.unpack(self.builder.normalize(result))

    def evaluate(self, node: onnx.NodeProto, given: dict[str, Any]) -> list[Any]:
        inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (given, node.output))
        opset = max(self.opset, 19) if node.op_type.endswith("Linear") else self.opset  # its oldest DequantizeLinear
        evaluator = ReferenceEvaluator(helper.make_graph([node], "constant", inputs, outputs), opsets={"": opset})
        if (
            node.op_type in ("Div", "Mod")
            and (divisor := given[node.input[1]]).dtype.kind in "iu"
            and not divisor.all()
        ):
            raise ValueError("it divides an integer by zero")
        return [np.asarray(value) if np.isscalar(value) else value for value in evaluator.run(None, given)]

    def unpack(self, result: relax.Expr) -> list[Any]:
        if isinstance(result, relax.Tuple):
            return [self.unpack(field)[0] for field in result.fields]
        if (known := constant(result)) is not None:
            return [known]
        result = result if isinstance(result, relax.Var) else self.builder.emit(result)
        if isinstance(result.ty, relax.TupleType):
            return [self.unpack(self.builder.emit(result[number]))[0] for number in range(len(result.ty.fields))]
        if 0 in shape_of(result):
            raise ValueError("its result is empty")
        if str(result.ty.dtype) not in DTYPES:
            raise ValueError(f"its result is {result.ty.dtype}")
        return [result]


def to_relax(model: onnx.ModelProto) -> tuple[tvm.IRModule, list[Layer]]:
    walk = _Walk(standard_opset(model))
    parameters = []
    for number, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        dtype = str(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        if dtype not in DTYPES:
            raise Error(f"The input {value.name!r} is {dtype}. Export the model with a float32 or integer input.")
        parameters.append(relax.Var(f"input{number}", relax.TensorType([d.dim_value for d in tensor.shape.dim], dtype)))
        walk.values[value.name] = parameters[-1]
    builder = walk.builder
    with builder.function("main", parameters):
        with builder.dataflow():
            walk.graph(model.graph)
            results = [walk.expression(output.name) for output in model.graph.output]
            result = builder.emit_output(results[0] if len(results) == 1 else relax.Tuple(results))
        builder.emit_func_output(result)
    return fold_constants(builder.get()), walk.layers
