"""Stages that mix a pixel's channels with no stored weights: reductions, and products of two images."""

from dataclasses import replace

import numpy as np

from ...graph.nodes import Array, Axis, Node, Reduce
from ...targets.cpus import Target
from ..common import tir
from ..common.tir import Registers
from .arithmetic import Float
from .product import Prefetcher, ProductTile, product_cost
from .stage import Frame, Pass, Stage, Tile
from .tiling import each_pixel_block, each_tile, row_runs


class Reducing(Stage):
    tile = Tile(4, 1)  # several pixels at once, as each is one chain of additions

    def __init__(self, node: Node, reduce: Reduce, target: Target) -> None:
        super().__init__(node, target)
        self._maximum, self._depth = reduce.maximum, node.sources[0].shape[3]
        self.label = "channel max" if reduce.maximum else "channel sum"

    def cost(self) -> float:
        return self.height * self.width * (1.5 * self._depth / self.lanes + 10)

    def emit(self, frame: Frame) -> None:
        source, lanes = frame.sources[0], self.lanes
        combine, start = (self.math.maximum, -np.inf) if self._maximum else (self.math.add, 0)
        with tir.loop(frame.start, frame.stop) as y:
            row, output, nothing = source.at(y), self.cursor(frame, y), tir.bind(tir.splat(start, lanes))
            for x, count in each_pixel_block(self.width, self.tile.pixels):
                totals, pixels = Registers(count, tir.vector_type(lanes), [nothing] * count), row + x * source.pixel
                for channel, real in each_pixel_block(self._depth, lanes):
                    for pixel in range(count):
                        value = (pixels + channel).load(pixel * source.pixel, lanes)
                        value = tir.permute([(value if lane < real else nothing, lane) for lane in range(lanes)])
                        totals[pixel] = combine(value, totals[pixel])
                results = [tir.bind(totals[pixel]) for pixel in range(count)]
                for bit in range(lanes.bit_length() - 1):
                    others = [tir.permute([(each, lane ^ 1 << bit) for lane in range(lanes)]) for each in results]
                    results = [tir.bind(combine(*pair)) for pair in zip(results, others, strict=True)]
                output.moved(x).finish([(pixel, 0, result) for pixel, result in enumerate(results)])


class Multiplying(Stage):
    """Each row of the second source is a matrix. A chunk of its columns is packed as a panel in the workspace."""

    label = "matmul"

    def __init__(self, node: Node, target: Target, tile: Tile) -> None:
        super().__init__(node, target)
        self.tile, self.chunk, self._depth = tile, tile.vectors, node.sources[0].shape[3]
        self.arithmetic, self.multiply_adds = Float(target), node.output.size * self._depth
        self._panel_size = self._depth * self.chunk * self.lanes
        self.workspace_size = self.height * self._panel_size

    def cost(self) -> float:
        products = product_cost(self.arithmetic, (self.tile.pixels, self.chunk), self.width, self.vectors, self._depth)
        return self.height * (products + 2 * self._depth * self.vectors)

    def pack(self, first: int, vectors: int) -> list[Array]:
        return [np.array([first * self.lanes])]

    def passes(self) -> list[Pass]:
        return [("pack", self._pack_panels), ("", self.emit)]

    def _pack_panels(self, frame: Frame) -> None:
        matrices, width = frame.sources[1], frame.vectors * self.lanes
        matrices = replace(matrices, base=matrices.base + self.own_weights(frame).load().astype("int32"))
        with tir.loop(frame.start, frame.stop) as y:
            matrix, panel = matrices.at(y), frame.workspace + (y - frame.start) * self._panel_size
            with tir.loop(0, self._depth) as channel:
                for lane in range(0, width, self.lanes):
                    panel.store(channel * width + lane, matrix.load(channel * matrices.pixel + lane, self.lanes))

    def emit(self, frame: Frame) -> None:
        source, ahead = frame.sources[0], Prefetcher(frame.workspace, 0, 1)
        with tir.loop(frame.start, frame.stop) as y:
            row, output = source.at(y), self.cursor(frame, y)
            panel, zeros = frame.workspace + (y - frame.start) * self._panel_size, [tir.splat(0, self.lanes)]
            for run, x in each_tile(row_runs(self.width, self.tile.pixels, Axis(), self.width)):
                sums = ProductTile(self.arithmetic, frame.core, [zeros * frame.vectors] * run.pixels)
                offsets = {pixel: pixel * source.pixel for pixel in range(run.pixels)}
                sums.accumulate(row + x * source.pixel, offsets, panel, self._depth, ahead)
                output.moved(x).finish(sums.results())
