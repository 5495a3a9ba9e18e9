"""Puts a face's five landmarks where ArcFace-style embedders expect them, and judges whether it can be recognised."""

from __future__ import annotations

import numpy as np

from .detection import Detection
from .pictures.picture import Picture

# InsightFace's template for 112 x 112, with points as x + yj.
_TEMPLATE = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)
_TEMPLATE_SIDE = 112

MIN_FACE_SIDE = 32
MIN_SHARPNESS = 0.04  # sharp photos score 0.06 to 0.26; near 0.02, any two blurred faces look alike to an embedder
MAX_TURN = 0.6


def align(picture: Picture, landmarks: np.ndarray, width: int, height: int) -> np.ndarray:
    """The face as height x width x 3 bytes of RGB, by the least-squares similarity from `landmarks` to the template."""
    template = _TEMPLATE * (height / _TEMPLATE_SIDE) + (width - height) / 2
    points = _as_complex(landmarks)
    centre, template_centre = points.sum() / 5, template.sum() / 5
    points = points - centre
    # For complex points, a similarity is a straight line: template = slope * point + intercept.
    step = complex(np.vdot(points, points) / np.vdot(points, template - template_centre))
    return picture.warp((width, height), complex(centre - step * template_centre), step)


def flaw(picture: Picture, detection: Detection, aligned: np.ndarray) -> str | None:
    """Why this face's embedding should not be trusted, if it should not."""
    if min(detection.box[2:]) < MIN_FACE_SIDE:
        return "too small"
    if not all(0 <= x < picture.width and 0 <= y < picture.height for x, y in detection.landmarks.tolist()):
        return "cut off by the picture's edge"
    if not turn(detection.landmarks) <= MAX_TURN:
        return "turned away"
    if not sharpness(aligned) >= MIN_SHARPNESS:
        return "blurred"
    return None


def turn(landmarks: np.ndarray) -> float:
    """How far the nose is from the face's midline, in distances between the eyes."""
    left_eye, right_eye, nose, left_corner, right_corner = _as_complex(landmarks).tolist()
    eyes = (left_eye + right_eye) / 2
    midline = (left_corner + right_corner) / 2 - eyes
    return abs(((nose - eyes) * midline.conjugate()).imag) / max(abs(midline) * abs(right_eye - left_eye), 1e-9)


def sharpness(aligned: np.ndarray) -> float:
    """Fine detail as a share of coarse detail around the eyes, nose and mouth, whatever the exposure.

    Blur along one direction leaves the other sharp, so the worse direction counts.
    """
    height, width = aligned.shape[:2]
    green = aligned[height * 2 // 7 : height * 13 // 14, width * 3 // 14 : width * 11 // 14, 1].astype(np.float32)
    # Averaging blocks first keeps sensor noise from passing for detail.
    block = max(height // 56, 1)
    rows, columns = green.shape[0] // block, green.shape[1] // block
    green = sum(green[y::block, x::block][:rows, :columns] for y in range(block) for x in range(block))  # type: ignore[assignment]

    def curvature(values: np.ndarray, reach: int) -> float:
        return float(np.square(values[2 * reach :] + values[: -2 * reach] - 2 * values[reach:-reach]).mean())

    return min(curvature(values, 1) / (curvature(values, 3) + 1) for values in (green, green.T))


def _as_complex(landmarks: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(landmarks, np.float64).view(np.complex128)[:, 0]
