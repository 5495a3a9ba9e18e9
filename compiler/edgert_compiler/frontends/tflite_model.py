"""Imports a TFLite file through TVM's importer, with LiteRT as its oracle."""

import importlib.metadata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tflite
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.tools import flatbuffer_utils
from tvm import relax
from tvm.relax.frontend.tflite.tflite_frontend import OperatorConverter, from_tflite

from edgert.errors import Error

from .failures import converting
from .folding import constant, fold_constants, shape_of
from .guards import checked_divisor, checked_indices
from .imported import (
    ImportedModel,
    Layer,
    Oracle,
    Shapes,
    check_output_names,
    choose_shapes,
    file_digest,
    needed,
    unsupported,
)

_BYTES = (schema.TensorType.INT8, schema.TensorType.UINT8)
_DIVIDING = ("DIV", "FLOOR_DIV", "FLOOR_MOD", "STABLEHLO_DIVIDE", "STABLEHLO_REMAINDER")


def _options(op: Any, options: Any) -> Any:
    table = op.BuiltinOptions()
    options.Init(table.Bytes, table.Pos)
    return options


# From an operator and its first two operands' shapes: which of them holds indices, and the sizes that those count in.
_INDEXING: dict[str, Callable[..., tuple[int, Sequence[int]]]] = {
    "EMBEDDING_LOOKUP": lambda op, _, data: (0, data[:1]),
    "GATHER": lambda op, data, _: (1, [data[_options(op, tflite.GatherOptions()).Axis()]]),
    "GATHER_ND": lambda op, data, indices: (1, data[: indices[-1]]),
    "REVERSE_SEQUENCE": lambda op, data, _: (1, [data[_options(op, tflite.ReverseSequenceOptions()).SeqDim()] + 1]),
}


