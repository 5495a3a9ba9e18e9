"""What the service sees in one frame: faces or a class."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from typing import NamedTuple, Protocol

import numpy as np

from edgert.errors import Error
from edgert.faces.doubt import MAX_DOUBT
from edgert.faces.gallery import Enrolled, Gallery
from edgert.faces.orientation import Orientation
from edgert.faces.pipeline import Face, FacePipeline
from edgert.manifest import Preprocessing
from edgert.model import Model, load
from edgert.pictures.picture import Picture

from .config import Config, Faces, Runtime
from .doubts import Doubts

log = logging.getLogger(__name__)

Box = tuple[float, float, float, float]

# Of 255. Below the first, sensor noise can make a resident look like anybody; below the
# second, it can take a resident a little under the threshold.
_DARK, _DIM = 80, 128
_NEAR_MISS = 0.15
_FACES_TO_ADVISE = 3
_FRAMES_TO_TURN = 20  # one in so many is also tried upside down, until a clear face has been seen
_THUMBNAIL = Preprocessing(16, 16)


class Sighting(NamedTuple):
    kind: str | None  # "known", "unknown" or "label"; None if it is too unclear to say
    name: str  # without a kind, why it is unclear
    score: float | None
    box: Box | None = None
    embedding: np.ndarray | None = None
    doubt: float = 0

    def likeness(self, other: Sighting) -> float:
        """Their cosine, less what two covered faces may owe to their covers. It is -1 without embeddings."""
        if self.embedding is None or other.embedding is None:
            return -1
        # With no limit, one visitor behind a mask would fall apart into many.
        return float(self.embedding @ other.embedding) - min(self.doubt, other.doubt, MAX_DOUBT)


class Recogniser(Protocol):
    kinds: tuple[str, ...]
    threshold: float  # the cosine from which two embeddings are one person
    problem: str | None  # why it can recognise nothing for now

    def __call__(self, picture: Picture) -> list[Sighting]: ...

    def changed(self) -> bool:
        """Whether the same picture might now get another answer."""


class FaceRecogniser:
    """Names nobody while the gallery cannot be read, since the file on its way may have had them removed."""

    kinds: tuple[str, ...] = ("known", "unknown", "unclear")

    def __init__(self, pipeline: FacePipeline, gallery: Gallery, rotate: int) -> None:
        self._pipeline, self._gallery = pipeline, gallery
        self._enrolled: Enrolled | None = None
        self._orientation = Orientation(rotate)
        self._until_turn = 0
        self._doubts = Doubts(pipeline.embedder)
        self.threshold = gallery.pair_threshold
        self.problem: str | None = None

    def __call__(self, picture: Picture) -> list[Sighting]:
        examinations = self._doubts.examinations
        faces = [self._doubts.given(face) for face in self._pipeline(picture)]
        if not self._orientation.settled:
            self._check_orientation(picture, faces, newcomer=self._doubts.examinations > examinations)
        return [self._sighting(picture, face) for face in faces]

    def changed(self) -> bool:
        self._doubts.forget()
        before = self._enrolled
        try:
            self._enrolled, self.problem = self._gallery.enrolled(), None
        except Error as error:
            self._lose_gallery(error)
        if self._enrolled and self._enrolled is not before:
            log.info("people in the gallery: %d", len(self._enrolled.names))
        return self._enrolled is not before

    def _check_orientation(self, picture: Picture, faces: list[Face], newcomer: bool) -> None:
        self._until_turn -= 1
        if newcomer or self._until_turn <= 0:
            inverted = self._orientation.look(self._pipeline, picture, faces)
            self._until_turn = 0 if inverted else _FRAMES_TO_TURN
        if advice := self._orientation.advice(_FACES_TO_ADVISE):
            log.warning("%s", advice)

    def _sighting(self, picture: Picture, face: Face) -> Sighting:
        unclear = Sighting(None, face.flaw or "the gallery cannot be read", None, face.box, face.embedding)
        if face.flaw or self.problem:
            return unclear
        try:
            match = self._gallery.identify(face)
            if not match.known and match.similarity is not None:
                near_miss = match.similarity >= self._gallery.threshold - _NEAR_MISS
                if _is_darker(picture, face, _DIM if near_miss else _DARK):
                    return unclear._replace(name="too dark")
        except Error as error:
            self._lose_gallery(error)
            return unclear
        if not np.isfinite(face.embedding).all():
            return unclear._replace(name=str(match.reason))
        kind = "known" if match.known else "unknown"
        return Sighting(kind, match.name, match.similarity, face.box, face.embedding, face.doubt or 0)

    def _lose_gallery(self, error: Error) -> None:
        if not self.problem:
            log.warning("naming nobody for now: %s", error)
        self._enrolled, self.problem = None, str(error)


def _is_darker(picture: Picture, face: Face, level: int) -> bool:
    """Whether both the face's brighter parts and the scene's are below `level`. Dark skin alone is no dim light."""

    def is_below(pixels: np.ndarray) -> bool:
        return bool((pixels.max(axis=2) >= level).mean() < 0.1)

    return is_below(picture.fit(_THUMBNAIL, None, face.landmarks)[4:14, 4:12]) and is_below(picture.fit(_THUMBNAIL))


class Classifier:
    kinds: tuple[str, ...] = ("label",)
    threshold = 1.0
    problem: str | None = None

    def __init__(self, model: Model, min_score: float) -> None:
        model.require("classify")
        self._model, self._min_score = model, min_score

    def __call__(self, picture: Picture) -> list[Sighting]:
        best = self._model.classify(picture, top=1)[0]
        return [Sighting("label", best.label, best.score)] if best.score >= self._min_score else []

    def changed(self) -> bool:
        return False


def open_faces(faces: Faces, runtime: Runtime, resources: ExitStack) -> tuple[FacePipeline, Gallery]:
    pipeline = resources.enter_context(
        FacePipeline(
            faces.detector,
            faces.embedder,
            threshold=faces.detector_threshold,
            threads=runtime.threads,
            device=runtime.device,
        )
    )
    if not faces.gallery.exists():
        log.warning("there is no gallery at %s; starting a new one, so everybody is unknown", faces.gallery)
    return pipeline, resources.enter_context(Gallery(faces.gallery, pipeline, threshold=faces.threshold))


def open_recogniser(config: Config, resources: ExitStack) -> Recogniser:
    """Loads the bundles, which runs their samples."""
    if config.faces:
        return FaceRecogniser(*open_faces(config.faces, config.runtime, resources), config.camera.rotate)
    assert config.classify
    model = load(config.classify.bundle, threads=config.runtime.threads, device=config.runtime.device)
    return Classifier(resources.enter_context(model), config.classify.min_score)
