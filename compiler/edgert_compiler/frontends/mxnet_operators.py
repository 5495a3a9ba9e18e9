"""MXNet's operators as ONNX nodes, with MXNet's defaults."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgert_models.onnx_builder import OnnxBuilder

Attributes = dict[str, Any]
# Inputs are tensors' names, or arrays for parameters.
Converter = Callable[[OnnxBuilder, list[Any], Attributes], str]

# These pass their first input on, and only training reads the second.
LOSSES = ("SoftmaxOutput", "Softmax", "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput")


def _sequence(value: int | Sequence[int]) -> list[int]:
    return [value] if isinstance(value, int) else list(value)


def _window(attributes: Attributes, layouts: Sequence[str] = ("NCW", "NCHW", "NCDHW")) -> Attributes:
    if attributes.get("layout", "NCHW") not in layouts:
        raise ValueError(f"its layout is {attributes['layout']}")
    kernel = _sequence(attributes["kernel"])
    strides, pads = (
        _sequence(attributes.get(name, [usual] * len(kernel))) for name, usual in (("stride", 1), ("pad", 0))
    )
    return {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}


def _filter(attributes: Attributes) -> Attributes:
    dilations = _sequence(attributes["dilate"]) if "dilate" in attributes else None
    return _window(attributes) | {"dilations": dilations, "group": attributes.get("num_group", 1)}


def _deconvolution(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    if any(attributes.get("target_shape", ())):
        raise ValueError("it has a target_shape")
    return graph.node("ConvTranspose", *inputs, output_padding=attributes.get("adj"), **_filter(attributes))


def _fully_connected(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    x, weights, *bias = inputs
    if attributes.get("flatten", True) and len(graph.shape(x)) != 2:
        x = graph.node("Flatten", x)
    y = graph.node("MatMul", x, weights.T if isinstance(weights, np.ndarray) else graph.node("Transpose", weights))
    return graph.node("Add", y, *bias) if bias else y


def _batch_norm(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    x, gamma, *rest = inputs
    if attributes.get("axis", 1) % len(graph.shape(x)) != 1:
        raise ValueError("its channels are not the second axis")
    gamma = np.ones_like(gamma) if attributes.get("fix_gamma", True) else gamma
    return graph.node("BatchNormalization", x, gamma, *rest, epsilon=float(attributes.get("eps", 1e-3)))


def _activation(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    kinds = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "softrelu": "Softplus", "softsign": "Softsign"}
    return graph.node(kinds[attributes["act_type"]], *inputs)


def _leaky_relu(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    x, kind = inputs[0], attributes.get("act_type", "leaky")
    if kind == "prelu":
        return graph.node("PRelu", x, inputs[1].reshape(-1, *[1] * (len(graph.shape(x)) - 2)))
    if kind == "selu":
        return graph.node("Selu", x)
    return graph.node({"leaky": "LeakyRelu", "elu": "Elu"}[kind], x, alpha=float(attributes.get("slope", 0.25)))


def _pooling(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    x, kind = inputs[0], attributes.get("pool_type", "max")
    operator, sizes = {"max": "MaxPool", "avg": "AveragePool"}[kind], graph.shape(x)[2:]
    if attributes.get("global_pool"):
        _window(attributes | {"kernel": sizes})
        return graph.node(f"Global{operator}", x)
    window = _window(attributes)
    rounds_up = {"valid": 0, "full": 1}[attributes.get("pooling_convention", "valid")]
    counts_padding = int(attributes.get("count_include_pad", True)) if kind == "avg" else None
    y = graph.node(operator, x, ceil_mode=rounds_up, count_include_pad=counts_padding, **window)
    for size, kernel, stride, pad in zip(sizes, *window.values(), strict=False):
        if rounds_up and math.ceil((size + 2 * pad - kernel) / stride) * stride >= size + pad:
            raise ValueError("its last window lies wholly in the padding")
    return y


def _reshape(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    if attributes.get("reverse"):
        raise ValueError("it is reversed")
    old, codes = list(graph.shape(inputs[0])), iter(_sequence(attributes["shape"]))
    new: list[int] = []
    for code in codes:
        if code == -2:  # all that remain
            new, old = new + old, []
        elif code == -3:  # two axes as one
            new.append(old.pop(0) * old.pop(0))
        elif code == -4:  # one axis as two
            new += np.broadcast_to(0, old.pop(0)).reshape(next(codes), next(codes)).shape
        else:
            new.append(code or old[0])
            del old[:1]
    return graph.node("Reshape", inputs[0], new)


def _softmax_of_rows(graph: OnnxBuilder, x: str) -> str:
    if len(graph.shape(x)) == 2:
        return graph.node("Softmax", x)
    return graph.node("Reshape", graph.node("Softmax", graph.node("Flatten", x)), graph.shape(x))


def _softmax_output(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    if attributes.get("multi_output"):
        return graph.node("Softmax", inputs[0], axis=1)
    return graph.node("Softmax", inputs[0]) if attributes.get("preserve_shape") else _softmax_of_rows(graph, inputs[0])


def _softmax_activation(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    return graph.node("Softmax", *inputs, axis=1 if attributes.get("mode") == "channel" else -1)


def _softmax(operator: str) -> Converter:
    def convert(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
        x = graph.node("Div", inputs[0], float(attributes["temperature"])) if "temperature" in attributes else inputs[0]
        return graph.node(operator, x, axis=attributes.get("axis", -1))

    return convert


def _upsampling(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    scale = attributes["scale"]
    if attributes["sample_type"] == "bilinear":
        window: Attributes = {"strides": [scale] * 2, "pads": [scale // 2] * 4, "group": graph.shape(inputs[0])[1]}
        return graph.node("ConvTranspose", *inputs, **window)
    (x,) = inputs
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return graph.node("Resize", x, None, [1.0, 1.0, scale, scale], **nearest)


def _crop(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    size = np.array(graph.shape(inputs[1])[2:] if len(inputs) == 2 else attributes["h_w"])
    spare = graph.shape(inputs[0])[2:] - size
    start = spare // 2 if attributes.get("center_crop") else np.array(attributes.get("offset", (0, 0)))
    return graph.node("Slice", inputs[0], start, start + size, [2, 3])


def _slice_axis(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    axis = attributes["axis"]
    return graph.node(
        "Slice", *inputs, [attributes["begin"]], [attributes.get("end", graph.shape(*inputs)[axis])], [axis]
    )


def _slice_like(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    like = graph.shape(inputs[1])
    axes = _sequence(attributes.get("axes", range(len(like))))
    return graph.node("Slice", inputs[0], [0] * len(axes), [like[axis] for axis in axes], axes)


def _pad(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    widths, value = attributes["pad_width"], float(attributes.get("constant_value", 0))
    return graph.node("Pad", *inputs, [*widths[::2], *widths[1::2]], value, mode=attributes["mode"])


def _l2_normalization(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    axes = list(range(len(graph.shape(*inputs))))
    over = {"instance": axes[1:], "channel": [1], "spatial": axes[2:]}[attributes.get("mode", "instance")]
    squares = graph.node("Add", graph.node("ReduceSumSquare", *inputs, over), float(attributes.get("eps", 1e-10)))
    return graph.node("Div", *inputs, graph.node("Sqrt", squares))


def _adaptive_pool(graph: OnnxBuilder, inputs: list[Any], attributes: Attributes) -> str:
    kernel, remainder = np.divmod(graph.shape(*inputs)[2:], attributes.get("output_size", 1))
    if remainder.any():
        raise ValueError("its output's size does not divide its input's")
    return graph.node("AveragePool", *inputs, kernel_shape=kernel.tolist(), strides=kernel.tolist())


def _plain(operator: str) -> Converter:
    return lambda graph, inputs, attributes: graph.node(operator, *inputs)


def _with_scalar(operator: str, order: int = 1) -> Converter:
    return lambda graph, inputs, attributes: graph.node(operator, *[*inputs, float(attributes["scalar"])][::order])


_BY_NAMES: dict[str, Converter] = {
    "Activation": _activation,
    "BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm": _batch_norm,
    "Concat concat": lambda graph, inputs, attributes: graph.node("Concat", *inputs, axis=attributes.get("dim", 1)),
    "Convolution Convolution_v1": lambda graph, inputs, attributes: graph.node("Conv", *inputs, **_filter(attributes)),
    "Crop": _crop,
    "Deconvolution": _deconvolution,
    "Dropout BlockGrad _copy identity LinearRegressionOutput MAERegressionOutput": _plain("Identity"),
    "Flatten flatten": _plain("Flatten"),
    "FullyConnected": _fully_connected,
    "L2Normalization": _l2_normalization,
    "LeakyReLU": _leaky_relu,
    "Pad pad": _pad,
    "Pooling Pooling_v1": _pooling,
    "Reshape reshape": _reshape,
    "SoftmaxActivation": _softmax_activation,
    "SoftmaxOutput Softmax": _softmax_output,
    "UpSampling": _upsampling,
    "_contrib_AdaptiveAvgPooling2D": _adaptive_pool,
    "_div_scalar _DivScalar": _with_scalar("Div"),
    "_minus_scalar _MinusScalar": _with_scalar("Sub"),
    "_mul_scalar _MulScalar": _with_scalar("Mul"),
    "_plus_scalar _PlusScalar": _with_scalar("Add"),
    "_rdiv_scalar": _with_scalar("Div", -1),
    "_rminus_scalar": _with_scalar("Sub", -1),
    "add_n ElementWiseSum": _plain("Sum"),
    "clip": lambda graph, inputs, given: graph.node("Clip", *inputs, float(given["a_min"]), float(given["a_max"])),
    "elemwise_add broadcast_add broadcast_plus _Plus _plus": _plain("Add"),
    "elemwise_div broadcast_div _Div _div": _plain("Div"),
    "elemwise_mul broadcast_mul _Mul _mul": _plain("Mul"),
    "elemwise_sub broadcast_sub broadcast_minus _Minus _minus": _plain("Sub"),
    "expand_dims": lambda graph, inputs, attributes: graph.node("Unsqueeze", *inputs, [attributes["axis"]]),
    "log_softmax": _softmax("LogSoftmax"),
    "relu": _plain("Relu"),
    "sigmoid LogisticRegressionOutput": _plain("Sigmoid"),
    "slice_axis": _slice_axis,
    "slice_like": _slice_like,
    "softmax": _softmax("Softmax"),
    "transpose": lambda graph, inputs, attributes: graph.node("Transpose", *inputs, perm=attributes.get("axes")),
}
CONVERTERS = {name: converter for names, converter in _BY_NAMES.items() for name in names.split()}
