"""From a picture to its most probable classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .errors import Error
from .pictures.picture import ImageLike, Picture
from .preprocessing import fit, preprocessing_for, real_outputs

if TYPE_CHECKING:
    from .model import Model


class Prediction(NamedTuple):
    index: int  # type: ignore[assignment]
    label: str  # the index as text, if the bundle has no labels
    score: float  # a probability


def classify(model: Model, image: ImageLike, top: int = 5, color: str = "rgb") -> list[Prediction]:
    """The `top` most probable classes, best first."""
    preprocessing = preprocessing_for(model, "classify", "classify")
    if not isinstance(top, (int, np.integer)) or top < 1:
        raise Error(f"top is {top!r}; it must be a whole number, at least 1")
    scores = real_outputs(model, fit(Picture.of(image, color), preprocessing))[0].reshape(-1)
    if not np.isfinite(scores).all():
        raise Error(f"{model.description.name} gave scores that are not finite; check its --mean and --std")
    if not model.description.probabilities:
        scores = _probabilities(scores.astype(np.float64))
    labels = model.description.labels
    best = np.argsort(-scores, kind="stable")[:top].tolist()
    return [Prediction(index, labels[index] if labels else str(index), float(scores[index])) for index in best]


def _probabilities(logits: np.ndarray) -> np.ndarray:
    if logits.size == 1:  # a yes-or-no classifier, for which softmax would always say 1
        return 0.5 + 0.5 * np.tanh(logits / 2)
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()
