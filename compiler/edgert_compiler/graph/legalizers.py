"""The generic path's forms of the operators that TOPI gets wrong."""

import math
from collections.abc import Callable
from typing import Any

from tvm import te, tirx, topi


def _total(x: Any, axes: list[int], keep: bool, term: Callable[[Any], Any]) -> Any:
    kept = [axis for axis in range(x.ndim) if keep or axis not in axes]
    running = {axis: te.reduce_axis((0, x.shape[axis])) for axis in axes}

    def element(*index: Any) -> Any:
        place = dict(zip(kept, index, strict=True)) | running
        value = term(x(*(place[axis] for axis in range(x.ndim))))
        return te.sum(value, list(running.values())) if running else value

    return te.compute([1 if axis in axes else x.shape[axis] for axis in kept], element)


def _reduce(x: Any, axes: list[int], keep: bool, count: int) -> Any:
    """The sum over `count`. An integer's is cut toward zero."""
    dtype = str(x.dtype)
    if "float" in dtype:  # in float32, the sum of a flat frame is wrong in its third digit
        total = _total(x, axes, keep, lambda value: value.astype("float64"))
        return te.compute(total.shape, lambda *i: (total(*i) / tirx.const(count, "float64")).astype(dtype))
    # Quotients and remainders are added apart, so that nothing overflows.
    wide = "uint64" if dtype.startswith("u") else "int64"
    divisor = tirx.const(count, wide)
    wholes = _total(x, axes, keep, lambda value: tirx.floordiv(value.astype(wide), divisor))
    rests = _total(x, axes, keep, lambda value: tirx.floormod(value.astype(wide), divisor))

    def mean(*i: Any) -> Any:
        floor = wholes(*i) + tirx.floordiv(rests(*i), divisor)
        return (floor + tirx.all(floor < 0, tirx.floormod(rests(*i), divisor) > 0).astype(wide)).astype(dtype)

    return te.compute(wholes.shape, mean)


def _sum(block: Any, call: Any) -> Any:
    """Or mean. TOPI adds in the tensor's own type, and gives an integer mean another type."""
    shape, given = call.args[0].ty.shape, call.attrs.axis
    axes = list(range(len(shape))) if given is None else [int(axis) % len(shape) for axis in given]
    count = math.prod(int(shape[axis]) for axis in axes) if call.op.name == "relax.mean" else 1
    return block.call_te(lambda x: _reduce(x, axes, bool(call.attrs.keepdims), count), call.args[0])


def _binary(block: Any, call: Any) -> Any:
    """TVM's LLVM generator takes booleans for floats, so they are compared, added and multiplied as bytes."""
    function = getattr(topi, call.op.name.removeprefix("relax."))

    def compute(*pair: Any) -> Any:
        result = function(*(x.astype("int8") if x.dtype == "bool" else x for x in pair))
        return result if result.dtype == call.ty.dtype else result.astype(call.ty.dtype)

    return block.call_te(compute, *call.args)


COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
LEGALIZERS = {"relax.sum": _sum, "relax.mean": _sum}
LEGALIZERS |= {f"relax.{name}": _binary for name in (*COMPARISONS, "add", "multiply", "maximum", "minimum")}
