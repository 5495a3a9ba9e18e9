"""Detect, align and embed: from a picture to one unit vector for each face."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from ..model import Model, load
from ..pictures.picture import ImageLike, Picture


class Face(NamedTuple):
    box: tuple[float, float, float, float]
    landmarks: np.ndarray
    score: float
    embedding: np.ndarray
    flaw: str | None = None  # why a gallery will neither name nor enrol it, such as "blurred"


class FacePipeline:
    """A detector and an embedder, each a bundle's path or a loaded model. Call it with a picture.

    `threshold` is the detector's. Closing the pipeline closes the models that it loaded itself.
    """

    def __init__(
        self,
        detector: str | os.PathLike[str] | Model,
        embedder: str | os.PathLike[str] | Model,
        *,
        threshold: float | None = None,
        threads: int | None = None,
        device: str = "auto",
        check: bool = True,
    ) -> None:
        self.threshold = threshold
        with ExitStack() as loaded:
            self.detector, self.embedder = (
                loaded.enter_context(load(model, threads=threads, device=device, check=check))
                if isinstance(model, (str, os.PathLike))
                else model
                for model in (detector, embedder)
            )
            self.detector.require("detect faces")
            self.embedder.require("embed")
            self._loaded = loaded.pop_all()

    def __call__(self, image: ImageLike, color: str = "rgb") -> list[Face]:
        picture = Picture.of(image, color)
        return [
            Face(found.box, found.landmarks, found.score, *self.embedder.embed_face(picture, found.landmarks))
            for found in self.detector.detect(picture, threshold=self.threshold)
        ]

    def close(self) -> None:
        self._loaded.close()

    def __enter__(self) -> FacePipeline:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
