"""From folders of photos to a checked bundle."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgert.manifest import Description
from edgert.pictures.folders import photos_by_class

from ..compile import FilePath, check_options, compile_model
from ..quantise.precision import Request
from ..tasks.describing import Usage
from .base import Base
from .layer import fit_layer
from .photos import read_examples, require_enough


@dataclass(frozen=True)
class ClassReport:
    label: str
    photos: int
    groups: int  # of near-duplicates, each held out as a whole
    accuracy: float


@dataclass(frozen=True)
class Training:
    description: Description
    accuracy: float  # cross-validated, in fp32
    classes: list[ClassReport]
    copies: int


def train(
    folder: FilePath,
    output: FilePath,
    *,
    base: FilePath = "mobilenet_v2",
    weights: FilePath | None = None,
    cut: str | None = None,
    usage: Usage | None = None,
    targets: Sequence[str] = ("host",),
    opencl: str | None = None,
    precision: str = "fp32",
    min_cosine: float | None = None,
    skip: Callable[[Path, str], None] = lambda path, why: None,
    progress: Callable[[str], None] = lambda stage: None,
) -> Training:
    """The options are those of `edgert train`. `skip` hears of each file that is left out."""
    folder = Path(folder)
    request = Request(precision, folder if precision == "int8" else None, min_cosine)
    check_options(output, targets, opencl)
    photos, passed_over = photos_by_class(folder)
    for path, why in passed_over.items():
        skip(path, why)
    labels = [os.fsencode(name).decode(errors="replace") for name in photos]
    require_enough(folder, {name: len(files) for name, files in photos.items()})

    progress(f"Reading {base}")
    network = Base(base, usage or Usage(), None if weights is None else Path(weights), cut)
    examples = read_examples(list(photos.values()), network, skip)
    members = [examples.classes == number for number in range(len(labels))]
    require_enough(folder, {name: int(own.sum()) for name, own in zip(photos, members, strict=True)})
    layer = fit_layer(examples.features, examples.thumbnails, examples.classes)
    right = layer.guesses == examples.classes
    classes = [
        ClassReport(label, int(own.sum()), len(np.unique(layer.groups[own])), float(right[own].mean()))
        for label, own in zip(labels, members, strict=True)
    ]
    description = compile_model(
        network.with_layer(layer.weights, layer.bias, labels, f"{network.name}, trained"),
        output,
        targets=targets,
        crop=None if network.preprocessing.crop_fraction else 0,  # a stated stretch would get the default crop
        opencl=opencl,
        precision=precision,
        calibrate=request.calibrate,
        min_cosine=min_cosine,
        progress=progress,
    )
    return Training(description, float(right.mean()), classes, examples.copies)
