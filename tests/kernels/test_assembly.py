"""What the boards' hot loops look like, since no board is here to time them."""

import re

import pytest

from benchmarks import zoo
from benchmarks.hot_loops import assembly, inner_loops, multiply_adds, product_loops
from edgert_compiler.targets.cpus import TARGETS
from edgert_models.onnx_builder import OnnxBuilder
from kernels.harness import imported

SCALAR_ARITHMETIC = re.compile(r"(fmadd|fmul|fadd)\s+s\d|v(mla|fma|mul|add)\.f32\s+s\d")
VECTOR_ON_THE_STACK = re.compile(r"\b[qdv]\d+\b.*\bsp\b|\bsp\b.*\b[qdv]\d+\b")


@pytest.fixture(scope="module", params=["mobilefacenet", "resnet18"])
def module(request, tmp_path_factory):
    return imported(zoo.seeded_model(request.param, 112), tmp_path_factory.mktemp(request.param)).module


@pytest.mark.parametrize("target", ["rpi3", "rpi3-32"])
def test_hot_loops_are_neon_multiply_adds_by_lane_that_do_not_spill(module, target):
    text = assembly(module, TARGETS[target])
    loops, products = inner_loops(text), product_loops(text)

    assert len(products) >= 10
    assert sum(len(multiply_adds(loop)) for loop in products) > 0.5 * sum(map(len, products))
    assert [line for loop in loops for line in loop if SCALAR_ARITHMETIC.match(line)] == []
    assert [line for loop in products for line in loop if VECTOR_ON_THE_STACK.search(line)] == []


def test_llvm_unrolls_no_loop(tmp_path):
    """When it does, it never finishes with this one."""
    graph = OnnxBuilder("pool")
    source = imported(graph.finish(graph.node("GlobalMaxPool", graph.input("x", (1, 16, 56, 56)))), tmp_path)

    assert assembly(source.module, TARGETS["x86-64-v4"]).count("vmaxps") == 2  # along a row, and down the rows
