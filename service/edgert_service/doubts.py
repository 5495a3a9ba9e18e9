"""Examines each visitor's face once, since that costs five embeddings."""

import time

import numpy as np

from edgert.faces.pipeline import Face
from edgert.model import Model

_SAME_LOOK = 0.55  # the cosine from which a face is that of a recent visitor, or is covered in the same way
_SECONDS = 2  # for which a face that is out of view is remembered
_MOST = 64


class Doubts:
    def __init__(self, embedder: Model) -> None:
        self._embedder = embedder
        self._recent: dict[int, tuple[Face, float]] = {}  # with when each last served, oldest first
        self.examinations = 0

    def given(self, face: Face) -> Face:
        """The face with its doubt: that of a recent face which looks the same, or else its own."""
        if face.flaw:
            return face
        cosines = {key: float(np.dot(old.embedding, face.embedding)) for key, (old, _) in self._recent.items()}
        key = max(cosines, key=cosines.__getitem__, default=0)
        if cosines.get(key, 0) >= _SAME_LOOK:
            examined, _ = self._recent.pop(key)
        else:
            examined = face.examined(self._embedder)
            key = self.examinations = self.examinations + 1
        self._recent[key] = examined, time.monotonic()
        return face._replace(doubt=examined.doubt)

    def forget(self) -> None:
        """Drops those who have left."""
        recent, oldest = list(self._recent.items())[-_MOST:], time.monotonic() - _SECONDS
        self._recent = {key: (face, served) for key, (face, served) in recent if served >= oldest}
