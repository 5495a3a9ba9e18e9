"""Writes terms as TIR. Each is computed once, outside the loops that it does not depend on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from ...bounded.terms import SIZE, Buffer, Term, exact_range, is_float, limits, parts
from . import tir
from .shares import Share
from .tir import Expr, Pointer, T, tirx

_CHEAP = 8  # terms: a longer alternative of a choice is only computed if it is chosen
_NODES = {"add": tirx.Add, "subtract": tirx.Sub, "multiply": tirx.Mul, "divide": tirx.Div, "remainder": tirx.Mod}
_NODES |= {"minimum": tirx.Min, "maximum": tirx.Max, "less": tirx.LT, "less_equal": tirx.LE, "equal": tirx.EQ}
_INSTRUCTIONS = {"add": "add", "subtract": "sub", "multiply": "mul"}


def memory_type(dtype: str) -> str:
    return "int8" if dtype == "bool" else dtype


def _register_type(term: Term) -> str:
    """Sizes and positions mostly fit 32 bits, which is all that armv7 has."""
    low, high = limits("int32")
    return "int32" if term.dtype == SIZE and low <= term.low and term.high <= high else term.dtype


def converted(value: Expr, dtype: str) -> Expr:
    if str(value.ty) == dtype:
        return value
    if str(value.ty) == "bool":
        return T.Select(value, tirx.const(1, dtype), tirx.const(0, dtype))
    return tirx.NE(value, tirx.const(0, str(value.ty))) if dtype == "bool" else tirx.Cast(dtype, value)


def combined(operation: str, a: Expr, b: Expr) -> Expr:
    """Integers wrap, and a NaN wins."""
    dtype = str(a.ty)
    if is_float(dtype) and operation in ("minimum", "maximum"):
        first = tirx.LT(a, b) if operation == "minimum" else tirx.LT(b, a)
        return T.Select(tirx.Or(first, tirx.Not(tirx.EQ(a, a))), a, b)
    if not is_float(dtype) and operation in _INSTRUCTIONS:
        return converted(tir.wrapping(_INSTRUCTIONS[operation], converted(a, "int64"), converted(b, "int64")), dtype)
    return _NODES[operation](a, b)


class Evaluator:
    def __init__(self, pointers: Mapping[Buffer, Pointer]) -> None:
        self._pointers, self._known = pointers, dict[Term, Expr]()

    def __call__(self, term: Term, dtype: str | None = None) -> Expr:
        return converted(self._value(term), dtype or term.dtype)

    @contextmanager
    def scope(self, index: Sequence[Term] = (), values: Sequence[Expr] = ()) -> Iterator[None]:
        """For a block of TIR, at whose end what it computed is forgotten."""
        outside = self._known
        given = {at: value for at, value in zip(index, values, strict=True) if at.value is None}
        self._known = outside | {at: tirx.const(v, "int32") if isinstance(v, int) else v for at, v in given.items()}
        yield
        self._known = outside

    def hoist(self, terms: Sequence[Term]) -> None:
        """Computes every part of these that the indices so far decide."""
        for part in parts(terms, self._known.__contains__):
            if part.operation != "index" and all(index in self._known for index in part.free):
                self._value(part)

    @contextmanager
    def loops(self, index: Sequence[Term], body: Sequence[Term], share: Share | None = None) -> Iterator[None]:
        """Runs over every value of `index`; with `share`, only over a part of the outermost."""
        running = [each for each in index if each.operation == "index"]
        with ExitStack() as stack:
            for number, each in enumerate(running):
                self.hoist([*body, *(inner.detail for inner in running[number:])])
                size = self._value(each.detail)
                start, stop = share.of(size) if share and not number else (tirx.const(0, str(size.ty)), size)
                stack.enter_context(self.scope([each], [stack.enter_context(T.serial(start, stop))]))
            if share and not running:
                stack.enter_context(share.first())
                stack.enter_context(self.scope())
            yield

    def _value(self, term: Term) -> Expr:
        if term.value is not None:
            return tirx.const(term.value, _register_type(term))
        if term not in self._known:
            # Not a binding: TVM would put each one's value into those after it, in time that doubles with every step.
            dtype = _register_type(term)
            value = converted(converted(self._computed(term), dtype), memory_type(dtype))
            register = tir.Registers(1, memory_type(dtype), [value])
            self._known[term] = converted(register[0], dtype)
        return self._known[term]

    def _computed(self, term: Term) -> Expr:
        arguments = term.arguments
        if term.operation == "load":
            return self._pointers[term.detail].load(self(arguments[0], "int32"))
        if term.operation == "select":
            return self._chosen(_register_type(term), *arguments)
        if term.operation == "cast":
            if is_float(arguments[0].dtype) and not is_float(term.dtype):  # a plain cast of NaN would be undefined
                return T.call_llvm_pure_intrin("int64", "llvm.fptosi.sat", self(arguments[0]))
            return self._value(arguments[0])
        if term.operation not in _NODES:
            return T.call_llvm_pure_intrin(term.dtype, f"llvm.{term.operation}", *map(self, arguments))
        if is_float(arguments[0].dtype):
            return combined(term.operation, *map(self, arguments))
        return self._on_integers(term, *arguments)

    def _on_integers(self, term: Term, first: Term, second: Term) -> Expr:
        narrow = {_register_type(each) for each in (term, first, second)} <= {"int32", "bool"}
        dtype = "int32" if narrow else first.dtype
        (a, b), (low, high) = (self(first, dtype), self(second, dtype)), exact_range(term.operation, first, second)
        if term.operation in ("divide", "remainder") and second.low <= 0:
            # In 64 bits, and never by 0 or -1, on which a processor traps.
            a, b, one = converted(a, "int64"), converted(b, "int64"), tirx.const(1, "int64")
            negates = tirx.EQ(b, -one)
            a = T.Select(negates, combined("multiply", a, b), a)
            b = T.Select(tirx.Or(negates, tirx.EQ(b, one - one)), one, b)
        overflows = low < limits(dtype)[0] or high > limits(dtype)[1]
        return combined(term.operation, a, b) if overflows else _NODES[term.operation](a, b)

    def _chosen(self, dtype: str, condition: Term, *alternatives: Term) -> Expr:
        test = self(condition)
        if all(len(parts([each], self._known.__contains__)) <= _CHEAP for each in alternatives):
            return T.Select(test, *(self(each, dtype) for each in alternatives))
        result = tir.Registers(1, memory_type(dtype))
        with T.If(test):
            for branch, alternative in zip((T.Then, T.Else), alternatives, strict=True):
                with branch(), self.scope():
                    result[0] = self(alternative, memory_type(dtype))
        return converted(result[0], dtype)
