"""Whatever a caller passes as a picture, as a frame with as much detail as a job needs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..binding.native import call, ffi, lib
from ..binding.tasks import native_task
from ..manifest import Preprocessing
from .frames import Frame, check_color

if TYPE_CHECKING:
    from PIL import Image

ImageLike: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Picture"

# A JPEG decoder's own scaling is a crude filter, so the last part of a reduction is left to the model's filter.
_DRAFT_MARGIN = 1.4
_FACE_SPREAD = 0.21  # the landmarks' standard deviation about their centre, as a share of an aligned face's side


class Picture:
    """A path, encoded bytes, a Pillow image or an array. Coordinates are those of the upright, full-size picture.

    `color` and `rotation`, the clockwise turn that makes it upright, describe an array.
    """

    def __init__(self, image: ImageLike, color: str = "rgb", rotation: int = 0) -> None:
        check_color(color)
        self._frame: Frame | None = None
        if isinstance(image, np.ndarray):
            self._frame = Frame(image, color, rotation)
            self.name, self.width, self.height = "the array", self._frame.width, self._frame.height
        else:
            from .decoding import Decoder  # a camera's frames need no Pillow, which is slow to import

            self._decoder = Decoder(image)
            self.name, self.width, self.height = self._decoder.name, self._decoder.width, self._decoder.height

    @classmethod
    def of(cls, image: ImageLike, color: str = "rgb") -> Picture:
        return image if isinstance(image, Picture) else cls(image, color)

    def frame_for(self, task: Any) -> Frame:
        """All of the picture, for an `edgert_task`. A large JPEG comes reduced."""
        if self._frame:
            return self._frame
        scales = task.width / self.width, task.height / self.height
        if task.kind == lib.EDGERT_DETECT and task.letterbox != lib.EDGERT_STRETCHED:
            return Frame(self._decoder.pixels(min(scales)))
        detail = max(scales) / (task.crop_fraction or 1)
        # An eighth, which a JPEG stores directly, is too cheap to pass over.
        return Frame(self._decoder.pixels(detail * _DRAFT_MARGIN if detail > 1 / 8 else detail))

    def frame_for_face(self, task: Any, landmarks: np.ndarray) -> tuple[Frame, np.ndarray]:
        """Likewise for one face, with its landmarks in that frame's pixels."""
        points = np.ascontiguousarray(landmarks, np.float32).reshape(5, 2)
        if self._frame:
            return self._frame, points
        side = np.sqrt(points.var(axis=0).sum()) / _FACE_SPREAD
        frame = Frame(self._decoder.pixels(_DRAFT_MARGIN * task.height / side if 0 < side < np.inf else 1))
        scales = frame.width / self.width, frame.height / self.height
        return frame, ((points + 0.5) * scales - 0.5).astype(np.float32)

    def fit(
        self, preprocessing: Preprocessing, task: str | None = None, landmarks: np.ndarray | None = None
    ) -> np.ndarray:
        """The RGB pixels that a model with this `--task` sees of the picture, or of the face at `landmarks`."""
        wanted = native_task(task, preprocessing)
        frame, points = (self.frame_for(wanted), None) if landmarks is None else self.frame_for_face(wanted, landmarks)
        rgb = np.empty((preprocessing.height, preprocessing.width, 3), np.uint8)
        face = ffi.NULL if points is None else ffi.from_buffer("float[]", points)
        call(lib.edgert_frame_fit, frame.pointer, wanted, face, ffi.from_buffer(rgb))
        return rgb

    def resize(self, size: tuple[int, int]) -> np.ndarray:
        """All of the picture at this width and height, as RGB."""
        return self.fit(Preprocessing(*size))
