"""From an aligned face to a unit vector."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .errors import Error
from .pictures.picture import ImageLike, Picture
from .preprocessing import fit, preprocessing_for, real_outputs

if TYPE_CHECKING:
    from .model import Model


def embed(model: Model, image: ImageLike, color: str = "rgb") -> np.ndarray:
    """The picture's embedding. The dot product of two of them is their cosine."""
    preprocessing = preprocessing_for(model, "embed", "embed")
    vector = embed_pixels(model, fit(Picture.of(image, color), preprocessing))
    if not np.isfinite(vector).all():
        raise Error(f"{model.description.name} gave an embedding that is zero or not finite; check --mean and --std")
    return vector


def embed_pixels(model: Model, pixels: np.ndarray) -> np.ndarray:
    return unit_vector(real_outputs(model, pixels)[0].reshape(-1))


def unit_vector(vector: np.ndarray) -> np.ndarray:
    """The direction of `vector` as float32, or NaN if it has none."""
    wide = vector.astype(np.float64)
    with np.errstate(all="ignore"):
        return (wide / np.sqrt(np.square(wide).sum())).astype(np.float32)
