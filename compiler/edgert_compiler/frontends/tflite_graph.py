"""Edits that bring a TFLite file to the few forms that the converters know. The file is LiteRT's tree of objects."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from .imported import needed

_TYPES = schema.TensorType
BYTES = (_TYPES.INT8, _TYPES.UINT8)
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_WEIGHTED = (*_CONVOLUTIONS, "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "EMBEDDING_LOOKUP")
# Their converters take quantised tensors. Every other operator is given real values.
_ON_INTEGERS = {"QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "PAD", "AVERAGE_POOL_2D", "MAX_POOL_2D", *_CONVOLUTIONS}
_ON_INTEGERS |= {"RESIZE_NEAREST_NEIGHBOR", "SQUEEZE", "EXPAND_DIMS"}


def kind_of(model: Any, operator: Any) -> str:
    custom = model.operatorCodes[operator.opcodeIndex].customCode
    return custom.decode() if custom else str(flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex))


def is_quantised(tensor: Any) -> bool:
    scale = getattr(tensor.quantization, "scale", None)
    return tensor.type not in (_TYPES.FLOAT32, _TYPES.FLOAT16) and scale is not None and len(scale) > 0 and any(scale)


def stored(model: Any, tensor: Any) -> np.ndarray | None:
    """A constant's values."""
    if (data := model.buffers[tensor.buffer].data) is None or not len(data):
        return None
    data, shape = np.asarray(data, np.uint8), () if tensor.shape is None else tensor.shape
    if tensor.type == _TYPES.INT4:  # two to a byte, the low half first
        return (np.stack([data << 4, data], 1).view(np.int8) >> 4).ravel()[: np.prod(shape)].reshape(shape)
    return np.frombuffer(data.tobytes(), str(flatbuffer_utils.type_to_name(tensor.type)).lower()).reshape(shape)


def store(model: Any, tensor: Any, value: np.ndarray) -> None:
    tensor.shape, tensor.type = list(value.shape), getattr(_TYPES, value.dtype.name.upper())
    tensor.buffer = len(model.buffers)
    model.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))


def prune(graph: Any) -> None:
    graph.operators = needed(graph.operators, graph.outputs, lambda operator: (operator.inputs, operator.outputs))


def _new_tensor(model: Any, like: Any, shape: Sequence[int] | None = None, real: bool = False) -> int:
    tensors = model.subgraphs[0].tensors
    tensor = schema.TensorT(like.shape if shape is None else shape, name=f"{like.name}#{len(tensors)}")
    if not real:
        tensor.type, tensor.quantization = like.type, like.quantization
    tensors.append(tensor)
    return len(tensors) - 1


def _new_operator(model: Any, kind: str, inputs: Sequence[int], output: int) -> Any:
    code = getattr(schema.BuiltinOperator, kind)
    model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
    return schema.OperatorT(len(model.operatorCodes) - 1, inputs, [output])


def _real_constant(model: Any, tensor: Any, values: np.ndarray) -> int:
    grid, index = tensor.quantization, _new_tensor(model, tensor, real=True)
    along = [-1 if axis == grid.quantizedDimension else 1 for axis in range(values.ndim)]
    scale, zero = (np.reshape(each, along) for each in (grid.scale, grid.zeroPoint))
    store(model, model.subgraphs[0].tensors[index], (values - zero).astype(np.float32) * scale.astype(np.float32))
    return index


def widen_weights(model: Any) -> bool:
    """Makes floats of the quantised weights that are applied to floats, and bytes of any other weights of four bits.

    LiteRT runs such a dynamic-range layer by rounding its input too, which only loses accuracy. True if there was one.
    """
    graph, widened = model.subgraphs[0], False
    for operator in (operator for operator in graph.operators if kind_of(model, operator) in _WEIGHTED):
        operator.inputs = list(operator.inputs)
        weights = graph.tensors[operator.inputs[1]]
        if not is_quantised(weights) or weights.sparsity or (values := stored(model, weights)) is None:
            continue
        if graph.tensors[operator.outputs[0]].type == _TYPES.FLOAT32:
            operator.inputs[1], widened = _real_constant(model, weights, values), True
        elif weights.type == _TYPES.INT4:
            store(model, weights, values)
    return widened