class _Converter(OperatorConverter):
    """Mends TVM's converters for some operators, and names the node when a converter fails."""

    convert_map: dict[str, Callable[..., Any]]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        converters = self.convert_map | {"RESIZE_NEAREST_NEIGHBOR": self.nearest}
        self.convert_map = {name: self.reporting(name, convert) for name, convert in converters.items()}

    def check_unsupported_ops(self) -> None:
        operators = [self.subgraph.Operators(number) for number in range(self.subgraph.OperatorsLength())]
        nodes = [(self.kind(operator), self.label(operator)) for operator in operators]
        if refused := [(kind, label) for kind, label in nodes if kind not in self.convert_map]:
            raise unsupported(refused)

    def kind(self, operator: Any) -> str:
        code = self.model.OperatorCodes(operator.OpcodeIndex())
        return code.CustomCode().decode() if code.CustomCode() else self.get_op_code_str(operator)

    def label(self, operator: Any) -> str:
        return self.subgraph.Tensors(operator.Outputs(0)).Name().decode()

    def reporting(self, name: str, convert: Callable[..., Any]) -> Callable[..., Any]:
        def converted(op: Any) -> Any:
            shapes = (self._get_tensor_shape_tuple(x) for x in self.get_input_tensors(op) if x.tensor_idx >= 0)
            with converting(name, self.label(op), shapes):
                self.guard(name, op)
                result = self.bb.normalize(convert(op=op))
                return result if isinstance(result, (relax.Var, relax.Tuple)) else self.bb.emit(result)

        return converted

    def operands(self, op: Any) -> list[relax.Expr]:
        return [self.get_tensor_expr(tensor) for tensor in self.get_input_tensors(op)]

    def guard(self, kind: str, op: Any) -> None:
        """Puts a check in place of an operand. TFLite counts no index from the end, and ONE_HOT takes any."""
        if kind not in _INDEXING and kind not in _DIVIDING:
            return
        node, tensors = f"{kind} node {self.label(op)!r}", self.get_input_tensors(op)
        first, second, *_ = self.operands(op)
        if kind in _DIVIDING:
            place, safe = 1, None if tensors[1].qnn_params else checked_divisor(self.bb, node, first, second)
        else:
            place, sizes = _INDEXING[kind](op, shape_of(first), shape_of(second))
            safe = checked_indices(self.bb, node, (first, second)[place], sizes)
        if isinstance(safe, relax.Var):
            safe = self.bb.emit(relax.op.astype(safe, (first, second)[place].ty.dtype))
            self.exp_tab.set_expr(tensors[place].tensor.Name().decode(), safe, force_override=True)

    def convert_embedding_lookup(self, op: Any) -> relax.Expr:
        indices, data = self.operands(op)
        return relax.op.take(data, indices, 0)

    def convert_gather_nd(self, op: Any) -> relax.Expr:
        data, indices = self.operands(op)
        return relax.op.gather_nd(data, relax.op.astype(indices, "int64"))

    def convert_prelu(self, op: Any) -> relax.Expr:
        x, slope = self.operands(op)
        if (known := constant(slope)) is not None and known.shape[-1:] == shape_of(x)[-1:] == (known.size,):
            return relax.op.nn.prelu(x, relax.const(known.ravel()), axis=x.ty.ndim - 1)
        return relax.op.where(relax.op.less(x, relax.const(0.0)), relax.op.multiply(x, slope), x)

    def convert_pool2d(self, op: Any, pool_type: str) -> relax.Expr:
        """TVM truncates an average of bytes. LiteRT rounds it, with ties away from zero."""
        (source,), options = self.get_input_tensors(op), _options(op, tflite.Pool2DOptions())
        if pool_type != "average" or not source.qnn_params:
            return super().convert_pool2d(op, pool_type)
        x, output = self.get_tensor_expr(source), self.get_output_tensors(op)[0]
        window, strides = (options.FilterHeight(), options.FilterWidth()), (options.StrideH(), options.StrideW())
        sizes = zip(shape_of(x)[1:3], self._get_tensor_shape_tuple(output)[1:3], window, strides, strict=True)
        excess = [max((new - 1) * stride + size - old, 0) for old, new, size, stride in sizes]
        padding = [*(each // 2 for each in excess), *(each - each // 2 for each in excess)]
        mean = relax.op.nn.avg_pool2d(relax.op.astype(x, "float32"), window, strides, padding, layout="NHWC")
        nudged, dtype = relax.op.multiply(mean, relax.const(1 + 2**-20)), str(x.ty.dtype)
        rounded = relax.op.quantize(nudged, relax.const(1.0), relax.const(0), 0, dtype)
        scale, zero = (output.qnn_params[name].value.numpy().item() for name in ("scale", "zero_point"))
        activation = options.FusedActivationFunction()
        return self.convert_qnn_fused_activation_function(rounded, activation, scale, zero, dtype)

    def convert_reshape(self, op: Any) -> relax.Expr:
        return relax.op.reshape(self.operands(op)[0], self._get_tensor_shape_tuple(self.get_output_tensors(op)[0]))

    def convert_softmax(self, op: Any) -> relax.Expr:
        if self.get_input_tensors(op)[0].qnn_params:
            return super().convert_softmax(op)
        (x,), options = self.operands(op), _options(op, tflite.SoftmaxOptions())
        return relax.op.nn.softmax(x if options.Beta() == 1 else relax.op.multiply(x, relax.const(options.Beta())))

    def nearest(self, op: Any) -> relax.Expr:
        corners = centres = False
        if op.BuiltinOptions():
            options = _options(op, tflite.ResizeNearestNeighborOptions())
            corners, centres = options.AlignCorners(), options.HalfPixelCenters()
        return relax.op.image.resize2d(
            self.operands(op)[0],
            self._get_tensor_shape_tuple(self.get_output_tensors(op)[0])[1:3],
            layout="NHWC",
            method="nearest_neighbor",
            coordinate_transformation_mode="align_corners" if corners else "half_pixel" if centres else "asymmetric",
            rounding_method="round_prefer_ceil" if corners or centres else "floor",
        )


def _serialise(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _interpreter(content: bytes, keep_tensors: bool = False, xnnpack: bool = False) -> Interpreter:
    """LiteRT's two sets of integer kernels round differently. XNNPACK's are its default, and the ones to match."""
    kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(
        model_content=content, experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=keep_tensors
    )
    interpreter.allocate_tensors()
    return interpreter


def _invoke(interpreter: Interpreter, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def _settle(model: Any, content: bytes) -> None:
    """Runs the model once, to give every tensor its real shape and to replace constant work with its result."""
    graph, interpreter = model.subgraphs[0], _interpreter(content, keep_tensors=True)
    # Zero is always a good index, and one a good divisor.
    codes = (flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex) for operator in graph.operators)
    filler = int(any(code in _DIVIDING for code in codes))
    _invoke(interpreter, [np.full(x["shape"], filler, x["dtype"]) for x in interpreter.get_input_details()])
    varying, kept = set(graph.inputs), []
    for operator in graph.operators:
        reads_shape = flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex) == "SHAPE"
        is_constant = reads_shape or varying.isdisjoint(operator.inputs)
        for index in operator.outputs:
            tensor, value = graph.tensors[index], interpreter.get_tensor(index)
            tensor.shape, tensor.shapeSignature = list(value.shape), None
            if is_constant:
                tensor.buffer = len(model.buffers)
                model.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        if not is_constant:
            varying.update(operator.outputs)
            kept.append(operator)
    graph.operators = kept


def _convert(model: Any) -> Any:
    return from_tflite(tflite.Model.GetRootAsModel(_serialise(model), 0), op_converter=_Converter)


def import_tflite(path: Path, shapes: Shapes | None, outputs: Sequence[str] | None) -> ImportedModel:
    original = path.read_bytes()
    try:
        model: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(original))
        graph = model.subgraphs[0]
    except Exception as error:  # FlatBuffers are read unchecked
        raise Error(f"{path} is damaged or cut short. Download or export it again.") from error
    for code in model.operatorCodes or ():  # AI Edge Quantizer fills in only the newer of these two fields
        code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
        code.deprecatedBuiltinCode = min(code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    names: list[str] = []
    for index, tensor in enumerate(graph.tensors):
        name = tensor.name.decode() if tensor.name else ""
        names.append(name if name and name not in names else f"{name}#{index}")  # TVM tells tensors apart by name
        tensor.name = names[-1]
    if outputs:
        check_output_names(outputs, [names[index] for operator in graph.operators for index in operator.outputs])
        graph.outputs = [names.index(name) for name in outputs]
    model.signatureDefs = None
    graph.operators = needed(graph.operators, graph.outputs, lambda operator: (operator.inputs, operator.outputs))
    kinds = [flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex) for operator in graph.operators]
    quantised = any(graph.tensors[operator.outputs[0]].type in _BYTES for operator in graph.operators)

    declared = {}
    for tensor in (graph.tensors[index] for index in graph.inputs):
        sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
        declared[tensor.name] = [int(size) if size > 0 else None for size in sizes]
    for index, shape in zip(graph.inputs, choose_shapes(declared, shapes).values(), strict=True):
        graph.tensors[index].shape = list(shape)
    content = _serialise(model)
    try:
        _settle(model, content)
    except (RuntimeError, ValueError) as error:
        if "CUSTOM" in kinds:
            _convert(model)  # names the custom operators, with every other that is unsupported
        raise Error(f"LiteRT cannot run {path}: {error} Check --shape if you gave it.") from error
    return ImportedModel(
        fold_constants(_convert(model)),
        input_names=tuple(declared),
        output_names=tuple(names[index] for index in graph.outputs),
        oracle=Oracle(
            f"LiteRT {importlib.metadata.version('ai-edge-litert')}",
            lambda x: _invoke(_interpreter(content, xnnpack=quantised), x),
        ),
        layers=tuple(
            Layer(names[operator.outputs[0]], str(flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex)))
            for operator in graph.operators
        ),
        digest=file_digest(path),
        grids={
            tensor.name: (float(grid.scale[0]), int(grid.zeroPoint[0]))
            for tensor in (graph.tensors[index] for index in (*graph.inputs, *graph.outputs))
            if tensor.type in _BYTES and (grid := tensor.quantization) and grid.scale is not None and len(grid.scale)
        },
    )
