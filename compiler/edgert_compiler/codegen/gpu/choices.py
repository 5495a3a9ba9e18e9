"""The ways in which a node can become OpenCL kernels, and an estimate of which is best."""

import functools
import itertools
import math
from collections.abc import Iterator

from ...graph.nodes import Axis, Conv, Map, Node, Pool
from ...quantise.summation import suits_winograd
from ...sizes import ceil_div, round_up
from ...targets.gpus import Gpu
from . import winograd
from .channelwise import readers, unrolled_taps
from .conv import row_width
from .kernel import Choice, pitch
from .prelude import WIDTHS

_MOST_PIXELS = 8
_MOST_SUMS = 128  # that tuning tries
_SHORTEST_SLICE = 64  # multiplications for each output
_ADDRESSING = 5  # registers, for pointers, indices and conditions
_LAUNCH = 1e6  # in multiply-adds: some tens of microseconds


def _divisors(number: int, most: int) -> list[int]:
    return [divisor for divisor in range(1, min(number, most) + 1) if number % divisor == 0]


def _tiles(node: Node, width: int) -> Iterator[tuple[int, int]]:
    for pixels, lanes in itertools.product(range(1, min(width, _MOST_PIXELS) + 1), WIDTHS):
        if pitch(node.output) % lanes == 0 and pixels * lanes <= _MOST_SUMS:
            yield pixels, lanes


def _slices(conv: Conv) -> list[int]:
    depth = conv.weights.shape[3]
    if conv.groups > 1 or depth % 4:
        return [1]
    return _divisors(depth // 4, max(conv.weights[0].size // _SHORTEST_SLICE, 1))


def choices(node: Node) -> list[Choice]:
    """All that are valid, with the work group left open."""
    operation = node.operation
    if isinstance(operation, Map):
        return [Choice(*tile) for tile in _tiles(node, 1)]
    if isinstance(operation, Pool) or (isinstance(operation, Conv) and operation.depthwise):
        return [Choice(*tile) for tile in _tiles(node, node.output.shape[2])]
    if not isinstance(operation, Conv):
        return [Choice()]
    found = [Choice(*tile, slices=n) for n in _slices(operation) for tile in _tiles(node, row_width(node, operation))]
    for side in winograd.SIDES if suits_winograd(operation) else ():
        found += [Choice(*tile, winograd=side) for tile in _tiles(node, winograd.tile_count(node, side))]
    return found


def _product_cost(gpu: Gpu, choice: Choice, rows: int, width: int, channels: int, depth: int) -> float:
    """Of `rows` matrix products, in multiply-adds. A float that is loaded from the cache costs as much as one."""
    pixels, lanes = choice.pixels, choice.lanes
    items = rows * ceil_div(width, pixels) * channels // lanes
    return max(items, gpu.occupancy) * (depth * (pixels * lanes + pixels + lanes) + 4 * pixels * lanes)


def cost(node: Node, choice: Choice, gpu: Gpu) -> float:
    operation, channels = node.operation, pitch(node.output) if node.output.image else 0
    if not isinstance(operation, Conv | Pool):
        return choice.lanes
    batch, height, width, _ = node.output.shape
    if isinstance(operation, Pool) or operation.depthwise:
        columns, items = operation.columns, batch * height * ceil_div(width, choice.pixels) * channels // choice.lanes
        loads = min((choice.pixels - 1) * columns.stride + columns.span, choice.pixels * columns.size) + columns.size
        return max(items, gpu.occupancy) * choice.lanes * (loads + choice.pixels * columns.size)
    depth, byte = operation.weights.shape[3], gpu.byte_cost * 4
    if choice.winograd:
        points, tiles = (choice.winograd + 2) ** 2, winograd.tile_count(node, choice.winograd)
        transforms = points * tiles * (depth + channels) * (2 * byte + 10) + 2 * _LAUNCH
        product = _product_cost(gpu, choice, points, tiles, channels, depth)
        return product + transforms + points * depth * channels * byte
    joined, slices = row_width(node, operation), choice.slices
    rows, depth = batch * height * width // joined * slices, operation.weights[0].size // slices
    adding_up = (slices > 1) * (_LAUNCH + rows * joined * channels * 2 * byte)
    return _product_cost(gpu, choice, rows, joined, channels, depth) + adding_up + operation.weights.size * byte


def _vectors(node: Node, choice: Choice) -> int:
    """The registers of the innermost loop. Mesa starts all the loads of a turn before any of its arithmetic."""
    operation, pixels = node.operation, choice.pixels
    if isinstance(operation, Pool):
        return pixels + len(readers(operation.columns, pixels))
    if isinstance(operation, Conv) and operation.depthwise:
        return pixels + len(readers(operation.columns, pixels)) + unrolled_taps(operation.columns)
    # The loops over a window, around the one over channels, keep two more registers of indices.
    windowed = isinstance(operation, Conv) and not operation.rows == operation.columns == Axis() and not choice.winograd
    return 2 * pixels + 4 + 2 * (windowed and node.sources[0].shape[3] > 4)


def fitting(node: Node, gpu: Gpu) -> list[Choice]:
    """The choices that spill no register, as far as the GPU's are known. The smallest tile is always among them."""

    def fits(choice: Choice) -> bool:
        floats = max(_vectors(node, choice), 3 * choice.pixels)  # an epilogue has an operand and a term for each sum
        addressing = _ADDRESSING + len(node.operands) // 2
        return choice.lanes == 4 and (choice.pixels == 1 or floats + addressing <= gpu.registers)

    return [choice for choice in choices(node) if not gpu.registers or fits(choice)]


def likeliest(node: Node, gpu: Gpu) -> Choice:
    usual = [each for each in fitting(node, gpu) if each.lanes <= gpu.lanes and each.pixels * each.lanes <= gpu.sums]
    return min(usual, key=lambda choice: cost(node, choice, gpu))


def work_group(size: tuple[int, ...], gpu: Gpu, most: int = 0) -> tuple[int, ...]:
    return _work_group(size, gpu, gpu.group if not most or (gpu.registers and most > gpu.group) else most)


@functools.cache
def _work_group(size: tuple[int, ...], gpu: Gpu, most: int) -> tuple[int, ...]:
    """One that leaves few work items idle, and is square enough for them to share what they load."""
    most = min(most, max(math.prod(size) * gpu.group // gpu.occupancy, gpu.wave))

    def waste(group: tuple[int, ...]) -> float:
        groups = math.prod(ceil_div(length, side) for length, side in zip(size, group, strict=True))
        occupied = groups * round_up(math.prod(group), gpu.wave)
        return occupied * (1 + 0.5 / group[0] + 0.5 / (group[1] * group[2]) + 0.01 * (group[2] > 1))

    sides = [{*_divisors(length, most), *(2**n for n in range(9) if 2**n < 2 * length)} for length in size]
    return min((group for group in itertools.product(*map(sorted, sides)) if math.prod(group) <= most), key=waste)
