"""ONNX's sequences, which exist only while compiling: as lists of tensors, or as the stack that a loop has made."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..bounded.builder import BoundedBuilder
from ..bounded.operations import checked_position, gather, join
from ..bounded.tensors import Bounded, filled, replaced, reshape, transpose
from ..bounded.terms import ONE, Term, constant
from .onnx_bounded import scalar, split
from .onnx_windows import Attributes, padded


class Stack(NamedTuple):
    """A sequence whose length depends on the data."""

    tensor: Bounded


def stacked(builder: BoundedBuilder, items: Sequence[Bounded]) -> Bounded:
    return join(builder, [reshape(item, [ONE, *item.sizes]) for item in items], 0)


def _whole(builder: BoundedBuilder, items: list[Bounded] | Stack) -> Bounded:
    return items.tensor if isinstance(items, Stack) else stacked(builder, items)


def _insert(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    items, item, position = padded(inputs, 3)
    if isinstance(items, Stack) or (position and scalar(position).value is None):
        raise ValueError("the place of the new item depends on the data")
    at = scalar(position).value if position else len(items)
    return [*items[:at], item, *items[at:]]


def _at(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    items, position = inputs[0], scalar(inputs[1])
    if isinstance(items, list) and position.value is not None:
        return items[position.value]
    whole = _whole(builder, items)
    return gather(whole, checked_position(builder, filled([], position), whole.sizes[0]), 0)


def _length(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    return filled([], inputs[0].tensor.sizes[0] if isinstance(inputs[0], Stack) else constant(len(inputs[0])))


def _concat(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    items, new_axis = inputs[0], attributes.get("new_axis", 0)
    if isinstance(items, list) and not new_axis:
        return join(builder, items, range(items[0].rank)[attributes["axis"]])
    whole = _whole(builder, items)
    axis, rest = range(whole.rank - 1 + new_axis)[attributes["axis"]], list(range(1, whole.rank))
    whole = transpose(whole, [*rest[:axis], 0, *rest[axis:]])
    if new_axis:
        return whole
    return reshape(whole, [*whole.sizes[:axis], whole.sizes[axis] * whole.sizes[axis + 1], *whole.sizes[axis + 2 :]])


def _split(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Any:
    x, given = padded(inputs, 2)
    axis = range(x.rank)[attributes.get("axis", 0)]
    if given and given.rank:
        return split(builder, x, axis, given.elements())
    whole, each = x.sizes[axis].value, scalar(given).value if given else 1
    if whole is None or each is None:
        raise ValueError("the number of its parts depends on the data")
    sizes: list[Term] = [constant(size) for size in np.diff([*range(0, whole, each), whole])]
    parts = split(builder, x, axis, sizes)
    keeps = given or attributes.get("keepdims", 1)
    return parts if keeps else [reshape(part, replaced(part.sizes, axis)) for part in parts]


SEQUENCES: dict[str, Callable[[BoundedBuilder, list[Any], Attributes], Any]] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": _at,
    "SequenceConstruct": lambda builder, inputs, attributes: inputs,
    "SequenceEmpty": lambda builder, inputs, attributes: [],
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
