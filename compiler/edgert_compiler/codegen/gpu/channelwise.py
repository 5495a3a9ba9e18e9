"""Kernels that keep channels apart: depthwise convolution, pooling, reductions and elementwise maps."""

from collections.abc import Callable

import numpy as np

from ...graph.nodes import Axis, Conv, GlobalPool, Map, Node, Pool, Value
from ..common import tir
from ..common.naming import conv_label, pool_label
from ..common.tir import Expr
from .kernel import (
    Buffers,
    Choice,
    Epilogue,
    Kernel,
    Strip,
    Sums,
    at,
    batch_and_row,
    padded,
    pitch,
    rows_inside,
    table,
    within,
)
from .language import MATH, loop

_MOST_UNROLLED_TAPS = 5  # in a row of a window
_LONGEST_POOL = 256  # pixels that one work item adds up; a larger image is pooled by columns first


def unrolled_taps(columns: Axis) -> int:
    return columns.size if columns.size <= _MOST_UNROLLED_TAPS else 1


def readers(columns: Axis, pixels: int) -> dict[int, list[tuple[int, int]]]:
    """For each column that one turn of a window's loop loads, the pixels and taps that use it."""
    users: dict[int, list[tuple[int, int]]] = {}
    for pixel in range(pixels):
        for tap in range(unrolled_taps(columns)):
            users.setdefault(pixel * columns.stride + tap * columns.dilation, []).append((pixel, tap))
    return users


