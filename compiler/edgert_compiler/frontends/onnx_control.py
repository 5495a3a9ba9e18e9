"""If and Loop. A program is a flat list of steps, so a choice computes both branches, and a loop becomes an axis."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import onnx

from ..bounded.builder import BoundedBuilder
from ..bounded.operations import join, require_equal
from ..bounded.tensors import Bounded, Index, filled, reshape
from ..bounded.terms import TRUE, ZERO, Term, constant, maximum, new_index, select, substitute
from .onnx_bounded import scalar
from .onnx_graph import reads
from .onnx_sequences import Stack, stacked

_MOST_UNROLLED = 1024  # turns
_UNSUPPORTED = "its number of turns depends on the data, and {}"


class Walk(Protocol):
    bounded: BoundedBuilder

    def body(self, graph: onnx.GraphProto, inputs: Sequence[Any] = ()) -> list[Any]: ...

    def tensor(self, value: Any) -> Any: ...


def choose(walk: Walk, condition: Any, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto) -> list[Any]:
    test = scalar(walk.tensor(condition))
    if test.value is not None:
        return walk.body(then_branch if test.value else else_branch)
    results = []
    for taken, branch in (test, then_branch), (~test, else_branch):
        with walk.bounded.inside(taken):
            results.append(list(map(walk.tensor, walk.body(branch))))
    return [_either(test, a, b) for a, b in zip(*results, strict=True)]


def _either(test: Term, a: Bounded, b: Bounded) -> Bounded:
    a, b = (filled([ZERO, *y.sizes[1:]], x.formula) if x.sizes == (ZERO,) else x for x, y in ((a, b), (b, a)))
    if a.rank != b.rank:
        raise ValueError("the rank of its result would depend on the data")
    sizes = [select(test, *pair) for pair in zip(a.sizes, b.sizes, strict=True)]
    if ZERO in (*a.sizes, *b.sizes):
        return Bounded(sizes, (b if ZERO in a.sizes else a).at)
    return Bounded(sizes, lambda index: select(test, a.at(index), b.at(index)))


def repeat(walk: Walk, inputs: Sequence[Any], body: onnx.GraphProto) -> list[Any]:
    turns, condition, *state = inputs
    count = None if turns is None else maximum(scalar(walk.tensor(turns)), 0)
    going = TRUE if condition is None else scalar(walk.tensor(condition))
    if going.value is not None and (count is None or count.value is not None):
        return _unrolled(walk, body, count.value if count else None, going, state, stops=condition is not None)
    if count is None:
        raise ValueError(_UNSUPPORTED.format("it has no limit"))
    (count,) = walk.bounded.limited([select(going, count, 0)], "int64")
    return _as_an_axis(walk, body, count, state)


def _unrolled(
    walk: Walk, body: onnx.GraphProto, count: int | None, going: Term, state: list[Any], stops: bool
) -> list[Any]:
    scans: list[list[Any]] = []
    while going.value and len(scans) != count:
        if len(scans) == _MOST_UNROLLED:
            raise ValueError(f"it makes more than {_MOST_UNROLLED} turns")
        condition, *results = walk.body(body, [np.array(len(scans)), np.array(True), *state])
        going, state = scalar(walk.tensor(condition)) if stops else TRUE, results[: len(state)]
        scans.append(results[len(state) :])
        if going.value is None and len(scans) != count:
            raise ValueError(_UNSUPPORTED.format("it decides in each turn whether to go on"))
    return [*state, *(stacked(walk.bounded, list(map(walk.tensor, each))) for each in zip(*scans, strict=True))]


def _as_an_axis(walk: Walk, body: onnx.GraphProto, count: Term, state: list[Any]) -> list[Any]:
    """For a loop whose turns are independent: each only adds to the end of a tensor or a sequence."""
    builder, turn = walk.bounded, new_index(count)
    if not all(_only_grows(body, given.name, made.name) for given, made in zip(body.input[2:], body.output[1:])):
        raise ValueError(_UNSUPPORTED.format("a turn uses the results of the one before"))
    nothing: list[Any] = [[] if isinstance(each, list) else filled([ZERO], ZERO) for each in state]
    with builder.inside(turn=turn):
        condition, *results = walk.body(body, [filled([], turn), np.array(True), *nothing])
        if scalar(walk.tensor(condition)) is not TRUE:
            raise ValueError(_UNSUPPORTED.format("it decides in each turn whether to go on"))
        pieces = [walk.tensor(each[0] if isinstance(each, list) else each) for each in results]
        piles = [_over_turns(builder, piece, turn) for piece in pieces]
    for number, start in enumerate(state):
        pile = piles[number]
        if isinstance(start, list):
            piles[number] = Stack(join(builder, [stacked(builder, start), pile], 0) if start else pile)
        else:
            pile, first = reshape(pile, [count * pile.sizes[1], *pile.sizes[2:]]), walk.tensor(start)
            piles[number] = pile if ZERO in first.sizes else join(builder, [first, pile], 0)
    return piles


def _only_grows(body: onnx.GraphProto, given: str, made: str) -> bool:
    readers = [node for node in body.node if given in reads(node)]
    if len(readers) != 1 or readers[0].output != [made] or any(made in reads(node) for node in body.node):
        return False
    (node,) = readers
    appends = node.op_type == "Concat" and node.attribute[0].i == 0
    return given not in node.input[1:] and (appends or (node.op_type == "SequenceInsert" and len(node.input) == 2))


def _over_turns(builder: BoundedBuilder, piece: Bounded, turn: Term) -> Any:
    """All turns' pieces have one shape. Where that is not evident, it must be that of their bounds."""
    sizes = [constant(size.high) if turn in size.free else size for size in piece.sizes]
    require_equal(builder, sizes, piece.sizes)

    def element(index: Index) -> Term:
        return substitute(piece.at(index[1:]), turn, index[0])

    return Bounded([turn.detail, *sizes], element)
