"""The operations on bounded tensors that check their sizes or positions, or need a step of their own."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from .builder import BoundedBuilder, assignment, buffer_of
from .routines import Fill, Store
from .tensors import Bounded, Index, concatenate, filled, mapped, offsets, position_of, replaced, reshape
from .terms import (
    ONE,
    SIZE,
    ZERO,
    Term,
    any_of,
    apply,
    cast,
    clamp,
    constant,
    equal,
    factors,
    is_float,
    is_position,
    limits,
    maximum,
    product,
    select,
)

_UNROLLED = 8  # terms of a reduction, or pieces of a concatenation, that stay a formula
_MISMATCH = "was given tensors whose sizes do not agree."


def require_equal(builder: BoundedBuilder, sizes: Sequence[Term], others: Sequence[Term]) -> None:
    builder.forbid(any_of(~equal(a, b) for a, b in zip(sizes, others, strict=True)), _MISMATCH)


def _common_size(builder: BoundedBuilder, a: Term, b: Term) -> Term:
    if a is b or ONE in (a, b):
        return b if a is ONE else a
    builder.forbid(~(equal(a, b) | equal(a, 1) | equal(b, 1)), _MISMATCH)
    return a if a.value is not None else b if b.value is not None else select(equal(a, 1), b, a)


def broadcast(builder: BoundedBuilder, operands: Sequence[Bounded], function: Callable[..., Term]) -> Bounded:
    """`function` of one element of each operand, by NumPy's rules."""
    columns = itertools.zip_longest(*(x.sizes[::-1] for x in operands), fillvalue=ONE)
    sizes = [functools.reduce(functools.partial(_common_size, builder), column) for column in columns][::-1]

    def element(x: Bounded, index: Index) -> Term:
        axes = zip(x.sizes[::-1], sizes[::-1], index[::-1], strict=False)
        return x.at([at if own is size else select(equal(own, 1), 0, at) for own, size, at in axes][::-1])

    return Bounded(sizes, lambda index: function(*(element(x, index) for x in operands)))


