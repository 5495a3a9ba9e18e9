"""What a task's methods return."""

from typing import Any, NamedTuple

import numpy as np

from .binding.native import ffi, text
from .pictures.picture import Picture

Box = tuple[float, float, float, float]  # x, y, width, height; it may reach past the picture's edge


class Prediction(NamedTuple):
    index: int  # type: ignore[assignment]
    label: str  # the index as text, if the bundle has no labels
    score: float  # a probability


class Detection(NamedTuple):
    """A face."""

    box: Box
    landmarks: np.ndarray  # 5 x 2: eyes, nose tip and mouth corners, each pair from the picture's left
    score: float


class DetectedObject:
    def __init__(self, found: Any, scales: tuple[float, float], levels: np.ndarray | None, picture: Picture) -> None:
        self.box = _box(found, scales)
        self.score: float = found.score
        self.index: int = found.index
        self.label = label(found)
        self._levels, self._size = levels, (picture.width, picture.height)

    @property
    def mask(self) -> np.ndarray | None:
        """True for each of the picture's pixels that is the object's. A photo's is large, so it is made when read."""
        return None if self._levels is None else Picture(self._levels).resize(self._size)[..., 0] >= 128

    def __repr__(self) -> str:
        return f"DetectedObject(box={self.box}, score={self.score}, index={self.index}, label={self.label!r})"


def label(answer: Any) -> str:
    return text(answer.label) if answer.label else str(answer.index)


def face(found: Any, scales: tuple[float, float]) -> Detection:
    """From an `edgert_detection` in a frame that the picture is `scales` times as large as."""
    landmarks = np.frombuffer(ffi.buffer(found.landmarks), np.float32).reshape(5, 2) * np.array(scales, np.float32)
    return Detection(_box(found, scales), landmarks, found.score)


def _box(found: Any, scales: tuple[float, float]) -> Box:
    (x, y, width, height), (across, down) = found.box, scales
    return x * across, y * down, width * across, height * down
