"""A case for each built-in TFLite operator that a vision model can contain, written once for floats and for bytes."""

import itertools

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from frontends.harness import noise
from frontends.tflite_files import Writer, ints

RELU6 = {"fusedActivationFunction": schema.ActivationFunctionType.RELU6}
VALID = {"padding": schema.Padding.VALID}
STRIDES, DENSE = {"strideH": 2, "strideW": 2}, {"strideH": 1, "strideW": 1}
WINDOW = {"options": "Pool2D", "filterHeight": 3, "filterWidth": 3, **STRIDES}
INPUT, WIDE = (0.03, -5), (0.11, 9)
PROBABILITY, UNIT = (1 / 256, -128), (1 / 128, 0)


class Cases(Writer):
    """In int8, a result has the input's grid unless another is given."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.quantised = dtype, dtype != "float32"
        self.x = self.op("QUANTIZE", 0) if self.quantised else 0

    def op(self, kind, *inputs, grid=INPUT, **fields):
        inputs = [self.constant(x) if isinstance(x, np.ndarray) and x.dtype == np.float32 else x for x in inputs]
        if self.quantised and "dtype" not in fields:
            fields |= {"dtype": self.dtype, "grid": grid}
        return self.add(kind, *inputs, **fields)

    def constant(self, value):
        if not self.quantised:
            return value
        return self.tensor("constant", "int8", np.rint(value / INPUT[0] + INPUT[1]).clip(-128, 127).astype("i1"), INPUT)

    def weights(self, *shape, axis=0):
        """With a bias."""
        weights, bias = noise(*shape) / np.float32(np.sqrt(np.prod(shape) / shape[axis])), noise(shape[axis])
        if not self.quantised:
            return weights, bias
        scales = np.abs(weights).max(tuple(set(range(len(shape))) - {axis}), keepdims=True) / 127
        units = scales.ravel() * np.float32(INPUT[0])
        return (
            self.tensor("weights", "int8", np.rint(weights / scales).astype(np.int8), (scales, 0), axis),
            self.tensor("bias", "int32", np.rint(bias / units).astype(np.int32), (units, 0)),
        )

    def shaped(self, *shape):
        return self.op("RESHAPE", self.x, ints(*shape))

    def other(self):
        """Other values of the input's shape."""
        return self.op("REVERSE_V2", self.x, ints(2))

    def positive(self):
        return self.op("ADD", self.op("ABS", self.x), np.float32([0.5]), options="Add")

    def mask(self, kind="GREATER"):
        return self.op(kind, self.x, self.other(), dtype="bool")

    def whole(self):
        return self.add("CAST", self.add("MUL", 0, np.float32([9]), options="Mul"), dtype="int32")


def _dilated(n, kind, weights, crops, between=lambda n, x: x, **options):
    spread = n.op("SPACE_TO_BATCH_ND", n.x, ints(2, 3), ints((2, 3), (3, 5)))
    result = between(n, n.op(kind, spread, *weights, **VALID, **DENSE, **options))
    return n.op("BATCH_TO_SPACE_ND", result, ints(2, 3), ints(*crops))


def _transposed(n, size, **options):
    weights, bias = n.weights(3, 3, 3, 4)
    return n.op("TRANSPOSE_CONV", ints(1, *size, 3), weights, n.x, bias, options="TransposeConv", **STRIDES, **options)


def _resized(n, kind, options):
    return [
        n.op(kind, n.x, ints(*size), options=options, alignCorners=corners, halfPixelCenters=centres)
        for size, (corners, centres) in itertools.product([(14, 30), (12, 13), (4, 5)], [(0, 0), (1, 0), (0, 1)])
    ]


def _unary(kind, grid=INPUT, **options):
    return lambda n: n.op(kind, n.x, grid=grid, **options)


def _of_positive(kind):
    return lambda n: n.op(kind, n.positive())


def _binary(kind, grid=WIDE, **options):
    return lambda n: [n.op(kind, *pair, grid=grid, **options) for pair in ((n.x, n.other()), (noise(4), n.x))]


