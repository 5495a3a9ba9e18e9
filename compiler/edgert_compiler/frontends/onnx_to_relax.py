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

from ..bounded.builder import BoundedBuilder
from ..bounded.tensors import Bounded, from_array
from ..bounded.terms import TRUE
from . import onnx_control
from .failures import converting
from .folding import constant, fold_constants, shape_of
from .imported import Layer, unsupported
from .onnx_batches import Batches
from .onnx_bounded import ALWAYS_BOUNDED, BOUNDED, OUTPUTS
from .onnx_graph import node_label, reads, standard_opset
from .onnx_operators import CONVERTERS, DTYPES, NODE, SHAPE_INPUTS, SUPPORTED
from .onnx_sequences import SEQUENCES, Stack
from .onnx_suppression import limit_suppression
from .onnx_windows import Attributes

_GUARDED = ("Div", "Gather", "GatherElements", "GatherND")  # which must not fail in a branch that is not taken
_READ_ONCE = ("Cast", "Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze")
_SHAPE_READERS = ("Shape", "Size")


def check_operators(graph: onnx.GraphProto) -> None:
    """Refuses, in one message, everything that can be seen not to compile."""
    varying = {value.name for value in graph.input}
    refused: list[tuple[str, str]] = []
    for node in graph.node:
        standard = node.domain in ("", "ai.onnx")
        foldable = standard and not node.op_type.startswith(("Random", "Bernoulli"))
        if foldable and (node.op_type in _SHAPE_READERS or varying.isdisjoint(reads(node))):
            continue
        if not standard or node.op_type not in {*SUPPORTED, *SEQUENCES, "If", "Loop"}:
            refused.append((node.op_type if standard else f"{node.domain}.{node.op_type}", node_label(node)))
        varying.update(filter(None, node.output))
    if refused:
        raise unsupported(refused)


