"""Notices a camera that is mounted the wrong way up."""

from ..pictures.picture import Picture
from .pipeline import Face, FacePipeline

UPSIDE_DOWN = "upside down"
_LONGEST_SIDE = 640


def is_upside_down(pipeline: FacePipeline, picture: Picture) -> bool:
    """Whether a picture without a usable face has one when it is turned over.

    A detector misses most inverted faces and takes the rest for upright ones, so only turning can tell.
    """
    scale = min(_LONGEST_SIDE / max(picture.width, picture.height), 1)
    pixels = picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))
    return any(not face.examined(pipeline.embedder).objection for face in pipeline(Picture(pixels, rotation=180)))


class Orientation:
    """Counts faces by their flaws. Any other flaw says nothing either way, and one clear face settles it."""

    def __init__(self, rotate: int | None = None) -> None:
        """`rotate` is the camera's present setting, if it is known."""
        self._rotate = rotate
        self._inverted = 0
        self.settled = False

    def note(self, *flaws: str | None) -> None:
        self._inverted += flaws.count(UPSIDE_DOWN)
        self.settled |= None in flaws

    def look(self, pipeline: FacePipeline, picture: Picture, faces: list[Face]) -> bool:
        """Notes a picture with these examined faces. Returns whether it is upside down, unless that is settled."""
        self.note(*(face.objection for face in faces))
        inverted = not self.settled and is_upside_down(pipeline, picture)
        self._inverted += inverted
        return inverted

    def advice(self, least: int = 1) -> str | None:
        """What to do, once only, if `least` faces were upside down and none was clear."""
        if self.settled or self._inverted < least:
            return None
        self.settled = True
        remedy = f"set camera.rotate = {((self._rotate or 0) + 180) % 360} in the service's configuration"
        if self._rotate is None:
            remedy = f"turn the pictures, or if the camera is mounted that way, {remedy}"
        return f"every face is {UPSIDE_DOWN}; {remedy}"
