"""Follows sightings from frame to frame: clear faces by their looks, and unclear ones by their place."""

from __future__ import annotations

import math
from collections import Counter, deque
from dataclasses import dataclass, field

from .recognisers import Box, Sighting

_LOOKS = 16
_SAME_LOOK = 0.9
_REACH = 2  # face widths, by which a face may move between frames


class Looks:
    """The last few different sightings of one face."""

    def __init__(self) -> None:
        self._sightings: deque[Sighting] = deque(maxlen=_LOOKS)

    def add(self, sighting: Sighting) -> None:
        if sighting.embedding is not None and self.likeness(sighting._replace(doubt=0)) < _SAME_LOOK:
            self._sightings.append(sighting)

    def likeness(self, sighting: Sighting) -> float:
        """To the nearest of them, or -1 if there is none."""
        return max(map(sighting.likeness, self._sightings), default=-1)

    def like(self, sighting: Sighting, threshold: float) -> Looks:
        """Those of them that show the same person as the sighting."""
        alike = Looks()
        alike._sightings.extend(look for look in self._sightings if look.likeness(sighting) >= threshold)
        return alike

    def clear(self) -> None:
        self._sightings.clear()


@dataclass(eq=False)
class Visit:
    kind: str | None  # as a sighting's
    name: str
    box: Box | None
    last_seen: float
    looks: Looks = field(default_factory=Looks)  # which last only as long as the visit


class Track:
    latest: Sighting

    def __init__(self, now: float, agreeing: int) -> None:
        self.first_seen = self.last_seen = now
        self.frames = self.clear_frames = 0
        self.clear_seconds = 0.0  # from its first clear sighting to its last
        self.votes: deque[Sighting] = deque(maxlen=2 * agreeing - 1)  # its last clear sightings
        self.strange: list[float] = []  # the times of those, in a row, that were like nobody's
        self.flaws: Counter[str] = Counter()
        self.looks = Looks()
        self.name: str | None = None  # on which its votes agreed
        self.visit: Visit | None = None
        self._first_clear = now

    @property
    def identified(self) -> bool:
        """Whether it has a visit to which only the same face may be added."""
        return bool(self.visit and self.visit.kind)

    def votes_of_one_face(self, threshold: float) -> int:
        """How many of its votes show the same person as the last."""
        return sum(vote.likeness(self.votes[-1]) >= threshold for vote in self.votes)

    def see(self, sighting: Sighting, now: float) -> None:
        self.latest, self.last_seen = sighting, now
        self.frames += 1
        if not sighting.kind:
            self.flaws[sighting.name] += 1
            return
        if not self.clear_frames:
            self._first_clear = now
        self.clear_frames += 1
        self.clear_seconds = now - self._first_clear
        self.votes.append(sighting)
        self.looks.add(sighting)


def follow(
    tracks: list[Track], unbroken: list[Track], sightings: list[Sighting], threshold: float
) -> list[Track | None]:
    """The track that each sighting continues, closest pairs first. The `unbroken` ones were in view just now."""
    pairs = [
        (affinity, index, track)
        for track in tracks
        for index, sighting in enumerate(sightings)
        if (affinity := _affinity(track, track in unbroken, sighting, threshold)) > 0
    ]
    matched: list[Track | None] = [None] * len(sightings)
    for _, index, track in sorted(pairs, key=lambda pair: -pair[0]):
        if matched[index] is None and track not in matched:
            matched[index] = track
    return matched


def nearness(first: Box | None, second: Box | None) -> float:
    """From 1 for boxes with the same centre, to 0 for those that are out of each other's reach."""
    if first is None or second is None:
        return 0
    centres = ((x + width / 2, y + height / 2) for x, y, width, height in (first, second))
    return max(1 - math.dist(*centres) / max(_REACH * min(first[2], second[2]), 1), 0)


def _affinity(track: Track, unbroken: bool, sighting: Sighting, threshold: float) -> float:
    if sighting.box is None:
        return float(track.latest.name == sighting.name)
    near = nearness(track.latest.box, sighting.box)
    if not sighting.kind:
        return near if unbroken or not track.clear_frames else 0
    likeness = track.looks.likeness(sighting)
    if likeness >= threshold:
        return 2 + likeness + near  # ahead of any match by place
    # A track that is nobody yet has nothing to pass on, and poor frames of one face must still add up.
    return near if unbroken and not track.identified else 0
