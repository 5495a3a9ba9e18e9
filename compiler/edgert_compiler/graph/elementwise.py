"""Lowers elementwise operators to maps, which later fuse into the kernel that produces their input."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..targets.functions import FUNCTIONS
from .call import Call, Handler, Lowered
from .nodes import RESULT, Apply, Array, Formula, Map
from .views import CHANNELS, Builder, Laid, Moved, Plain, View, constant, contents, same_layout

_NARROWEST = 8  # channels: with fewer, most of each vector would be padding


def apply(function: str, *arguments: Formula | float) -> Apply:
    return Apply(function, tuple(np.array(a, np.float32) if isinstance(a, int | float) else a for a in arguments))


def _constant_last(function: str, a: Formula, b: Formula) -> Formula:
    return apply(function, b, a) if isinstance(a, np.ndarray) else apply(function, a, b)


def _divide(a: Formula, b: Formula) -> Formula:
    if isinstance(b, np.ndarray) and (np.abs(b) > 1e-30).all():
        return apply("multiply", a, np.asarray(1 / b))
    return apply("divide", a, b)


def _clip(x: Formula, low: Formula | float, high: Formula | float) -> Formula:
    return apply("minimum", apply("maximum", x, low), high)


def _prelu(x: Formula, slope: Formula) -> Formula:
    if isinstance(slope, np.ndarray) and (slope <= 1).all():
        return apply("maximum", x, apply("multiply", x, slope))  # one instruction fewer on NEON
    return apply("prelu", x, slope)


def _gelu(x: Formula) -> Formula:
    return apply("multiply", apply("multiply", x, 0.5), apply("add", apply("erf", apply("multiply", x, 0.5**0.5)), 1))


def _gelu_by_tanh(x: Formula) -> Formula:
    gain = apply("add", apply("multiply", apply("multiply", x, x), 0.044715), 1)
    return apply("gate", x, apply("multiply", apply("multiply", x, math.sqrt(8 / math.pi)), gain))


# Relax's operators, as formulas.
_FORMULAS: dict[str, Callable[..., Formula]] = {
    **{name: partial(apply, name) for name, row in FUNCTIONS.items() if row.fold},
    **{name: partial(_constant_last, name) for name in ("add", "multiply", "maximum", "minimum")},
    "subtract": lambda a, b: apply("add", a, np.asarray(-b)) if isinstance(b, np.ndarray) else apply("subtract", a, b),
    "divide": _divide,
    "clip": _clip,
    "negative": lambda x: apply("multiply", x, -1),
    "square": lambda x: apply("multiply", x, x),
    "abs": lambda x: apply("maximum", x, apply("multiply", x, -1)),
    "rsqrt": lambda x: apply("divide", 1, apply("sqrt", x)),
    "nn.gelu": _gelu,
    "nn.gelu_tanh": _gelu_by_tanh,
    "sigmoid": lambda x: apply("gate", 1, x),
    "nn.silu": lambda x: apply("gate", x, x),
    "nn.relu": lambda x: apply("maximum", x, 0),
    "nn.relu6": lambda x: _clip(x, 0, 6),
}


def _map(
    builder: Builder, arguments: list[Any], shape: tuple[int, ...], formula: Callable[..., Formula]
) -> Laid | Moved | None:
    views = [constant(np.array(a, np.float32)) if isinstance(a, int | float) else a for a in arguments]
    whole = [view for view in views if view.shape == shape and contents(view) is None]
    if not whole:
        return None
    main = min(whole, key=lambda view: [Laid, Moved, Plain].index(type(view)))
    if isinstance(main, Plain):
        if len(shape) != 4 and not (0 < len(shape) < 4 and shape[-1] >= _NARROWEST):
            return None
        axes = builder.likely_axes(shape)
        views[views.index(main)] = main = Laid(builder.image(main, axes), axes)
    terms = [RESULT if view is main else _term(builder, view, main) for view in views]
    if any(term is None for term in terms):
        return None
    image = builder.add(Map(), [main.image], main.image.shape, formula(*terms))
    return Laid(image, main.axes) if isinstance(main, Laid) else replace(main, image=image)


def _term(builder: Builder, view: View, main: Laid | Moved) -> Formula | None:
    """An argument as a term of a formula over `main`'s image."""
    data = contents(view)
    if data is not None and (data == data.flat[0]).all():
        return np.array(data.flat[0], np.float32)
    if isinstance(main, Moved):
        return None
    added = len(main.shape) - len(view.shape)
    shape = (1,) * added + view.shape
    if data is not None and all(size == 1 or axis == CHANNELS for size, axis in zip(shape, main.axes, strict=True)):
        return data.reshape(-1)
    if isinstance(view, Laid) and same_layout(view, main.axes[added:]):
        return view.image
    return builder.image(Plain(builder.plain(view).value, shape), main.axes)


def map_views(call: Call, arguments: list[Any], formula: Callable[..., Formula]) -> Laid | Moved | None:
    view = _map(call.builder, arguments, call.shape, formula)
    return replace(view, compute=call.generic) if isinstance(view, Moved) else view


def _along(axis: int, data: Array, rank: int) -> Plain:
    return constant(data.astype(np.float32).reshape(-1, *[1] * (rank - 1 - axis % rank)))


def _lower_prelu(call: Call) -> Lowered:
    x, slope = call.arguments[0], contents(call.arguments[1])
    return None if slope is None else map_views(call, [x, _along(call.attributes.axis, slope, len(x.shape))], _prelu)


def _lower_batch_norm(call: Call) -> Lowered:
    x, attributes = call.arguments[0], call.attributes
    statistics = [data.astype(np.float64) for data in map(contents, call.arguments[1:]) if data is not None]
    if attributes.training or len(statistics) != 4:
        return None
    gamma, beta, mean, variance = statistics
    scale = (gamma if attributes.scale else 1) / np.sqrt(variance + attributes.epsilon)
    shift = (beta if attributes.center else 0) - mean * scale
    for function, term in (("multiply", scale), ("add", shift)):
        x = _map(call.builder, [x, _along(attributes.axis, term, len(x.shape))], x.shape, _FORMULAS[function])
        if not isinstance(x, Laid):
            return None
    return [x, *call.arguments[3:]]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_FORMULAS, lambda call: map_views(call, call.arguments, _FORMULAS[call.name])),
    "nn.leakyrelu": lambda call: map_views(call, [call.arguments[0], call.attributes.alpha], _prelu),
    "nn.prelu": _lower_prelu,
    "nn.batch_norm": _lower_batch_norm,
}
