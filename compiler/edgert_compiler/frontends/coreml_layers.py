"""The layers of Core ML's NeuralNetwork.proto as ONNX nodes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgert_models.onnx_builder import OnnxBuilder

Converter = Callable[[OnnxBuilder, list[str], Any], str]


def _choice(message: Any, field: str) -> str:
    """The name of an enumeration's value."""
    return message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name


def weights(stored: Any, shape: Sequence[int], channel_axis: int = 0) -> np.ndarray:
    """A WeightParams as float32, whether it holds floats, halves or quantised values."""
    if stored.floatValue:
        return np.array(stored.floatValue, np.float32).reshape(shape)
    if stored.float16Value:
        return np.frombuffer(stored.float16Value, "<f2").astype(np.float32).reshape(shape)
    if not stored.rawValue:
        raise ValueError("its weights are missing or in a form for quantised arithmetic")
    bits = stored.quantization.numberOfBits
    digits = np.unpackbits(np.frombuffer(stored.rawValue, np.uint8), count=math.prod(shape) * bits)
    codes = (np.packbits(digits.reshape(-1, bits), axis=1) >> (8 - bits)).reshape(shape)
    if stored.quantization.HasField("lookupTableQuantization"):
        return np.array(stored.quantization.lookupTableQuantization.floatValue, np.float32)[codes]
    along = [-1 if axis == channel_axis else 1 for axis in range(len(shape))]
    line = stored.quantization.linearQuantization
    return (codes * np.reshape(line.scale, along) + np.reshape(line.bias, along)).astype(np.float32)


def _borders(amounts: Any) -> list[int]:
    """Top, left, bottom and right."""
    edges = amounts.borderAmounts
    return [edge.startEdgeSize for edge in edges] + [edge.endEdgeSize for edge in edges] or [0] * 4


