"""Which ONNX operators are supported, and edgert's converters for those that TVM's importer gets wrong or hides."""

import functools
from typing import Any

import numpy as np
from tvm import relax

from . import onnx_quantised, onnx_windows
from .folding import constant, shape_of
from .guards import checked_divisor, checked_indices
from .normalising import inverse_root, moments, normalise, over, over_groups, per_channel, scaled
from .onnx_bounded import ALWAYS_BOUNDED
from .onnx_resize import resize
from .onnx_windows import Attributes, Converter, padded

NODE = "edgert.node"  # an attribute that every converter is given: the node, as a message names it


def _clip(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    data, low, high = padded(inputs, 3)
    bounds = [
        np.array(limit) if given is None else constant(given) for given, limit in ((low, -np.inf), (high, np.inf))
    ]
    if str(data.ty.dtype) == "float32" and bounds[0] is not None and bounds[1] is not None:
        largest = float(np.finfo(np.float32).max)
        lowest, highest = max(bounds[0].item(), -largest), min(bounds[1].item(), largest)
        return relax.op.clip(data, min(lowest, highest), highest)
    data = data if low is None else relax.op.maximum(data, low)
    return data if high is None else relax.op.minimum(data, high)


def _values(value: relax.Expr | None, default: Any) -> Any:
    array = constant(value)
    return default if array is None or not array.size else array.ravel().tolist()


def _select(data: relax.Expr, axis: int, indices: np.ndarray, size: int) -> relax.Expr:
    """The given positions along an axis, as a slice where they are evenly spaced."""
    if not indices.size:
        raise ValueError("its result is empty")
    if np.array_equal(indices, np.arange(size)):
        return data
    steps = set(np.diff(indices).tolist()) or {1}
    if len(steps) == 1 and (step := steps.pop()) > 0:
        return relax.op.strided_slice(data, [axis], [int(indices[0])], [int(indices[-1]) + 1], [step])
    return relax.op.take(data, relax.const(np.ascontiguousarray(indices), "int64"), axis, mode="clip")


def _slice(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    data, starts, ends, axes, steps = padded(inputs, 5)
    shape, starts = shape_of(data), _values(starts, [])
    axes, steps = _values(axes, range(len(starts))), _values(steps, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, _values(ends, []), steps, strict=True):
        size = shape[axis]
        data = _select(data, axis % len(shape), np.arange(size)[max(start, -size) : end : step], size)
    return data


def _pad(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    data, pads, value, axes = padded(inputs, 4)
    shape, mode = shape_of(data), attributes.get("mode", "constant")
    widths = np.zeros((len(shape), 2), int)
    widths[_values(axes, slice(None))] = np.reshape(_values(pads, []), (2, -1)).T
    for axis, (size, (before, after)) in enumerate(zip(shape, widths, strict=True)):
        indices = np.arange(max(-before, 0), size + min(after, 0))
        if mode != "constant":
            indices = np.pad(indices, (max(before, 0), max(after, 0)), mode)
        data = _select(data, axis, indices, size)
    if mode != "constant" or widths.max() <= 0:
        return data
    return relax.op.nn.pad(data, widths.clip(0).ravel().tolist(), "constant", float(_values(value, [0])[0]))


def _gather(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    data, indices = inputs
    axis = attributes.get("axis", 0) % data.ty.ndim
    size = shape_of(data)[axis]
    indices = checked_indices(builder, attributes[NODE], indices, [size], from_end=True)
    if (known := constant(indices)) is None:
        return relax.op.take(data, indices, axis)
    picked = _select(data, axis, known.ravel(), size)
    shape = shape_of(data)
    return picked if known.ndim == 1 else relax.op.reshape(picked, [*shape[:axis], *known.shape, *shape[axis + 1 :]])


def _gather_elements(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    (data, indices), axis = inputs, attributes.get("axis", 0) % inputs[0].ty.ndim
    if np.delete(np.greater(shape_of(indices), shape_of(data)), axis).any():
        raise ValueError("its indices are larger than its data")
    indices = checked_indices(builder, attributes[NODE], indices, [shape_of(data)[axis]], from_end=True)
    return relax.op.gather_elements(data, indices, axis)


def _gather_nd(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    (data, indices), batched = inputs, attributes.get("batch_dims", 0)
    if shape_of(data)[:batched] != shape_of(indices)[:batched]:
        raise ValueError("its indices and its data have different batches")
    sizes = shape_of(data)[batched:][: shape_of(indices)[-1]]
    return relax.op.gather_nd(data, checked_indices(builder, attributes[NODE], indices, sizes, from_end=True), batched)


def _divide(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    return relax.op.divide(inputs[0], checked_divisor(builder, attributes[NODE], *inputs))


def _tile(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    # TOPI's form of this, whose indices are remainders, compiles to wrong code for some shapes.
    data, shape = inputs[0], shape_of(inputs[0])
    for axis, (size, repeats) in enumerate(zip(shape, _values(inputs[1], []), strict=True)):
        data = _select(data, axis, np.tile(np.arange(size), repeats), size)
    return data


def _reshape(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    shape = shape_of(inputs[0])
    wanted = [size or (0 if attributes.get("allowzero") else shape[n]) for n, size in enumerate(_values(inputs[1], []))]
    return relax.op.reshape(inputs[0], np.broadcast_to(False, shape).reshape(wanted).shape)


def _variadic(operator: Any) -> Converter:
    return lambda builder, inputs, attributes: functools.reduce(operator, inputs)


def _mean(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    return relax.op.divide(functools.reduce(relax.op.add, inputs), relax.const(len(inputs), str(inputs[0].ty.dtype)))


def _dropout(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    data, ratio, training = padded(inputs, 3)
    if _values(training, [False])[0] and _values(ratio, [0.5])[0]:
        raise ValueError("it was exported in training mode")
    return relax.Tuple([data, relax.const(np.ones(shape_of(data), bool))])


def _batch_norm(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    if attributes.get("training_mode"):
        raise ValueError("it was exported in training mode")
    data, *statistics = inputs
    statistics = [x if x.ty.dtype == data.ty.dtype else relax.op.astype(x, data.ty.dtype) for x in statistics]
    return relax.op.nn.batch_norm(data, *statistics, axis=1, epsilon=attributes.get("epsilon", 1e-5), training=False)[0]


def _lp_normalization(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    (x,), axis, op = inputs, attributes.get("axis", -1), relax.op
    if attributes.get("p", 2) == 1:
        norm = op.sum(op.abs(x), axis, keepdims=True)
    else:
        norm = op.sqrt(op.sum(op.multiply(x, x), axis, keepdims=True))
    return op.divide(x, op.maximum(norm, relax.const(np.finfo(np.float32).tiny, str(x.ty.dtype))))


def _swish(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    (x,), alpha = inputs, attributes.get("alpha", 1)
    gate = x if alpha == 1 else relax.op.multiply(x, relax.const(alpha, str(x.ty.dtype)))
    return relax.op.multiply(x, relax.op.sigmoid(gate))


def _last_axes(x: relax.Expr, attributes: Attributes) -> range:
    return range(x.ty.ndim)[attributes.get("axis", -1) :]


def _layer_normalization(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    x, scale, bias = padded(inputs, 3)
    return normalise(builder, x, over(_last_axes(x, attributes)), attributes.get("epsilon", 1e-5), scale, bias)


def _rms_normalization(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    x, scale = inputs
    power = builder.emit(over(_last_axes(x, attributes))(relax.op.mean, relax.op.square(x)))
    return scaled(relax.op.multiply(x, inverse_root(builder, power, attributes.get("epsilon", 1e-5))), scale, None)


def _group_normalization(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    """InstanceNormalization has a group for each channel. Before opset 21, a group had one scale and one bias."""
    (x, *vectors), shape = inputs, shape_of(inputs[0])
    groups = attributes.get("num_groups", shape[1])
    if shape_of(vectors[0]) == (groups,):
        vectors = [_select(vector, 0, np.arange(groups).repeat(shape[1] // groups), groups) for vector in vectors]
    return normalise(builder, x, over_groups(shape, groups), attributes.get("epsilon", 1e-5), *per_channel(x, *vectors))


def _mean_variance_normalization(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    (x,), op = inputs, relax.op
    deviations, _, variance = moments(builder, x, over(attributes.get("axes", (0, 2, 3)) or range(x.ty.ndim)))
    return op.divide(deviations, op.add(op.sqrt(variance), relax.const(attributes.get("epsilon", 1e-9), x.ty.dtype)))


def _space_to_depth(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    (batch, channels, height, width), block = shape_of(inputs[0]), attributes["blocksize"]
    tiles = relax.op.reshape(inputs[0], [batch, channels, height // block, block, width // block, block])
    order = [0, 1, 3, 5, 2, 4] if attributes.get("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    shape = [batch, channels * block * block, height // block, width // block]
    return relax.op.reshape(relax.op.permute_dims(tiles, order), shape)


def _power(builder: relax.BlockBuilder, inputs: list[Any], attributes: Attributes) -> relax.Expr:
    base, exponent = inputs
    if not str(base.ty.dtype).startswith("float"):
        raise ValueError("its base is an integer")
    if _values(exponent, None) == [2] and exponent.ty.ndim <= base.ty.ndim:
        return relax.op.multiply(base, base)
    return relax.op.power(
        base, exponent if exponent.ty.dtype == base.ty.dtype else relax.op.astype(exponent, base.ty.dtype)
    )


CONVERTERS: dict[str, Converter] = {
    "AveragePool": onnx_windows.average_pool,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "DequantizeLinear": onnx_quantised.dequantise,
    "QuantizeLinear": onnx_quantised.quantise,
    "Conv": onnx_windows.convolution,
    "ConvTranspose": onnx_windows.transposed_convolution,
    "Div": _divide,
    "Dropout": _dropout,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _group_normalization,
    "LayerNormalization": _layer_normalization,
    "LpNormalization": _lp_normalization,
    "Max": _variadic(relax.op.maximum),
    "MaxPool": onnx_windows.max_pool,
    "Mean": _mean,
    "MeanVarianceNormalization": _mean_variance_normalization,
    "Min": _variadic(relax.op.minimum),
    "Pad": _pad,
    "Pow": _power,
    "RMSNormalization": _rms_normalization,
    "Reshape": _reshape,
    "Resize": resize,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Sum": _variadic(relax.op.add),
    "Swish": _swish,
    "Tile": _tile,
}

_LEFT_TO_TVM = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Cast CastLike Ceil Concat Cos Cosh DepthToSpace
    Einsum Elu Equal Erf Exp Expand Flatten Floor Gelu Gemm GlobalAveragePool GlobalMaxPool
    Greater GreaterOrEqual GridSample HardSigmoid HardSwish Hardmax Identity
    IsNaN LRN LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Mish Mul Neg Not Or PRelu Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Split Sqrt Squeeze Sub Tan Tanh ThresholdedRelu
    Transpose Trilu Unsqueeze Where Xor
"""
SUPPORTED = frozenset([*CONVERTERS, *_LEFT_TO_TVM.split(), "Upsample", *ALWAYS_BOUNDED])  # Upsample becomes a Resize
DTYPES = ("float32", "float64", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))

# The inputs that decide the shape of an operator's result, which is bounded unless they are constants.
SHAPE_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["Expand", "Reshape", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"], (1,)),
    **dict.fromkeys([name for name in SUPPORTED if name.startswith("Reduce")], (1,)),
    "ConstantOfShape": (0,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}
