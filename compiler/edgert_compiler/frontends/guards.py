"""Checks on indices and integer divisors, whose values are only known in a run.

A guard is a TIR function with a `fault` attribute, the message, and one intermediate: whether any value was wrong. It
passes its operand on, or harmless values if one was. The code generator reports the intermediate to the executor.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx, topi
from tvm.ir import register_op_attr
from tvm.relax import Expr, op

from edgert.errors import Error

from .folding import constant, shape_of


@register_op_attr("relax.take", "FLegalize", level=11)  # above TVM's own, for constant folding too
def _take(builder: relax.BlockBuilder, call: Any) -> Expr:
    """TOPI's default mode reads whatever memory an index points at, and logs a warning that says so."""
    mode = "clip" if call.attrs.mode == "fast" else call.attrs.mode
    return builder.call_te(topi.take, *call.args, call.attrs.axis, mode=mode)


def _guarded(
    builder: relax.BlockBuilder, x: Expr, harmless: int, fault: str, wrong: Callable[..., Any], *operands: Expr
) -> Expr:
    """`wrong` takes one element of each operand. Shorter operands repeat."""

    def guard(x: Any, *lines: Any) -> Any:
        each = te.reduce_axis((0, max(int(line.shape[0]) for line in lines)))
        elements = (line[each % line.shape[0]] for line in lines)
        found = te.compute((1,), lambda _: te.max(wrong(*elements).astype("int32"), each))
        return te.compute(x.shape, lambda *i: tirx.Select(found[0] > 0, tirx.const(harmless, str(x.dtype)), x(*i)))

    lines = [builder.emit(op.flatten(operand)) for operand in operands]
    return builder.emit_te(guard, x, *lines, primfunc_attrs={"fault": fault})


def checked_indices(
    builder: relax.BlockBuilder, node: str, indices: Expr, sizes: Sequence[int], from_end: bool = False
) -> Expr:
    """Several `sizes` run along the last axis. With `from_end`, negative indices count back, and come out positive."""
    lows, highs = np.array(sizes) * -int(from_end), np.array(sizes) - 1
    spans = ", ".join(f"{low} to {high}" for low, high in zip(lows, highs, strict=True))
    fault = f"The {node} was given an index outside {spans}."
    if (known := constant(indices)) is not None:
        if ((known < lows) | (known > highs)).any():
            raise Error(f"{fault} It is a constant, so export the model again.")
        return relax.const((known.astype(np.int64) % sizes).reshape(known.shape), "int64")
    indices, ends = builder.emit(op.astype(indices, "int64")), relax.const(highs + 1, "int64")
    limits = (relax.const(limit, "int64") for limit in (lows, highs))
    safe = _guarded(builder, indices, 0, fault, lambda i, low, high: tirx.any(i < low, i > high), indices, *limits)
    return builder.emit(op.reshape(op.floor_mod(safe, ends), shape_of(safe))) if from_end else safe


def checked_divisor(builder: relax.BlockBuilder, node: str, dividend: Expr, divisor: Expr) -> Expr:
    """A processor traps on an integer's division by zero, and on the one quotient that is too large for its type."""
    dtype, known = str(divisor.ty.dtype), constant(divisor)
    if "int" not in dtype:
        return divisor
    fault = f"The {node} was asked to divide an integer by zero."
    if known is None:
        divisor = _guarded(builder, divisor, 1, fault, lambda b: tirx.EQ(b, tirx.const(0, dtype)), divisor)
    elif not known.all():
        raise Error(f"{fault} It is a constant, so export the model again.")
    if dtype.startswith("u") or (known is not None and (known != -1).all()):
        return divisor
    lowest, shape = np.iinfo(dtype).min, np.broadcast_shapes(shape_of(dividend), shape_of(divisor))
    fault = f"The {node} was asked to divide {lowest} by -1, and {dtype} cannot hold the quotient."

    pair = (x if shape_of(x) == shape else op.broadcast_to(x, shape) for x in (dividend, divisor))
    # As operands, because TVM's simplifier takes a comparison with the lowest int32 for false.
    worst = (relax.const(value, dtype) for value in (lowest, -1))
    return _guarded(
        builder, divisor, 1, fault, lambda a, b, low, minus: tirx.EQ(a, low) & tirx.EQ(b, minus), *pair, *worst
    )
