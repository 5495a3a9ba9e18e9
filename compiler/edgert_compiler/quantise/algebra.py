"""Moves a change of units through an epilogue to its leaves, where it merges with the scaling already there."""

import numpy as np

from ..graph.nodes import Apply, Array, Formula

ZERO, ONE = np.array(0, np.float32), np.array(1, np.float32)


def affine(term: Formula, scale: Array, shift: Array = ZERO) -> Apply:
    return Apply("affine", (term, np.asarray(scale, np.float32), np.asarray(shift, np.float32)))


def parts_of_affine(term: Formula) -> tuple[Formula, Array, Array] | None:
    match term:
        case Apply("affine", (inner, np.ndarray() as scale, np.ndarray() as shift)):
            return inner, scale, shift
    return None


def rescaled(formula: Formula, scale: Array, zero: Array = ZERO) -> Formula:
    """`formula / scale + zero`, for a positive scale. It divides in float32, as LiteRT does for its multipliers."""
    done: dict[tuple[int, int], Formula] = {}

    def visit(term: Formula, shift: Array) -> Formula:
        key = id(term), id(shift)
        if key not in done:
            done[key] = rewrite(term, shift)
        return done[key]

    def rewrite(term: Formula, shift: Array) -> Formula:
        if isinstance(term, np.ndarray):
            return np.asarray(term / scale + shift, np.float32)
        if parts := parts_of_affine(term):
            return affine(parts[0], parts[1] / scale, parts[2] / scale + shift)
        match term:
            case Apply("maximum" | "minimum" as function, (x, np.ndarray() as limit)):
                return Apply(function, (visit(x, shift), visit(limit, shift)))
            case Apply("add", (a, b)):
                return Apply("add", (visit(a, shift), visit(b, ZERO)))
            case Apply("maximum" | "minimum" | "prelu") if shift is not ZERO:
                return Apply("add", (visit(term, ZERO), shift))
            case Apply("maximum" | "minimum" as function, (a, b)):
                return Apply(function, (visit(a, ZERO), visit(b, ZERO)))
            case Apply("prelu" | "multiply" as function, (x, np.ndarray() as factor)) if shift is ZERO:
                return Apply(function, (visit(x, ZERO), factor))
        return affine(term, ONE / scale, shift)

    return visit(formula, zero if zero.any() else ZERO)


def clamped(term: Formula, low: Array, high: Array) -> Formula:
    return Apply("minimum", (Apply("maximum", (term, np.asarray(low))), np.asarray(high)))


def without_byte_clamps(term: Formula) -> Formula:
    """Storing as int8 saturates anyway, which makes ReLU and ReLU6 free."""
    match term:
        case Apply("maximum" | "minimum" as function, (x, np.ndarray() as limit)):
            idle = (limit < -127.5).all() if function == "maximum" else (limit > 126.5).all()
            return without_byte_clamps(x) if idle else Apply(function, (without_byte_clamps(x), limit))
    return term


def fused(term: Apply) -> Formula:
    """A sum with a product in it as one operation. Left to LLVM, it would be rounded twice on some targets only."""
    if term.function == "add":
        for product, other in (term.arguments, term.arguments[::-1]):
            if isinstance(product, Apply) and product.function == "multiply":
                return Apply("affine", (*product.arguments, other))
    return term


def simplified(term: Apply) -> Formula:
    """An affine term in its cheapest form."""
    parts = parts_of_affine(term)
    if parts is None:
        return term
    inner, scale, shift = parts
    if not shift.any():
        return inner if (scale == 1).all() else Apply("multiply", (inner, scale))
    return Apply("add", (inner, shift)) if (scale == 1).all() else term
