"""From a folder for each class to a row of features for each photo."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edgert.errors import Error
from edgert.pictures.picture import Picture

from .base import Base
from .layer import FEWEST

_MOST_THREADS = 8  # each holds one decoded photo


@dataclass(frozen=True)
class Examples:
    features: np.ndarray  # a row for each different photo
    thumbnails: np.ndarray
    classes: np.ndarray
    copies: int  # of photos in the same class, which count once


def require_enough(folder: Path, counts: Mapping[str, int]) -> None:
    if len(counts) < 2:
        raise Error(f"{folder} has one class, {next(iter(counts))!r}. Add a folder of photos that do not show it.")
    if few := [f"{label!r} has {count}" for label, count in counts.items() if count < FEWEST]:
        raise Error(
            f"A class needs at least {FEWEST} different, readable photos, and {', '.join(few)}. "
            f"Add photos, or move the class out of {folder}."
        )


def read_examples(photos: Sequence[Sequence[Path]], base: Base, skip: Callable[[Path, str], None]) -> Examples:
    """`photos` has the files of each class. Only their features are kept, so their size costs no memory."""

    def read(photo: Path) -> tuple[bytes, np.ndarray, np.ndarray] | str:
        try:
            pixels = Picture(photo).fit(base.preprocessing, "classify")
        except Error as error:
            return str(error)
        return hashlib.sha256(pixels.tobytes()).digest(), base.features(pixels), Picture(pixels).resize((8, 8)).ravel()

    listed = [(number, photo) for number, files in enumerate(photos) for photo in files]
    features: dict[bytes, np.ndarray] = {}
    thumbnails: dict[bytes, np.ndarray] = {}
    places: dict[bytes, dict[int, Path]] = {}  # where each picture is, in each class that has it
    copies, threads = 0, min(os.process_cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(read, (photo for _, photo in listed), buffersize=4 * threads)
        bar = tqdm(results, "Reading photos", len(listed), unit=" photos", disable=None, leave=False)
        for result, (number, photo) in zip(bar, listed, strict=True):
            if isinstance(result, str):
                with bar.external_write_mode():
                    skip(photo, result)
                continue
            digest, features[digest], thumbnails[digest] = result
            copies += number in places.setdefault(digest, {})
            places[digest].setdefault(number, photo)
    kept = {}
    for digest, place in places.items():
        if len(place) == 1:
            (kept[digest],) = place
            continue
        for photo in place.values():
            other = next(each for each in place.values() if each != photo)
            skip(photo, f"{photo} is the same picture as {other}, in another class")
    rows, small = (np.array([each[digest] for digest in kept], np.float32) for each in (features, thumbnails))
    return Examples(rows, small, np.array([*kept.values()], int), copies)
