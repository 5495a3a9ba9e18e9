"""Scalar formulas, in which sizes, positions and elements are all written.

Equal terms are one object, so two sizes are known to agree if one `is` the other. Every integer term knows its range,
which folds comparisons and gives a size its bound. Any term can be evaluated at any time: a load stays inside its
buffer, and no division traps.
"""

import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

SIZE = "int64"
type Operand = Term | int | float


@dataclass(eq=False)
class Buffer:
    """Row-major memory, with room for the bound of each axis."""

    shape: tuple[int, ...]
    dtype: str
    data: np.ndarray | None = None  # a constant's contents
    span: tuple[int, int] | None = None  # the range of a scalar that every run writes
    below: Term | None = None  # if it holds positions along an axis, that axis's size


@dataclass(eq=False)
class Term:
    operation: str
    dtype: str
    arguments: tuple[Term, ...]
    detail: Any  # a constant's value, a load's buffer, or the size that an index runs up to
    low: int = 0
    high: int = 0
    free: frozenset[Term] = field(default_factory=frozenset)  # the indices that it depends on

    @property
    def value(self) -> Any:
        """None unless it is a constant."""
        return self.detail if self.operation == "constant" else None

    def __add__(self, other: Operand) -> Term:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Term:
        return apply("subtract", self, other)

    def __mul__(self, other: Operand) -> Term:
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Term:
        """Of integers, it rounds toward zero."""
        return apply("divide", self, other)

    def __mod__(self, other: Operand) -> Term:
        return apply("remainder", self, other)

    def __lt__(self, other: Operand) -> Term:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Term:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Term:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Term:
        return apply("less_equal", other, self)

    def __and__(self, other: Term) -> Term:
        return select(self, other, FALSE)

    def __or__(self, other: Term) -> Term:
        return select(self, TRUE, other)

    def __invert__(self) -> Term:
        return select(self, FALSE, TRUE)


_TERMS = weakref.WeakValueDictionary[Any, Term]()


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def limits(dtype: str) -> tuple[int, int]:
    return (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if "int" in dtype else (0, 1)


def _term(operation: str, dtype: str, arguments: tuple[Term, ...], detail: Any, span: tuple[int, int] | None) -> Term:
    lowest, highest = limits(dtype)
    low, high = span if span and lowest <= span[0] and span[1] <= highest else (lowest, highest)
    if low == high and operation != "constant":
        return constant(low, dtype)
    key = operation, dtype, arguments, repr(detail) if operation == "constant" else detail
    free = frozenset[Term]().union(*(argument.free for argument in arguments))
    return _TERMS.setdefault(key, Term(operation, dtype, arguments, detail, low, high, free))


def constant(value: Any, dtype: str = SIZE) -> Term:
    value = np.asarray(value).astype(dtype).item()
    return _term("constant", dtype, (), value, None if is_float(dtype) else (int(value), int(value)))


TRUE, FALSE, ZERO, ONE = constant(True, "bool"), constant(False, "bool"), constant(0), constant(1)


def new_index(size: Term) -> Term:
    """Runs from 0 up to `size`."""
    if size is ONE:
        return ZERO
    index = Term("index", SIZE, (), size, 0, max(size.high - 1, 0))
    index.free = size.free | {index}
    return index


def is_position(term: Term, size: Term) -> bool:
    """Whether a term is known to lie from 0 to before `size`, wherever its value matters."""
    below = term.detail if term.operation == "index" else term.detail.below if term.operation == "load" else None
    return below is size or (term.low >= 0 and term.high < size.low)


def inside(buffer: Buffer, position: Term) -> Term:
    """Costs nothing where the position's range shows that it is."""
    return clamp(position, 0, max(math.prod(buffer.shape) - 1, 0))


def load(buffer: Buffer, position: Term) -> Term:
    position = inside(buffer, position)
    if buffer.data is not None and position.value is not None:
        return constant(buffer.data.flat[position.value], buffer.dtype)
    return _term("load", buffer.dtype, (position,), buffer, buffer.span)


def cast(term: Term, dtype: str) -> Term:
    if term.dtype == dtype:
        return term
    if dtype == "bool":
        return ~equal(term, 0)
    if term.dtype == "bool":
        return select(term, constant(1, dtype), constant(0, dtype))
    if term.value is not None and math.isfinite(term.value):
        return constant(np.array(term.value, term.dtype), dtype)
    return _term("cast", dtype, (term,), None, None if is_float(term.dtype) or is_float(dtype) else _span(term))


def _span(term: Term) -> tuple[int, int]:
    return term.low, term.high


def _alike(operands: Iterable[Operand]) -> tuple[Term, ...]:
    operands = tuple(operands)
    dtype = next((each.dtype for each in operands if isinstance(each, Term)), SIZE)
    return tuple(each if isinstance(each, Term) else constant(each, dtype) for each in operands)


def select(condition: Term, chosen: Operand, other: Operand) -> Term:
    a, b = _alike((chosen, other))
    if condition.value is not None or a is b:
        return a if condition.value else b
    if (a, b) == (TRUE, FALSE):
        return condition
    span = None if is_float(a.dtype) else (min(a.low, b.low), max(a.high, b.high))
    return _term("select", a.dtype, (condition, a, b), None, span)


def _quotient(a: int, b: int) -> int:
    return abs(a) // (abs(b) or 1) * (-1 if (a < 0) != (b < 0) else 1)


_COMPARISONS: dict[str, Callable[..., Any]] = {"less": operator.lt, "less_equal": operator.le, "equal": operator.eq}
_MONOTONIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
}


