"""The threshold at which few strangers get a name, from a gallery's size and from how alike its people are.

A stranger's cosine to one person's nearest face is taken to be normally distributed, and every person is one more
chance of a false name.
"""

from statistics import NormalDist

import numpy as np

FALSE_NAME_RATE = 0.001  # for each stranger
HIGHEST_THRESHOLD = 0.95  # two photos of one person are seldom more alike
_SMALL_GALLERY = 10  # people, for whom an embedder's own threshold is taken to hold the rate
_USUAL_SPREAD = 0.11  # of strangers' cosines, for both MobileFaceNets on the ORL photos
_PROBES = 128  # faces that stand in for strangers; a fixed number keeps the work linear
_PAIRS_TO_TRUST = 10  # of people, at which their likeness counts by half
_TWO_NAMES = 0.4  # above the median, where a nearest neighbour is the same person under another name
_TAIL_PEOPLE = 3  # who lie beyond the furthest quantile that is measured, for each probe


def threshold_for(people: int, starts: np.ndarray, embeddings: np.ndarray, lowest: float) -> float:
    """The threshold among that many people, who are as alike as those whose rows of `embeddings` begin at `starts`."""
    reach = _deviations(FALSE_NAME_RATE / max(people, 1))
    threshold = lowest + _USUAL_SPREAD * max(reach - _deviations(FALSE_NAME_RATE / _SMALL_GALLERY), 0)
    if len(starts) > 1 and (cosines := _cosines_between_people(starts, embeddings)).size:
        mean, spread = float(cosines.mean()), float(cosines.std())
        # Relatives, or photos from one poor camera, make a heavier tail than the bulk's spread predicts.
        if (tail := max(_TAIL_PEOPLE / len(starts), 0.001)) < 0.1:
            spread = max(spread, (float(np.quantile(cosines, 1 - tail)) - mean) / _deviations(tail))
        pairs = len(starts) * (len(starts) - 1) / 2
        threshold += max(mean + reach * spread - threshold, 0) * pairs / (pairs + _PAIRS_TO_TRUST)
    return max(min(threshold, HIGHEST_THRESHOLD), lowest)


def owners(starts: np.ndarray, rows: int) -> np.ndarray:
    """The index of each row's person."""
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=rows))


def _deviations(tail: float) -> float:
    return -NormalDist().inv_cdf(tail)


def _cosines_between_people(starts: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    rows = np.linspace(0, len(embeddings) - 1, min(len(embeddings), _PROBES)).round().astype(int)
    cosines = np.maximum.reduceat(embeddings[rows] @ embeddings.T, starts, axis=1)
    probes = np.arange(len(rows))
    cosines[probes, owners(starts, len(embeddings))[rows]] = -np.inf
    nearest = cosines.argmax(axis=1)
    twice = cosines[probes, nearest] > np.median(cosines[np.isfinite(cosines)]) + _TWO_NAMES
    cosines[probes[twice], nearest[twice]] = -np.inf
    return cosines[np.isfinite(cosines)]