def _slide(
    node: Node, rows: Axis, columns: Axis, strip: Strip, sums: Sums, place: tuple[Expr, Expr, Expr, Expr],
    load: Callable[[Expr, Expr], Expr], weight: Callable[[Expr], Expr], combine: Callable[[Expr, Expr, Expr], Expr],
) -> None:  # fmt: skip
    """Slides a window along a tile. Each source vector is loaded once for all the outputs that use it."""
    (source,), (n, y, x, channel) = node.sources, place
    unrolled, users = unrolled_taps(columns), readers(columns, strip.pixels)
    least, most = columns.position(0, 0), columns.position(strip.last_start, columns.size - unrolled)
    row_taps = rows_inside(rows, y, node.output.shape[1], source.shape[1])
    with loop(*row_taps) as row_tap, loop(0, columns.size // unrolled) as first_tap:
        left = tir.bind(columns.position(x, first_tap))
        corner = tir.bind(at(source, n, rows.position(y, row_tap), left) + channel)
        weights = [weight(row_tap * columns.size + first_tap + tap) for tap in range(unrolled)]
        for column, uses in sorted(users.items()):
            inside = within(left + column, least + column, most + column, source.shape[2])
            value = load(corner + column * pitch(source), inside)
            for pixel, tap in uses:
                sums[pixel] = combine(value, weights[tap], sums[pixel])


def _shape(image: Value, strip: Strip, lanes: int) -> tuple[tuple[int, int], tuple[int, int, int]]:
    """A kernel's tile and size."""
    return (strip.pixels, lanes), (pitch(image) // lanes, strip.tiles, image.shape[0] * image.shape[1])


def depthwise(node: Node, conv: Conv, choice: Choice, weight_type: str) -> Kernel:
    (source,), output, lanes = node.sources, node.output, choice.lanes
    strip, epilogue = Strip(output.shape[2], choice.pixels), Epilogue(node, conv.bias)
    weights = table(padded(conv.weights.reshape(len(conv.weights), -1).T), weight_type)

    def body(buffers: Buffers, block: Expr, tile: Expr, line: Expr) -> None:
        (n, y), x, channel = batch_and_row(output, line), strip.start(tile), block * lanes
        sums = Sums(strip.pixels, lanes)
        _slide(
            node, conv.rows, conv.columns, strip, sums, (n, y, x, channel),
            lambda offset, inside: buffers[source].load(offset, lanes, inside),
            lambda tap: buffers[weights].load(tap * pitch(output) + channel, lanes),
            lambda value, weight, total: value * weight + total,
        )  # fmt: skip
        epilogue.finish(buffers, n, y, x, channel, sums.owned(strip, tile))

    inputs, multiply_adds = [source, weights, *epilogue.inputs], output.size * conv.weights[0].size
    return Kernel(conv_label(conv), *_shape(output, strip, lanes), output, inputs, body, multiply_adds)


def _larger(value: Expr, total: Expr) -> Expr:
    """A NaN stays, wherever in the window it was."""
    return tir.tirx.Select(value != value, value, MATH.maximum(total, value))


def pooling(node: Node, pool: Pool, choice: Choice) -> Kernel:
    (source,), output, lanes = node.sources, node.output, choice.lanes
    strip, epilogue, height = Strip(output.shape[2], choice.pixels), Epilogue(node), output.shape[1]
    scales = [table(np.concatenate(pool.scales))] if pool.scales else []
    neutral = 0 if scales else -np.inf

    def body(buffers: Buffers, block: Expr, tile: Expr, line: Expr) -> None:
        (n, y), x, channel = batch_and_row(output, line), strip.start(tile), block * lanes
        sums = Sums(strip.pixels, lanes, neutral)
        _slide(
            node, pool.rows, pool.columns, strip, sums, (n, y, x, channel),
            lambda offset, inside: buffers[source].load(offset, lanes, inside, neutral),
            lambda tap: None,
            lambda value, _, total: total + value if scales else _larger(value, total),
        )  # fmt: skip
        for factors in map(buffers.__getitem__, scales):
            for pixel in range(strip.pixels):
                sums[pixel] *= tir.splat(tir.bind(factors.read(y) * factors.read(height + x + pixel)), lanes)
        epilogue.finish(buffers, n, y, x, channel, sums.owned(strip, tile))

    return Kernel(pool_label(pool), *_shape(output, strip, lanes), output, [source, *scales, *epilogue.inputs], body)


def reduction(
    label: str, source: Value, output: Value, epilogue: Epilogue, maximum: bool = False, scale: float = 1
) -> Kernel:
    """For each image of the batch, `source` holds several of `output`'s size in a row. They become one."""
    batch, height, width, _ = output.shape
    count, distance = source.size // output.size, at(output, 1, 0, 0)

    def body(buffers: Buffers, block: Expr, x: Expr, line: Expr) -> None:
        (n, y), sums = batch_and_row(output, line), Sums(1, 4, -np.inf if maximum else 0)
        first = tir.bind(at(output, n * count, y, x) + block * 4)
        with loop(0, count) as part:
            value = buffers[source].load(first + part * distance, 4)
            sums[0] = _larger(value, sums[0]) if maximum else sums[0] + value
        result = sums[0] if scale == 1 else sums[0] * tir.splat(scale, 4)
        epilogue.finish(buffers, n, y, x, block * 4, [(result, True)])

    return Kernel(label, (1, 4), (pitch(output) // 4, width, batch * height), output, [source, *epilogue.inputs], body)


def global_pooling(node: Node, pool: GlobalPool) -> list[Kernel]:
    (source,), kernels = node.sources, []
    batch, height, width, channels = source.shape
    if height * width > _LONGEST_POOL and min(height, width) > 1:
        row = Value((batch, 1, width, channels), image=True)
        kernels.append(reduction("global pool columns", source, row, Epilogue(Node(pool, [], [row])), pool.maximum))
        source = row
    scale = 1 if pool.maximum else 1 / (height * width)
    return [*kernels, reduction("global pool", source, node.output, Epilogue(node), pool.maximum, scale)]


def elementwise(node: Node, _: Map, choice: Choice) -> Kernel:
    (source,), output, lanes, epilogue = node.sources, node.output, choice.lanes, Epilogue(node)

    def body(buffers: Buffers, block: Expr, x: Expr, line: Expr) -> None:
        n, y = batch_and_row(output, line)
        value = buffers[source].load(at(source, n, y, x) + block * lanes, lanes)
        epilogue.finish(buffers, n, y, x, block * lanes, [(value, True)])

    shape = _shape(output, Strip(output.shape[2], 1), lanes)
    return Kernel("elementwise", *shape, output, [source, *epilogue.inputs], body)
