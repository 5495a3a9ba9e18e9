"""Drawn pictures that join every calibration, so that no range rests on the user's folder alone.

A face model's later layers answer a face two or three times as strongly as anything else. Calibrated on unaligned
photos or an empty doorway, it would clip on every real face. A drawn face wakes those layers as much as a real one.
"""

import numpy as np

from edgert.pictures.drawing import picture, with_face

from ..graph.nodes import Array
from ..tasks.detectors import FAMILIES


def synthetic_pictures(task: str | None, height: int, width: int) -> list[Array]:
    """None is the bundle's sample, whose seed is 0."""
    pictures = [picture(height, width, seed) for seed in range(1, 41 if task == "embed" else 11)]
    dice, shorter = np.random.RandomState(0), min(height, width)
    for canvas in pictures if task == "embed" or task in FAMILIES else ():
        for side in [shorter] if task == "embed" else np.geomspace(0.8, 0.04, 9) * shorter + 8:
            side = min(int(side), shorter)
            spare = np.array([height, width]) - side
            top, left = spare // 2 if task == "embed" else dice.randint(0, spare + 1)
            area = canvas[top : top + side, left : left + side]
            area[...] = with_face(area, dice)
    pictures[0][0, 0], pictures[1][0, 0] = 0, 255  # the input's whole range
    return pictures
