"""Top-k and non-maximum suppression. Both take values from a heap, so they sort no more than they use."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...bounded.routines import Rank, Suppress
from ...bounded.terms import constant
from ...graph.nodes import Value
from ...sizes import round_up
from . import tir
from .terms import Evaluator, memory_type
from .tir import Expr, Pointer, T, tirx

_LANES = 8  # kept boxes that a candidate is compared with at once
_FIELDS = 5  # of a kept box: its corners and its area


def workspace(routine: Rank | Suppress) -> list[Value]:
    """A heap's values and their numbers, and for suppression the boxes that a class has kept."""
    values = routine.values if isinstance(routine, Rank) else routine.scores
    heap = [Value((values.bounds[-1] + 1,), dtype) for dtype in (memory_type(values.dtype), "int32")]
    return heap if isinstance(routine, Rank) else [*heap, Value((round_up(routine.most.high + 1, _LANES), _FIELDS))]


class _Heap:
    """Its top is the best value, and of equal ones that with the lowest number."""

    def __init__(self, values: Pointer, numbers: Pointer, largest: bool = True) -> None:
        self._values, self._numbers, self._better = values, numbers, tirx.GT if largest else tirx.LT
        self._size = tir.Registers(1, "int32", [T.int32(0)])

    def append(self, value: Expr, number: Expr) -> None:
        self._put(self._size[0], value, number)
        self._size[0] += 1

    @contextmanager
    def in_order(self, wanted: Expr) -> Iterator[Expr]:
        """Gives the best number, and then the next, for as long as `wanted` holds."""
        parents = tir.bind(self._size[0] >> 1)
        with T.serial(0, parents) as turn:
            self._sink(parents - 1 - turn, *self._get(parents - 1 - turn))
        with T.While(tirx.And(self._size[0] > 0, wanted)):
            best = self._numbers.load(0)
            self._size[0] -= 1
            self._sink(T.int32(0), *self._get(self._size[0]))
            yield best

    def _get(self, place: Expr) -> tuple[Expr, Expr]:
        return self._values.load(place), self._numbers.load(place)

    def _put(self, place: Expr, value: Expr, number: Expr) -> None:
        self._values.store(place, value)
        self._numbers.store(place, number)

    def _before(self, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        return tirx.Or(self._better(a[0], b[0]), tirx.And(tirx.EQ(a[0], b[0]), a[1] < b[1]))

    def _sink(self, start: Expr, *entry: Expr) -> None:
        size = tir.bind(self._size[0])
        state = tir.Registers(2, "int32", [start, 2 * start + 1])  # the hole, and its first child
        with T.While(state[1] < size):
            left, right = tir.bind(state[1]), tir.bind(tir.minimum(state[1] + 1, size - 1))
            child = tir.bind(T.Select(self._before(self._get(right), self._get(left)), right, left))
            best, state[1] = self._get(child), size
            with tir.when(self._before(best, entry)):
                self._put(state[0], *best)
                state[0], state[1] = child, 2 * child + 1
        self._put(state[0], *entry)


def rank(routine: Rank, evaluate: Evaluator, result: Pointer, values: Pointer, numbers: Pointer) -> None:
    (row, column), formula = routine.values.index, routine.values.formula
    with evaluate.loops([row], [formula, routine.taken]):
        heap, taken = _Heap(values, numbers, routine.largest), tir.Registers(1, "int32", [T.int32(0)])
        with evaluate.loops([column], [formula]):
            heap.append(evaluate(formula, values.dtype), evaluate(column, "int32"))
        start = tir.bind(evaluate(row, "int32") * routine.taken.high)
        with heap.in_order(taken[0] < evaluate(routine.taken, "int32")) as number:
            result.store(start + taken[0], tirx.Cast("int64", number))
            taken[0] += 1


def suppress(
    routine: Suppress,
    evaluate: Evaluator,
    results: Sequence[Pointer],
    values: Pointer,
    numbers: Pointer,
    boxes: Pointer,
) -> None:
    (picture, kind, box), score = routine.scores.index, routine.scores.formula
    corners = [routine.corners.at([picture, box, constant(side)]) for side in range(4)]
    total = tir.Registers(1, "int32", [T.int32(0)])
    with evaluate.loops([picture, kind], [score, routine.most, routine.overlap, *corners]):
        heap, kept = _Heap(values, numbers), tir.Registers(1, "int32", [T.int32(0)])
        with evaluate.loops([box], [score]):
            value = evaluate(score)
            with tir.when(routine.threshold is None or value > evaluate(routine.threshold)):
                heap.append(value, evaluate(box, "int32"))
        with heap.in_order(kept[0] < evaluate(routine.most, "int32")) as number, evaluate.scope([box], [number]):
            fields = [evaluate(corner) for corner in corners]
            fields.append(tir.bind((fields[2] - fields[0]) * (fields[3] - fields[1])))
            with tir.when(tirx.Not(_largest_overlap(boxes, kept[0], fields) > evaluate(routine.overlap))):
                _keep(boxes, tir.bind(kept[0]), fields)
                for column, position in zip(results[1:], (picture, kind, box), strict=True):
                    column.store(total[0], evaluate(position))
                kept[0] += 1
                total[0] += 1
    results[0].store(0, tirx.Cast("int64", total[0]))


def _keep(boxes: Pointer, number: Expr, fields: Sequence[Expr]) -> None:
    """Boxes lie in blocks with a vector for each field. The rest of a block is empty boxes, which overlap nothing."""
    block, lane = tir.divide(number, _LANES)
    for field, value in enumerate(fields):
        start = (block * _FIELDS + field) * _LANES
        with tir.when(lane < 1):
            boxes.store(start, tir.splat(0, _LANES))
        boxes.store(start + lane, value)


def _largest_overlap(boxes: Pointer, count: Expr, fields: Sequence[Expr]) -> Expr:
    """Intersection over union."""
    zero, ours = tir.splat(0, _LANES), [tir.bind(tir.splat(field, _LANES)) for field in fields]
    largest = tir.Registers(1, tir.vector_type(_LANES), [zero])
    with T.serial(0, tir.divide(count + (_LANES - 1), _LANES)[0]) as block:
        theirs = [boxes.load((block * _FIELDS + field) * _LANES, _LANES) for field in range(_FIELDS)]
        sides = (tirx.min(ours[n + 2], theirs[n + 2]) - tirx.max(ours[n], theirs[n]) for n in (0, 1))
        common = tir.bind(tirx.Mul(*(tirx.max(side, zero) for side in sides)))
        overlap = tir.bind(common / (ours[4] + theirs[4] - common))
        largest[0] = T.Select(overlap > largest[0], overlap, largest[0])  # which passes over the NaN of 0 / 0
    lanes = tir.bind(largest[0])
    return functools.reduce(tirx.max, (tirx.Shuffle([lanes], [lane]) for lane in range(_LANES)))
