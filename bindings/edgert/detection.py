"""Finds the faces in a picture of any size with a detector of one fixed size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .detectors import FAMILIES, Candidates, output_sizes
from .errors import Error
from .manifest import Preprocessing
from .pictures.picture import ImageLike, Picture
from .preprocessing import preprocessing_for, real_outputs

if TYPE_CHECKING:
    from .model import Model

_MAX_CANDIDATES = 5000  # bounds the time that suppression takes at a threshold near zero
_MINIATURE_SIDE = 128
_MINIATURE_GAP = 32


class Detection(NamedTuple):
    box: tuple[float, float, float, float]  # x, y, width, height; it may reach past the picture's edge
    landmarks: np.ndarray  # 5 x 2: eyes, nose tip and mouth corners, each pair from the picture's left
    score: float


class _View(NamedTuple):
    """Where a copy of the picture lies in the detector's input."""

    size: tuple[int, int]
    left: int = 0
    top: int = 0
    smallest_face: float = 0  # in this copy's pixels


def detect(
    model: Model, image: ImageLike, color: str = "rgb", *, threshold: float | None = None, overlap: float = 0.3
) -> list[Detection]:
    """The faces that score at least `threshold`, best first.

    Of two boxes whose intersection over union is above `overlap`, the weaker is dropped.
    """
    preprocessing = detector_preprocessing(model)
    family = FAMILIES[str(model.description.task)]
    threshold = family.threshold if threshold is None else threshold
    for name, value in ("threshold", threshold), ("overlap", overlap):
        if not 0 < value <= 1:
            raise Error(f"{name} is {value!r}; it must be above 0 and at most 1")
    picture = Picture.of(image, color)
    found = []
    for views in _layouts(picture, preprocessing, family.largest_face):
        outputs = real_outputs(model, _compose(picture, views, preprocessing))
        levels = list(family.decode(outputs, preprocessing.width, threshold))
        if levels:
            found += [_in_picture(_joined(levels), view, picture) for view in views]
    if not found:
        return []
    scores, corners, landmarks = _joined(found)
    boxes = np.concatenate([corners[:, 0], corners[:, 1] - corners[:, 0]], axis=1)
    return [
        Detection(tuple(boxes[index].tolist()), landmarks[index].astype(np.float32), float(scores[index]))
        for index in _strongest(scores, corners, overlap)
    ]


def detector_preprocessing(model: Model) -> Preprocessing:
    """The model's preprocessing, if it is a detector of the family that it was compiled as."""
    preprocessing = preprocessing_for(model, "detect faces", *FAMILIES)
    name, task = model.description.name, str(model.description.task)
    sizes = sorted(math.prod(output.shape) for output in model.outputs)
    if sizes != output_sizes(FAMILIES[task], preprocessing.width, preprocessing.height):
        raise Error(
            f"{name} does not have the outputs of a {task} model with five landmarks; "
            f"compile it with the right --task ({'|'.join(FAMILIES)})"
        )
    return preprocessing


def letterbox(picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    """The detector's pixels for the whole picture."""
    return _compose(picture, _layouts(picture, preprocessing, picture.width)[0], preprocessing)


def _layouts(picture: Picture, preprocessing: Preprocessing, largest_face: int) -> list[list[_View]]:
    """The copies of the picture to show the detector, grouped by run."""

    def scaled(scale: float) -> tuple[int, int]:
        return max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)

    scale = min(preprocessing.width / picture.width, preprocessing.height / picture.height, 1)
    whole = _View(scaled(scale))
    if min(whole.size) <= largest_face:
        return [[whole]]
    # A face that fills this frame would be missed, so a miniature is searched too: in the margin, if there is room.
    shrink = _MINIATURE_SIDE / min(whole.size)
    miniature = _View(scaled(scale * shrink), smallest_face=0.8 * largest_face * shrink)
    for left, top in (0, whole.size[1] + _MINIATURE_GAP), (whole.size[0] + _MINIATURE_GAP, 0):
        if left + miniature.size[0] <= preprocessing.width and top + miniature.size[1] <= preprocessing.height:
            return [[whole, miniature._replace(left=left, top=top)]]
    return [[whole], [miniature]]


def _compose(picture: Picture, views: list[_View], preprocessing: Preprocessing) -> np.ndarray:
    if views[0].size == (preprocessing.width, preprocessing.height):
        return picture.resize(views[0].size)
    pixels = np.zeros((preprocessing.height, preprocessing.width, 3), np.uint8)
    for (width, height), left, top, _ in views:
        pixels[top : top + height, left : left + width] = picture.resize((width, height))
    return pixels


def _joined(parts: list[Candidates]) -> Candidates:
    scores, corners, landmarks = (np.concatenate(arrays) for arrays in zip(*parts))
    return scores, corners, landmarks


def _in_picture(candidates: Candidates, view: _View, picture: Picture) -> Candidates:
    """The candidates that belong to `view`, in the picture's pixels."""
    scores, corners, landmarks = candidates
    corners, landmarks = corners - (view.left, view.top), landmarks - (view.left, view.top)
    # A face that the picture's edge cuts may have its centre a little outside.
    centres, margin = corners.sum(axis=1) / 2, _MINIATURE_GAP / 2
    kept = ((centres > -margin) & (centres < np.add(view.size, margin))).all(axis=1)
    kept &= corners[:, 1, 1] - corners[:, 0, 1] > view.smallest_face
    scale = (picture.width / view.size[0], picture.height / view.size[1])
    return scores[kept], corners[kept] * scale, landmarks[kept] * scale


def _strongest(scores: np.ndarray, corners: np.ndarray, overlap: float) -> Iterator[int]:
    """Greedy non-maximum suppression."""
    areas = (corners[:, 1] - corners[:, 0]).prod(axis=1)
    waiting = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]
    while waiting.size:
        best, waiting = waiting[0], waiting[1:]
        yield best
        sides = np.minimum(corners[waiting, 1], corners[best, 1]) - np.maximum(corners[waiting, 0], corners[best, 0])
        shared = np.maximum(sides, 0).prod(axis=1)
        waiting = waiting[shared <= overlap * (areas[waiting] + areas[best] - shared)]