def complete_layers(model: Any) -> None:
    """Fills in what LiteRT works out for itself, and what files may therefore leave out."""
    graph = model.subgraphs[0]
    for operator in (operator for operator in graph.operators if kind_of(model, operator) in _WEIGHTED):
        operator.inputs = [index for index in operator.inputs if index >= 0]
        kind, operands = kind_of(model, operator), [graph.tensors[index] for index in operator.inputs]
        x, weights, *bias = [operands[2], operands[1], *operands[3:]] if kind == "TRANSPOSE_CONV" else operands
        if kind == "DEPTHWISE_CONV_2D":
            operator.builtinOptions.depthMultiplier = weights.shape[3] // x.shape[3]
        if bias and is_quantised(x) and not is_quantised(bias[0]) and bias[0].type != _TYPES.FLOAT32:
            scales = np.float32(x.quantization.scale[0]) * np.float32(weights.quantization.scale)
            bias[0].quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=np.zeros_like(scales, int))


def spell_out_quantisation(model: Any) -> None:
    """Puts each quantised operator between a DEQUANTIZE and a QUANTIZE, so that its float converter serves."""
    graph, operators = model.subgraphs[0], []
    for operator in graph.operators:
        kind, before, after = kind_of(model, operator), [], []
        if kind not in _ON_INTEGERS:
            operator.inputs, operator.outputs = list(operator.inputs), list(operator.outputs)
            for place, index in enumerate(operator.inputs):
                if index < 0 or not is_quantised(tensor := graph.tensors[index]):
                    continue
                if kind not in _WEIGHTED and (values := stored(model, tensor)) is not None:  # weights keep their scales
                    operator.inputs[place] = _real_constant(model, tensor, values)
                else:
                    operator.inputs[place] = _new_tensor(model, tensor, real=True)
                    before.append(_new_operator(model, "DEQUANTIZE", [index], operator.inputs[place]))
            for place, index in enumerate(operator.outputs):
                if is_quantised(tensor := graph.tensors[index]):
                    operator.outputs[place] = _new_tensor(model, tensor, real=True)
                    after.append(_new_operator(model, "QUANTIZE", [operator.outputs[place]], index))
                    graph.tensors[-1].name, tensor.name = tensor.name, graph.tensors[-1].name  # errors name it
        operators += [*before, operator, *after]
    graph.operators = operators


def restore_dilation(model: Any) -> None:
    """TensorFlow writes a dilated convolution as a plain one between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND."""
    graph = model.subgraphs[0]
    makers = {index: operator for operator in graph.operators for index in operator.outputs}

    def maker(operator: Any, *kinds: str) -> Any:
        found = makers.get(operator.inputs[0])
        return found if found and kind_of(model, found) in kinds else None

    for gather in [operator for operator in graph.operators if kind_of(model, operator) == "BATCH_TO_SPACE_ND"]:
        if not (conv := maker(gather, *_CONVOLUTIONS)) or not (spread := maker(conv, "SPACE_TO_BATCH_ND")):
            continue
        given = [stored(model, graph.tensors[index]) for index in (*spread.inputs[1:], *gather.inputs[1:])]
        block, padding, block_after, crops = (np.array([]) if each is None else each for each in given)
        options = conv.builtinOptions
        steps = {options.strideH, options.strideW, options.dilationHFactor, options.dilationWFactor}
        if steps != {1} or options.padding != schema.Padding.VALID or not padding.shape == crops.shape == (2, 2):
            continue
        if not np.array_equal(block, block_after) or len(block) != 2 or (crops > padding).any():
            continue
        source, margins = graph.tensors[spread.inputs[0]], np.pad(padding - crops, [(1, 1), (0, 0)])
        padded = _new_tensor(model, source, (source.shape + margins.sum(1)).tolist())
        widths = _new_tensor(model, source, real=True)
        store(model, graph.tensors[widths], margins.astype(np.int32))
        dilated = copy.deepcopy(conv)
        dilated.inputs, dilated.outputs = [padded, *conv.inputs[1:]], gather.outputs
        dilated.builtinOptions.dilationHFactor, dilated.builtinOptions.dilationWFactor = block.tolist()
        place = graph.operators.index(gather)
        graph.operators[place : place + 1] = _new_operator(model, "PAD", [spread.inputs[0], widths], padded), dilated
    prune(graph)