def _window(layer: Any, sizes: Sequence[int], dilations: Sequence[int] = (1, 1)) -> dict[str, Any]:
    kernel, strides = list(layer.kernelSize) or [3, 3], list(layer.stride) or [1, 1]
    pads = _borders(layer.valid.paddingAmounts)
    if layer.HasField("same"):
        size, stride = np.array(sizes), np.array(strides)
        spans = (np.array(kernel) - 1) * dilations + 1
        total = np.maximum((-(-size // stride) - 1) * stride + spans - size, 0)
        before = total // 2 if _choice(layer.same, "asymmetryMode") == "BOTTOM_RIGHT_HEAVY" else total - total // 2
        pads = [*before.tolist(), *(total - before).tolist()]
    return {"kernel_shape": kernel, "strides": strides, "pads": pads}


def _convolution(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    (x,) = inputs
    groups, sizes = layer.nGroups or 1, graph.shape(x)[2:]
    bias = weights(layer.bias, [layer.outputChannels]) if layer.hasBias else None
    if not layer.isDeconvolution:
        dilations = list(layer.dilationFactor) or [1, 1]
        window = _window(layer, sizes, dilations)
        filters = weights(layer.weights, [layer.outputChannels, layer.kernelChannels, *window["kernel_shape"]])
        return graph.node("Conv", x, filters, bias, group=groups, dilations=dilations, **window)
    # A deconvolution undoes the padding of the convolution that leads from its output to its input.
    window = _window(layer, np.multiply(sizes, layer.stride or 1).tolist())
    filters = weights(layer.weights, [layer.kernelChannels, layer.outputChannels // groups, *window["kernel_shape"]], 1)
    y = graph.node("ConvTranspose", x, filters, bias, group=groups, **window)
    wanted = list(layer.outputShape) or (np.multiply(sizes, window["strides"]).tolist() * layer.HasField("same"))
    if wanted and tuple(wanted) != graph.shape(y)[2:]:
        raise ValueError("its output's size does not follow from its padding")
    return y


def _pooling(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    (x,) = inputs
    operator, sizes = {"MAX": "MaxPool", "AVERAGE": "AveragePool"}[_choice(layer, "type")], graph.shape(x)[2:]
    if layer.globalPooling:
        return graph.node(f"Global{operator}", x)
    window = _window(layer, sizes)
    if layer.HasField("includeLastPixel"):
        pads = list(layer.includeLastPixel.paddingAmounts) or [0, 0]
        for size, kernel, stride in zip(sizes, window["kernel_shape"], window["strides"], strict=True):
            if not any(pads) and math.ceil((size - kernel) / stride) * stride >= size:
                raise ValueError("its last window lies wholly outside the input")
        window |= {"pads": pads * 2, "ceil_mode": 1}
    if operator == "AveragePool":
        window["count_include_pad"] = int(not layer.avgPoolExcludePadding)
    return graph.node(operator, x, **window)


def _linear(graph: OnnxBuilder, x: str, scale: Any, shift: Any) -> str:
    return graph.node("Add", graph.node("Mul", x, scale), shift)


def _activation(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    (x,), kind = inputs, layer.WhichOneof("NonlinearityType")
    given = getattr(layer, kind)
    match kind:
        case "linear":
            return _linear(graph, x, given.alpha, given.beta)
        case "PReLU":
            channels = graph.shape(x)[-3] if given.alpha.rawValue else -1
            return graph.node("PRelu", x, weights(given.alpha, [channels, 1, 1]))
        case "sigmoidHard":
            return graph.node("HardSigmoid", x, alpha=given.alpha, beta=given.beta)
        case "scaledTanh":
            return graph.node("Mul", graph.node("Tanh", graph.node("Mul", x, given.beta)), given.alpha)
        case "leakyReLU" | "ELU" | "thresholdedReLU":
            operators = {"leakyReLU": "LeakyRelu", "ELU": "Elu", "thresholdedReLU": "ThresholdedRelu"}
            return graph.node(operators[kind], x, alpha=given.alpha)
    plain = {"ReLU": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid", "softsign": "Softsign", "softplus": "Softplus"}
    return graph.node(plain[kind], x)


def _unary(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    (x,), kind = inputs, _choice(layer, "type")
    shift = layer.shift + (layer.epsilon or 1e-6) * (kind in ("RSQRT", "INVERSE"))
    if layer.scale not in (0, 1) or shift:
        x = _linear(graph, x, layer.scale or 1.0, shift)
    match kind:
        case "THRESHOLD" | "POWER":
            return graph.node("Max" if kind == "THRESHOLD" else "Pow", x, layer.alpha)
        case "RSQRT" | "INVERSE":
            return graph.node("Reciprocal", graph.node("Sqrt", x) if kind == "RSQRT" else x)
    return graph.node(kind.capitalize(), x)


def _inner_product(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    (x,), rank = inputs, len(graph.shape(inputs[0]))
    matrix = weights(layer.weights, [layer.outputChannels, layer.inputChannels])
    y = graph.node("MatMul", graph.node("Flatten", x) if rank == 4 else x, matrix.T)
    y = graph.node("Add", y, weights(layer.bias, [layer.outputChannels])) if layer.hasBias else y
    return graph.node("Unsqueeze", y, [2, 3]) if rank == 4 else y


def _batch_norm(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    def read(*parts: Any) -> list[np.ndarray]:
        return [weights(part, [layer.channels]) for part in parts]

    epsilon = layer.epsilon or 1e-5
    if not layer.computeMeanVar:
        statistics = read(layer.gamma, layer.beta, layer.mean, layer.variance)
        return graph.node("BatchNormalization", *inputs, *statistics, epsilon=epsilon)
    if not layer.instanceNormalization:
        raise ValueError("it computes statistics over the batch")
    return graph.node("InstanceNormalization", *inputs, *read(layer.gamma, layer.beta), epsilon=epsilon)


def _per_channel(stored: Any, shape: Sequence[int]) -> np.ndarray:
    return weights(stored, [*shape, 1, 1] if len(shape) == 1 else shape)


def _scale(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    y = graph.node("Mul", *inputs, _per_channel(layer.scale, layer.shapeScale))
    return graph.node("Add", y, _per_channel(layer.bias, layer.shapeBias)) if layer.hasBias else y


def _combine(operator: str) -> Converter:
    def convert(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
        result = inputs[0]
        for other in inputs[1:] or [layer.alpha]:
            result = graph.node(operator, result, other)
        return result

    return convert


def _padding(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    mode = {"constant": "constant", "reflection": "reflect", "replication": "edge"}[layer.WhichOneof("PaddingType")]
    return graph.node("Pad", *inputs, _borders(layer.paddingAmounts), layer.constant.value, [-2, -1], mode=mode)


def _concat(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    if layer.sequenceConcat:
        raise ValueError("it joins sequences")
    return graph.node("Concat", *inputs, axis=-3)


def _flatten(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    (x,) = inputs
    x = graph.node("Transpose", x, perm=[0, 2, 3, 1]) if _choice(layer, "mode") == "CHANNEL_LAST" else x
    return graph.node("Reshape", x, [0, -1, 1, 1])


def _upsample(graph: OnnxBuilder, inputs: list[str], layer: Any) -> str:
    if layer.fractionalScalingFactor:
        raise ValueError("its factor is fractional")
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if _choice(layer, "mode") == "BILINEAR":
        grids = {"DEFAULT": "asymmetric", "ALIGN_CORNERS_TRUE": "align_corners", "ALIGN_CORNERS_FALSE": "half_pixel"}
        options = {"mode": "linear", "coordinate_transformation_mode": grids[_choice(layer, "linearUpsampleMode")]}
    return graph.node("Resize", *inputs, None, [1.0, 1.0, *(layer.scalingFactor or [1, 1])], **options)


CONVERTERS: dict[str, Converter] = {
    "activation": _activation,
    "add": _combine("Add"),
    "addBroadcastable": _combine("Add"),
    "batchnorm": _batch_norm,
    "bias": lambda graph, inputs, layer: graph.node("Add", *inputs, _per_channel(layer.bias, layer.shape)),
    "clip": lambda graph, inputs, layer: graph.node("Clip", *inputs, layer.minVal, layer.maxVal),
    "concat": _concat,
    "convolution": _convolution,
    "flatten": _flatten,
    "flattenTo2D": lambda graph, inputs, layer: graph.node("Flatten", *inputs, axis=layer.axis),
    "innerProduct": _inner_product,
    "multiply": _combine("Mul"),
    "multiplyBroadcastable": _combine("Mul"),
    "padding": _padding,
    "pooling": _pooling,
    "reshapeStatic": lambda graph, inputs, layer: graph.node("Reshape", *inputs, list(layer.targetShape)),
    "scale": _scale,
    "softmax": lambda graph, inputs, layer: graph.node("Softmax", *inputs, axis=-3),
    "softmaxND": lambda graph, inputs, layer: graph.node("Softmax", *inputs, axis=layer.axis),
    "transpose": lambda graph, inputs, layer: graph.node("Transpose", *inputs, perm=list(layer.axes)),
    "unary": _unary,
    "upsample": _upsample,
}
