"""Folders of photos, with all that file managers and network drives leave in them."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..errors import Error

_NOT_PHOTOS = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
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


def files_under(path: Path, through_links: bool = False) -> list[Path]:
    """The files at any depth. A bin, or a link that may lead anywhere, is listed in place of its contents."""
    if not path.is_dir():
        return [path]
    closed = _is_bin if through_links else why_not_entered
    return [
        file for entry in _entries(path) for file in ([entry] if closed(entry) else files_under(entry, through_links))
    ]


def why_not_entered(path: Path) -> str | None:
    if _is_bin(path):
        return "it holds deleted files or old copies"
    return "it is a link to another folder" if path.is_symlink() and path.is_dir() else None


def files_by_folder(path: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """The files under each folder directly below `path`, by that folder's name, and what lies in none of them."""
    if not path.exists():
        raise Error(f"there is no file or folder {path}")

    def counts(entry: Path) -> bool:
        if not entry.is_dir() or _is_bin(entry):
            return False
        target, root = entry.resolve(), path.resolve()
        leads_back = root.is_relative_to(target) or target.is_relative_to(root)
        return not (entry.is_symlink() and leads_back)

    entries = _entries(path) if path.is_dir() else []
    folders = {entry.name: files_under(entry) for entry in entries if counts(entry)}
    return folders, [entry for entry in entries if entry.name not in folders]


def photos_by_class(path: Path) -> tuple[dict[str, list[Path]], dict[Path, str]]:
    """The files of each class, which is a folder directly below `path`, and a sentence for each thing passed over."""
    folders, loose = files_by_folder(path)
    if not folders:
        raise Error(f"{path} has no folders in it. Put each class's photos in a folder that is named after the class.")
    skipped = {entry: f"{entry}: {why_not_entered(entry) or 'it is in the folder of no class'}" for entry in loose}
    for files in folders.values():
        skipped |= {file: f"{file}: {reason}" for file in files if (reason := why_not_entered(file))}
    return {name: [file for file in files if file not in skipped] for name, files in folders.items()}, skipped


def expand_folders(paths: Iterable[str]) -> list[str]:
    """The paths, with each folder replaced by the files under it."""
    found = []
    for path in paths:
        if not os.path.isdir(path):
            found.append(path)
        elif files := [str(file) for file in files_under(Path(path)) if not _is_bin(file)]:
            found += files
        else:
            raise Error(f"the folder {path} holds no pictures")
    return found


def _is_bin(folder: Path) -> bool:
    return folder.name.lower() in _BINS


def _entries(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise Error(f"cannot read the folder {folder}: {error.strerror}") from None
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in _NOT_PHOTOS]
