"""Products of stacks of matrices get the fast kernels, however their leading dimensions broadcast."""

import itertools

import numpy as np

from edgert_compiler.graph.from_relax import lower_graph
from edgert_models.onnx_builder import OnnxBuilder
from kernels.harness import any_schedule, compiled, imported, run
from support import relative_difference

SHAPES = [
    ((2, 4, 19, 8), (2, 1, 8, 17)),  # multi-query attention
    ((2, 1, 9, 5), (2, 3, 5, 7)),
    ((1, 3, 9, 5), (2, 1, 5, 7)),
    ((2, 3, 9, 5), (5, 7)),
    ((9, 5), (3, 5, 1)),
    ((5,), (2, 3, 5, 7)),
    ((2, 6, 1, 20), (2, 1, 20, 18)),  # one query for each head, which become the rows of one matrix
    ((2, 3, 2, 9, 5), (2, 3, 2, 5, 7)),
    ((2, 3, 2, 9, 5), (2, 1, 1, 5, 7)),
]


def products():
    graph, dice = OnnxBuilder("products"), np.random.default_rng(0)
    node, numbers = graph.node, itertools.count()

    def given(*shape):
        return graph.input(f"x{next(numbers)}", shape)

    outputs = [node("MatMul", given(*left), given(*right)) for left, right in SHAPES]
    for left, right in [((2, 3, 2, 9, 5), (5, 7)), ((2, 3, 9, 5), (3, 5, 7))]:
        outputs.append(node("MatMul", given(*left), dice.standard_normal(right).astype(np.float32)))
    scores = node("MatMul", given(2, 2, 3, 9, 5), given(2, 2, 1, 5, 11))  # grouped-query attention
    outputs.append(node("MatMul", node("Softmax", scores, axis=-1), given(2, 2, 1, 11, 6)))
    return graph.finish(*outputs)


def test_products_that_broadcast_agree_and_none_is_generic(tmp_path):
    bundle, program, inputs, expected = compiled(
        imported(products(), tmp_path), "host", tmp_path, tuning=any_schedule(0)
    )

    assert [step.name for step in program.steps if step.generic] == []
    assert relative_difference(run(bundle, "host", inputs, threads=2), expected) < 1e-5


def test_a_large_shared_matrix_is_not_repeated_for_each_small_one(tmp_path):
    graph = OnnxBuilder("shared")
    square, rows, columns = graph.input("a", (256, 256)), graph.input("b", (99, 1, 256)), graph.input("c", (99, 256, 1))
    model = graph.finish(graph.node("MatMul", rows, square), graph.node("MatMul", square, columns))

    assert max(node.output.size for node in lower_graph(imported(model, tmp_path).module).nodes) <= 256 * 256
