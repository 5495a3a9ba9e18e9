"""Detect, align and embed: from a picture to one unit vector for each face."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from ..alignment import align, flaw
from ..detection import detect, detector_preprocessing
from ..embedding import embed_pixels
from ..model import Model, load
from ..pictures.picture import ImageLike, Picture
from ..preprocessing import preprocessing_for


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
            detector_preprocessing(self.detector)
            self._face = preprocessing_for(self.embedder, "embed faces", "embed")
            self._loaded = loaded.pop_all()

    def __call__(self, image: ImageLike, color: str = "rgb") -> list[Face]:
        picture = Picture.of(image, color)
        faces = []
        for detection in detect(self.detector, picture, threshold=self.threshold):
            aligned = align(picture, detection.landmarks, self._face.width, self._face.height)
            faces.append(Face(*detection, embed_pixels(self.embedder, aligned), flaw(picture, detection, aligned)))
        return faces

    def close(self) -> None:
        self._loaded.close()

    def __enter__(self) -> FacePipeline:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
