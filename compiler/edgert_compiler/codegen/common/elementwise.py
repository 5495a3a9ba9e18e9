"""Turns a formula into TIR, for any back end."""

from collections.abc import Callable

import numpy as np

from ...graph.nodes import RESULT, Apply, Array, Formula, Value
from ...targets.functions import FUNCTIONS
from . import tir
from .tir import Expr, tirx


class Math:
    """A back end adds a method for each function whose row names no built-in form for it."""

    add, subtract, multiply, divide = map(staticmethod, (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div))
    column: str  # of the table
    call: Callable[..., Expr]  # a built-in form, given its type, its name and its arguments

    def prelu(self, x: Expr, slope: Expr) -> Expr:
        return tirx.Select(x < tir.splat(0, tir.lanes_of(x)), x * slope, x)

    def apply(self, name: str, *arguments: Expr) -> Expr:
        built_in = getattr(FUNCTIONS[name], self.column)
        return self.call(str(arguments[0].ty), built_in, *arguments) if built_in else getattr(self, name)(*arguments)

    def evaluate(self, formula: Formula, result: Expr, read: Callable[[Value | Array], Expr]) -> Expr:
        """`read` loads an image, or a constant that has channels."""
        done = {id(RESULT): tir.bind(result)}

        def visit(term: Formula) -> Expr:
            if id(term) not in done:
                if isinstance(term, Apply):
                    done[id(term)] = tir.bind(self.apply(term.function, *map(visit, term.arguments)))
                elif isinstance(term, np.ndarray) and not term.ndim:
                    done[id(term)] = tir.splat(term, tir.lanes_of(result))
                elif isinstance(term, Value | np.ndarray):
                    done[id(term)] = read(term)
            return done[id(term)]

        return visit(formula)
