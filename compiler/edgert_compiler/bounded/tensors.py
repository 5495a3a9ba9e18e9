"""A tensor as a formula for its elements. Rearranging one, or doing arithmetic on it, only makes another formula."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from .terms import ONE, ZERO, Buffer, Term, constant, load, maximum, new_index, select

type Index = tuple[Term, ...]
_FEW = 64  # elements: a tensor with more is no shape, and is not worth folding


class Bounded:
    def __init__(self, sizes: Sequence[Term], element: Callable[[Index], Term], buffer: Buffer | None = None) -> None:
        """`buffer` is given if the tensor is just that buffer's contents."""
        self.sizes, self.buffer = tuple(maximum(size, 0) for size in sizes), buffer
        self._element = functools.cache(element)
        self.index = tuple(map(new_index, self.sizes))
        self.formula = self.at(self.index)

    def at(self, index: Sequence[Term]) -> Term:
        return self._element(tuple(index))

    @property
    def dtype(self) -> str:
        return self.formula.dtype

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def bounds(self) -> tuple[int, ...]:
        return tuple(size.high for size in self.sizes)

    @property
    def counted(self) -> list[int]:
        """The axes whose sizes are only known in a run."""
        return [axis for axis, size in enumerate(self.sizes) if size.value is None]

    def elements(self) -> list[Term]:
        if self.counted:
            raise ValueError("the length of one of its lists depends on the data")
        return [self.at(list(map(constant, index))) for index in np.ndindex(self.bounds)]

    def folded(self) -> np.ndarray | None:
        """Its value, if that turns out not to depend on the data."""
        if self.counted or math.prod(self.bounds) > _FEW:
            return None
        values = [element.value for element in self.elements()]
        return None if None in values else np.array(values, self.dtype).reshape(self.bounds)


def position_of(index: Sequence[Term], sizes: Sequence[Term | int]) -> Term:
    position = ZERO
    for along, size in zip(index, sizes, strict=True):
        position = position * size + along
    return position


def index_of(position: Term, sizes: Sequence[Term]) -> Index:
    index = []
    for size in sizes[:0:-1]:
        index.append(position % size)
        position = position / size
    return (position, *index[::-1])[: len(sizes)]


def replaced[T](items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    return *items[:axis], *new, *items[axis + 1 :]


def stored(buffer: Buffer, sizes: Sequence[Term] | None = None) -> Bounded:
    sizes = list(map(constant, buffer.shape)) if sizes is None else sizes
    return Bounded(sizes, lambda index: load(buffer, position_of(index, buffer.shape)), buffer)


def filled(sizes: Sequence[Term], value: Term) -> Bounded:
    return Bounded(sizes, lambda _: value)


def from_array(array: np.ndarray) -> Bounded:
    if not array.size:
        return filled(list(map(constant, array.shape)), constant(0, str(array.dtype)))
    return stored(Buffer(array.shape, str(array.dtype), np.array(array, order="C")))


def vector(terms: Sequence[Term]) -> Bounded:
    return concatenate([filled([ONE], term) for term in terms], 0) if terms else filled([ZERO], ZERO)


def mapped(x: Bounded, function: Callable[[Term], Term]) -> Bounded:
    return Bounded(x.sizes, lambda index: function(x.at(index)))


def transpose(x: Bounded, order: Sequence[int]) -> Bounded:
    return Bounded([x.sizes[axis] for axis in order], lambda index: x.at([index[at] for at in np.argsort(order)]))


def along(x: Bounded, axis: int, size: Term, source: Callable[[Term], Term]) -> Bounded:
    """Gives one axis a new size, and takes each position on it from `source` of that position."""
    return Bounded(replaced(x.sizes, axis, size), lambda index: x.at(replaced(index, axis, source(index[axis]))))


def reshape(x: Bounded, sizes: Sequence[Term]) -> Bounded:
    """Axes that keep their sizes at either end keep their indices, and so cost no division."""
    if tuple(sizes) == x.sizes:
        return x
    old, new = ([axis for axis, size in enumerate(each) if size is not ONE] for each in (x.sizes, sizes))
    kept = {}
    for end in 0, -1:
        while old and new and x.sizes[old[end]] is sizes[new[end]]:
            kept[old.pop(end)] = new.pop(end)

    def element(index: Index) -> Term:
        position = position_of([index[axis] for axis in new], [sizes[axis] for axis in new])
        source = dict(zip(old, index_of(position, [x.sizes[axis] for axis in old]), strict=True))
        return x.at([index[kept[axis]] if axis in kept else source.get(axis, ZERO) for axis in range(x.rank)])

    return Bounded(sizes, element)


def offsets(pieces: Sequence[Bounded], axis: int) -> list[Term]:
    """Where each piece starts when they are joined, and then where the last ends."""
    return list(itertools.accumulate((piece.sizes[axis] for piece in pieces), initial=ZERO))


def concatenate(pieces: Sequence[Bounded], axis: int) -> Bounded:
    starts = offsets(pieces, axis)

    def element(index: Index, first: int = 0, end: int = len(pieces)) -> Term:
        if end - first == 1:
            return pieces[first].at(replaced(index, axis, index[axis] - starts[first]))
        middle = (first + end) // 2
        early = index[axis] < starts[middle]
        if early.value is not None:
            return element(index, first, middle) if early.value else element(index, middle, end)
        return select(early, element(index, first, middle), element(index, middle, end))

    return Bounded(replaced(pieces[0].sizes, axis, starts[-1]), element)
