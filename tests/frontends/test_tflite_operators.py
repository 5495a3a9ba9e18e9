"""TFLite's built-in operators, against LiteRT."""

import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from edgert_compiler.frontends import import_model
from frontends import tflite_cases
from frontends.harness import TOLERANCE, noise, run_imported
from frontends.tflite_files import SHAPE, litert
from support import relative_difference

GROUPS = [(group, dtype) for dtype in ("float32", "int8") for group in ("LAYERS", "ARITHMETIC", "MOVEMENT")]


def agree(got, wanted, steps):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if got.dtype == np.float32 and wanted.any():
        return relative_difference([got], [wanted]) <= TOLERANCE
    return np.abs(got.astype(float) - wanted).max() <= (steps if got.dtype == np.int8 else 0)


@pytest.mark.parametrize(("group", "dtype"), [*GROUPS, ("FLOAT_ONLY", "float32")])
def test_operators(group, dtype, tmp_path):
    net, x = tflite_cases.Cases(dtype), noise(*SHAPE, seed=1)
    outputs = [output for case in getattr(tflite_cases, group).values() for output in np.ravel(case(net)).tolist()]
    path = net.save(tmp_path, *outputs)
    kernels = OpResolverType.AUTO if net.quantised else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    model, expected = import_model(path), litert(path, x, experimental_op_resolver_type=kernels)
    steps = int(group != "MOVEMENT")  # engines round apart, and LiteRT resizes in steps of 10 bits
    results = zip(model.output_names, run_imported(model, [x]), expected, strict=True)
    assert not [name for name, got, wanted in results if not agree(got, wanted, steps + ("bilinear" in name))]


def test_the_manual_lists_the_operators_that_have_cases():
    section = (Path(__file__).parents[2] / "docs/operators.md").read_text().split("## TFLite")[1].split("\n## ")[0]
    both, floats = (set(re.findall(r"[A-Z][A-Z\d_]+\b", part.split("\n\n")[1])) for part in section.split("### ")[1:3])
    assert both == {"QUANTIZE", *tflite_cases.LAYERS, *tflite_cases.ARITHMETIC, *tflite_cases.MOVEMENT}
    assert floats == tflite_cases.FLOAT_ONLY.keys()