def exact_range(operation: str, a: Term, b: Term) -> tuple[int, int]:
    """Of an operation on integers, if nothing overflows. A comparison's is of 0 and 1."""
    corners = [(x, y) for x in _span(a) for y in _span(b)]
    if operation == "equal":
        return int(a.low == a.high == b.low == b.high), int(a.low <= b.high and b.low <= a.high)
    if function := _MONOTONIC.get(operation) or _COMPARISONS.get(operation):
        values = [int(function(x, y)) for x, y in corners]
    elif operation == "divide":
        values = [_quotient(x, y) for x, y in corners]
        if b.low <= 0 <= b.high:
            values += [*_span(a), *((-a.low, -a.high) if b.low < 0 else ())]
    elif a.value is not None and b.value is not None:
        values = [a.value - _quotient(a.value, b.value) * (b.value or 1)]
    else:
        most = max(abs(b.low), abs(b.high), 1) - 1
        values = [max(min(a.low, 0), -most), min(max(a.high, 0), most)]
    return min(values), max(values)


def _simpler(operation: str, a: Term, b: Term) -> Term | None:
    """The rules of integers that keep a size the same term through the arithmetic that exporters write."""
    if a is b and operation in ("subtract", *_COMPARISONS):
        return constant(0, a.dtype) if operation == "subtract" else constant(operation != "less", "bool")
    if b.value == {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}.get(operation, math.nan):
        return a
    if operation in ("minimum", "maximum"):
        for small, large in (a, b), (b, a):
            if a is b or small.high <= large.low or (small.operation == "minimum" and large in small.arguments):
                return small if operation == "minimum" else large
    if operation == "remainder" and a.low >= 0 and a.high < b.low:
        return a
    return None


def apply(operation: str, *operands: Operand) -> Term:
    """Arithmetic, a comparison, or a function of floats by the name of LLVM's intrinsic."""
    arguments = _alike(operands)
    dtype = "bool" if operation in _COMPARISONS else arguments[0].dtype
    if is_float(arguments[0].dtype):
        return _term(operation, dtype, arguments, None, None)
    a, b = arguments
    if a.dtype == "bool":
        return cast(apply(operation, cast(a, "int8"), cast(b, "int8")), "bool")
    if a.value is not None and operation in ("add", "multiply", "minimum", "maximum"):
        a, b = b, a
    return _simpler(operation, a, b) or _term(operation, dtype, (a, b), None, exact_range(operation, a, b))


equal, minimum, maximum = (functools.partial(apply, name) for name in ("equal", "minimum", "maximum"))


def clamp(term: Term, low: Operand, high: Operand) -> Term:
    return minimum(maximum(term, low), high)


def product(terms: Iterable[Term]) -> Term:
    return functools.reduce(operator.mul, terms, ONE)


def any_of(conditions: Iterable[Term]) -> Term:
    return functools.reduce(operator.or_, conditions, FALSE)


def factors(terms: Iterable[Term]) -> Iterator[Term]:
    for term in terms:
        yield from factors(term.arguments) if term.operation == "multiply" else [term]


def parts(terms: Iterable[Term], known: Callable[[Term], bool] = lambda _: False) -> list[Term]:
    """The distinct terms that these are made of, arguments first, short of those that are `known`."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found and not known(term):
            for argument in term.arguments:
                visit(argument)
            found[term] = None

    for term in terms:
        visit(term)
    return list(found)


def substitute(term: Term, old: Term, new: Term) -> Term:
    """Puts another term in the place of an index."""
    done = {old: new}
    for part in parts([term], lambda part: old not in part.free or part.operation == "index"):
        arguments = [done.get(argument, argument) for argument in part.arguments]
        match part.operation:
            case "load":
                done[part] = load(part.detail, *arguments)
            case "cast":
                done[part] = cast(arguments[0], part.dtype)
            case "select":
                done[part] = select(*arguments)
            case _:
                done[part] = apply(part.operation, *arguments)
    return done.get(term, term)


def cost(term: Term) -> int:
    return len(parts([term], lambda part: not part.arguments))
