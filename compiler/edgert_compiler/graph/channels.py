"""Lowers what normalisation and attention are made of: sums over channels, softmax, and products of activations."""

import math
from collections.abc import Sequence

from .call import Call, Handler, Lowered
from .elementwise import apply
from .nodes import RESULT, Formula, Import, Map, MatMul, Reduce, Value
from .views import CHANNELS, COLUMNS, NHWC, Axes, Builder, Laid, Plain, View, contents

LONGEST_SUM = 4096  # terms: a longer run of float32 additions is left to the generic path, which adds in float64
_MOST_GROWTH = 16  # how many times a product's own tensors its repeated matrices may take


def _with_channels_at(call: Call, dimensions: Sequence[int] | None) -> tuple[Value, Axes] | None:
    """The first argument as an image whose channels are the one dimension given, if that needs no transpose."""
    view, rank = call.arguments[0], len(call.arguments[0].shape)
    if dimensions is None or len(dimensions) != 1 or contents(view) is not None:
        return None
    dimension = int(dimensions[0]) % rank
    if isinstance(view, Laid) and view.axes[dimension] == CHANNELS:
        return view.image, view.axes
    return (call.builder.image(view, NHWC[-rank:]), NHWC[-rank:]) if dimension == rank - 1 < 4 else None


def _reduced(builder: Builder, image: Value, maximum: bool = False, then: Formula = RESULT) -> Value:
    return builder.add(Reduce(maximum), [image], (*image.shape[:CHANNELS], 1), then)


def _mapped(builder: Builder, image: Value, formula: Formula) -> Value:
    return builder.add(Map(), [image], image.shape, formula)


def lower_reduction(call: Call) -> Lowered:
    if not (found := _with_channels_at(call, call.attributes.axis)):
        return None
    (image, axes), builder = found, call.builder
    depth = image.shape[CHANNELS]
    if depth > LONGEST_SUM and call.name != "max":
        return None
    then = apply("multiply", RESULT, 1 / depth) if call.name == "mean" else RESULT
    result = _reduced(builder, image, call.name == "max", then)
    return Laid(result, axes if call.attributes.keepdims else tuple(axis for axis in axes if axis != CHANNELS))


def _softmax(call: Call) -> Lowered:
    axis, builder = call.attributes.axis, call.builder
    if len(call.shape) > 4 and axis % len(call.shape) == len(call.shape) - 1:
        return as_tensor(builder, _shares(builder, as_image(builder, call.arguments[0])), call.shape)
    alone = all(size == 1 for dimension, size in enumerate(call.shape) if dimension != axis % len(call.shape))
    if alone or not (found := _with_channels_at(call, [axis])):  # a classifier's is quicker as one plain step
        return None
    return Laid(_shares(builder, found[0]), found[1])


def _shares(builder: Builder, image: Value) -> Value:
    """The softmax of each pixel."""
    powers = _mapped(builder, image, apply("exp", apply("subtract", RESULT, _reduced(builder, image, maximum=True))))
    share = _reduced(builder, powers, then=apply("divide", 1, RESULT))
    return _mapped(builder, powers, apply("multiply", RESULT, share))


def _reshaped(builder: Builder, view: View, shape: tuple[int, ...]) -> View:
    if view.shape == shape:
        return view
    if isinstance(view, Plain):
        return Plain(view.value, shape)
    return builder.move(view, view.index.reshape(shape), lambda: Plain(builder.plain(view).value, shape))


def as_image(builder: Builder, view: View) -> Value:
    """Of any rank: the last dimensions are the image's axes, and all before them its batch."""
    if len(view.shape) > 4:
        view = _reshaped(builder, view, (math.prod(view.shape[:-3]), *view.shape[-3:]))
    return builder.image(view, NHWC[-len(view.shape) :])


def as_tensor(builder: Builder, image: Value, shape: tuple[int, ...]) -> View:
    """The image's elements in order."""
    fits = len(shape) <= 4 and image.shape[-len(shape) :] == shape
    return _reshaped(builder, Laid(image, NHWC[-len(shape) :] if fits else NHWC), shape)


def _stack(builder: Builder, view: View, shape: tuple[int, ...], counts: tuple[int, int]) -> Value:
    """A view as `shape`, with its matrices repeated where it has one and `counts` asks for more."""
    image = as_image(builder, view if shape[-len(view.shape) :] == view.shape else _reshaped(builder, view, shape))
    if image.shape[:COLUMNS] == counts:
        return image
    strides = tuple(math.prod(shape[axis + 1 :]) * (axis >= COLUMNS or shape[axis] > 1) for axis in range(4))
    return builder.add(Import(strides), [builder.plain(Laid(image, NHWC)).value], (*counts, *shape[COLUMNS:]))


def lower_product(call: Call) -> Lowered:
    """Of two stacks of matrices, which broadcast. Each matrix is one row of an image."""
    builder, views = call.builder, call.arguments
    if len(views[1].shape) < 2:  # one column would leave most of each vector idle
        return None
    rank = max(len(view.shape) for view in views)
    (*left, rows, depth), (*right, _, columns) = ((1,) * (rank - len(view.shape)) + view.shape for view in views)
    # Matrices that share their right factor can be one tall matrix, which pays if they are smaller than that factor.
    while right and right[-1] == 1 and left[-1] > 1 and rows * (depth + columns) < depth * columns:
        rows, right = rows * left.pop(), right[:-1]
    # The leading dimensions become the batch and the rows, and a factor must repeat along all of either or none.
    for cut in range(len(left) - 1, -1, -1) if left else (0,):
        ours, theirs, both = ((math.prod(s[:cut]), math.prod(s[cut:])) for s in (left, right, [*map(max, left, right)]))
        if all(count in (1, whole) for each in (ours, theirs) for count, whole in zip(each, both, strict=True)):
            break
    else:
        return None
    sizes = [math.prod(shape) for shape in (call.shape, *(view.shape for view in views))]
    if math.prod(both) * depth * (rows + columns) > _MOST_GROWTH * sum(sizes):
        return None
    shapes = (*ours, rows, depth), (*theirs, depth, columns)
    images = [_stack(builder, view, shape, both) for view, shape in zip(views, shapes, strict=True)]
    return as_tensor(builder, builder.add(MatMul(), images, (*both, rows, columns)), call.shape)


HANDLERS: dict[str, Handler] = {"sum": lower_reduction, "nn.softmax": _softmax}
