"""From photos and folders of photos into a gallery."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import Error
from .faces.gallery import Gallery, checked_name
from .faces.pipeline import Face, FacePipeline
from .faces.vetting import Candidate, objections
from .pictures.picture import ImageLike

ALREADY_ENROLLED = "it is already enrolled"
_NOT_PHOTOS = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}  # what file managers leave in folders of photos
# Where Synology, QNAP, Windows, netatalk and fsck keep deleted files and old copies.
_BINS = {
    "#recycle",
    "#snapshot",
    "@recycle",
    "@recently-snapshot",
    "$recycle.bin",
    "recycler",
    "system volume information",
    "network trash folder",
    "lost+found",
}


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
    if not np.isfinite(faces[0].embedding).all():
        raise Error("the face is without a valid embedding")
    return faces[0]


def find_photos(path: str | os.PathLike[str], name: str | None = None) -> list[tuple[Path, str]]:
    """Each photo with its person's name: `name` for all, or else that of its folder directly below `path`.

    A bin, or a link that may lead to other people, is listed in place of its contents, so that it is reported.
    """
    path = Path(path)
    if not path.exists():
        raise Error(f"there is no file or folder {path}")

    def photos_in(folder: Path) -> list[Path]:
        return files_under(folder, lambda inner: not _is_bin(inner) and not inner.is_symlink())

    def is_person(entry: Path) -> bool:
        if not entry.is_dir() or _is_bin(entry):
            return False
        target, root = entry.resolve(), path.resolve()
        leads_back = root.is_relative_to(target) or target.is_relative_to(root)
        return not (entry.is_symlink() and leads_back)

    if name is not None:
        return [(photo, checked_name(name)) for photo in photos_in(path)]
    entries = _entries(path) if path.is_dir() else []
    if not (folders := [entry for entry in entries if is_person(entry)]):
        raise Error(f"{path} holds no folders named after people; say whom it shows with --name")
    loose = [(entry, "") for entry in entries if not is_person(entry)]
    return loose + [(photo, folder.name) for folder in folders for photo in photos_in(folder)]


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
            reason = next(reasons) or (None if gallery.add(candidate.name, candidate.embedding) else ALREADY_ENROLLED)
            yield Outcome(photo, candidate.name, reason)


def _candidate(pipeline: FacePipeline, photo: Path, name: str) -> Candidate | str:
    """The photo's face, or why it has none to enrol."""
    if _is_bin(photo):
        return "it holds deleted files or old copies"
    if photo.is_symlink() and photo.is_dir():
        return "it is a link to another folder; to enrol that folder, give its own path with --name"
    if not name:
        return "it is in no person's folder"
    # What lies between the person's folder and the photo.
    folders = photo.parts[:-1]
    below = folders[len(folders) - folders[::-1].index(name) :] if name in folders else ()
    try:
        return Candidate(checked_name(name), only_face(pipeline, photo).embedding, below[0] if below else None)
    except Error as error:
        return str(error)


def _is_bin(folder: Path) -> bool:
    return folder.name.lower() in _BINS


def _entries(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise Error(f"cannot read the folder {folder}: {error.strerror}") from None
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in _NOT_PHOTOS]


def files_under(path: Path, enters: Callable[[Path], bool] = lambda _: True) -> list[Path]:
    """The files at any depth, and the folders that it is not to enter."""
    if not path.is_dir():
        return [path]
    return [file for entry in _entries(path) for file in (files_under(entry, enters) if enters(entry) else [entry])]
