"""How much of the cosine between two faces may be owed to something other than who they are.

Two people behind the same mask, or in the same glare, look alike to an embedder. No sign here knows any one disguise:
each asks how much an embedding depends on the face itself. benchmarks/face_conditions.py measures the result.
"""

from typing import NamedTuple

import numpy as np

from ..model import Model
from .yardstick import Yardstick, raw_embedding, unit, yardstick_of

MAX_DOUBT = 0.2  # above which a face stands for nobody
INDISTINCT = "covered or indistinct"

_SIDE = 112  # of the aligned face on which these places are given
_EYES, _MOUTH = (36, 62, 20, 92), (66, 112, 20, 92)  # top, bottom, left and right
_REACH, _WAVE = 4, 6  # how far a caricature moves a feature, and the pixels in one radian of that movement


class _Sign(NamedTuple):
    start: float
    slope: float

    def doubt(self, value: float) -> float:
        return self.slope * max(float(value) - self.start, 0)


_CARICATURES = _Sign(0.1, 0.49)  # the cosine between two opposite caricatures of the face
_HALF_COVERED = _Sign(0.76, 2.6)  # its cosine to itself without its eyes, or without its mouth
_SHORTFALL = _Sign(0.26, 0.5)  # the share by which its embedding is shorter than a drawn face's
_SHARED = _Sign(0.19, 0.93)  # the part of two faces' cosine that pictures of nobody have too


def doubt_of(model: Model, pixels: np.ndarray) -> float:
    """Of an aligned face: 0 for most clear ones. It costs five embeddings."""
    own = raw_embedding(model, pixels)
    variants = _caricature(pixels, 1), _caricature(pixels, -1), _covered(pixels, _EYES), _covered(pixels, _MOUTH)
    one, opposite, *covered = (unit(raw_embedding(model, variant)) for variant in variants)
    doubt = _CARICATURES.doubt(one @ opposite) + _HALF_COVERED.doubt(max(unit(own) @ each for each in covered))
    if length := yardstick_of(model).length:
        doubt = doubt + _SHORTFALL.doubt(1 - float(np.linalg.norm(own)) / length)
    return float(doubt)


def evidence(seen: np.ndarray, enrolled: np.ndarray, doubt: float, yardstick: Yardstick) -> float:
    """What is left of a unit vector's cosine to another, which has this doubt."""
    if doubt > MAX_DOUBT:
        return -1
    nobody = yardstick.nobody
    return float(enrolled.dot(seen)) - _SHARED.doubt(nobody.dot(enrolled).dot(nobody.dot(seen))) - doubt


def _caricature(face: np.ndarray, sign: int) -> np.ndarray:
    """The face with its features stretched and squeezed until it is somebody else's. What it wears stays."""
    levels, scale = face.astype(np.float32), len(face) / _SIDE
    for origin in 0, (face.shape[1] - 1) / 2:  # down, and then across
        places = np.arange(len(levels))
        source = (places + sign * _REACH * scale * np.sin((places - origin) / (_WAVE * scale))).clip(0, places[-1])
        low, share = source.astype(int), (source % 1).astype(np.float32)[:, None, None]
        levels = (levels[low] * (1 - share) + levels[np.minimum(low + 1, places[-1])] * share).swapaxes(0, 1)
    return np.rint(levels).astype(np.uint8)


def _covered(face: np.ndarray, part: tuple[int, int, int, int]) -> np.ndarray:
    height, width, _ = face.shape
    top, bottom, left, right = (round(place * height / _SIDE) for place in part)
    shift, face = (width - height) // 2, face.copy()
    area = face[top:bottom, max(left + shift, 0) : right + shift]
    area[...] = area.mean(axis=(0, 1))
    return face
