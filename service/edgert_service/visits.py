"""Follows sightings across frames, and turns many frames of one visitor into one event."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from edgert.pictures.annotation import Mark

from .recognisers import Box, Sighting

# People are often first seen at a bad angle, so calling somebody a stranger takes this many times as many frames.
STRANGER_FACTOR = 4
_TRACK_SECONDS = 2.0  # for which a face that is lost from view can be picked up again


@dataclass(eq=False)
class _Visit:
    sighting: Sighting  # the latest that agreed with it
    last_seen: float


@dataclass(eq=False)
class _Track:
    latest: Sighting
    votes: deque[Sighting]  # its recent clear sightings
    last_seen: float
    visit: _Visit | None = None


class Visits:
    """A visit begins when `frames` recent sightings of one track agree, and ends `gap` seconds after the last."""

    def __init__(self, frames: int, gap: float, threshold: float) -> None:
        self._frames, self._gap, self._threshold = frames, gap, threshold
        self._tracks: list[_Track] = []
        self._in_view: list[_Track] = []
        self._visits: list[_Visit] = []

    def update(self, sightings: list[Sighting], now: float) -> list[Sighting]:
        """Takes one frame's sightings. Returns those that begin a visit."""
        # A track that was in the last frame stays, however slowly frames come, unless its visit is over.
        self._visits = [visit for visit in self._visits if now - visit.last_seen <= self._gap]
        self._tracks = [
            track
            for track in self._tracks
            if now - track.last_seen <= (self._gap if track in self._in_view else min(_TRACK_SECONDS, self._gap))
        ]
        self._in_view = self._follow(sightings, now)
        arrivals = [track.latest for track in self._in_view if self._agrees(track) and self._begins_visit(track, now)]
        self.hold(now)
        return arrivals

    def hold(self, now: float) -> None:
        """Nothing has moved, so whoever was in view still is."""
        for track in self._in_view:
            track.last_seen = now
            if track.visit:
                track.visit.last_seen = now

    def forget_names(self) -> None:
        """Makes everybody earn their name again. Those who keep it are still on the same visit."""
        self._tracks, self._in_view = [], []

    def marks(self) -> list[Mark]:
        marks = []
        for track in self._in_view:
            if track.visit:
                seen = track.visit.sighting
                known = seen.kind != "unknown"
                marks.append(Mark(track.latest.box, f"{seen.name} {seen.score:.2f}" if known else seen.name, known))
            else:
                marks.append(Mark(track.latest.box, "..." if track.latest.kind else track.latest.name, False))
        return marks

    def _follow(self, sightings: list[Sighting], now: float) -> list[_Track]:
        """The track of each sighting, with the closest pairs matched first."""
        pairs = [
            (affinity, index, track)
            for index, sighting in enumerate(sightings)
            for track in self._tracks
            if (affinity := self._affinity(track, sighting)) > 0
        ]
        matched: dict[int, _Track] = {}
        for _, index, track in sorted(pairs, key=lambda pair: -pair[0]):
            if index not in matched and track not in matched.values():
                matched[index] = track
        for index, sighting in enumerate(sightings):
            if index not in matched:
                matched[index] = _Track(sighting, deque(maxlen=STRANGER_FACTOR * self._frames), now)
                self._tracks.append(matched[index])
            matched[index].latest = sighting
            if sighting.kind:
                matched[index].votes.append(sighting)
        return list(matched.values())

    def _affinity(self, track: _Track, sighting: Sighting) -> float:
        if track.latest.box is None or sighting.box is None:
            return float(track.latest.name == sighting.name)
        overlap = _overlap(track.latest.box, sighting.box)
        if not track.votes or not sighting.kind:
            return overlap
        similarity = _similarity(track.votes[-1], sighting)
        if similarity < self._threshold / 2:
            return 0  # somebody else, in the same place
        return overlap + similarity if overlap or similarity >= self._threshold else 0

    def _agrees(self, track: _Track) -> bool:
        """Whether enough of the track's votes support its latest sighting."""
        if not track.latest.kind:
            return False
        agreeing = [vote.name == track.latest.name for vote in track.votes]
        if track.latest.kind == "unknown":
            named = track.visit and track.visit.sighting.kind == "known"
            return not named and sum(agreeing) == track.votes.maxlen
        return sum(agreeing[1 - 2 * self._frames :]) >= self._frames

    def _begins_visit(self, track: _Track, now: float) -> bool:
        """Attaches the track to its visitor's visit. Returns whether that is a new one."""
        sighting = track.latest
        if sighting.kind != "unknown":
            visit = next((visit for visit in self._visits if visit.sighting.name == sighting.name), None)
        else:  # strangers are told apart by their embeddings, which last only as long as the visit
            alike = (
                visit
                for visit in self._visits
                if visit.sighting.kind == "unknown" and _similarity(visit.sighting, sighting) >= self._threshold
            )
            visit = track.visit or next(alike, None)
        track.visit = visit or _Visit(sighting, now)
        track.visit.sighting = sighting
        if visit is None:
            self._visits.append(track.visit)
        return visit is None


def _similarity(first: Sighting, second: Sighting) -> float:
    assert first.embedding is not None and second.embedding is not None
    return float(first.embedding @ second.embedding)


def _overlap(first: Box, second: Box) -> float:
    """Intersection over union."""
    width, height = (
        max(min(first[axis] + first[axis + 2], second[axis] + second[axis + 2]) - max(first[axis], second[axis]), 0)
        for axis in (0, 1)
    )
    return width * height / max(first[2] * first[3] + second[2] * second[3] - width * height, 1e-9)