class _Walk:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.importer = ONNXGraphImporter({}, "float32")
        self.builder = self.importer.bb
        self.bounded = BoundedBuilder(self.builder)
        self.batches = Batches(self.bounded)
        # NumPy arrays for constants, Relax expressions for other tensors of fixed shape, and `Bounded` for the rest.
        self.values: dict[str, Any] = {"": None}
        self.layers: list[Layer] = []

    def expression(self, value: Any) -> relax.Expr | None:
        if isinstance(value, np.ndarray):
            return relax.const(np.array(value, order="C"), str(value.dtype))
        return self.bounded.fixed(value) if isinstance(value, Bounded) else value

    def tensor(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return from_array(value)
        return self.bounded.tensor(value) if isinstance(value, relax.Expr) else value

    def body(self, graph: onnx.GraphProto, inputs: Sequence[Any] = ()) -> list[Any]:
        """Walks a graph, and gives its outputs."""
        self.values |= {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.values |= {value.name: x for value, x in zip(graph.input, inputs, strict=True)}
        for node in graph.node:
            self.bounded.subject = f"{node.op_type} node {node_label(node)!r}"
            with converting(node.op_type, node_label(node), (self.shape(name) for name in node.input if name)):
                results = map(_folded, self.node(node))
                self.values |= {name: x for name, x in zip(node.output, results, strict=False) if name}
                if missing := [name for name in node.output if name not in self.values]:
                    raise ValueError(f"its output {missing[0]!r} is not supported")
        return [self.values[output.name] for output in graph.output]

    def shape(self, name: str) -> tuple[Any, ...]:
        """A counted size is None."""
        value: Any = self.values.get(name)
        if isinstance(value, Bounded):
            return tuple(size.value for size in value.sizes)
        return shape_of(value) if isinstance(value, relax.Expr) else getattr(value, "shape", ())

    def node(self, node: onnx.NodeProto) -> Iterable[Any]:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        attributes |= {name: value.decode() for name, value in attributes.items() if isinstance(value, bytes)}
        attributes |= {NODE: self.bounded.subject, OUTPUTS: len(node.output)}
        operator, inputs = node.op_type, [self.values[name] for name in node.input]
        if operator == "If":
            return onnx_control.choose(self, inputs[0], attributes["then_branch"], attributes["else_branch"])
        if operator == "Loop":
            return onnx_control.repeat(self, inputs, attributes["body"])
        if operator in SEQUENCES:
            return [SEQUENCES[operator](self.bounded, list(map(self.tensor, inputs)), attributes)]
        given = {name: self.values[name] for name in reads(node)}
        if operator in _SHAPE_READERS and not isinstance(inputs[0], Bounded):
            given = {name: np.broadcast_to(np.float32(0), self.shape(name)) for name in given}
        # Quantised weights keep their scales, which the integer kernels need.
        keeps_scales = operator == "DequantizeLinear" and len(self.shape(node.input[0])) > 1
        if not keeps_scales and not any(isinstance(x, relax.Expr | Bounded | list | Stack) for x in given.values()):
            return self.evaluate(node, given)
        if operator not in {*SUPPORTED, *BOUNDED}:
            raise unsupported([(operator, node_label(node))])
        if self.needs_bounds(operator, inputs):
            return self.convert_bounded(node, inputs, attributes)
        self.layers.append(Layer(node.output[0], operator))
        return self.convert(node, inputs, attributes)

    def needs_bounds(self, operator: str, inputs: list[Any]) -> bool:
        if operator not in BOUNDED:
            return any(isinstance(x, Bounded) and x.counted for x in inputs)
        shaping = (x for number, x in enumerate(inputs) if number in SHAPE_INPUTS.get(operator, ()))
        return (
            operator in ALWAYS_BOUNDED
            or operator not in SUPPORTED
            or any(isinstance(x, Bounded) for x in inputs)
            or any(isinstance(x, relax.Expr) for x in shaping)
            or (operator in _GUARDED and self.bounded.condition is not TRUE)
        )

    def convert_bounded(self, node: onnx.NodeProto, inputs: list[Any], attributes: Attributes) -> Iterable[Any]:
        def at_bounds(fixed: list[Any]) -> Any:
            return self.convert(node, fixed, attributes)[0]

        if node.op_type not in BOUNDED:
            return [self.batches.layer(node.op_type, inputs, attributes, at_bounds)]
        if fused := self.batches.continued(node.op_type, inputs, at_bounds):
            return [fused]
        tensors = list(map(self.tensor, inputs))
        if node.op_type not in _READ_ONCE:
            tensors = [self.bounded.settled(x) if isinstance(x, Bounded) else x for x in tensors]
        result = BOUNDED[node.op_type](self.bounded, tensors, attributes)
        return [result] if isinstance(result, Bounded) else result

    def convert(self, node: onnx.NodeProto, given: list[Any], attributes: Attributes) -> list[Any]:
        inputs: list[Any] = list(map(self.expression, given))
        if node.op_type.startswith("Reduce") and str(inputs[0].ty.dtype) == "bool":
            raise ValueError("its input is bool")
        if node.op_type in CONVERTERS:
            result = CONVERTERS[node.op_type](self.builder, inputs, attributes)
        else:
            parsed = self.importer._parse_attr(node.attribute)
            parsed["tvm_custom"] = {"name": node.name, "num_outputs": len(node.output)}
            result = self.importer._convert_operator(node.op_type, onnx_input(inputs), parsed, self.opset)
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


def _folded(value: Any) -> Any:
    if isinstance(value, Bounded) and value.dtype not in DTYPES:
        raise ValueError(f"its result is {value.dtype}")
    known = value.folded() if isinstance(value, Bounded) else None
    return value if known is None else known


def to_relax(model: onnx.ModelProto) -> tuple[tvm.IRModule, list[Layer]]:
    limit_suppression(model.graph)
    walk = _Walk(standard_opset(model))
    parameters = []
    for number, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        dtype = str(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        if dtype not in DTYPES:
            raise Error(f"The input {value.name!r} is {dtype}. Export the model with a float32 or integer input.")
        parameters.append(relax.Var(f"input{number}", relax.TensorType([d.dim_value for d in tensor.shape.dim], dtype)))
    builder = walk.builder
    with builder.function("main", parameters):
        with builder.dataflow():
            outputs = walk.body(model.graph, parameters)
            for output, value in zip(model.graph.output, outputs, strict=True):
                if isinstance(value, list | Stack):
                    raise Error(
                        f"The output {output.name!r} is a sequence. Export the model with tensors as its outputs."
                    )
                if isinstance(value, np.ndarray) and str(value.dtype) not in DTYPES:
                    raise Error(f"The output {output.name!r} is {value.dtype}. Export the model in float32.")
            bounded = (isinstance(x, Bounded) or (isinstance(x, np.ndarray) and not x.size) for x in outputs)
            results = walk.bounded.finish(
                [walk.tensor(x) if is_bounded else walk.expression(x) for x, is_bounded in zip(outputs, bounded)]
            )
            result = builder.emit_output(results[0] if len(results) == 1 else relax.Tuple(results))
        builder.emit_func_output(result)
    return walk.bounded.described(fold_constants(builder.get())), walk.layers
