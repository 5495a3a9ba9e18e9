"""A task in C's terms."""

from typing import Any

from ..manifest import FACE_TASKS, TASKS, Preprocessing
from .native import ffi, lib

KINDS = {"classify": lib.EDGERT_CLASSIFY, "embed": lib.EDGERT_EMBED, "detect": lib.EDGERT_DETECT}


def native_task(task: str | None, preprocessing: Preprocessing, **fields: Any) -> Any:
    """An `edgert_task`, with `fields` beside those that the preprocessing gives."""
    described = {
        "kind": KINDS[TASKS[task]] if task else lib.EDGERT_NO_TASK,
        "faces": task in FACE_TASKS,
        "width": preprocessing.width,
        "height": preprocessing.height,
        "crop_fraction": preprocessing.crop_fraction or 0,
        "crop_is_default": preprocessing.crop_is_default,
        "bicubic": preprocessing.interpolation == "bicubic",
        "letterbox": getattr(lib, f"EDGERT_{preprocessing.letterbox.upper().replace(' ', '_')}"),
        "padding": preprocessing.padding,
        "mean": preprocessing.mean,
        "std": preprocessing.std,
        "color": getattr(lib, f"EDGERT_{preprocessing.color.upper()}"),
        "channels_first": preprocessing.layout == "nchw",
    }
    return ffi.new("edgert_task *", described | fields)
