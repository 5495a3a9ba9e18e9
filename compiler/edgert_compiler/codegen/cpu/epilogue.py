"""Turns an epilogue's formula into TIR, for any back end."""

from collections.abc import Callable

import numpy as np

from ...graph.nodes import RESULT, Apply, Array, Formula, Value
from . import tir
from .tir import Expr


def evaluate(formula: Formula, result: Expr, math: object, read: Callable[[Value | Array], Expr]) -> Expr:
    """`math` has a method for each function, and `read` loads an image or a constant that has channels."""
    done, lanes = {id(RESULT): tir.bind(result)}, tir.lanes_of(result)

    def visit(term: Formula) -> Expr:
        if id(term) not in done:
            if isinstance(term, Apply):
                done[id(term)] = tir.bind(getattr(math, term.function)(*map(visit, term.arguments)))
            elif isinstance(term, np.ndarray) and not term.ndim:
                done[id(term)] = tir.splat(term, lanes)
            elif isinstance(term, Value | np.ndarray):
                done[id(term)] = read(term)
        return done[id(term)]

    return visit(formula)
