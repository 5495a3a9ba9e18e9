"""Takes faces for enrolment from a camera."""

import time
from collections.abc import Iterator

from edgert.enrolment import only_face
from edgert.errors import Error
from edgert.faces.orientation import Orientation
from edgert.faces.pipeline import Face, FacePipeline

from . import config
from .camera import Camera

PATIENCE_SECONDS = 30  # for each face
_PAUSE_SECONDS = 0.5  # neighbouring frames would add nothing to the first


def take_portraits(settings: config.Camera, pipeline: FacePipeline, count: int, threshold: float) -> Iterator[Face]:
    """`count` clear faces of one person, who is alone in view, or as many as a video file has."""
    taken: list[Face] = []
    reason = "the camera gave no frame"
    orientation = Orientation(settings.rotate)
    with Camera(settings) as camera:
        due = time.monotonic()
        while len(taken) < count and time.monotonic() < due + PATIENCE_SECONDS:
            try:
                frame = camera.take(0.2)
            except EOFError:
                break
            if frame is None or frame.arrival < due:
                reason = camera.problem or reason
                continue
            try:
                face = only_face(pipeline, frame.picture)
            except Error as error:
                reason = f"of the last frame, {error}"
                orientation.note(str(error).removeprefix("the face is "))
                continue
            if taken and max(float(face.embedding @ earlier.embedding) for earlier in taken) < threshold:
                continue  # somebody else may have stepped in
            taken.append(face)
            due = frame.arrival + _PAUSE_SECONDS
            yield face
    if not taken:
        raise Error(f"nobody was enrolled: {orientation.advice() or reason}")
