"""From photos and folders of photos into a gallery."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import Error
from .faces.doubt import INDISTINCT
from .faces.gallery import Gallery, checked_name
from .faces.orientation import UPSIDE_DOWN, is_upside_down
from .faces.pipeline import Face, FacePipeline
from .faces.vetting import Candidate, objections
from .pictures.folders import files_by_folder, files_under, why_not_entered
from .pictures.picture import ImageLike, Picture

ALREADY_ENROLLED = "it is already enrolled"


class Outcome(NamedTuple):
    photo: Path
    name: str
    skipped: str | None  # the reason, if it was not added


def only_face(pipeline: FacePipeline, image: ImageLike, color: str = "rgb") -> Face:
    """The face in a picture that must show exactly one, well enough to enrol."""
    picture = Picture.of(image, color)
    faces = [face.examined(pipeline.embedder) for face in pipeline(picture)]
    if all(face.objection for face in faces) and is_upside_down(pipeline, picture):
        raise Error(f"the face is {UPSIDE_DOWN}")
    if len(faces) != 1:
        raise Error(f"it shows {len(faces)} faces; crop it to one" if faces else "it shows no face")
    if faces[0].flaw:
        raise Error(f"the face is {faces[0].flaw}")
    if faces[0].objection:
        raise Error(
            f"the face is {INDISTINCT}, so others would pass for it; show its eyes, nose and mouth, in even light"
        )
    if not np.isfinite(faces[0].embedding).all():
        raise Error("the face is without a valid embedding")
    return faces[0]


def find_photos(path: str | os.PathLike[str], name: str | None = None) -> list[tuple[Path, str]]:
    """Each photo with its person's name: `name` for all, or else that of its folder directly below `path`.

    A bin, or a link that may lead to other people, is listed in place of its contents, so that it is reported.
    """
    path = Path(path)
    if name is not None and path.exists():
        return [(photo, checked_name(name)) for photo in files_under(path)]
    folders, loose = files_by_folder(path)
    if not folders:
        raise Error(f"{path} holds no folders named after people; say whom it shows with --name")
    return [(entry, "") for entry in loose] + [
        (photo, person) for person, photos in folders.items() for photo in photos
    ]


def enroll_photos(
    gallery: Gallery, pipeline: FacePipeline, photos: Iterable[tuple[Path, str]], *, force: bool = False
) -> Iterator[Outcome]:
    """Enrols each usable photo that fits its name, or with `force` whether it fits or not.

    All are read before the first is enrolled, since a later photo may show that an earlier one is the odd one out.
    """
    read = [(photo, name, _candidate(pipeline, Path(photo), name)) for photo, name in photos]
    candidates = [candidate for *_, candidate in read if isinstance(candidate, Candidate)]
    reasons = iter([None] * len(candidates) if force else objections(gallery, candidates))
    for photo, name, candidate in read:
        if isinstance(candidate, str):
            yield Outcome(photo, name, candidate)
        else:
            reason = next(reasons) or (None if gallery.add(candidate.name, candidate.face) else ALREADY_ENROLLED)
            yield Outcome(photo, candidate.name, reason)


def _candidate(pipeline: FacePipeline, photo: Path, name: str) -> Candidate | str:
    """The photo's face, or why it has none to enrol."""
    if reason := why_not_entered(photo):
        return reason + "; to enrol that folder, give its own path with --name" * photo.is_symlink()
    if not name:
        return "it is in no person's folder"
    # What lies between the person's folder and the photo.
    folders = photo.parts[:-1]
    below = folders[len(folders) - folders[::-1].index(name) :] if name in folders else ()
    try:
        return Candidate(checked_name(name), only_face(pipeline, photo), below[0] if below else None)
    except Error as error:
        return str(error)
