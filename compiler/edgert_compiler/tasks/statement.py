"""Decides how much of a file's metadata to use. The options come first, and then what the graph itself does."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from edgert.manifest import Description, Preprocessing

from ..frontends import ImportedModel
from ..frontends.imported import Stated
from ..frontends.input_range import normalises_pixels
from ..frontends.metadata import Metadata
from .sample import picture_layout

STEP_SIZES = 0.25, 4  # the least and the most levels of a pixel that one step of a quantised input can stand for
_SAME_LEVELS = 2


def usable(model: ImportedModel, task: str | None, levels_given: bool) -> Stated:
    """`task` is the user's. The mean and std that come back give the input's own values, quantised or not."""
    stated = model.stated
    if not isinstance(stated, Metadata):
        return stated
    if len(model.inputs) != 1 or not picture_layout(model.inputs[0]):
        return Stated()
    picture, dtype, raw = stated.preprocessing, model.inputs[0].dtype, normalises_pixels(model.module)
    if picture is None:  # a task would then stop a model from compiling that `run` can serve
        return stated if task or levels_given or raw or dtype != "float32" else replace(stated, task=None)
    if task not in (None, stated.task):
        picture = picture._replace(crop_fraction=None)
    plain = picture._replace(mean=(128.0 if dtype == "int8" and not levels_given else 0.0,) * 3, std=(1.0,) * 3)
    if levels_given or raw:
        picture = plain
    elif dtype != "float32":
        grid = model.grids.get(model.inputs[0].name)
        picture = on_grid(picture, *grid) if grid else plain
        picture = picture if STEP_SIZES[0] < min(picture.std) <= max(picture.std) < STEP_SIZES[1] else plain
        # Most such inputs are the pixels themselves, to within the rounding of their scale.
        picture = plain if np.allclose(_ends(picture), _ends(plain), rtol=0, atol=_SAME_LEVELS) else picture
    return replace(stated, preprocessing=picture)


def taken(model: ImportedModel, description: Description, options: Collection[str]) -> str | None:
    """Tells the user what came from the metadata. `options` names those that were given."""
    stated, picture = model.stated, description.preprocessing
    if not isinstance(stated, Metadata) or picture is None:
        return None
    parts = {
        f"task {stated.task}": stated.task and description.task == stated.task and "task" not in options,
        f"{len(stated.labels or ())} labels": description.labels and "labels" not in options,
        "mean and std": stated.preprocessing and not ({"mean", "std"} & {*options} or normalises_pixels(model.module)),
    }
    return f"from {stated.origin}: {', '.join(filter(parts.get, parts))}" if any(parts.values()) else None


def on_grid(picture: Preprocessing, scale: float, zero: int) -> Preprocessing:
    """The mean and std that give a quantised input's integers, from those that give its real values."""
    stds = tuple(each * scale for each in picture.std)
    return picture._replace(mean=tuple(m - zero * each for m, each in zip(picture.mean, stds, strict=True)), std=stds)


def _ends(picture: Preprocessing) -> np.ndarray:
    return (np.array([[0], [255]]) - picture.mean) / picture.std
