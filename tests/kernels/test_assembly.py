"""What the boards' hot loops look like, since no board is here to time them."""

import re

import pytest

from benchmarks import a53_issue, zoo
from benchmarks.hot_loops import NCNN_ON_A53, assembly, depth_loops, inner_loops, multiply_adds, product_loops
from edgert_compiler.targets.cpus import TARGETS
from edgert_models.onnx_builder import OnnxBuilder
from kernels.harness import imported

SCALAR_ARITHMETIC = re.compile(r"(fmadd|fmul|fadd)\s+s\d|v(mla|fma|mul|add)\.f32\s+s\d")
VECTOR_ON_THE_STACK = re.compile(r"\b[qdv]\d+\b.*\bsp\b|\bsp\b.*\b[qdv]\d+\b")
LEAST_SHARE = {"rpi3": 0.45, "rpi3-32": 0.3}  # of multiply-adds among the instructions; a split load is three or four
WHOLE_TILE = {"rpi3": 72, "rpi3-32": 32}  # multiply-adds in a trip; fewer are a row's remainder or a dense layer


@pytest.fixture(scope="module", params=["mobilefacenet", "resnet18"])
def module(request, tmp_path_factory):
    return imported(zoo.seeded_model(request.param, 112), tmp_path_factory.mktemp(request.param)).module


@pytest.mark.parametrize("target", ["rpi3", "rpi3-32"])
def test_hot_loops_are_neon_multiply_adds_by_lane_that_neither_spill_nor_stall(module, target):
    text = assembly(module, TARGETS[target])
    loops, products = inner_loops(text), product_loops(text)

    assert len(products) >= 10
    assert sum(len(multiply_adds(loop)) for loop in products) > LEAST_SHARE[target] * sum(map(len, products))
    assert [line for loop in loops for line in loop if SCALAR_ARITHMETIC.match(line)] == []
    assert [line for loop in products for line in loop if VECTOR_ON_THE_STACK.search(line)] == []
    whole = [loop for loop in depth_loops(text) if len(multiply_adds(loop)) >= WHOLE_TILE[target]]
    ncnn_multiply_adds, ncnn_cycles = NCNN_ON_A53[target]
    assert max(a53_issue.cycles(loop) / len(multiply_adds(loop)) for loop in whole) <= ncnn_cycles / ncnn_multiply_adds


FMLA, LOW, HIGH, INSERT = "fmla v8.4s, v4.4s, v0.s[0]", "ldr d1, [x0]", "ldr x9, [x0, #8]", "mov v2.d[1], x9"


@pytest.mark.parametrize(
    ("loop", "cycles"),
    [
        ([LOW, INSERT, FMLA, HIGH, FMLA, "add x0, x0, #16", FMLA], 4),  # what ncnn's notes advise
        ([LOW, INSERT, FMLA, HIGH, FMLA, FMLA, FMLA], 9),  # the load waits until all four are past
        (["ldr q1, [x0]", FMLA, FMLA], 4),
        (["vldmia r0!, {d0, d1, d2, d3}", *["vmla.f32 q8, q4, d0[0]"] * 8], 16),
    ],
)
def test_the_a53s_issue_rules(loop, cycles):
    assert a53_issue.cycles(loop) == cycles


def test_llvm_unrolls_no_loop(tmp_path):
    """When it does, it never finishes with this one."""
    graph = OnnxBuilder("pool")
    source = imported(graph.finish(graph.node("GlobalMaxPool", graph.input("x", (1, 16, 56, 56)))), tmp_path)

    assert assembly(source.module, TARGETS["x86-64-v4"]).count("vmaxps") == 2  # along a row, and down the rows
