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
                result = self.bb.normalize(convert(op=op))
                return result if isinstance(result, (relax.Var, relax.Tuple)) else self.bb.emit(result)

        return converted

    def operands(self, op: Any) -> list[relax.Expr]:
        return [self.get_tensor_expr(tensor) for tensor in self.get_input_tensors(op)]

    def convert_prelu(self, op: Any) -> relax.Expr:
        x, slope = self.operands(op)
        if (known := constant(slope)) is not None and known.shape[-1:] == shape_of(x)[-1:] == (known.size,):
            return relax.op.nn.prelu(x, relax.const(known.ravel()), axis=x.ty.ndim - 1)
        return relax.op.where(relax.op.less(x, relax.const(0.0)), relax.op.multiply(x, slope), x)

    def convert_pool2d(self, op: Any, pool_type: str) -> relax.Expr:
        """TVM truncates an average of bytes. LiteRT rounds it, with ties away from zero."""
        (source,), options, table = self.get_input_tensors(op), tflite.Pool2DOptions(), op.BuiltinOptions()
        if pool_type != "average" or not source.qnn_params:
            return super().convert_pool2d(op, pool_type)
        options.Init(table.Bytes, table.Pos)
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
        (x,), options, table = self.operands(op), tflite.SoftmaxOptions(), op.BuiltinOptions()
        options.Init(table.Bytes, table.Pos)
        return relax.op.nn.softmax(x if options.Beta() == 1 else relax.op.multiply(x, relax.const(options.Beta())))

    def nearest(self, op: Any) -> relax.Expr:
        options = tflite.ResizeNearestNeighborOptions()
        corners = centres = False
        if table := op.BuiltinOptions():
            options.Init(table.Bytes, table.Pos)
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
    _invoke(interpreter, [np.zeros(x["shape"], x["dtype"]) for x in interpreter.get_input_details()])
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
