"""Sees whether a graph takes raw pixels and normalises them itself, as InsightFace's and Keras's do.

It follows a flat picture from the input to the first learned layers, and measures by how much its values have shrunk.
"""

import math
from typing import Any

import numpy as np
import tvm
from tvm import relax

from .folding import constant, shape_of

_SHRINKS_PIXELS = 1 / 30  # the usual factors are 1/58, 1/128 and 1/255, and none for normalised values is near
_COLOURS = 4  # at most
_WEIGHTED = ("nn.conv2d", "nn.conv2d_transpose", "matmul")
# These move, pick, average or round values. A quantised tensor counts as the real values that it stands for.
_KEEP_SCALE = {
    "astype", "broadcast_to", "concat", "expand_dims", "flatten", "flip", "gather_elements", "gather_nd",
    "nn.batch_flatten", "nn.pad", "nn.pixel_shuffle", "permute_dims", "repeat", "reshape", "split", "squeeze", "stack",
    "strided_slice", "take", "tile", "where", "clip", "maximum", "minimum", "nn.relu", "image.resize2d",
    "nn.adaptive_avg_pool2d", "nn.avg_pool2d", "nn.max_pool2d", "mean", "ceil", "floor", "round", "quantize",
    "dequantize",
}  # fmt: skip


def _typical(factors: np.ndarray) -> float:
    return math.copysign(np.abs(factors).mean(), factors.mean())


def _gain(name: str, call: Any, gains: list[float | None], known: list[Any]) -> float | None:
    """That of a call's result, from those of its arguments. None if it does more than scale, shift and move them."""
    given = [gain for gain in gains if gain is not None]
    fixed = [value for value in known if value is not None]
    if name in _KEEP_SCALE:
        return max(given, key=abs)
    if name in ("add", "subtract"):
        return (gains[0] or 0) + (gains[1] or 0) * (1 if name == "add" else -1)
    if name == "sum":
        return given[0] * math.prod(shape_of(call.args[0])) / math.prod(shape_of(call))
    if name == "multiply" and fixed:
        return given[0] * _typical(fixed[0])
    if name == "divide" and known[1] is not None and known[1].all():
        return given[0] / _typical(known[1])
    if name == "nn.batch_norm" and len(fixed) == 4:
        return given[0] * _typical(fixed[0] / np.sqrt(fixed[3] + call.attrs.epsilon))
    if name in _WEIGHTED and known[1] is not None and known[1].size <= _COLOURS**2:  # it only mixes the colours
        outputs = shape_of(call)[-1 if name == "matmul" else call.attrs.out_layout.index("C")]
        return given[0] * np.abs(known[1]).sum() / outputs if outputs <= _COLOURS else None
    return None


def _real(known: list[Any]) -> np.ndarray | None:
    """The values of a small quantised constant."""
    if any(value is None for value in known) or known[1].size > 1 or known[0].size > _COLOURS**2:
        return None
    return np.asarray((known[0] - known[2]) * known[1])


def _holds_only_pixels(call: Any, known: list[Any]) -> bool:
    """Whether a grid runs from 0 to about 255, so that the model was calibrated on raw pixels."""
    limits = np.iinfo(str(call.ty.dtype))
    low, high = ((end - known[2].mean()) * known[1].mean() for end in (limits.min, limits.max))
    return bool(low >= -1 and 200 < high < 300)


def normalises_pixels(module: tvm.IRModule) -> bool:
    function = module["main"]
    if len(function.params) != 1:
        return False
    gains: dict[Any, float] = {function.params[0]: 1.0}
    constants: dict[Any, np.ndarray | None] = {}
    at_layers, elsewhere = list[float](), list[float]()

    def gain_of(value: Any) -> float | None:
        if isinstance(value, relax.Tuple):
            return max((gain for gain in map(gain_of, value.fields) if gain is not None), key=abs, default=None)
        return gains.get(value.tuple_value if isinstance(value, relax.TupleGetItem) else value)

    for binding in (binding for block in function.body.blocks for binding in block.bindings):
        call, gain = binding.value, gain_of(binding.value)
        if isinstance(call, relax.Call):
            name, given = getattr(call.op, "name", "").removeprefix("relax."), list(map(gain_of, call.args))
            if not (reached := [each for each in given if each is not None]) and name != "dequantize":
                continue
            known = [constants.get(x) if (value := constant(x)) is None else value.astype(float) for x in call.args]
            if not reached:
                constants[binding.var] = _real(known)
                continue
            if name == "quantize" and reached == [1] and _holds_only_pixels(call, known):
                return True
            if (gain := _gain(name, call, given, known)) is None:
                (at_layers if name in _WEIGHTED else elsewhere).extend(reached)
        if gain is not None:
            gains[binding.var] = gain
    ends = at_layers or elsewhere or [gain_of(function.body.body) or 0]
    return 1e-6 < max(map(abs, ends)) < _SHRINKS_PIXELS  # none at all is left of a flat picture less its own mean
