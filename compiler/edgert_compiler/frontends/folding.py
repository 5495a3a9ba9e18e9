"""Removes the work on constants that TVM's importers leave in a Relax module."""

from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..targets.functions import FUNCTIONS

# FoldConstant compiles a kernel for each call, which takes seconds over a network. These are the common ones.
_ELEMENTWISE = {f"relax.{name}": row.fold for name, row in FUNCTIONS.items() if row.fold}
_ELEMENTWISE |= {"relax.negative": np.negative, "relax.astype": np.asarray}
_RESHAPES = ("relax.reshape", "relax.expand_dims", "relax.squeeze", "relax.flatten")


def constant(value: relax.Expr | None) -> np.ndarray | None:
    return value.value.numpy() if isinstance(value, tvm.ir.GenericConst) else None


def shape_of(value: relax.Expr) -> tuple[int, ...]:
    return tuple(map(int, value.ty.shape))


def _evaluate(call: Any, known: dict[relax.Var, np.ndarray]) -> np.ndarray | None:
    if isinstance(call, relax.Var):
        return known.get(call)
    if not isinstance(call, relax.Call):
        return constant(call)
    name = getattr(call.op, "name", "")
    tensors = [argument for argument in call.args if not isinstance(argument, relax.ShapeExpr)]
    if not all(isinstance(tensor, tvm.ir.GenericConst) or tensor in known for tensor in tensors):
        return None
    values: list[Any] = [_evaluate(tensor, known) for tensor in tensors]
    if name in _RESHAPES:
        return values[0].reshape(shape_of(call))
    if name == "relax.permute_dims":
        return values[0].transpose(call.attrs.axes and [int(axis) for axis in call.attrs.axes])
    if name in _ELEMENTWISE and (name != "relax.divide" or values[0].dtype.kind == "f"):
        with np.errstate(all="ignore"):
            return np.asarray(_ELEMENTWISE[name](*values), str(call.ty.dtype))
    return None


def fold_constants(module: tvm.IRModule) -> tvm.IRModule:
    function = module["main"]
    known: dict[relax.Var, np.ndarray] = {}
    blocks = []
    for block in function.body.blocks:
        bindings = []
        for binding in block.bindings:
            value = _evaluate(binding.value, known)
            if value is not None:
                known[binding.var] = value
                binding = relax.VarBinding(binding.var, relax.const(np.array(value, order="C"), str(value.dtype)))
            bindings.append(binding)
        blocks.append(type(block)(bindings))
    body = relax.SeqExpr(blocks, function.body.body)
    module = module.clone()
    module["main"] = relax.Function(function.params, body, function.ret_ty, attrs=function.attrs)
    passes = relax.transform
    tidy = tvm.transform.Sequential([passes.Normalize(), passes.CanonicalizeBindings(), passes.DeadCodeElimination()])
    module = tidy(module)
    # FoldConstant lowers every operator to see whether it can fold it, so it runs only where there is work for it.
    values = (binding.value for block in module["main"].body.blocks for binding in block.bindings)
    calls = [value for value in values if isinstance(value, relax.Call)]
    names = {getattr(call.op, "name", "") for call in calls}
    if "relax.dequantize" in names:  # folding would lose the scales of quantised weights
        return module
    if "relax.shape_of" in names or not all(map(relax.analysis.free_vars, calls)):
        module = tidy(passes.FoldConstant()(module))
    return module
