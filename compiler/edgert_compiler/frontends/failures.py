"""Puts a failed import into the model's own terms. TVM's messages speak of its source code, so none is passed on."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import relax

from edgert.errors import Error

from .imported import ImportedModel, Shapes, spell

Importer = Callable[[Shapes | None], ImportedModel]

_ROUND_SIDE = 256  # suits any network that halves its maps up to eight times
_leave_function = relax.BlockBuilder._exit_function_scope


def _close_and_leave_function(builder: Any, *failure: Any) -> None:
    """A builder that a failure leaves with an open block logs a warning. TVM's importers make their own builders."""
    if not builder._func._is_emit_func_output_called:
        builder._end_block()
    _leave_function(builder, *failure)


relax.BlockBuilder._exit_function_scope = _close_and_leave_function


def _is_tvms(error: Exception) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(name.startswith("tvm") for name in modules)


@contextmanager
def converting(operator: str, name: str, shapes: Iterable[Sequence[int]]) -> Iterator[None]:
    """Names the node in any failure: converters raise errors of every type, and an attribute may hold anything."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        if _is_tvms(error):
            reason = "their shapes or types do not suit each other, or edgert does not support this form of it"
        inputs = ", ".join(spell(shape) or "a scalar" for shape in shapes)
        raise Error(
            f"The {operator} node {name!r}, with inputs of {inputs}, cannot be compiled: {reason}. "
            "Check --shape if you gave it, or cut the model earlier with --cut NAME."
        ) from error


def import_at(shapes: Shapes | None, importer: Importer) -> ImportedModel:
    """Imports a model. If a picture's size is what stands in the way, the error says which size will do."""
    try:
        return importer(shapes)
    except Error as error:
        if shapes and (advice := _advice_on_sides(shapes, importer)):
            raise Error(advice) from error
        raise
    except Exception as error:
        if not _is_tvms(error):
            raise
        raise Error("The model has a form that edgert cannot import. Export it again, as ONNX if it is not.") from error


def _advice_on_sides(shapes: Shapes, importer: Importer) -> str | None:
    """Finds, by trying, the multiple that lets a skip connection's maps meet again after halving and doubling."""
    given = dict(shapes) if isinstance(shapes, Mapping) else {"": shapes}

    def resized(side: Callable[[int], int]) -> dict[str, list[int]]:
        return {
            name: [side(size) if axis in _sides(shape) else size for axis, size in enumerate(shape)]
            for name, shape in given.items()
        }

    def fits(trial: dict[str, list[int]]) -> bool:
        try:
            importer(trial.get("", trial))
        except Exception:  # whatever the cause, this size is no remedy
            return False
        return True

    def fits_square(side: int) -> bool:
        return fits(resized(lambda _: side))

    if not any(map(_sides, given.values())) or not fits_square(_ROUND_SIDE):
        return None
    multiple = _ROUND_SIDE
    while multiple > 1 and fits_square(_ROUND_SIDE + multiple // 2):
        multiple //= 2
    nearest = resized(lambda side: max((side + multiple // 2) // multiple, 1) * multiple)
    if multiple == 1 or not fits(nearest):
        return None
    options = " ".join(f"--shape {name}{'=' * bool(name)}{spell(shape)}" for name, shape in nearest.items())
    return f"The sides of this model's input must be multiples of {multiple}. Use the nearest shape: {options}"


def _sides(shape: Sequence[int]) -> tuple[int, ...]:
    """The axes of a picture's height and width."""
    return () if len(shape) != 4 else (1, 2) if shape[3] <= 4 < shape[1] else (2, 3)
