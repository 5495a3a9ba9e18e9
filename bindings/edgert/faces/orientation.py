"""Notices a camera that is mounted the wrong way up."""

from __future__ import annotations

UPSIDE_DOWN = "upside down"


class Orientation:
    """Counts faces by their flaws. Any other flaw says nothing either way, and one clear face settles it."""

    def __init__(self, rotate: int | None = None) -> None:
        """`rotate` is the camera's present setting, if it is known."""
        self._rotate = rotate
        self._inverted = 0
        self._settled = False

    def note(self, *flaws: str | None) -> None:
        self._inverted += flaws.count(UPSIDE_DOWN)
        self._settled |= None in flaws

    def advice(self, least: int = 1) -> str | None:
        """What to do, once only, if `least` faces were upside down and none was clear."""
        if self._settled or self._inverted < least:
            return None
        self._settled = True
        remedy = f"set camera.rotate = {((self._rotate or 0) + 180) % 360} in the service's configuration"
        if self._rotate is None:
            remedy = f"turn the pictures, or if the camera is mounted that way, {remedy}"
        return f"every face is {UPSIDE_DOWN}; {remedy}"
