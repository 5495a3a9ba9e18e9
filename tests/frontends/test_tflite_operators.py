"""TFLite's built-in operators, against LiteRT."""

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
