"""Suggests a threshold from how alike a gallery's own faces are."""

import math
from typing import NamedTuple

import numpy as np

from ..errors import Error
from .gallery import Gallery
from .strangers import owners, threshold_for

_HEADROOM = 0.05  # strangers outnumber the people enrolled, so some will come closer than any of them
_HIGHEST = 0.9
_ROWS_AT_ONCE = 256


class Suggestion(NamedTuple):
    threshold: float
    closest_people: tuple[str, str]
    closest_similarity: float  # between those two people
    recognised: float  # the share of faces that their person's other faces would accept at `threshold`


def suggest_threshold(gallery: Gallery) -> Suggestion:
    """A threshold halfway between the most alike two people and the weakest matches of one person.

    It is never below the one that the gallery sets by itself, which holds the rate of false names.
    """
    names, starts, embeddings = gallery.enrolled()
    if len(names) < 2 or len(embeddings) == len(names):
        raise Error("a suggestion needs at least two people, one of them with two photos; enrol more")
    person = owners(starts, len(embeddings))
    own, other, nearest = [], [], []
    for first in range(0, len(embeddings), _ROWS_AT_ONCE):
        similarities = embeddings[first : first + _ROWS_AT_ONCE] @ embeddings.T
        rows = np.arange(len(similarities))
        similarities[rows, first + rows] = -np.inf
        people = np.maximum.reduceat(similarities, starts, axis=1)
        own.append(people[rows, person[first + rows]])
        people[rows, person[first + rows]] = -np.inf
        other.append(people.max(axis=1))
        nearest.append(people.argmax(axis=1))
    genuine, impostors = np.concatenate(own), np.concatenate(other)
    genuine = genuine[np.isfinite(genuine)]
    worst = int(impostors.argmax())
    closest, pair = float(impostors[worst]), (names[person[worst]], names[np.concatenate(nearest)[worst]])
    if closest + _HEADROOM > _HIGHEST:
        raise Error(
            f"{pair[0]} and {pair[1]} have faces {closest:.2f} alike, which no threshold separates; if a photo is "
            "under the wrong name, remove that person and enrol them again; `edgert faces rename` joins two names"
        )
    threshold = max((closest + float(np.percentile(genuine, 5))) / 2, closest + _HEADROOM)
    lowest = threshold_for(len(names), starts, embeddings, gallery.pair_threshold)
    threshold = max(round(threshold, 2), math.ceil(round(100 * lowest, 6)) / 100)
    return Suggestion(threshold, pair, closest, float((genuine >= threshold).mean()))
