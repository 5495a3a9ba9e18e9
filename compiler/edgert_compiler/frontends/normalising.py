"""Every format's normalisations and variances, as means and elementwise arithmetic.

TVM's own take the variance as the difference of two large numbers, which a flat frame can even make negative.
"""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import relax
from tvm.relax import Expr, op

from .folding import shape_of

Reduction = Callable[[Callable[..., Expr], Expr], Expr]  # applies `op.mean` or `op.max`; the result broadcasts back


def over(axes: Sequence[int]) -> Reduction:
    return lambda reduce, x: reduce(x, list(axes), keepdims=True)


def over_groups(shape: Sequence[int], groups: int) -> Reduction:
    """Over the pixels of each group of channels. The picture itself is never reshaped, so it keeps its fast kernels."""
    batch, channels, *sides = shape
    if channels % groups:
        raise ValueError(f"its {groups} groups do not divide its channels")
    owners = relax.const(np.arange(channels) // (channels // groups), "int64")

    def reduction(reduce: Callable[..., Expr], x: Expr) -> Expr:
        x = over(range(2, len(shape)))(reduce, x) if sides else x
        if groups == channels:
            return x
        shared = reduce(op.reshape(x, [batch, groups, channels // groups]), [2])
        return op.reshape(op.take(shared, owners, 1), [batch, channels] + [1] * len(sides))

    return reduction


def moments(builder: relax.BlockBuilder, x: Expr, reduction: Reduction) -> tuple[Expr, Expr, Expr]:
    """The deviations from the mean, the mean and the variance.

    Measured from the largest value, which takes no rounding to find, errors scale with the spread and not the mean.
    """
    top = builder.emit(reduction(op.max, x))
    below = builder.emit(op.subtract(x, top))
    mean = builder.emit(reduction(op.mean, below))
    # The deviations are written twice, so that each use fuses with its own subtraction and none is stored.
    variance = builder.emit(reduction(op.mean, op.square(op.subtract(below, mean))))
    return builder.emit(op.subtract(below, mean)), op.add(top, mean), variance


def inverse_root(builder: relax.BlockBuilder, variance: Expr, epsilon: float) -> Expr:
    return builder.emit(op.rsqrt(op.add(variance, relax.const(epsilon, str(variance.ty.dtype)))))


def scaled(x: Expr, scale: Expr | None, bias: Expr | None) -> Expr:
    x = x if scale is None else op.multiply(x, scale)
    return x if bias is None else op.add(x, bias)


def normalise(
    builder: relax.BlockBuilder, x: Expr, reduction: Reduction, epsilon: float, scale: Expr | None, bias: Expr | None
) -> relax.Tuple:
    """The result, the mean, and one over the standard deviation."""
    deviations, mean, variance = moments(builder, x, reduction)
    inverse = inverse_root(builder, variance, epsilon)
    return relax.Tuple([builder.emit(scaled(op.multiply(deviations, inverse), scale, bias)), mean, inverse])


def per_channel(x: Expr, *vectors: Expr | None) -> list[Expr | None]:
    return [None if v is None else op.reshape(v, [-1] + [1] * (len(shape_of(x)) - 2)) for v in vectors]
