"""How alike two results are, in the part of the outputs that the task uses."""

from collections.abc import Sequence

import numpy as np

from ..frontends import ImportedModel
from ..graph.nodes import Array
from ..tasks.heads import BoxHead, Head

_BEST_BOXES = 200
_SMALL = 1 / 16  # of the strongest column: a cosine over both would hardly see it


def similarity(actual: Sequence[Array], expected: Sequence[Array], model: ImportedModel, head: Head | None) -> float:
    """A cosine. It is the mean over the outputs, so that a large one cannot hide a small one."""
    if isinstance(head, BoxHead) and not head.faces:
        return _objects_alike(*(rows[:count] for rows, (count,) in map(head.answers, (actual, expected))))
    cosines = []
    for a, b in zip(_vectors(actual, model, head), _vectors(expected, model, head), strict=True):
        cosines.append(min(_cosine(*pair) for pair in _quantities(a, b)))
    return float(np.mean(cosines))


def _cosine(a: Array, b: Array) -> float:
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(np.vdot(a, b) / lengths if lengths else np.array_equal(a, b))


def _quantities(actual: Array, expected: Array) -> list[tuple[Array, Array]]:
    """A table of rows, as a YOLO's, is judged apart on its scores and on the rest, so that boxes cannot hide them."""
    sizes = [size for size in expected.shape if size > 1]
    if len(sizes) == 2 and expected.ndim <= 3:
        a, b = (x.reshape(sizes) if sizes[0] >= sizes[1] else x.reshape(sizes).T for x in (actual, expected))
        scores, strengths = (b.min(0) >= 0) & (b.max(0) <= 1), np.linalg.norm(b, axis=0)
        if scores.all() or not scores.any():
            scores = strengths < _SMALL * strengths.max()
        if scores.any():  # with the 1, two results that find nothing agree
            return [(a[:, ~scores], b[:, ~scores]), (np.append(a[:, scores], 1), np.append(b[:, scores], 1))]
    return [(actual, expected)]


def _vectors(outputs: Sequence[Array], model: ImportedModel, head: Head | None) -> list[Array]:
    if isinstance(head, BoxHead):
        return [_faces(head.answers(outputs)[0])]
    vectors = model.real_outputs(outputs)
    if head and head.task == "classify" and head.size > 2:  # what all logits share says nothing, and can hide the rest
        vectors[head.source.number] -= vectors[head.source.number].mean()
    return vectors


def _objects_alike(actual: Array, expected: Array) -> float:
    """The cosine of the scores, where a box counts as another as far as they have one class and one place."""

    def product(one: Array, other: Array) -> float:
        one, other = (rows[np.argsort(-rows[:, 0], kind="stable")[:_BEST_BOXES]] for rows in (one, other))
        a, b = one[:, None], other[None]
        shared = (np.minimum(a[..., 3:5], b[..., 3:5]) - np.maximum(a[..., 1:3], b[..., 1:3])).clip(0).prod(-1)
        areas = sum((x[..., 3:5] - x[..., 1:3]).clip(0).prod(-1) for x in (a, b))
        apart = 1 - shared / np.maximum(areas - shared, 1e-9)
        return float(one[:, 0] @ ((a[..., 5] == b[..., 5]) * (1 - apart**2)) @ other[:, 0]) + 1  # two empty lists agree

    return min(product(actual, expected) / np.sqrt(product(actual, actual) * product(expected, expected)), 1)


def _faces(candidates: Array) -> Array:
    """Each cell's score, and its landmarks' places in its box times that score. Empty cells count for nothing."""
    scores, points = candidates[:, 0], candidates[:, 1:].reshape(len(candidates), -1, 2)
    corners, landmarks = points[:, :2], points[:, 2:]
    sides = np.maximum(np.ptp(corners, axis=1, keepdims=True), 1)
    places = ((landmarks - corners.mean(1, keepdims=True)) / sides).clip(-1, 1)
    return np.concatenate([[1], scores, (scores[:, None, None] * places).ravel()])  # two results with no face agree
