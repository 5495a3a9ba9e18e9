"""Layers over a counted batch of regions. They go to the fast kernels at its bound, with its count beside them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax

from ..bounded.builder import BoundedBuilder
from ..bounded.tensors import Bounded, reshape, stored
from ..bounded.terms import Buffer, Term, constant, product
from ..sizes import ceil_div
from .folding import shape_of
from .onnx_windows import Attributes, padded

Convert = Callable[[list[Any]], relax.Expr]  # the node itself, on tensors of fixed shape

_BLOCK = 100  # rows that a dense layer takes for one pass over its weights
_ARITHMETIC = {"Add", "Clip", "Div", "Mul", "Relu", "Sigmoid", "Sub"}  # which `onnx_bounded` has too, but not fused
_ON_EACH_ELEMENT = """
    Acos Acosh Asin Asinh Atan Atanh Cos Cosh DequantizeLinear Dropout Elu Erf Gelu HardSigmoid HardSwish IsNaN
    LeakyRelu Mish QuantizeLinear Selu Shrink Sign Sin Sinh Softplus Softsign Swish Tan Tanh ThresholdedRelu
"""
_ON_EACH_REGION = """
    AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool GroupNormalization
    InstanceNormalization LRN MaxPool PRelu SpaceToDepth
"""
_DEFAULT_AXES = {"ArgMax": 0, "ArgMin": 0}
_DEFAULT_AXES |= dict.fromkeys(
    ["Hardmax", "LayerNormalization", "LogSoftmax", "LpNormalization", "RMSNormalization"], -1
)


class Batches:
    def __init__(self, builder: BoundedBuilder) -> None:
        self._builder = builder
        self._computed = set[Buffer]()  # by such layers, and so still in their layout

    def continued(self, operator: str, inputs: list[Any], convert: Convert) -> Bounded | None:
        """An activation or a residual, which the layer before it can then apply."""
        ours = [x for x in inputs if isinstance(x, Bounded)]
        if operator not in _ARITHMETIC or not ours or any(x.buffer not in self._computed for x in ours):
            return None
        given = [self._expression(x) if isinstance(x, Bounded) else x for x in inputs]
        shape, sizes = shape_of(self._expression(ours[0])), ours[0].sizes
        if ours[0].dtype != "float32" or any(x.sizes != sizes or shape_of(self._expression(x)) != shape for x in ours):
            return None
        row = (1, *ours[0].bounds[1:])
        others = (x for x in inputs if x is not None and not isinstance(x, Bounded))
        if not all(isinstance(x, np.ndarray) and np.broadcast_shapes(x.shape, row) == row for x in others):
            return None
        return self._result(convert(given), sizes)

    def layer(self, operator: str, inputs: list[Any], attributes: Attributes, convert: Convert) -> Bounded:
        x, *others = inputs
        if not isinstance(x, Bounded) or any(isinstance(each, Bounded) and each.counted for each in others):
            raise ValueError("only its first input may have a size that depends on the data")
        others = [self._builder.fixed(each) if isinstance(each, Bounded) else each for each in others]
        if operator in ("Gemm", "MatMul"):
            return self._dense(x, others, attributes)
        x = x if x.buffer else Bounded(self._builder.limited(x.sizes, x.dtype), x.at)
        if operator in _ON_EACH_ELEMENT.split():
            expression = self._expression(x) if x.buffer in self._computed else self._builder.fixed(x)
            return self._result(convert([expression, *others]), x.sizes)
        along_rows = operator in _DEFAULT_AXES and attributes.get("axis", _DEFAULT_AXES[operator]) % x.rank
        if x.counted != [0] or not (along_rows or operator in _ON_EACH_REGION.split()):
            raise ValueError("it cannot take an input whose size depends on the data in this way")
        result = convert([self._batch(x, x.bounds, x.sizes[0]), *others])
        return self._result(result, [x.sizes[0], *map(constant, shape_of(result)[1:])])

    def _dense(self, x: Bounded, others: list[Any], attributes: Attributes) -> Bounded:
        """The rows go in blocks, each a picture of the batch: the kernels reuse their weights within a picture."""
        weights, bias = padded(others, 2)
        known = all(each is None or isinstance(each, np.ndarray) for each in others)
        if not known or weights.ndim != 2 or attributes.get("transA") or x.rank < 2 or x.rank - 1 in x.counted:
            raise ValueError("its rows are counted, and it is not a dense layer with constant weights")
        weights = (weights.T if attributes.get("transB") else weights) * attributes.get("alpha", 1)
        rows = reshape(x, [product(x.sizes[:-1]), x.sizes[-1]])
        rows = rows if rows.buffer else Bounded(self._builder.limited(rows.sizes, x.dtype), rows.at)
        blocks = ceil_div(rows.bounds[0], _BLOCK)
        block = ceil_div(rows.bounds[0], blocks)
        batch = self._batch(rows, (blocks, 1, block, rows.bounds[1]), (rows.sizes[0] + (block - 1)) / block)
        result = relax.op.matmul(batch, relax.const(np.ascontiguousarray(weights), x.dtype))
        if bias is not None:
            bias = np.broadcast_to(bias * attributes.get("beta", 1), (1, weights.shape[1]))[0]
            result = relax.op.add(result, relax.const(np.array(bias), x.dtype))
        width = constant(weights.shape[1])
        return reshape(self._result(self._builder.block.emit(result), [rows.sizes[0], width]), [*x.sizes[:-1], width])

    def _expression(self, x: Bounded) -> relax.Expr:
        assert x.buffer
        return self._builder.expression(x.buffer)

    def _batch(self, x: Bounded, shape: tuple[int, ...], count: Term) -> relax.Expr:
        if x.buffer in self._computed and shape_of(self._expression(x)) == shape:
            return self._expression(x)
        return self._builder.batch(x, shape, count)

    def _result(self, expression: relax.Expr, sizes: Any) -> Bounded:
        buffer = self._builder.buffer(expression, [size.high for size in sizes])
        self._computed.add(buffer)
        return stored(buffer, sizes)
