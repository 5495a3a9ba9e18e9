"""Fits a picture to a model's input. The bundle's first kernel does colour order, mean and std."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .errors import Error
from .manifest import Preprocessing
from .pictures.picture import Picture

if TYPE_CHECKING:
    from .model import Model


def preprocessing_for(model: Model, purpose: str, *tasks: str) -> Preprocessing:
    """The model's preprocessing, if it was compiled for one of `tasks`."""
    description = model.description
    if description.task not in tasks or description.preprocessing is None:
        has = f"was compiled with --task {description.task}" if description.task else "was compiled without a task"
        raise Error(f"{description.name} cannot {purpose}: it {has}; use a bundle with --task {'|'.join(tasks)}")
    return description.preprocessing


def real_outputs(model: Model, pixels: np.ndarray) -> list[np.ndarray]:
    """The outputs for these pixels, with quantised ones as the numbers that they stand for."""
    outputs, scales, zeros = model.run_pixels(pixels), model.description.output_scales, model.description.output_zeros
    if scales is None or zeros is None:
        return outputs
    return [(output.astype(np.float32) - zero) * scale for output, scale, zero in zip(outputs, scales, zeros)]


def fit(picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    """The model's pixels: the whole picture stretched, or the centre crop that timm and torchvision take."""
    size = width, height = preprocessing.width, preprocessing.height
    if preprocessing.crop_fraction is None:
        return picture.resize(size, interpolation=preprocessing.interpolation)
    # Those libraries resize the whole picture and then crop whole pixels. Resampling just the crop's box, placed with
    # their rounding, gives the same pixels for less work.
    least_width, least_height = (int(side / preprocessing.crop_fraction) for side in size)
    resized_width = max(least_width, least_height * picture.width // picture.height)
    resized_height = max(least_height, least_width * picture.height // picture.width)
    left, top = round((resized_width - width) / 2), round((resized_height - height) / 2)
    step_x, step_y = picture.width / resized_width, picture.height / resized_height
    box = (left * step_x, top * step_y, (left + width) * step_x, (top + height) * step_y)
    return picture.resize(size, box, preprocessing.interpolation)
