"""What frame_counts.py runs in the board's Python: each call between two marks for count_plugin.c."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import edgert

NETWORKS = ("classifier", "detector", "embedder")
_MARK = 1234567891


def mark() -> None:
    with contextlib.suppress(OSError):
        os.close(_MARK)


def counted(function: Callable[..., Any], *arguments: object, **options: object) -> Any:
    mark()
    result = function(*arguments, **options)
    mark()
    return result


def main(folder: str) -> None:
    classifier, *faces = models = [edgert.load(f"{folder}/{name}.tar", threads=1, check=False) for name in NETWORKS]
    pipeline, frames = edgert.FacePipeline(*faces), np.load(f"{folder}/frames.npz")
    first = frames[frames.files[0]]
    classifier.classify(first), pipeline(first)  # the first calls import modules and look up symbols
    for model in models:
        picture = model.description.preprocessing
        counted(model.run_pixels, np.zeros((picture.height, picture.width, 3), np.uint8))
    for name, frame in frames.items():
        counted(classifier.classify, frame, color=name.split()[1])
        if len(counted(pipeline, frame, color=name.split()[1])) != 1:
            raise SystemExit(f"the {name} frame does not show one face")


if __name__ == "__main__":
    main(sys.argv[1])
