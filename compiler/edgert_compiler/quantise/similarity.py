"""How alike two results are, in the part of the outputs that the task uses."""

from collections.abc import Sequence

import numpy as np

from ..frontends import ImportedModel
from ..graph.nodes import Array
from ..tasks.heads import BoxHead, Head


def similarity(actual: Sequence[Array], expected: Sequence[Array], model: ImportedModel, head: Head | None) -> float:
    """A cosine. It is the mean over the outputs, so that a large one cannot hide a small one."""
    cosines = []
    for a, b in zip(_vectors(actual, model, head), _vectors(expected, model, head), strict=True):
        lengths = np.linalg.norm(a) * np.linalg.norm(b)
        cosines.append(a @ b / lengths if lengths else np.array_equal(a, b))
    return float(np.mean(cosines))


def _vectors(outputs: Sequence[Array], model: ImportedModel, head: Head | None) -> list[Array]:
    if isinstance(head, BoxHead):
        return [_faces(head.answers(outputs)[0])]
    vectors = [output.ravel() for output in model.real_outputs(outputs)]
    if head and head.task == "classify" and head.size > 2:  # what all logits share says nothing, and can hide the rest
        vectors[head.source.number] -= vectors[head.source.number].mean()
    return vectors


def _faces(candidates: Array) -> Array:
    """Each cell's score, and its landmarks' places in its box times that score. Empty cells count for nothing."""
    scores, points = candidates[:, 0], candidates[:, 1:].reshape(len(candidates), -1, 2)
    corners, landmarks = points[:, :2], points[:, 2:]
    sides = np.maximum(np.ptp(corners, axis=1, keepdims=True), 1)
    places = ((landmarks - corners.mean(1, keepdims=True)) / sides).clip(-1, 1)
    return np.concatenate([[1], scores, (scores[:, None, None] * places).ravel()])  # two results with no face agree


def relative_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The largest difference, as a share of the largest expected value over all outputs."""
    if [np.shape(x) for x in actual] != [np.shape(x) for x in expected]:
        return np.inf
    difference, largest = 0.0, float(np.finfo(np.float32).tiny)
    for got, wanted in zip(actual, expected, strict=True):
        got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
        differs = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
        gaps = np.nan_to_num(np.abs(got[differs] - wanted[differs]), nan=np.inf, posinf=np.inf)
        difference = max(difference, float(gaps.max(initial=0)))
        largest = max(largest, float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)))
    return difference / largest