def _cancelled(above: Sequence[Term], below: Sequence[Term]) -> tuple[Term, Term]:
    """Two products, without their common factors."""
    sides = [list(factors(above)), list(factors(below))]
    numbers = [math.prod(each.value for each in side if each.value is not None) for side in sides]
    top, bottom = ([each for each in side if each.value is None] for side in sides)
    for factor in list(top):
        if factor in bottom:
            top.remove(factor)
            bottom.remove(factor)
    common = math.gcd(*numbers) or 1
    return product(top) * (numbers[0] // common), product(bottom) * (numbers[1] // common)


def checked_reshape(builder: BoundedBuilder, x: Bounded, sizes: Sequence[Term]) -> Bounded:
    """One size may be -1."""
    known = [maximum(size, 0) for size in sizes if size.value != -1]
    have, want = _cancelled(x.sizes, known)
    if len(known) == len(sizes):
        wrong = ~equal(have, want) & ~equal(product(x.sizes), product(known))
    else:
        wrong = ~equal(have % want, 0)
        known.insert([size.value for size in sizes].index(-1), have / want)
    builder.forbid(wrong, "was given a shape that does not suit its tensor.")
    return reshape(x, known)


def checked_position(builder: BoundedBuilder, x: Bounded, size: Term, from_end: bool = True) -> Bounded:
    """With `from_end`, negative positions count back, and come out positive."""
    x = mapped(x, lambda element: cast(element, SIZE))
    if is_position(x.formula, size):
        return x
    if from_end:
        x = mapped(x, lambda element: select(element < 0, element + size, element))
    builder.forbid((x.formula < 0) | (x.formula >= size), "was given an index outside its tensor.", x.index)
    return x


def gather(x: Bounded, positions: Bounded, axis: int) -> Bounded:
    end = axis + positions.rank
    sizes = replaced(x.sizes, axis, *positions.sizes)
    return Bounded(sizes, lambda index: x.at([*index[:axis], positions.at(index[axis:end]), *index[end:]]))


def join(builder: BoundedBuilder, pieces: Sequence[Bounded], axis: int) -> Bounded:
    """Concatenates."""
    for piece in pieces[1:]:
        require_equal(builder, replaced(pieces[0].sizes, axis), replaced(piece.sizes, axis))
    if len(pieces) <= _UNROLLED or builder.turns:
        return concatenate(pieces, axis)
    *starts, total = offsets(pieces, axis)
    result = builder.room(replaced(pieces[0].sizes, axis, builder.scalar(total)), pieces[0].dtype)
    buffer, stores = buffer_of(result), []
    for piece, start in zip(pieces, starts, strict=True):
        position = position_of(replaced(piece.index, axis, piece.index[axis] + start), buffer.shape)
        stores.append(Store(piece.index, buffer, position, piece.formula))
    builder.run(Fill("concatenate", [buffer], stores))
    return result


def _neutral(operation: str, dtype: str) -> Term:
    low, high = (-math.inf, math.inf) if is_float(dtype) else limits(dtype)
    return constant({"add": 0, "multiply": 1, "minimum": high, "maximum": low}[operation], dtype)


def reduce(builder: BoundedBuilder, x: Bounded, axes: Sequence[int], operation: str) -> Bounded:
    """The reduced axes stay, with a size of 1."""
    sizes = [ONE if axis in axes else size for axis, size in enumerate(x.sizes)]
    lengths = [x.bounds[axis] for axis in axes]
    if set(axes).isdisjoint(x.counted) and 0 < math.prod(lengths) <= _UNROLLED:

        def element(index: Index) -> Term:
            places = (dict(zip(axes, map(constant, place), strict=True)) for place in np.ndindex(*lengths))
            terms = (x.at([place.get(axis, at) for axis, at in enumerate(index)]) for place in places)
            return functools.reduce(functools.partial(apply, operation), terms)

        return Bounded(sizes, element)
    wide = "float64" if operation == "add" and is_float(x.dtype) else x.dtype
    result = builder.room(sizes, wide)
    buffer = buffer_of(result)
    position = position_of([ZERO if axis in axes else at for axis, at in enumerate(x.index)], buffer.shape)
    start = assignment(result, filled(sizes, _neutral(operation, wide)))
    builder.run(Fill("reduce", [buffer], [start, Store(x.index, buffer, position, cast(x.formula, wide), operation)]))
    return mapped(result, lambda total: cast(total, x.dtype))


def scatter(
    builder: BoundedBuilder, x: Bounded, updates: Bounded, place: Callable[[Index], Index], combine: str | None
) -> Bounded:
    """Writes each update at `place` of its index."""
    (row, *rest), within = place(updates.index), updates.index[1:]
    if (
        rest
        and not combine
        and (tuple(rest), x.sizes[1:]) == (within, updates.sizes[1:])
        and row.free.isdisjoint(within)
    ):
        # Whole rows move, as when regions return from the levels of a pyramid. Only their numbers need to.
        numbers, unmoved = Bounded(updates.sizes[:1], lambda index: index[0]), filled(x.sizes[:1], constant(-1))
        origin = scatter(builder, unmoved, numbers, lambda index: place((*index, *within))[:1], None)

        def element(index: Index) -> Term:
            source = origin.at(index[:1])
            return select(source < 0, x.at(index), updates.at([clamp(source, 0, updates.bounds[0]), *index[1:]]))

        return Bounded(origin.sizes + x.sizes[1:], element)
    result = builder.room(x.sizes, x.dtype)
    buffer = buffer_of(result)
    change = Store(updates.index, buffer, position_of([row, *rest], buffer.shape), updates.formula, combine)
    builder.run(Fill("scatter", [buffer], [assignment(result, x), change]))
    return result
