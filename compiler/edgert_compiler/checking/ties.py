"""Margins for a model that ends by ranking its detections, where another processor may order near ties otherwise."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..tasks.sample import Outputs, Sample

_ANYTHING = 1e6
_PLACES = 2  # that a score may move, because boxes which change places can suppress different ones


def tie_proof(allowed: Outputs, samples: Sequence[Sample], roles: Mapping[str, int]) -> Outputs:
    """Any box may be in any row. The sorted scores stay as they were, and the best one whatever is suppressed."""
    if not roles:
        return allowed
    allowed, number = list(allowed), roles["scores"]
    allowed[roles["boxes"]] = allowed[roles["index"]] = np.array(_ANYTHING)
    scores = np.stack([sample.outputs[number].astype(float) for sample in samples])
    rows = np.arange(scores.shape[-1])
    moved = (scores[..., (rows + by).clip(0, rows[-1])] for by in range(-_PLACES, _PLACES + 1))
    shifts = np.max([abs(each - scores) for each in moved], axis=(0, 1))
    allowed[number] = allowed[number] + shifts * (rows > 0)
    return allowed
