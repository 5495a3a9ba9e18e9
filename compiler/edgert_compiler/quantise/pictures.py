"""Reads a folder of calibration pictures as the bundle will see them."""

import hashlib
import random
from pathlib import Path

from edgert.errors import Error
from edgert.manifest import Preprocessing
from edgert.pictures.folders import files_under
from edgert.pictures.picture import Picture

from ..graph.nodes import Array

FEWEST, MOST = 8, 256


def read_pictures(folder: Path, preprocessing: Preprocessing, task: str | None) -> tuple[list[Array], list[Array]]:
    """The pixels to calibrate on, and the quarter of all that is held out. Other files are passed over."""
    if not folder.is_dir():
        raise Error(f"--calibrate needs a folder of pictures, and {folder} is not a folder.")
    files, problems = files_under(folder, through_links=True), []
    random.Random(0).shuffle(files)  # folders are often sorted by class or by person
    distinct: dict[bytes, Array] = {}  # a copy of a picture that was calibrated on must not judge the result
    for file in files:
        try:
            pixels = Picture(file).fit(preprocessing, task)
        except Error as error:
            problems.append(error)
            continue
        distinct[hashlib.sha256(pixels.tobytes()).digest()] = pixels
        if len(distinct) == MOST:
            break
    pictures = list(distinct.values())
    if len(pictures) < FEWEST:
        others = f" ({len(problems)} other files are not readable pictures: {problems[0]})" if problems else ""
        raise Error(
            f"{folder} has {len(pictures)} different pictures{others}. "
            f"Calibration needs {FEWEST}, and does best with 100."
        )
    held_out = len(pictures) // 4
    return pictures[held_out:], pictures[:held_out]
