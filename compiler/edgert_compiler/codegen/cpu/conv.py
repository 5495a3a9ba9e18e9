"""Direct convolution: pointwise, general, grouped and first-layer, and dense layers."""

import itertools
from dataclasses import replace

import numpy as np

from ...graph.nodes import Array, Conv, Node
from ...targets.cpus import Target
from . import tir
from .arithmetic import arithmetic_for
from .product import Prefetcher, Sums, product_cost
from .stage import Frame, Rows, Stage, Tile, ceil_div
from .tiling import Run, each_tile, even_parts, row_runs
from .tir import Expr, Pointer


def conv_label(conv: Conv) -> str:
    kind = "depthwise" if conv.depthwise else "conv"
    stride = f"/{conv.rows.stride}" if conv.rows.stride > 1 else ""
    return f"{kind} {conv.rows.size}x{conv.columns.size}{stride}"


class DirectConv(Stage):
    """A chunk's weights are a header, then panels of rows x columns x steps x channels.

    Here there is one panel, and the header is the chunk's first input channel and its bias.
    """

    _panels = 1

    def __init__(self, node: Node, conv: Conv, target: Target, tile: Tile) -> None:
        super().__init__(node, target)
        self._conv, self._pixels = conv, tile.pixels
        self.arithmetic = arithmetic_for(node.sources[0].dtype, str(conv.weights.dtype), target)
        self.chunk, self.rows = tile.vectors, conv.rows
        self.label = conv_label(conv) + {"int16": " int8", "float16": " fp16"}.get(str(conv.weights.dtype), "")
        self.multiply_adds = node.output.size * conv.weights[0].size
        # A chunk reads all the groups that its channels belong to, with zeros where a channel's group is another.
        self._group_inputs, self._group_outputs = conv.weights.shape[3], self.channels // conv.groups
        starts = np.arange(0, self.channels, self.chunk * self.lanes)
        ends = np.minimum(starts + self.chunk * self.lanes, self.channels) - 1
        self._depth = int((ends // self._group_outputs - starts // self._group_outputs + 1).max()) * self._group_inputs
        self._steps = ceil_div(self._depth, self.arithmetic.channels_per_step)
        self._taps = conv.rows.size * conv.columns.size

    def cost(self) -> float:
        tile, steps = (self._pixels, self.chunk), self._panels * self._taps * self._steps
        return self.height * product_cost(self.arithmetic, tile, self.width, self.vectors, steps)

    def weight_count(self) -> int:
        return self.arithmetic.step_words(self.vectors) * self._panels * self._taps * self._steps

    def pack(self, first: int, vectors: int) -> list[Array]:
        start, panel = self._panel(first, vectors)
        return [np.full(self.lanes, start), self.lanes_of(self._conv.bias, first, vectors), self.arithmetic.pack(panel)]

    def _panel(self, first: int, vectors: int) -> tuple[int, Array]:
        """The first input channel that a chunk reads, and its weights as taps x input x output channels."""
        conv, width = self._conv, vectors * self.lanes
        weights = self.lanes_of(conv.weights, first, vectors).reshape(width, self._taps, -1).transpose(1, 2, 0)
        groups = np.minimum(first * self.lanes + np.arange(width), self.channels - 1) // self._group_outputs
        start = min(groups[0] * self._group_inputs, conv.groups * self._group_inputs - self._depth)
        panel = np.zeros((self._taps, self._steps * self.arithmetic.channels_per_step, width), np.float32)
        for group in np.unique(groups):
            offset, channels = group * self._group_inputs - start, slice(*np.searchsorted(groups, [group, group + 1]))
            panel[:, offset : offset + self._group_inputs, channels] = weights[..., channels]
        return start, panel

    def _header_size(self, vectors: int) -> int:
        return (1 + vectors) * self.lanes

    def _source(self, frame: Frame) -> Rows:
        """With one element for each step."""
        source = frame.sources[0]
        if self._conv.groups == 1:
            return source
        return replace(source, base=source.base + self.own_weights(frame).load().astype("int32"))

    def _biases(self, frame: Frame, y: Expr, run: Run) -> list[Pointer]:
        """For each pixel of a tile."""
        return [self.own_weights(frame) + self.lanes] * run.pixels

    def emit(self, frame: Frame) -> None:
        columns, source, lanes = self._conv.columns, self._source(frame), self.lanes
        panels, words = (
            self.own_weights(frame) + self._header_size(frame.vectors),
            self.arithmetic.step_words(frame.vectors),
        )
        tiles = frame.usual_rows * len(even_parts(self.width, self._pixels))
        ahead = Prefetcher(frame.weights + frame.next_weights, words * (tiles > 1), tiles)
        with tir.loop(frame.start, frame.stop) as y:
            row = self.cursor(frame, y)
            for run, x in each_tile(row_runs(self.width, self._pixels, columns, self.node.sources[0].shape[2])):
                tile = row.moved(x)
                tile.prefetch(run.pixels, frame.vectors)
                biases = [
                    [bias.load(v * lanes, lanes) for v in range(frame.vectors)] for bias in self._biases(frame, y, run)
                ]
                sums = Sums(self.arithmetic, frame.core, biases)
                with tir.loop(0, self._panels) as panel:
                    for tap, source_y in self.source_rows(y, unrolled=self.rows.size == 1):
                        pixels = replace(source, base=source.at(source_y) + x * (columns.stride * source.pixel))
                        weights = panels + (panel * self.rows.size + tap) * (columns.size * self._steps * words)
                        self._add_row(sums, run, pixels, weights, self._steps * words, ahead)
                tile.finish(sums.results())

    def _add_row(self, sums: Sums, run: Run, pixels: Rows, panel: Pointer, tap_words: int, ahead: Prefetcher) -> None:
        """One row of the window. Neighbouring taps that see the same pixels share a loop."""
        columns, pitch = self._conv.columns, pixels.pixel
        for inside, alike in itertools.groupby(range(columns.size), run.inside.__getitem__):
            taps = list(alike)
            if not inside:
                continue
            offsets = {pixel: columns.position(pixel, taps[0]) * pitch for pixel in inside}
            merged = len(taps) if columns.dilation * pitch == self._steps else 1
            with tir.loop(0, len(taps) // merged) as tap:
                source, weights = pixels.base + tap * (columns.dilation * pitch), panel + (taps[0] + tap) * tap_words
                sums.accumulate(source, offsets, weights, merged * self._steps, ahead)
