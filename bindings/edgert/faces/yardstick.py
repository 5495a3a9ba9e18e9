"""What an embedder makes of drawn pictures, which have no identity. Real faces are measured against that."""

from __future__ import annotations

import base64
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import Error
from ..model import Model
from ..pictures.drawing import picture, with_face
from ..pictures.picture import Picture

_EACH = 32  # pictures of each kind
_DIRECTIONS = 12
_FACE_TO_SHAPE = 1.5  # the least ratio of their embeddings' lengths, for a length to say anything
_ALIGNED_HEIGHT = 112  # of ArcFace-style embedders, and of hardly any other model
# A face embedder must keep drawn faces and shapes apart: by a gap to the cosines within each kind, or by a low cosine.
_MIN_GAP, _MAX_CROSS = 0.25, 0.15
_COLLAPSED = 0.9995  # the cosine that no embedder of any kind may reach
_PACKED = np.dtype("<f2")


class Yardstick(NamedTuple):
    cross: float  # the mean cosine between a drawn face and a heap of rectangles
    length: float  # of a drawn face's embedding, or 0 if this embedder's lengths say nothing
    nobody: np.ndarray  # orthonormal rows that span what pictures of nobody share; none unless it embeds faces

    def packed(self) -> str:
        """As a bundle's manifest holds it."""
        content = np.array(self[:2], "<f4").tobytes() + self.nobody.astype(_PACKED).tobytes()
        return base64.b64encode(content).decode()

    @classmethod
    def unpacked(cls, text: str, size: int) -> Yardstick:
        content = base64.b64decode(text)
        cross, length = np.frombuffer(content, "<f4", 2).tolist()
        return cls(cross, length, np.frombuffer(content, _PACKED, offset=8).astype(np.float32).reshape(-1, size))


_known: WeakKeyDictionary[Model, Yardstick] = WeakKeyDictionary()


def yardstick_of(model: Model) -> Yardstick:
    """The bundle's own, or else one that is measured now. Raises for an embedder that cannot tell faces apart."""
    if model not in _known:
        text = model.description.yardstick
        _known[model] = Yardstick.unpacked(text, model.require("embed")) if text else measure_yardstick(model)
    return _known[model]


def measure_yardstick(model: Model) -> Yardstick:
    """Raises for an embedder that gives drawn faces much the same embeddings as shapes."""
    fitting, dice = model.description.preprocessing, np.random.RandomState(0)
    assert fitting
    height, width, side = fitting.height, fitting.width, min(fitting.height, fitting.width)
    top, left = (height - side) // 2, (width - side) // 2
    shapes = [picture(height, width, 1 + number) for number in range(_EACH)]
    faces = [shape.copy() for shape in shapes]
    for face in faces:
        square = face[top : top + side, left : left + side]
        square[...] = with_face(square, dice)
    raw = np.array([[raw_embedding(model, pixels) for pixels in kind] for kind in (faces, shapes)])
    cross, gap = _separation(*unit(raw))
    if cross > _COLLAPSED or (height == _ALIGNED_HEIGHT and gap < _MIN_GAP and cross > _MAX_CROSS):
        raise undiscerning(model, cross)
    face_length, shape_length = np.median(np.linalg.norm(raw, axis=2), axis=1)
    length = float(face_length) if face_length > _FACE_TO_SHAPE * shape_length else 0
    if height != _ALIGNED_HEIGHT and not length:
        return Yardstick(cross, 0, np.empty((0, raw.shape[2]), np.float32))

    clouds = [_clouds((4, 8, 16, 32, 112)[number % 5], dice).resize((width, height)) for number in range(_EACH)]
    others = [raw_embedding(model, pixels) for pixels in [*(face[::-1] for face in faces), *clouds]]
    directions = np.linalg.svd(unit(np.concatenate([*raw, others])), full_matrices=False)[2]
    kept = min(_DIRECTIONS, raw.shape[2] // 8)  # most of a short embedding is left to identity
    return Yardstick(cross, length, directions[:kept].astype(np.float32))


def undiscerning(model: Model, cross: float) -> Error:
    fitting = model.description.preprocessing
    assert fitting
    mean, std = (",".join(f"{level:g}" for level in dict.fromkeys(each)) for each in (fitting.mean, fitting.std))
    return Error(
        f"{model.description.name} cannot tell pictures apart, so it would give strangers names: it finds drawn faces "
        f"{cross:.2f} alike to heaps of rectangles. The likely cause is its preprocessing, --mean {mean} --std {std}. "
        "Compile it with the values that it was trained with, in 0-255 units; many face models take "
        "--mean 127.5 --std 127.5."
    )


def raw_embedding(model: Model, pixels: np.ndarray) -> np.ndarray:
    """Of RGB pixels of the model's own size, before it is made a unit vector."""
    output, description = model.run_pixels(np.ascontiguousarray(pixels))[0].ravel().astype(float), model.description
    if description.output_scales and description.output_zeros:
        return (output - description.output_zeros[0]) * description.output_scales[0]
    return output


def unit(vectors: np.ndarray) -> np.ndarray:
    """One without a direction becomes zero."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _clouds(cells: int, dice: np.random.RandomState) -> Picture:
    levels = dice.normal(128, 45, (cells, cells, 1)) + dice.normal(0, 12, (cells, cells, 3))
    return Picture(levels.clip(0, 255).astype(np.uint8))


def _separation(faces: np.ndarray, shapes: np.ndarray) -> tuple[float, float]:
    """The mean cosine between the two kinds, and how far that lies under the means within each."""
    pairs = np.triu_indices(len(faces), 1)
    cross = float((faces @ shapes.T).mean())
    return cross, float((faces @ faces.T)[pairs].mean() + (shapes @ shapes.T)[pairs].mean()) / 2 - cross
