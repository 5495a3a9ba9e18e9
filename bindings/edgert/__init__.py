"""Runs compiled models: `edgert.load("bundle.tar").run(x)`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import Error

if TYPE_CHECKING:
    from .faces.gallery import Gallery
    from .faces.pipeline import FacePipeline
    from .model import Model, load

__all__ = ["Error", "FacePipeline", "Gallery", "Model", "load"]

# Each is imported on first use, so that a program pays only for what it calls.
_HOMES = {"FacePipeline": ".faces.pipeline", "Gallery": ".faces.gallery", "Model": ".model", "load": ".model"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgert' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
