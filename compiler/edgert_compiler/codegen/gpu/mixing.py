"""Kernels that mix a pixel's channels with no stored weights: reductions, and products of two images."""

import numpy as np

from ...graph.nodes import Node, Reduce
from ..common import tir
from ..common.tir import Expr
from .kernel import Buffers, Epilogue, Kernel, at, batch_and_row, pitch
from .language import MATH, loop, multiply_add


def reducing(node: Node, reduce: Reduce) -> Kernel:
    (source,), output, epilogue = node.sources, node.output, Epilogue(node)
    batch, height, width, depth = source.shape

    def body(buffers: Buffers, _: Expr, x: Expr, line: Expr) -> None:
        (n, y), total = batch_and_row(output, line), tir.Registers(1, "float32")
        total[0], first = tir.splat(-np.inf if reduce.maximum else 0, 1), tir.bind(at(source, n, y, x))
        with loop(0, depth) as channel:
            total[0] = (MATH.maximum if reduce.maximum else MATH.add)(buffers[source].load(first + channel), total[0])
        epilogue.finish(buffers, n, y, x, 0, [(tir.splat(total[0], 4), True)])

    return Kernel("channel reduction", (1, 1), (1, width, batch * height), output, [source, *epilogue.inputs], body)


def multiplying(node: Node) -> Kernel:
    (left, right), output, epilogue = node.sources, node.output, Epilogue(node)
    batch, height, width, depth = left.shape

    def body(buffers: Buffers, block: Expr, x: Expr, line: Expr) -> None:
        (n, y), total = batch_and_row(output, line), tir.Registers(1, "float32x4")
        total[0], pixel, matrix = tir.splat(0, 4), tir.bind(at(left, n, y, x)), tir.bind(at(right, n, y, 0) + block * 4)
        with loop(0, depth) as channel:
            factor = tir.splat(buffers[left].load(pixel + channel), 4)
            total[0] = multiply_add(factor, buffers[right].load(matrix + channel * pitch(right), 4), total[0])
        epilogue.finish(buffers, n, y, x, block * 4, [(total[0], True)])

    size, inputs = (pitch(output) // 4, width, batch * height), [left, right, *epilogue.inputs]
    return Kernel("matmul", (1, 4), size, output, inputs, body, output.size * depth)
