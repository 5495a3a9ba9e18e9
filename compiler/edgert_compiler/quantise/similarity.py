"""How alike two results are, in the part of the outputs that the task uses."""

from collections.abc import Sequence

import numpy as np

from edgert.detectors import FAMILIES

from ..graph.nodes import Array


def similarity(actual: Sequence[Array], expected: Sequence[Array], task: str | None, width: int) -> float:
    """A cosine. With no task it is the mean over the outputs, so that a large one cannot hide a small one."""
    cosines = []
    for a, b in zip(_vectors(actual, task, width), _vectors(expected, task, width), strict=True):
        lengths = np.linalg.norm(a) * np.linalg.norm(b)
        cosines.append(a @ b / lengths if lengths else np.array_equal(a, b))
    return float(np.mean(cosines))


def _vectors(outputs: Sequence[Array], task: str | None, width: int) -> list[Array]:
    outputs = [np.asarray(output, np.float64) for output in outputs]
    if task in FAMILIES:
        return [_faces(outputs, task, width)]
    vectors = [output.ravel() for output in outputs]
    if task == "classify" and vectors[0].size > 2:  # what all logits share says nothing, and can hide the rest
        vectors[0] = vectors[0] - vectors[0].mean()
    return vectors


def _faces(outputs: Sequence[Array], task: str, width: int) -> Array:
    """Each cell's score, and its landmarks' places in its box times that score. Empty cells count for nothing."""
    parts = [np.ones(1)]  # so that two results with no face at all agree
    for scores, corners, landmarks in FAMILIES[task].decode(outputs, width, 0):
        sides = np.maximum(np.ptp(corners, axis=1, keepdims=True), 1)
        places = ((landmarks - corners.mean(1, keepdims=True)) / sides).clip(-1, 1)
        parts += [scores, (scores[:, None, None] * places).ravel()]
    return np.concatenate(parts)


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
