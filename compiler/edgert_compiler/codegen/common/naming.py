"""Labels name steps for people. Symbols name kernels in a profile, such as `f32_conv1x1_6x16_relu6_12`."""

import re
from typing import Any

import numpy as np
import tvm_ffi

from ...graph.nodes import RESULT, Apply, Conv, Formula, Pool, terms

_MOST_FUNCTIONS = 4  # of an epilogue, in a symbol


def conv_label(conv: Conv) -> str:
    kind = "depthwise" if conv.depthwise else "conv"
    stride = f"/{conv.rows.stride}" if conv.rows.stride > 1 else ""
    return f"{kind} {conv.rows.size}x{conv.columns.size}{stride}"


def pool_label(pool: Pool) -> str:
    return f"{'average' if pool.scales else 'max'} pool {pool.rows.size}x{pool.columns.size}"


def stem(dtype: str, label: str, tile: tuple[int, ...] = (), epilogue: Formula = RESULT) -> str:
    """A symbol without its number. `tile` is in pixels and channels."""
    number_format = f"{np.dtype(dtype).kind}{8 * np.dtype(dtype).itemsize}"
    operation = re.sub(r" (?=\d)|[(),]", "", label.lower()).replace("/", "s")
    parts = [number_format, operation, "x".join(map(str, tile)), *_functions(epilogue)[:_MOST_FUNCTIONS]]
    return re.sub(r"[^a-z0-9]+", "_", " ".join(parts).strip())


def _functions(formula: Formula) -> list[str]:
    """Each once, the innermost first."""
    names = dict.fromkeys(_function(term) for term in reversed(terms(formula)) if isinstance(term, Apply))
    return [name for name in names if name != "relu" or "relu6" not in names]


def _function(term: Apply) -> str:
    match term:
        case Apply("maximum", (_, np.ndarray() as low)) if not low.any():
            return "relu"
        case Apply("minimum", (Apply() as inner, np.ndarray() as high)) if (high == 6).all():
            return "relu6" if _function(inner) == "relu" else term.function
    return term.function


class Functions:
    """TIR functions that come out the same are kept once, so a network's repeated blocks share their code."""

    def __init__(self) -> None:
        self.by_symbol: dict[str, Any] = {}
        self._by_hash: dict[int, list[str]] = {}

    def add(self, function: Any, stem: str) -> str:
        alike = self._by_hash.setdefault(tvm_ffi.structural_hash(function), [])
        symbol = next((each for each in alike if tvm_ffi.structural_equal(self.by_symbol[each], function)), None)
        if symbol is None:
            symbol = f"{stem}_{len(self.by_symbol)}"
            self.by_symbol[symbol] = function
            alike.append(symbol)
        return symbol
