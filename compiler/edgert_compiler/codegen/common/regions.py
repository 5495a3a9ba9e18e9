"""RoiAlign. A sample's place is worked out once, for a vector of channels at a time."""

import functools
from typing import NamedTuple

from ...bounded.routines import Align
from ...bounded.terms import constant
from . import tir
from .shares import Share
from .terms import Evaluator
from .tir import Expr, Pointer, T, tirx

_LANES = 16
_MOST_SAMPLES = 1 << 15  # along a cell's side, which is then longer than any map


class _Tap(NamedTuple):
    position: Expr
    weight: Expr


def align(routine: Align, evaluate: Evaluator, share: Share, features: Pointer, result: Pointer) -> None:
    _, height, width, channels = routine.features.shape
    _, rows, columns, _ = routine.results[0].shape
    region = routine.regions.index[0]
    fields = [routine.regions.at([region, constant(number)]) for number in range(5)]
    with evaluate.loops([region], fields, share):
        picture, top, left, tall, wide = map(evaluate, fields)
        first_row, first_cell = tirx.Cast("int32", picture) * height, evaluate(region, "int32") * (rows * columns)
        tall, wide = tir.bind(tall / float(rows)), tir.bind(wide / float(columns))
        down, across = (routine.samples or _one_to_a_pixel(side) for side in (tall, wide))
        share_of_cell = 1.0 if routine.maximum else tir.bind(1.0 / _float(tir.maximum(down * across, 1)))
        with T.serial(0, rows) as row, T.serial(0, columns) as column:
            cell = tir.bind((first_cell + row * columns + column) * channels)
            with T.serial(0, channels) as channel:
                result.store(cell + channel, T.float32(0))
            with T.serial(0, down) as y, T.serial(0, across) as x:
                vertical = _taps(top + _float(row) * tall + (_float(y) + 0.5) * tall / _float(down), height)
                level = _taps(left + _float(column) * wide + (_float(x) + 0.5) * wide / _float(across), width)
                taps = [
                    _Tap(
                        tir.bind(((first_row + a.position) * width + b.position) * channels),
                        tir.bind(a.weight * b.weight * share_of_cell),
                    )
                    for a in vertical
                    for b in level
                ]
                whole, rest = divmod(channels, _LANES)
                with T.serial(0, whole) as vector:
                    _add_sample(routine, features, taps, result, cell, vector * _LANES, _LANES, x + y < 1)
                if rest:
                    _add_sample(routine, features, taps, result, cell, whole * _LANES, rest, x + y < 1)


def _add_sample(
    routine: Align, features: Pointer, taps: list[_Tap], result: Pointer, cell: Expr, at: Expr, lanes: int, first: Expr
) -> None:
    terms = [features.load(tap.position + at, lanes) * tir.splat(tap.weight, lanes) for tap in taps]
    before = result.load(cell + at, lanes)
    if routine.maximum:  # of the weighted neighbours, as ONNX has it
        sample = tir.bind(functools.reduce(tirx.max, terms))
        result.store(cell + at, T.Select(first, sample, tirx.max(before, sample)))
    else:
        result.store(cell + at, functools.reduce(tirx.Add, terms) + before)


def _float(number: Expr) -> Expr:
    return T.float32(number) if isinstance(number, int) else tirx.Cast("float32", number)


def _within(value: Expr, highest: int) -> Expr:
    """From 0 up, which is also what NaN becomes."""
    return tir.bind(T.Select(value > 0.0, tirx.min(value, T.float32(highest)), T.float32(0)))


def _one_to_a_pixel(side: Expr) -> Expr:
    return tir.bind(tirx.Cast("int32", T.call_llvm_pure_intrin("float32", "llvm.ceil", _within(side, _MOST_SAMPLES))))


def _taps(place: Expr, size: int) -> list[_Tap]:
    """The two neighbours of a place along one axis. More than a pixel outside the map, they count for nothing."""
    place = tir.bind(place)
    present = tir.bind(T.Select(tirx.And(place >= -1.0, place <= float(size)), T.float32(1), T.float32(0)))
    inside = _within(place, size - 1)
    low = tir.bind(tirx.Cast("int32", inside))
    fraction = tir.bind(inside - _float(low))
    return [_Tap(low, (1.0 - fraction) * present), _Tap(tir.minimum(low + 1, size - 1), fraction * present)]
