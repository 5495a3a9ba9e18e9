"""Turns many frames of one visitor into one event."""

from edgert.faces.gallery import UNKNOWN
from edgert.pictures.annotation import Mark

from .recognisers import Sighting
from .tracks import Track, Visit, follow, nearness

# People are often first seen at a bad angle, so calling somebody a stranger takes this many times as many frames,
STRANGER_FACTOR = 4
# or this long. Two seconds at 2 frames a second are four frames, 1.5 s from first to last, less the camera's jitter.
_STRANGER_SECONDS = 1.25
_UNCLEAR_SECONDS = 10  # after which somebody who stays is reported without being recognised
_GLIMPSE_SECONDS = 0.9  # under which a face in fewer than `frames` frames may be the detector's mistake
_TRACK_SECONDS = 2.0  # for which a face that is lost from view can be picked up again
_BLINK_SECONDS = 0.75  # for which a detector may lose a face; in any longer, somebody else can take its place


class Visits:
    """A visit begins when `frames` recent sightings of one track agree, and ends `gap` seconds after the last.

    The methods that take frames return the sightings that begin a visit. One without a kind begins an unclear visit.
    """

    def __init__(self, frames: int, gap: float, threshold: float) -> None:
        self._frames, self._gap, self._threshold = frames, gap, threshold
        self._tracks: list[Track] = []
        self._in_view: list[Track] = []
        self._visits: list[Visit] = []

    def update(self, sightings: list[Sighting], now: float) -> list[Sighting]:
        """Takes one frame's sightings."""
        arrivals = self._expire(now)
        unbroken = [
            track for track in self._tracks if track in self._in_view or now - track.last_seen <= _BLINK_SECONDS
        ]
        followed = follow(self._tracks, unbroken, sightings, self._threshold)
        returned = [track for track in followed if track and track not in self._in_view]
        self._in_view = [track or Track(now, self._frames) for track in followed]
        self._tracks += [track for track, old in zip(self._in_view, followed) if not old]
        for track, sighting in zip(self._in_view, sightings):
            track.see(sighting, now)
        for track in self._in_view:
            if track.latest.kind and (arrival := self._judge(track, now)):
                arrivals.append(arrival)
        for track in unbroken:
            if self._was_glimpse_of(track, returned):
                self._tracks.remove(track)
        return arrivals + self.hold(now)

    def hold(self, now: float) -> list[Sighting]:
        """Nothing has moved, so whoever was in view still is."""
        for track in self._in_view:
            track.last_seen = now
            if track.visit:
                track.visit.last_seen, track.visit.box = now, track.latest.box
        waited = [track for track in self._in_view if now - track.first_seen >= _UNCLEAR_SECONDS]
        return self._expire(now) + self._settle(waited)

    def interrupt(self) -> list[Sighting]:
        """The camera is gone, so everybody has left its view."""
        left, self._tracks, self._in_view = self._tracks, [], []
        return self._settle(left)

    def forget_names(self) -> None:
        """Makes everybody earn their name again. Those who keep it are still on the same visit."""
        for track in self._tracks:
            track.votes.clear()
            track.name = None
        for visit in self._visits:
            if visit.kind == "known":
                visit.looks.clear()

    def marks(self) -> list[Mark]:
        """A name is shown only on a frame that itself confirms it."""
        marks = []
        for track in self._in_view:
            kind, name, score, box, *_ = track.latest
            if kind and name == track.name:
                marks.append(Mark(box, f"{name} {score:.2f}", True))
            else:
                stranger = kind == "unknown" and track.visit and track.visit.kind == "unknown"
                marks.append(Mark(box, name if stranger or not kind else "...", False))
        return marks

    def _expire(self, now: float) -> list[Sighting]:
        # A track that was in the last frame stays, however slowly frames come, unless its visit is over.
        left = [
            track
            for track in self._tracks
            if now - track.last_seen > (self._gap if track in self._in_view else min(_TRACK_SECONDS, self._gap))
        ]
        arrivals = self._settle(left)
        self._tracks = [track for track in self._tracks if track not in left]
        self._visits = [visit for visit in self._visits if now - visit.last_seen <= self._gap]
        return arrivals

    def _was_glimpse_of(self, track: Track, returned: list[Track]) -> bool:
        """Whether the track was only unclear or odd frames of a visitor who has just been recognised in its place."""
        if track.visit or track in self._in_view or track.clear_frames >= self._frames:
            return False
        return any(other.identified and nearness(track.latest.box, other.latest.box) for other in returned)

    def _judge(self, track: Track, now: float) -> Sighting | None:
        """Attaches a track with a clear sighting to its visitor's visit. Returns the sighting if that is a new one."""
        sighting = track.latest
        visit = self._visit_of(track)
        if sighting.kind == "unknown":
            track.strange = [] if visit else [*track.strange, now]
            frames, seconds = len(track.strange), now - min(track.strange, default=now)
            agreed = frames >= self._frames * (1 if seconds >= _STRANGER_SECONDS else STRANGER_FACTOR)
        else:
            track.strange = []
            agreed = sum(vote.name == sighting.name for vote in track.votes) >= self._frames
            track.name = sighting.name if agreed else track.name
        begins = agreed and not visit
        if begins:
            visit = self._begin(track, sighting)
        elif visit and visit is not track.visit:
            self._attach(track, visit, sighting)
        # Only confirmed faces stand for a name, or a chain of ever less alike ones could pass it to a stranger.
        if visit and (agreed or visit.kind == "unknown"):
            visit.looks.add(sighting)
        return sighting if begins else None

    def _visit_of(self, track: Track) -> Visit | None:
        """The latest sighting's visit. A face that is not named may be a resident's at a bad angle."""
        sighting = track.latest
        if sighting.kind != "unknown":
            return next((visit for visit in self._visits if visit.kind and visit.name == sighting.name), None)
        if track.visit and track.visit.kind == "unknown":
            return track.visit
        alike = [visit for visit in self._visits if visit.kind and visit.looks.likeness(sighting) >= self._threshold]
        return track.visit if track.visit in alike else next(iter(alike), None)

    def _settle(self, tracks: list[Track]) -> list[Sighting]:
        """Reports those of the tracks that have no visit, on what little they showed."""
        arrivals = []
        for track in tracks:
            brief = track.frames < self._frames and track.last_seen - track.first_seen < _GLIMPSE_SECONDS
            if track.visit or brief or track.latest.box is None:
                continue
            if track.clear_seconds >= _STRANGER_SECONDS and track.votes_of_one_face(self._threshold) >= self._frames:
                sighting = track.votes[-1]._replace(kind="unknown", name=UNKNOWN)  # its frames never agreed
            else:
                reason = track.flaws.most_common(1)[0][0] if track.flaws else "seen too briefly"
                sighting = track.latest._replace(kind=None, name=reason, score=None)
                track.visit = next((visit for visit in self._visits if self._is_back(visit, sighting)), None)
            if track.visit:
                track.visit.last_seen = max(track.visit.last_seen, track.last_seen)
            else:
                self._begin(track, sighting).looks.add(sighting)
                arrivals.append(sighting)
        return arrivals

    def _is_back(self, visit: Visit, unclear: Sighting) -> bool:
        """Unclear faces say little of who they are, so the place must be the same too."""
        alike = unclear.embedding is None or visit.looks.likeness(unclear) >= self._threshold
        return not visit.kind and alike and nearness(visit.box, unclear.box) > 0

    def _begin(self, track: Track, sighting: Sighting) -> Visit:
        visit = Visit(sighting.kind, sighting.name, sighting.box, track.last_seen)
        self._visits.append(visit)
        self._attach(track, visit, sighting)
        if sighting.kind == "unknown":
            visit.looks = track.looks.like(sighting, self._threshold)
        return visit

    def _attach(self, track: Track, visit: Visit, sighting: Sighting) -> None:
        track.visit = visit
        track.looks = track.looks.like(sighting, self._threshold)  # somebody else may have begun the track
