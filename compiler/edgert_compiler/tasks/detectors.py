"""What the outputs of each family of detectors mean.

A family's formulas take an `Anchor`, whose values are NumPy's arrays when a result is predicted, and TIR's expressions
when the head's kernel is generated.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from edgert.manifest import Preprocessing

STRIDES = (8, 16, 32)
AXES = (0, 1)  # x, then y


@dataclass(frozen=True)
class Anchor:
    """One of the places where a detector looks for a box."""

    read: Callable[[str, Any], Any]  # one of its values, by the output's role and the value's number
    cell: tuple[Any, Any]  # column and row
    stride: int
    unit: tuple[float, float]  # input pixels for a coordinate of 1, where the model has decoded its boxes
    number: int  # among those of its cell
    maths: Any  # has `exp` and `sqrt`


@dataclass(frozen=True)
class Role:
    """One kind of output. Each stride has its own."""

    values: int  # for each anchor
    names: str  # a pattern for what exports call it
    by_value: bool = False  # its channels hold the first value of every anchor, and then the second


@dataclass(frozen=True)
class Family:
    score: Callable[[Anchor], Any]  # which the best of any "class scores" then multiplies
    points: Callable[[Anchor], list[Any]]  # x and y of the box's two corners and of a face's landmarks, in input pixels
    preprocessing: Preprocessing | None  # what its models are trained with, at no size
    threshold: float  # the default
    overlap: float = 0.3
    largest_face: int = 0  # the height, in the input's pixels, up to which it finds faces reliably
    roles: dict[str, Role] = field(default_factory=dict)  # a face detector's outputs
    anchors: int = 1  # in each cell
    channels_first: bool = False  # its outputs are maps, as the convolutions leave them


def _corners(centre: list[Any], size: list[Any]) -> list[Any]:
    return [centre[axis] + half * size[axis] for half in (-0.5, 0.5) for axis in AXES]


def _from_cell(at: Anchor, role: str, count: int) -> list[Any]:
    return [(at.cell[value % 2] + at.read(role, value)) * float(at.stride) for value in range(count)]


def _yolox_points(at: Anchor) -> list[Any]:
    size = [at.maths.exp(at.read("boxes", 2 + axis)) * float(at.stride) for axis in AXES]
    return _corners(_from_cell(at, "boxes", 2), size)


def _yunet_points(at: Anchor) -> list[Any]:
    return _yolox_points(at) + _from_cell(at, "landmarks", 10)


def _scrfd_points(at: Anchor) -> list[Any]:
    first = [(at.cell[axis] - at.read("boxes", axis)) * float(at.stride) for axis in AXES]
    return first + _from_cell(at, "boxes", 4)[2:] + _from_cell(at, "landmarks", 10)


def _retinaface_points(at: Anchor) -> list[Any]:
    side = {8: (32.0, 16.0), 16: (128.0, 64.0), 32: (512.0, 256.0)}[at.stride][at.number]

    def from_centre(role: str, count: int) -> list[Any]:
        return [at.cell[value % 2] * float(at.stride) + 7.5 + at.read(role, value) * side for value in range(count)]

    size = [at.maths.exp(at.read("boxes", 2 + axis)) * side - 1.0 for axis in AXES]
    return _corners(from_centre("boxes", 2), size) + from_centre("landmarks", 10)


def _in_pixels(at: Anchor) -> list[Any]:
    return [at.read("boxes", value) * at.unit[value % 2] for value in range(4)]


def decoded_points(at: Anchor) -> list[Any]:
    values = _in_pixels(at)
    return _corners(values[:2], values[2:])


def y_first_points(at: Anchor) -> list[Any]:
    return [at.read("boxes", value ^ 1) * at.unit[value % 2] for value in range(4)]


def _own_score(at: Anchor) -> Any:
    return at.read("scores", 0)


_ULTRALYTICS = Preprocessing(0, 0, std=(255.0,) * 3, letterbox="centred", padding=114)
_SHAPES = {"boxes": Role(4, "box"), "landmarks": Role(10, "kps|landm")}
FAMILIES = {
    "yunet": Family(
        roles={"classes": Role(1, "cls|obj"), "objects": Role(1, "cls|obj"), **_SHAPES},
        score=lambda at: at.maths.sqrt(at.read("classes", 0) * at.read("objects", 0)),
        points=_yunet_points,
        preprocessing=Preprocessing(0, 0, color="bgr"),
        threshold=0.7,
        largest_face=640,
    ),
    "scrfd": Family(
        roles={"scores": Role(1, "score"), **_SHAPES},
        anchors=2,
        score=_own_score,
        points=_scrfd_points,
        preprocessing=Preprocessing(0, 0, mean=(127.5,) * 3, std=(128.0,) * 3),
        threshold=0.55,
        largest_face=384,
    ),
    "retinaface": Family(
        roles={"scores": Role(2, "prob", by_value=True), **_SHAPES},
        anchors=2,
        score=lambda at: at.read("scores", 1),
        points=_retinaface_points,
        preprocessing=Preprocessing(0, 0),
        threshold=0.6,
        largest_face=640,
        channels_first=True,
    ),
    "yolox": Family(_own_score, _yolox_points, Preprocessing(0, 0, color="bgr", padding=114), 0.3, 0.45),
    "yolov5": Family(_own_score, decoded_points, _ULTRALYTICS, 0.25, 0.45),
    "yolov8": Family(lambda _: 1.0, decoded_points, _ULTRALYTICS, 0.25, 0.7),
    "objects": Family(_own_score, _in_pixels, None, 0.5, 1.0),  # the model has done its own suppression
}
