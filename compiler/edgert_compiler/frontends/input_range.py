"""Sees whether a graph begins by normalising raw pixels itself, as InsightFace's and Keras's do."""

import numpy as np
import tvm
from tvm import relax

from .folding import constant

_KEEPS_SCALE = {"add", "subtract", "astype", "permute_dims", "reshape"}
_SHRINKS_PIXELS = 1 / 30  # the usual factors are 1/58, 1/128 and 1/255, and none for normalised values is near


def _gain(call: relax.Call) -> float | None:
    """By how much an operator scales the tensor that it is given, if it does no more than scale and shift."""
    name = getattr(call.op, "name", "").removeprefix("relax.")
    known = [value.astype(float) for value in map(constant, call.args) if value is not None]
    if name in _KEEPS_SCALE:
        return 1
    if name == "multiply" and known:
        return float(np.abs(known[0]).mean())
    if name == "divide" and constant(call.args[1]) is not None:
        return float(1 / np.abs(known[0]).mean())
    if name == "nn.batch_norm" and len(known) == 4:
        return float(np.mean(np.abs(known[0]) / np.sqrt(known[3] + call.attrs.epsilon)))
    return None


def normalises_pixels(module: tvm.IRModule) -> bool:
    function = module["main"]
    if len(function.params) != 1:
        return False
    current, gain = function.params[0], 1.0
    for binding in (binding for block in function.body.blocks for binding in block.bindings):
        value = binding.value
        if isinstance(value, relax.TupleGetItem) and value.tuple_value.same_as(current):
            current = binding.var
        elif isinstance(value, relax.Call) and any(argument.same_as(current) for argument in value.args):
            if (step := _gain(value)) is None:
                break
            current, gain = binding.var, gain * step
    return gain < _SHRINKS_PIXELS
