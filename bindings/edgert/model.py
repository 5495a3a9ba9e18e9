"""A loaded bundle, from a picture to its task's answer. The work is libedgert's."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .binding.executor import Executor, open_handle
from .binding.native import Path, call, ffi, lib, text
from .binding.tasks import KINDS
from .errors import Error
from .manifest import TASKS
from .pictures.picture import ImageLike, Picture

_MOST_DETECTIONS = 5000
_allocate = ffi.new_allocator(should_clear_after_alloc=False)


class Prediction(NamedTuple):
    index: int  # type: ignore[assignment]
    label: str  # the index as text, if the bundle has no labels
    score: float  # a probability


class Detection(NamedTuple):
    box: tuple[float, float, float, float]  # x, y, width, height; it may reach past the picture's edge
    landmarks: np.ndarray  # 5 x 2: eyes, nose tip and mouth corners, each pair from the picture's left
    score: float


def load(
    path: Path, threads: int | None = None, device: str = "auto", check: bool = True, *, target: str | None = None
) -> Model:
    """Verifies and loads a bundle. A bundle holds native code, so trust it as you would a program.

    `threads` defaults to the cores that this process may use. `check` runs the bundle's sample and compares it with the
    source model's output. `target` overrides the choice among the bundle's targets. "opencl:NAME" as the `device` picks
    one of several, by its number or part of its name.
    """
    return Model(open_handle(path, threads, device, target, skip_check=not check))


class Model(Executor):
    """What `edgert.load` returns. Threads may share one; their runs take turns."""

    def __init__(self, handle: Any) -> None:
        super().__init__(handle)
        info = lib.edgert_describe(handle)
        if info.pixel_width and not info.task.width:
            from .format1 import attach_head

            self._head = attach_head(handle, self.description, self.outputs)
        self._task = ffi.new("edgert_task *", info.task)  # a copy, which outlives `close`

    def require(self, kind: str) -> int:
        """Raises unless the bundle can "classify", "embed" or "detect". Returns its number of classes or values."""
        if self._task.kind != KINDS[kind]:
            name, task = self.description.name, self.description.task
            has = f"was compiled with --task {task}" if task else "was compiled without a task"
            suitable = "|".join(each for each, its_kind in TASKS.items() if its_kind == kind)
            raise Error(f"{name} cannot {kind}: it {has}; use a bundle with --task {suitable}")
        return int(self._task.size)

    def classify(self, image: ImageLike, top: int = 5, color: str = "rgb") -> list[Prediction]:
        """The `top` likeliest classes of a picture, best first."""
        classes = self.require("classify")
        if not isinstance(top, (int, np.integer)) or top < 1:
            raise Error(f"top is {top!r}; it must be a whole number, at least 1")
        frame = Picture.of(image, color).frame_for(self._task)
        best, count = _allocate("edgert_prediction[]", min(int(top), classes)), ffi.new("size_t *")
        handle = self._live_handle()  # which owns the labels
        call(lib.edgert_classify, handle, frame.pointer, best, len(best), count)
        return [
            Prediction(each.index, text(each.label) if each.label else str(each.index), each.score) for each in best
        ]

    def embed(self, image: ImageLike, color: str = "rgb") -> np.ndarray:
        """The unit vector of a picture, such as an aligned face. The dot product of two is their cosine."""
        vector = np.empty(self.require("embed"), np.float32)
        frame = Picture.of(image, color).frame_for(self._task)
        call(lib.edgert_embed, self._live_handle(), frame.pointer, ffi.NULL, _floats(vector), ffi.NULL)
        return vector

    def embed_face(self, picture: Picture, landmarks: np.ndarray) -> tuple[np.ndarray, str | None]:
        """The unit vector of the face at a detection's landmarks, and why it cannot be trusted, if it cannot."""
        vector, flaw = np.empty(self.require("embed"), np.float32), ffi.new("char **")
        frame, points = picture.frame_for_face(self._task, landmarks)
        call(lib.edgert_embed, self._live_handle(), frame.pointer, _floats(points), _floats(vector), flaw)
        return vector, text(flaw[0]) if flaw[0] else None

    def detect(
        self, image: ImageLike, color: str = "rgb", *, threshold: float | None = None, overlap: float | None = None
    ) -> list[Detection]:
        """What scores at least `threshold` in a picture, best first and in the picture's own pixels.

        Of two boxes whose intersection over union is above `overlap`, the weaker is dropped.
        """
        room = min(self.require("detect"), _MOST_DETECTIONS)
        options = ffi.new("edgert_detect_options *")
        for name, value in ("threshold", threshold), ("overlap", overlap):
            if value is not None:
                if not 0 < value <= 1:
                    raise Error(f"{name} is {value!r}; it must be above 0 and at most 1")
                setattr(options, name, max(value, 1e-30))  # 0 would mean the default
        picture = Picture.of(image, color)
        frame = picture.frame_for(self._task)
        found, count = _allocate("edgert_detection[]", room), ffi.new("size_t *")
        call(lib.edgert_detect, self._live_handle(), frame.pointer, options, found, room, count)
        across, down = picture.width / frame.width, picture.height / frame.height
        return [_detection(each, across, down) for each in found[0 : count[0]]]


def _floats(array: np.ndarray) -> Any:
    return ffi.from_buffer("float[]", array)


def _detection(found: Any, across: float, down: float) -> Detection:
    x, y, width, height = found.box
    landmarks = np.frombuffer(ffi.buffer(found.landmarks), np.float32).reshape(5, 2) * np.float32((across, down))
    return Detection((x * across, y * down, width * across, height * down), landmarks, found.score)
