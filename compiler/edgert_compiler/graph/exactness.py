"""Finds the calls whose last bit shows, because a rounding, a comparison or a cast comes after them.

The fast paths multiply by reciprocals, fuse products with sums, fold scales into weights and use Winograd's transform,
and a GPU's division is not exact. Any of those can take `floor(x / 41)` down by one at a multiple of 41.
"""

from typing import Any

import numpy as np
from tvm import relax

from ..frontends.folding import constant
from .legalizers import COMPARISONS

_STEPS = {
    "floor", "ceil", "round", "trunc", "sign", "floor_divide", "floor_mod", "mod", "bucketize", "argmax", "argmin",
    "image.grid_sample", *COMPARISONS,
}  # fmt: skip
_WEIGHTED = ("nn.conv2d", "nn.conv2d_transpose", "matmul")
# Where their last bit shows, these take the generic path, which computes each alone and rounds it as IEEE 754 says.
ROUNDED_APART = {"multiply", "square", "divide", "sqrt", "rsqrt", "mean", "nn.avg_pool2d", "nn.adaptive_avg_pool2d"}


def last_bit_shows(function: Any) -> set[relax.Var]:
    """The variables of a Relax function that must be computed as they are written."""
    seen: set[relax.Var] = set()
    exact = set()
    for binding in reversed([binding for block in function.body.blocks for binding in block.bindings]):
        value = binding.value
        name = getattr(getattr(value, "op", None), "name", "").removeprefix("relax.")
        if binding.var in seen and not _is_blurred(name, value):
            exact.add(binding.var)
        if binding.var in exact or name in _STEPS or (name == "astype" and "float" not in str(value.ty.dtype)):
            seen.update(relax.analysis.free_vars(value))
    return exact


def _is_blurred(name: str, call: Any) -> bool:
    """No two engines agree on the bits of a sum by learned weights. By short ones, as a box filter has, they do."""
    weights = constant(call.args[1]) if name in _WEIGHTED else None
    return name == "quantize" if weights is None else bool(np.fmod(weights, 2**-8).any())
