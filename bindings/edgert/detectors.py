"""What the outputs of each family of face detectors mean.

A decoder yields, for each stride, the candidates whose score reaches `floor`: their scores (n), corners (n, 2, 2) and
landmarks (n, 5, 2), in the pixels of the model's input. Scores are filtered first, since few cells hold a face.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

Candidates = tuple[np.ndarray, np.ndarray, np.ndarray]
Outputs = Sequence[np.ndarray]

_STRIDES = (8, 16, 32)
_RETINAFACE_ANCHORS = {32: (512, 256), 16: (128, 64), 8: (32, 16)}


def _cells(index: np.ndarray, width: int, stride: int) -> np.ndarray:
    """The column and row of each cell, shaped (n, 1, 2)."""
    return np.stack(np.divmod(index, -(-width // stride))[::-1], axis=-1)[:, None]


def _corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return centres + sizes * [[-0.5], [0.5]]


def _yunet(outputs: Outputs, width: int, floor: float) -> Iterator[Candidates]:
    for level, stride in enumerate(_STRIDES):
        classes, objects, boxes, points = outputs[level::3]
        squared = (classes * objects).reshape(-1)
        index = np.flatnonzero(squared >= floor * floor)
        if index.size:
            cells, box = _cells(index, width, stride), boxes.reshape(-1, 2, 2)[index]
            corners = _corners(cells + box[:, :1], np.exp(box[:, 1:]))
            yield np.sqrt(squared[index]), corners * stride, (cells + points.reshape(-1, 5, 2)[index]) * stride


def _scrfd(outputs: Outputs, width: int, floor: float) -> Iterator[Candidates]:
    # Exports order the outputs by kind or by stride, so they are told apart by shape.
    ordered = sorted(outputs, key=lambda output: (output.shape[-1], -output.size))
    for level, stride in enumerate(_STRIDES):
        scores, distances, points = ordered[level::3]
        index = np.flatnonzero(scores >= floor)
        if index.size:
            cells = _cells(index // 2, width, stride)  # two anchors a cell
            corners = cells + distances.reshape(-1, 2, 2)[index] * [[-1], [1]]
            yield scores.reshape(-1)[index], corners * stride, (cells + points.reshape(-1, 5, 2)[index]) * stride


def _retinaface(outputs: Outputs, width: int, floor: float) -> Iterator[Candidates]:
    for level, (stride, anchor_sizes) in enumerate(_RETINAFACE_ANCHORS.items()):
        classes, boxes, points = outputs[3 * level : 3 * level + 3]
        scores = classes.reshape(2, 2, -1)[1]
        anchor, index = np.nonzero(scores >= floor)
        if index.size:
            centres = _cells(index, width, stride) * stride + 7.5
            sizes = np.take(anchor_sizes, anchor)[:, None, None]
            box = boxes.reshape(2, 2, 2, -1)[anchor, :, :, index]
            corners = _corners(centres + box[:, :1] * sizes, np.exp(box[:, 1:]) * sizes - 1)
            yield scores[anchor, index], corners, centres + points.reshape(2, 5, 2, -1)[anchor, :, :, index] * sizes


class Family(NamedTuple):
    decode: Callable[[Outputs, int, float], Iterator[Candidates]]
    values: tuple[int, ...]  # how many values each kind of output has for a cell
    threshold: float  # the default score that makes a face
    largest_face: int  # the height, in the input's pixels, up to which it finds faces reliably


FAMILIES = {
    "yunet": Family(_yunet, (1, 1, 4, 10), 0.7, 640),
    "scrfd": Family(_scrfd, (2, 8, 20), 0.55, 384),
    "retinaface": Family(_retinaface, (4, 8, 20), 0.6, 640),
}


def output_sizes(family: Family, width: int, height: int) -> list[int]:
    """The sizes of the outputs that a model of this family has, in rising order."""
    return sorted(-(-width // stride) * -(-height // stride) * count for stride in _STRIDES for count in family.values)
