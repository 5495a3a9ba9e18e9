"""From photos and folders of photos into a gallery."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .errors import Error
from .faces.gallery import Gallery, checked_name
from .faces.pipeline import Face, FacePipeline
from .pictures.picture import ImageLike

ALREADY_ENROLLED = "it is already enrolled"
_NOT_PHOTOS = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}  # what file managers leave in folders of photos


class Outcome(NamedTuple):
    photo: Path
    name: str
    skipped: str | None  # the reason, if it was not added


def only_face(pipeline: FacePipeline, image: ImageLike, color: str = "rgb") -> Face:
    """The face in a picture that must show exactly one, well enough to enrol."""
    faces = pipeline(image, color)
    if len(faces) != 1:
        raise Error(f"it shows {len(faces)} faces; crop it to one" if faces else "it shows no face")
    if faces[0].flaw:
        raise Error(f"the face is {faces[0].flaw}")
    return faces[0]


def find_photos(path: str | os.PathLike[str], name: str | None = None) -> list[tuple[Path, str]]:
    """Each photo with its person's name: `name` for all, or else that of its folder directly below `path`."""
    path = Path(path)
    if not path.exists():
        raise Error(f"there is no file or folder {path}")
    if name is not None:
        return [(photo, checked_name(name)) for photo in files_under(path)]
    folders = [entry for entry in _entries(path) if entry.is_dir()] if path.is_dir() else []
    if not folders:
        raise Error(f"{path} holds no folders named after people; say whom it shows with --name")
    loose = [(entry, "") for entry in _entries(path) if not entry.is_dir()]
    return loose + [(photo, folder.name) for folder in folders for photo in files_under(folder)]


def enroll_photos(gallery: Gallery, pipeline: FacePipeline, photos: Iterable[tuple[Path, str]]) -> Iterator[Outcome]:
    """Enrols each usable photo as it goes, so that an interrupted run keeps its work and can be repeated."""
    for photo, name in photos:
        try:
            if not name:
                raise Error("it is in no person's folder")
            name = checked_name(name)
            face = only_face(pipeline, photo)
        except Error as error:
            yield Outcome(photo, name, str(error))
        else:
            yield Outcome(photo, name, None if gallery.add(name, face) else ALREADY_ENROLLED)


def _entries(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise Error(f"cannot read the folder {folder}: {error.strerror}") from None
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in _NOT_PHOTOS]


def files_under(path: Path) -> list[Path]:
    return [file for entry in _entries(path) for file in files_under(entry)] if path.is_dir() else [path]
