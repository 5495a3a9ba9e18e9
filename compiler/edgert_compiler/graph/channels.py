"""Lowers what normalisation and attention are made of: sums over channels, softmax, and products of activations."""

from collections.abc import Sequence

from .call import Call, Handler, Lowered
from .elementwise import apply
from .nodes import RESULT, Formula, Map, MatMul, Reduce, Value
from .views import CHANNELS, NHWC, Axes, Builder, Laid, View, contents

LONGEST_SUM = 4096  # terms: a longer run of float32 additions is left to the generic path, which adds in float64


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
    alone = all(size == 1 for dimension, size in enumerate(call.shape) if dimension != axis % len(call.shape))
    if alone or not (found := _with_channels_at(call, [axis])):  # a classifier's is quicker as one plain step
        return None
    image, axes = found
    powers = _mapped(builder, image, apply("exp", apply("subtract", RESULT, _reduced(builder, image, maximum=True))))
    share = _reduced(builder, powers, then=apply("divide", 1, RESULT))
    return Laid(_mapped(builder, powers, apply("multiply", RESULT, share)), axes)


def lower_product(call: Call) -> Lowered:
    """Of two stacks of matrices. Each matrix is one row of an image."""
    views: list[View] = call.arguments
    rank = len(call.shape)
    if not 2 <= rank <= 4 or any(len(view.shape) != rank or view.shape[:-2] != call.shape[:-2] for view in views):
        return None
    left, right = (call.builder.image(view, NHWC[-rank:]) for view in views)
    return Laid(call.builder.add(MatMul(), [left, right], (*left.shape[:CHANNELS], call.shape[-1])), NHWC[-rank:])


HANDLERS: dict[str, Handler] = {"sum": lower_reduction, "nn.softmax": _softmax}
