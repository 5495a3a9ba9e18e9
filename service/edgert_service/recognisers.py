"""What the service sees in one frame: faces or a class."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from typing import NamedTuple, Protocol

import numpy as np

from edgert.faces.gallery import Enrolled, Gallery
from edgert.faces.pipeline import FacePipeline
from edgert.model import Model, load
from edgert.pictures.picture import Picture
from edgert.preprocessing import preprocessing_for

from .config import Config, Faces, Runtime

log = logging.getLogger(__name__)

Box = tuple[float, float, float, float]


class Sighting(NamedTuple):
    kind: str | None  # "known", "unknown" or "label"; None if it is too unclear to count for anything
    name: str
    score: float | None
    box: Box | None = None
    embedding: np.ndarray | None = None


class Recogniser(Protocol):
    kinds: tuple[str, ...]
    threshold: float  # the cosine from which two embeddings are one person

    def __call__(self, picture: Picture) -> list[Sighting]: ...

    def changed(self) -> bool:
        """Whether the same picture might now get another answer."""


class FaceRecogniser:
    kinds: tuple[str, ...] = ("known", "unknown")

    def __init__(self, pipeline: FacePipeline, gallery: Gallery) -> None:
        self._pipeline, self._gallery = pipeline, gallery
        self._enrolled: Enrolled | None = None
        self.threshold = gallery.threshold

    def __call__(self, picture: Picture) -> list[Sighting]:
        sightings = []
        for face in self._pipeline(picture):
            if face.flaw:
                sightings.append(Sighting(None, face.flaw, None, face.box))
            else:
                match = self._gallery.identify(face)
                kind = "known" if match.known else "unknown"
                sightings.append(Sighting(kind, match.name, match.similarity, face.box, face.embedding))
        return sightings

    def changed(self) -> bool:
        before, self._enrolled = self._enrolled, self._gallery.enrolled()
        if before is not self._enrolled:
            log.info("people in the gallery: %d", len(self._enrolled.names))
        return before is not self._enrolled


class Classifier:
    kinds: tuple[str, ...] = ("label",)
    threshold = 1.0

    def __init__(self, model: Model, min_score: float) -> None:
        preprocessing_for(model, "classify", "classify")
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
    return pipeline, resources.enter_context(Gallery(faces.gallery, pipeline, threshold=faces.threshold))


def open_recogniser(config: Config, resources: ExitStack) -> Recogniser:
    """Loads the bundles, which runs their samples."""
    if config.faces:
        return FaceRecogniser(*open_faces(config.faces, config.runtime, resources))
    assert config.classify
    model = load(config.classify.bundle, threads=config.runtime.threads, device=config.runtime.device)
    return Classifier(resources.enter_context(model), config.classify.min_score)
