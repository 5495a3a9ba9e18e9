"""Direct convolution: pointwise, general, grouped and first-layer, and dense layers."""

import numpy as np

from ...graph.nodes import Array, Axis, Conv, Node, Value
from ..cpu import tir
from ..cpu.conv import conv_label
from ..cpu.tir import Expr
from .channelwise import reduction
from .kernel import Buffers, Choice, Epilogue, Kernel, Strip, Sums, at, padded, pitch, rows_inside, table, within
from .language import Buffer, lane


def accumulate(sums: Sums, source: Buffer, pixels: list[tuple[Expr, Expr]], weights: Buffer, panel: Expr, depth: int,
               whole_vectors: bool = True) -> None:  # fmt: skip
    """Adds the product of `depth` channels of some pixels with a panel of depth x lanes weights.

    A pixel is an offset and the condition that it is not padding. The channels that pad a vector are never
    multiplied, as they may hold anything. With `whole_vectors` they can at least be loaded.
    """

    def add(first: Expr, channels: list[list[Expr]]) -> None:
        for number, values in enumerate(channels):
            row = weights.load(panel + (first + number) * sums.lanes, sums.lanes)
            for pixel, value in enumerate(values):
                sums[pixel] = tir.splat(value, sums.lanes) * row + sums[pixel]

    def unpacked(first: Expr, count: int) -> list[list[Expr]]:
        vectors = [source.load(offset + first, 4, inside) for offset, inside in pixels]
        return [[lane(vector, number) for vector in vectors] for number in range(count)]

    whole, rest = divmod(depth, 4)
    if whole:
        with tir.loop(0, whole) as vector:
            add(vector * 4, unpacked(vector * 4, 4))
    if rest and whole_vectors:
        add(whole * 4, unpacked(whole * 4, rest))
    elif rest:
        add(whole * 4, [[source.load(p + c, 1, inside) for p, inside in pixels] for c in range(whole * 4, depth)])


def row_width(node: Node, conv: Conv) -> int:
    """The pixels in which a work item's tile lies. To a pointwise convolution the whole image is one row."""
    _, height, width, _ = node.output.shape
    pointwise = conv.rows == conv.columns == Axis() and node.sources[0].shape[1:3] == (height, width)
    return height * width if pointwise and Epilogue(node).can_join_rows else width


class _Blocks:
    """Blocks of output channels. Each reads all the groups that its channels belong to, with zeros for the others'."""

    def __init__(self, node: Node, conv: Conv, lanes: int) -> None:
        self._conv, self._lanes, self.count = conv, lanes, pitch(node.output) // lanes
        channels, self._inputs = len(conv.weights), conv.weights.shape[3]
        self._outputs = channels // conv.groups
        self._groups = (np.minimum(np.arange(self.count * lanes), channels - 1) // self._outputs).reshape(-1, lanes)
        self._span = int(np.ptp(self._groups, axis=1).max()) + 1
        self.depth = self._span * self._inputs

    def first_group(self, block: Expr) -> Expr:
        if self._span == self._conv.groups:
            return 0
        return tir.minimum(tir.divide(block * self._lanes, self._outputs)[0], self._conv.groups - self._span)

    def first_input(self, block: Expr) -> Expr:
        return self.first_group(block) * self._inputs

    def panels(self) -> Array:
        """Blocks x taps x depth x lanes."""
        weights = padded(self._conv.weights, 0).reshape(self.count, self._lanes, -1, 1, self._inputs)
        if self._span > 1:
            firsts = np.array([self.first_group(block) for block in range(self.count)])
            own = (self._groups - firsts[:, None])[..., None] == np.arange(self._span)
            weights = np.where(own[:, :, None, :, None], weights, 0)
        return weights.reshape(self.count, self._lanes, -1, self.depth).transpose(0, 2, 3, 1)


def direct(node: Node, conv: Conv, choice: Choice, weight_type: str) -> list[Kernel]:
    """With several slices, each sums a part of the input channels, and a second kernel adds them up."""
    (source,), lanes, slices, columns = node.sources, choice.lanes, choice.slices, conv.columns
    batch, height, width, channels = node.output.shape
    strip, blocks = Strip(row_width(node, conv), choice.pixels), _Blocks(node, conv, lanes)
    rows, depth, taps = height * width // strip.width, blocks.depth // slices, conv.rows.size * columns.size
    source_width = source.shape[2] * (strip.width // width)
    weights = table(blocks.panels().reshape(blocks.count, taps, slices, depth, lanes).swapaxes(1, 2), weight_type)
    output, epilogue = node.output, Epilogue(node, conv.bias)
    if slices > 1:
        output = Value((batch * slices, height, width, channels), image=True)
        epilogue = Epilogue(Node(conv, [], [output]))

    def inside(x: Expr, pixel: int, tap: Expr) -> Expr:
        least, most = columns.position(pixel, 0), columns.position(strip.last_start + pixel, columns.size - 1)
        condition = within(columns.position(x + pixel, tap), least, most, source_width)
        return condition if condition is True else tir.bind(condition)

    def body(buffers: Buffers, block: Expr, tile: Expr, line: Expr) -> None:
        plane, y = tir.divide(line, rows)
        n, part = tir.divide(plane, slices)
        x, sums = strip.start(tile), Sums(strip.pixels, lanes)
        first = tir.bind(at(source, n, 0, 0) + blocks.first_input(block) + part * depth)
        row_taps = rows_inside(conv.rows, y, rows, source.shape[1])
        with tir.loop(*row_taps) as row_tap, tir.loop(0, columns.size) as tap:
            corner = tir.bind(first + at(source, 0, conv.rows.position(y, row_tap), columns.position(x, tap)))
            pixels = [(corner + p * columns.stride * pitch(source), inside(x, p, tap)) for p in range(strip.pixels)]
            panel = tir.bind(((block * slices + part) * taps + row_tap * columns.size + tap) * (depth * lanes))
            accumulate(sums, buffers[source], pixels, buffers[weights], panel, depth, conv.groups == 1)
        epilogue.finish(buffers, plane, y, x, block * lanes, sums.owned(strip, tile))

    label, size = conv_label(conv), (blocks.count, strip.tiles, batch * slices * rows)
    inputs, multiply_adds = [source, weights, *epilogue.inputs], node.output.size * conv.weights[0].size
    kernel = Kernel("conv", label, size, output, inputs, body, multiply_adds)
    if slices == 1:
        return [kernel]
    return [kernel, reduction(f"{label} sum", output, node.output, Epilogue(node, conv.bias))]
