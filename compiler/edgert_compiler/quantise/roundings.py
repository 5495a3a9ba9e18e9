"""Finds where a source model quantises its own values."""

from typing import Any

from tvm import relax

from ..frontends import ImportedModel


def roundings_before(model: ImportedModel) -> list[int]:
    """For each output, the most quantise nodes that a value passes on its way there."""
    function, counts, fields = model.module["main"], dict[Any, int](), dict[Any, Any]()
    for binding in (binding for block in function.body.blocks for binding in block.bindings):
        value = binding.value
        rounds = getattr(getattr(value, "op", None), "name", "") == "relax.quantize"
        counts[binding.var] = rounds + max((counts.get(x, 0) for x in relax.analysis.free_vars(value)), default=0)
        fields[binding.var] = value
    result = function.body.body
    while isinstance(fields.get(result), relax.Var | relax.Tuple):
        result = fields[result]
    outputs = result.fields if isinstance(result, relax.Tuple) else [result] * len(model.output_names)
    return [counts.get(output, 0) for output in list(outputs)[: len(model.output_names)]]