def _reduction(kind, grid=INPUT, axes=((1, 2), (-1,), (1,))):
    return lambda n: [
        n.op(kind, n.x, ints(*each), grid=grid, options="Reducer", keepDims=len(each) == 1) for each in axes
    ]


def _sliced(n, begin, end, strides, **masks):
    return n.op("STRIDED_SLICE", n.x, ints(*begin), ints(*end), ints(*strides), options="StridedSlice", **masks)


def _best(kind, options):
    return lambda n: [
        n.op(kind, n.x, ints(axis), dtype=dtype, options=options, outputType=getattr(schema.TensorType, dtype.upper()))
        for axis, dtype in ((-1, "int32"), (1, "int64"))
    ]


# For both types.
LAYERS = {
    "CONV_2D": lambda n: [
        n.op("CONV_2D", n.x, *n.weights(6, 3, 3, 4), options="Conv2D", **RELU6, **STRIDES),
        n.op("CONV_2D", n.x, *n.weights(6, 3, 2, 2), options="Conv2D", dilationHFactor=2, **VALID, **DENSE),
    ],
    "DEPTHWISE_CONV_2D": lambda n: [
        n.op("DEPTHWISE_CONV_2D", n.x, *n.weights(1, 3, 3, depth, axis=3), options="DepthwiseConv2D", **more, **STRIDES)
        for depth, more in ((8, {"depthMultiplier": 2}), (4, {}))
    ],
    "TRANSPOSE_CONV": lambda n: [_transposed(n, (14, 20), **RELU6), _transposed(n, (16, 21), **VALID)],
    "FULLY_CONNECTED": lambda n: [
        n.op("FULLY_CONNECTED", n.x, *n.weights(5, depth), options="FullyConnected", keepNumDims=keep, **RELU6)
        for depth, keep in ((280, False), (40, False), (4, False), (4, True))
    ],
    "BATCH_MATMUL": lambda n: [
        n.op("BATCH_MATMUL", n.x, n.other(), grid=WIDE, options="BatchMatMul", adjX=first, adjY=not first)
        for first in (False, True)
    ],
    "SPACE_TO_BATCH_ND": lambda n: _dilated(n, "CONV_2D", n.weights(5, 3, 3, 4), [(0, 1), (0, 2)], options="Conv2D"),
    "BATCH_TO_SPACE_ND": lambda n: _dilated(
        n, "CONV_2D", n.weights(5, 3, 3, 4), [(1, 1), (0, 2)], lambda n, x: n.op("RELU", x), options="Conv2D"
    ),
    "AVERAGE_POOL_2D": _unary("AVERAGE_POOL_2D", **WINDOW),
    "MAX_POOL_2D": _unary("MAX_POOL_2D", **WINDOW, **RELU6),
    "RESIZE_BILINEAR": lambda n: _resized(n, "RESIZE_BILINEAR", "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": lambda n: _resized(n, "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    "SOFTMAX": _unary("SOFTMAX", PROBABILITY, options="Softmax", beta=2.0),
    "LOG_SOFTMAX": _unary("LOG_SOFTMAX", (1 / 16, 127)),
    "L2_NORMALIZATION": lambda n: [
        n.op("L2_NORMALIZATION", x, grid=UNIT, options="L2Norm") for x in (n.op("RELU", n.x), n.shaped(1, -1))
    ],
    "MEAN": _reduction("MEAN"),
    "SUM": _reduction("SUM", WIDE),
    "REDUCE_MAX": _reduction("REDUCE_MAX"),
    "REDUCE_MIN": _reduction("REDUCE_MIN"),
    "REDUCE_PROD": _reduction("REDUCE_PROD", WIDE, [(3,)]),
    "ARG_MAX": _best("ARG_MAX", "ArgMax"),
    "ARG_MIN": _best("ARG_MIN", "ArgMin"),
}
ARITHMETIC = {
    **{kind: _unary(kind) for kind in ("ABS", "ELU", "HARD_SWISH", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")},
    **{kind: _of_positive(kind) for kind in ("LOG", "SQRT", "RSQRT")},
    **{kind: _binary(kind, options=kind.title(), **RELU6) for kind in ("ADD", "SUB", "MUL")},
    **{kind: _binary(kind, INPUT) for kind in ("MAXIMUM", "MINIMUM")},
    **{
        kind: lambda n, kind=kind: n.mask(kind)
        for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    },
    "DIV": lambda n: n.op("DIV", n.x, n.positive(), grid=WIDE, options="Div"),
    "SQUARED_DIFFERENCE": _binary("SQUARED_DIFFERENCE"),
    "EXP": _unary("EXP", WIDE),
    "GELU": lambda n: [n.op("GELU", n.x, options="Gelu", approximate=each) for each in (False, True)],
    "LEAKY_RELU": _unary("LEAKY_RELU", options="LeakyRelu", alpha=0.2),
    "LOGISTIC": _unary("LOGISTIC", PROBABILITY),
    "TANH": _unary("TANH", UNIT),
    "PRELU": lambda n: [n.op("PRELU", n.x, noise(*shape)) for shape in ((1, 1, 4), (7, 10, 4))],
    "SELECT": lambda n: n.op("SELECT", n.mask(), n.x, n.other()),
    "SELECT_V2": lambda n: n.op("SELECT_V2", n.mask(), n.x, noise(4)),
}
MOVEMENT = {
    "BROADCAST_TO": lambda n: n.op("BROADCAST_TO", n.shaped(1, 70, 1, 4), ints(1, 70, 3, 4)),
    "CONCATENATION": lambda n: [
        n.op("CONCATENATION", n.x, n.other(), options="Concatenation", axis=axis) for axis in (-1, 1, 0)
    ],
    "DEPTH_TO_SPACE": lambda n: n.op("DEPTH_TO_SPACE", n.shaped(1, 7, 5, 8), options="DepthToSpace", blockSize=2),
    "SPACE_TO_DEPTH": lambda n: n.op("SPACE_TO_DEPTH", n.shaped(1, 14, 10, 2), options="SpaceToDepth", blockSize=2),
    "DYNAMIC_UPDATE_SLICE": lambda n: n.op("DYNAMIC_UPDATE_SLICE", n.x, noise(1, 2, 3, 4), ints(0, 1, 9, 0)),
    "EXPAND_DIMS": lambda n: n.op("EXPAND_DIMS", n.x, ints(-1)),
    "GATHER": lambda n: n.op("GATHER", n.x, ints(2, 1, 0), options="Gather", axis=-1),
    "GATHER_ND": lambda n: n.op("GATHER_ND", n.x, ints((0, 2), (0, 6))),
    "MIRROR_PAD": lambda n: [
        n.op("MIRROR_PAD", n.x, ints((0, 0), (2, 1), (1, 3), (0, 0)), options="MirrorPad", mode=mode) for mode in (0, 1)
    ],
    "PACK": lambda n: n.op("PACK", n.x, n.other(), options="Pack", valuesCount=2, axis=-1),
    "UNPACK": lambda n: n.op("UNPACK", n.x, outputs=4, options="Unpack", num=4, axis=-1),
    "PAD": lambda n: [
        n.op("PAD", n.x, ints((0, 0), (0, 1), (2, 1), (0, 3))),
        n.op("PAD", n.shaped(7, 40), ints((1, 0), (0, 2))),
    ],
    "PADV2": lambda n: n.op("PADV2", n.x, ints((0, 0), (1, 1), (2, 1), (0, 0)), np.float32([-2])),
    "RESHAPE": lambda n: n.shaped(-1, 8),
    "REVERSE_V2": lambda n: [n.other(), n.op("REVERSE_V2", n.x, ints(1, 2)), n.op("REVERSE_V2", n.x, ints(-1))],
    "SLICE": lambda n: n.op("SLICE", n.x, ints(0, 1, 2, 0), ints(1, -1, 5, 3)),
    "SPLIT": lambda n: n.op("SPLIT", ints(-1), n.x, outputs=2, options="Split", numSplits=2),
    "SPLIT_V": lambda n: n.op("SPLIT_V", n.x, ints(2, -1, 3), ints(2), outputs=3, options="SplitV", numSplits=3),
    "SQUEEZE": _unary("SQUEEZE", options="Squeeze"),
    "STRIDED_SLICE": lambda n: [
        _sliced(n, (0, 1, 0, 0), (0, 0, -1, 0), (1, 2, 2, 1), endMask=0b1011),
        _sliced(n, (0, 0), (0, 0), (1, -1), ellipsisMask=1, beginMask=2, endMask=2),
        _sliced(n, (0, 0, -2), (1, 0, 0), (1, 1, 1), newAxisMask=2, shrinkAxisMask=4),
    ],
    "TILE": lambda n: n.op("TILE", n.x, ints(1, 2, 1, 3)),
    "TRANSPOSE": lambda n: n.op("TRANSPOSE", n.x, ints(0, -1, 1, 2)),
}
# LiteRT has no kernels for these on quantised tensors.
FLOAT_ONLY = {
    **{kind: _unary(kind) for kind in ("CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE")},
    **{kind: lambda n, kind=kind: n.op(kind, n.x, n.positive()) for kind in ("ATAN2", "FLOOR_DIV", "FLOOR_MOD")},
    **{
        kind: lambda n, kind=kind: n.op(kind, n.mask(), n.op("LESS", n.x, noise(4), dtype="bool"), dtype="bool")
        for kind in ("LOGICAL_AND", "LOGICAL_OR")
    },
    **{
        kind: lambda n, kind=kind: n.op(kind, n.mask(), ints(3), dtype="bool", options="Reducer")
        for kind in ("REDUCE_ALL", "REDUCE_ANY")
    },
    **{
        kind: lambda n, kind=kind: n.op(kind, n.whole(), ints(3), dtype="int32")
        for kind in ("BITWISE_XOR", "RIGHT_SHIFT")
    },
    "ADD_N": lambda n: n.op("ADD_N", n.x, n.other(), n.x),
    "CAST": lambda n: [n.whole(), n.op("CAST", n.mask())],
    "CONV_3D": lambda n: n.op(
        "CONV_3D", n.shaped(1, 7, 5, 2, 4), noise(3, 2, 2, 4, 3), noise(3), options="Conv3D", strideD=2, **DENSE
    ),
    "CUMSUM": lambda n: [
        n.op("CUMSUM", n.x, ints(2), options="Cumsum", exclusive=each, reverse=each) for each in (False, True)
    ],
    "DEQUANTIZE": lambda n: n.op("MUL", n.x, n.op("DEQUANTIZE", noise(4).astype(np.float16)), options="Mul"),
    "EMBEDDING_LOOKUP": lambda n: n.op("EMBEDDING_LOOKUP", ints(3, 0), n.shaped(7, 40)),
    "FAKE_QUANT": _unary("FAKE_QUANT", options="FakeQuant", min=-1.0, max=2.0, numBits=8),
    "FILL": lambda n: n.op("FILL", ints(2, 3), n.op("REDUCE_MAX", n.x, ints(0, 1, 2, 3), options="Reducer")),
    "L2_POOL_2D": _unary("L2_POOL_2D", **WINDOW),
    "LOCAL_RESPONSE_NORMALIZATION": _unary(
        "LOCAL_RESPONSE_NORMALIZATION", options="LocalResponseNormalization", radius=1, bias=2.0, alpha=0.3, beta=0.75
    ),
    "LOGICAL_NOT": lambda n: n.op("LOGICAL_NOT", n.mask(), dtype="bool"),
    "ONE_HOT": lambda n: n.op(
        "ONE_HOT", n.whole(), ints(3), np.float32([1]), np.float32([0]), options="OneHot", axis=-1
    ),
    "POW": lambda n: [n.op("POW", n.positive(), n.x), n.op("POW", n.x, np.float32([3]))],
    "RANK": lambda n: n.op("ADD", n.whole(), n.op("RANK", n.x, dtype="int32"), dtype="int32", options="Add"),
}
