"""Each row of the table of elementwise functions that is also an operator: folded, on the CPU and on the GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
from tvm import relax

from edgert_compiler.frontends.folding import constant, fold_constants
from edgert_compiler.graph.from_relax import lower_graph
from edgert_compiler.graph.nodes import Generic
from edgert_compiler.targets.functions import FUNCTIONS
from frontends.harness import noise, run_imported
from gpu.conftest import pocl  # noqa: F401

OPERATORS = {name: row.fold for name, row in FUNCTIONS.items() if row.fold}
OPERANDS = [3 * noise(1, 9, 4, 5, seed=seed) for seed in range(2)]


def every_operator(operands, parameters):
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        calls = [getattr(relax.op, name)(*operands[: getattr(fold, "nin", 1)]) for name, fold in OPERATORS.items()]
        builder.emit_func_output([builder.emit(call) for call in calls])
    return builder.get()


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_a_row_computes_what_it_folds_to(device):
    folded = fold_constants(every_operator([relax.const(x) for x in OPERANDS], []))
    parameters = [relax.Var("x", relax.TensorType(x.shape, "float32")) for x in OPERANDS]
    module = every_operator(parameters, parameters)

    actual = run_imported(SimpleNamespace(module=module, input_names="ab", output_names=OPERATORS), OPERANDS, device)

    assert not any(isinstance(node.operation, Generic) for node in lower_graph(module).nodes)
    for name, got, wanted in zip(OPERATORS, actual, folded["main"].body.body.fields, strict=True):
        np.testing.assert_allclose(got, constant(wanted), 2e-6, err_msg=name)
