"""ONNX's operators on bounded tensors. Shapes are tensors like any other, so arithmetic on counts needs no rules."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ..bounded import operations, selection, terms
from ..bounded.builder import BoundedBuilder
from ..bounded.operations import broadcast, checked_position, checked_reshape, gather, join, require_equal
from ..bounded.tensors import Bounded, Index, along, filled, mapped, replaced, reshape, transpose, vector
from ..bounded.terms import (
    ONE,
    SIZE,
    ZERO,
    Term,
    apply,
    cast,
    clamp,
    constant,
    equal,
    maximum,
    minimum,
    product,
    select,
)
from .onnx_bounded_resize import resize
from .onnx_windows import Attributes, padded

BoundedConverter = Callable[[BoundedBuilder, list[Any], Attributes], Bounded | Sequence[Bounded]]
OUTPUTS = "edgert.outputs"  # an attribute that every converter is given: how many outputs the node has


def scalar(x: Bounded) -> Term:
    (only,) = x.elements()
    return only


def _listed(x: Bounded | None) -> list[Term]:
    return [cast(element, SIZE) for element in x.elements()] if x else []


def _known(x: Bounded | None, rank: int | None = None) -> list[Any]:
    """With `rank`, they are axes."""
    values = [element.value for element in _listed(x)]
    if None in values:
        raise ValueError("its axes or steps depend on the data")
    return [range(rank)[value] for value in values] if rank is not None else values


def _axis(x: Bounded, attributes: Attributes, default: int = 0) -> int:
    return range(x.rank)[attributes.get("axis", default)]


def _sizes(builder: BoundedBuilder, sizes: Sequence[Term]) -> list[Term]:
    builder.forbid(terms.any_of(size < 0 for size in sizes), "was given a size below zero.")
    return [maximum(size, 0) for size in sizes]


def _pointwise(function: Callable[..., Term]) -> BoundedConverter:
    return lambda builder, inputs, attributes: broadcast(builder, inputs, function)


def _folding(function: Callable[[Term, Term], Term]) -> BoundedConverter:
    return _pointwise(lambda *operands: functools.reduce(function, operands))


def _division(operation: Callable[[Term, Term, Attributes], Term]) -> BoundedConverter:
    def convert(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
        if not terms.is_float(inputs[1].dtype):
            builder.forbid(equal(inputs[1].formula, 0), "was asked to divide an integer by zero.", inputs[1].index)
        return broadcast(builder, inputs, lambda a, b: operation(a, b, attributes))

    return convert


def _modulo(a: Term, b: Term, attributes: Attributes) -> Term:
    if terms.is_float(a.dtype):
        raise ValueError("its operands are floats")
    rest = a % b
    return rest if attributes.get("fmod") else select(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)


def _clip(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    x, low, high = padded(inputs, 3)
    x = broadcast(builder, [x, low], maximum) if low else x
    return broadcast(builder, [x, high], minimum) if high else x


def _cast(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    dtype = inputs[1].dtype if inputs[1:] else str(helper.tensor_dtype_to_np_dtype(attributes["to"]))
    return inputs[0] if inputs[0].dtype == dtype else mapped(inputs[0], lambda element: cast(element, dtype))


def _reduction(operation: str, mean: bool = False) -> BoundedConverter:
    def convert(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
        x, given = padded(inputs, 2)
        axes = _known(given, x.rank) or ([] if attributes.get("noop_with_empty_axes") else range(x.rank))
        result = operations.reduce(builder, x, axes, operation)
        if mean:
            result = mapped(result, lambda total: total / cast(product(x.sizes[axis] for axis in axes), x.dtype))
        kept = [size for axis, size in enumerate(x.sizes) if axis not in axes]
        return result if attributes.get("keepdims", 1) else reshape(result, kept)

    return convert


def _softmax(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    axes = [_axis(inputs[0], attributes, -1)]
    largest = operations.reduce(builder, inputs[0], axes, "maximum")
    powers = builder.store(broadcast(builder, [inputs[0], largest], lambda x, most: apply("exp", x - most)), "softmax")
    return broadcast(builder, [powers, operations.reduce(builder, powers, axes, "add")], operator.truediv)


def _shape(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    return vector(inputs[0].sizes[attributes.get("start", 0) : attributes.get("end")])


def _reshape(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    x, wanted = inputs[0], _listed(inputs[1])
    copying = not attributes.get("allowzero")
    return checked_reshape(builder, x, [x.sizes[n] if copying and s is ZERO else s for n, s in enumerate(wanted)])


def _flatten(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    sizes, axis = inputs[0].sizes, attributes.get("axis", 1)
    return reshape(inputs[0], [product(sizes[:axis]), product(sizes[axis:])])


def _squeeze(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    x, given = padded(inputs, 2)
    if not given and x.counted:
        raise ValueError("it names no axes, so its rank would depend on the data")
    axes = _known(given, x.rank) or [axis for axis, size in enumerate(x.sizes) if size is ONE]
    require_equal(builder, [x.sizes[axis] for axis in axes], [ONE] * len(axes))
    single = Bounded([ONE if axis in axes else size for axis, size in enumerate(x.sizes)], x.at)
    return reshape(single, [size for axis, size in enumerate(x.sizes) if axis not in axes])


def _unsqueeze(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    sizes = list(inputs[0].sizes)
    for axis in sorted(_known(inputs[1], len(sizes) + len(_known(inputs[1])))):
        sizes.insert(axis, ONE)
    return reshape(inputs[0], sizes)


def _concat(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    pieces = [piece for piece in inputs if piece.sizes != (ZERO,)] or inputs  # PyTorch's empty tensor fits any rank
    return join(builder, pieces, _axis(pieces[0], attributes))


def _stepped(x: Bounded, axis: int, start: Term, size: Term, step: int = 1) -> Bounded:
    return x if (start, size, step) == (ZERO, x.sizes[axis], 1) else along(x, axis, size, lambda at: at * step + start)


def _slice(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    x, starts, ends, axes, steps = padded(inputs, 5)
    count = len(_listed(starts))
    axes, steps = _known(axes, x.rank) or range(count), _known(steps) or [1] * count
    for axis, step, *span in zip(axes, steps, _listed(starts), _listed(ends), strict=True):
        size = x.sizes[axis]
        start, end = (select(each < 0, each + size, each) for each in span)
        if step > 0:
            start, end = clamp(start, 0, size), clamp(end, 0, size)
        else:
            start, end = clamp(start, 0, size - 1), clamp(end, -1, size - 1)
        length = maximum(end - start if step > 0 else start - end, 0)
        x = _stepped(x, axis, start, (length + (abs(step) - 1)) / abs(step), step)
    return x


def split(builder: BoundedBuilder, x: Bounded, axis: int, sizes: Sequence[Term]) -> list[Bounded]:
    start, parts = ZERO, []
    for size in _sizes(builder, [cast(size, SIZE) for size in sizes]):
        parts.append(_stepped(x, axis, start, size))
        start += size
    require_equal(builder, [start], [x.sizes[axis]])
    return parts


def _split(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> list[Bounded]:
    (x, given), axis, count = padded(inputs, 2), _axis(inputs[0], attributes), attributes[OUTPUTS]
    even = (x.sizes[axis] + (count - 1)) / count
    return split(builder, x, axis, _listed(given) or [clamp(x.sizes[axis] - even * n, 0, even) for n in range(count)])


def _pad(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    x, pads, value, axes = padded(inputs, 4)
    if attributes.get("mode", "constant") != "constant":
        raise ValueError("on a counted tensor it can only pad with a constant")
    widths, filler = _listed(pads), scalar(value) if value else constant(0, x.dtype)

    def widened(x: Bounded, axis: int, before: Term, after: Term) -> Bounded:
        def element(index: Index) -> Term:
            at = index[axis] - before
            return select((at >= 0) & (at < x.sizes[axis]), x.at(replaced(index, axis, at)), filler)

        return Bounded(replaced(x.sizes, axis, *_sizes(builder, [x.sizes[axis] + before + after])), element)

    for axis, before, after in zip(_known(axes, x.rank) or range(x.rank), widths, widths[len(widths) // 2 :]):
        x = x if before is after is ZERO else widened(x, axis, before, after)
    return x


def _expand(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    return broadcast(builder, [inputs[0], filled(_sizes(builder, _listed(inputs[1])), ZERO)], lambda x, _: x)


def _tile(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    x, repeats = inputs[0], _sizes(builder, _listed(inputs[1]))
    sizes = [size * times for size, times in zip(x.sizes, repeats, strict=True)]
    return Bounded(sizes, lambda index: x.at([at % size for at, size in zip(index, x.sizes, strict=True)]))


def _constant_of_shape(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    value = numpy_helper.to_array(attributes["value"]) if "value" in attributes else np.zeros(1, np.float32)
    return filled(_sizes(builder, _listed(inputs[0])), constant(value.item(), str(value.dtype)))


def _range(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    start, limit, step = map(scalar, inputs)
    builder.forbid(equal(step, 0), "was given a step of zero.")
    if terms.is_float(start.dtype):
        length = cast(apply("ceil", (limit - start) / step), SIZE)
    else:
        first, last, stride = (cast(each, SIZE) for each in (start, limit, step))
        length = (last - first + select(stride > 0, stride - 1, stride + 1)) / stride
    return Bounded([maximum(length, 0)], lambda index: cast(index[0], start.dtype) * step + start)


def _gather(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    (x, indices), axis = inputs, _axis(inputs[0], attributes)
    return gather(x, checked_position(builder, indices, x.sizes[axis]), axis)


def _element_places(builder: BoundedBuilder, x: Bounded, indices: Bounded, axis: int) -> Callable[[Index], Index]:
    larger = (
        ours > theirs for ours, theirs in zip(replaced(indices.sizes, axis), replaced(x.sizes, axis), strict=True)
    )
    builder.forbid(terms.any_of(larger), "was given indices that are larger than its data.")
    positions = checked_position(builder, indices, x.sizes[axis])
    return lambda index: replaced(index, axis, positions.at(index))


def _gather_elements(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    x, indices = inputs
    place = _element_places(builder, x, indices, _axis(x, attributes))
    return Bounded(indices.sizes, lambda index: x.at(place(index)))


def _listed_places(
    builder: BoundedBuilder, x: Bounded, indices: Bounded, batched: int = 0
) -> tuple[list[Term], Callable[[Index], Index]]:
    """For GatherND and ScatterND: the sizes of what is taken or written, and where each of its elements lies in `x`."""
    *outer, depth = indices.sizes
    if depth.value is None:
        raise ValueError("the rank of its result would depend on the data")
    require_equal(builder, outer[:batched], x.sizes[:batched])
    columns = (gather(indices, filled([], constant(n)), len(outer)) for n in range(depth.value))
    positions = [checked_position(builder, column, x.sizes[batched + n]) for n, column in enumerate(columns)]

    def place(index: Index) -> Index:
        return *index[:batched], *(each.at(index[: len(outer)]) for each in positions), *index[len(outer) :]

    return [*outer, *x.sizes[batched + depth.value :]], place


def _gather_nd(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    sizes, place = _listed_places(builder, inputs[0], inputs[1], attributes.get("batch_dims", 0))
    return Bounded(sizes, lambda index: inputs[0].at(place(index)))


_COMBINATIONS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def _scatter(by_element: bool) -> BoundedConverter:
    def convert(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
        x, indices, updates = inputs
        if by_element:
            sizes, place = indices.sizes, _element_places(builder, x, indices, _axis(x, attributes))
        else:
            sizes, place = _listed_places(builder, x, indices)
        require_equal(builder, sizes, updates.sizes)
        updates, reduction = Bounded(sizes, updates.at), attributes.get("reduction", "none")
        if reduction != "mean":
            return operations.scatter(builder, x, updates, place, _COMBINATIONS[reduction])
        if not terms.is_float(x.dtype):
            raise ValueError("it takes the mean of integers")
        ones = [filled(each.sizes, constant(1, x.dtype)) for each in (x, updates)]
        totals = [operations.scatter(builder, old, new, place, "add") for old, new in ((x, updates), ones)]
        return broadcast(builder, totals, operator.truediv)

    return convert


def _stacked(columns: Sequence[Bounded]) -> Bounded:
    """Lists of one length, as the rows of a matrix."""
    sizes = [constant(len(columns)), *columns[0].sizes]
    return Bounded(sizes, lambda index: vector([column.at(index[1:]) for column in columns]).at(index[:1]))


def _non_zero(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    return _stacked(selection.find(builder, inputs[0] if inputs[0].rank else reshape(inputs[0], [ONE])))


def _compress(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    x = inputs[0] if "axis" in attributes else reshape(inputs[0], [product(inputs[0].sizes)])
    axis = _axis(x, attributes)
    (positions,) = selection.find(builder, Bounded([minimum(*inputs[1].sizes, x.sizes[axis])], inputs[1].at))
    return gather(x, positions, axis)


def _top_k(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Sequence[Bounded]:
    x, k = inputs
    return selection.top_k(builder, x, scalar(k), _axis(x, attributes, -1), bool(attributes.get("largest", 1)))


def _suppression(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    given, scores, *options = padded(inputs, 5)
    most, overlap, threshold = (scalar(option) if option and option.elements() else None for option in options)
    require_equal(builder, given.sizes, [scores.sizes[0], scores.sizes[2], constant(4)])

    def from_centre(index: Index) -> Term:
        x, y, width, height = (given.at([*index[:2], constant(number)]) for number in range(4))
        return vector([x - width / 2, y - height / 2, x + width / 2, y + height / 2]).at(index[2:])

    boxes, overlap = Bounded(given.sizes, from_centre), overlap or constant(0, "float32")
    boxes = boxes if attributes.get("center_point_box") else given
    return transpose(_stacked(selection.suppress(builder, boxes, scores, most or ZERO, overlap, threshold)), [1, 0])


def _roi_align(builder: BoundedBuilder, inputs: list[Any], attributes: Attributes) -> Bounded:
    features, boxes, pictures = inputs
    if features.counted or features.dtype != "float32":
        raise ValueError("its features are not float32 of a fixed size")
    require_equal(builder, boxes.sizes, [*pictures.sizes, constant(4)])
    return selection.align_regions(
        builder,
        builder.fixed(features),
        boxes,
        pictures,
        (attributes.get("output_height", 1), attributes.get("output_width", 1)),
        scale=attributes.get("spatial_scale", 1.0),
        samples=max(attributes.get("sampling_ratio", 0), 0),
        half_pixel=attributes.get("coordinate_transformation_mode", "half_pixel") == "half_pixel",
        largest=attributes.get("mode") == "max",
    )


# These have no other converter, so they come here whatever their inputs are.
ALWAYS_BOUNDED: dict[str, BoundedConverter] = {
    "Compress": _compress,
    "ConstantOfShape": _constant_of_shape,
    "NonMaxSuppression": _suppression,
    "NonZero": _non_zero,
    "Range": _range,
    "RoiAlign": _roi_align,
    "ScatterElements": _scatter(by_element=True),
    "ScatterND": _scatter(by_element=False),
    "TopK": _top_k,
}

_INTRINSICS = {"Ceil": "ceil", "Exp": "exp", "Floor": "floor", "Log": "log", "Round": "nearbyint", "Sqrt": "sqrt"}
BOUNDED: dict[str, BoundedConverter] = {
    **ALWAYS_BOUNDED,
    **{name: _pointwise(functools.partial(apply, function)) for name, function in _INTRINSICS.items()},
    "Abs": _pointwise(lambda x: maximum(x, x * -1) if not x.dtype.startswith("u") else x),
    "Add": _pointwise(operator.add),
    "And": _pointwise(operator.and_),
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Div": _division(lambda a, b, _: a / b),
    "Equal": _pointwise(equal),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Greater": _pointwise(operator.gt),
    "GreaterOrEqual": _pointwise(operator.ge),
    "Identity": lambda builder, inputs, attributes: inputs,
    "Less": _pointwise(operator.lt),
    "LessOrEqual": _pointwise(operator.le),
    "Max": _folding(maximum),
    "Min": _folding(minimum),
    "Mod": _division(_modulo),
    "Mul": _pointwise(operator.mul),
    "Neg": _pointwise(lambda x: x * -1),
    "Not": _pointwise(operator.invert),
    "Or": _pointwise(operator.or_),
    "Pad": _pad,
    "Pow": _pointwise(lambda x, y: cast(apply("pow", cast(x, "float64"), cast(y, "float64")), x.dtype)),
    "Reciprocal": _pointwise(lambda x: apply("divide", 1, x)),
    "ReduceMax": _reduction("maximum"),
    "ReduceMean": _reduction("add", mean=True),
    "ReduceMin": _reduction("minimum"),
    "ReduceProd": _reduction("multiply"),
    "ReduceSum": _reduction("add"),
    "Relu": _pointwise(lambda x: maximum(x, 0)),
    "Reshape": _reshape,
    "Resize": resize,
    "Shape": _shape,
    "Sigmoid": _pointwise(lambda x: apply("divide", 1, apply("exp", x * -1) + 1)),
    "Size": lambda builder, inputs, attributes: filled([], product(inputs[0].sizes)),
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _squeeze,
    "Sub": _pointwise(operator.sub),
    "Sum": _folding(operator.add),
    "Tile": _tile,
    "Transpose": lambda builder, xs, attributes: transpose(xs[0], attributes.get("perm", range(xs[0].rank)[::-1])),
    "Unsqueeze": _unsqueeze,
    "Where": _pointwise(select),
    "Xor": _pointwise(lambda a, b: ~equal(a, b)),
}
