"""`edgert eval`: how often a classifier is right on photos that are sorted into a folder for each class."""

import argparse
import itertools
import re
import statistics
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgert.binding.contents import read_manifest
from edgert.errors import Error
from edgert.manifest import Description, Preprocessing
from edgert.pictures.folders import photos_by_class
from edgert.pictures.picture import Picture

from .machines import add_machine_argument, connect
from .reporting import device_name, positive_integer, print_json, print_table

_SHOWN = 10  # rows of the confusions and of the worst pictures


class _Result(NamedTuple):
    image: str
    label: str  # its folder's name
    predicted: str
    correct: bool
    score: float  # of the predicted class
    true_score: float
    milliseconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="with a folder of photos for each class")
    parser.add_argument("--threads", type=positive_integer, help="default: one for each core")
    parser.add_argument("--device", type=device_name, default="auto", help="auto, cpu, opencl or opencl:NAME")
    parser.add_argument("--json", action="store_true", help="report as JSON, with every picture")
    add_machine_argument(parser)


def run(args: argparse.Namespace) -> int:
    description = Description.from_json(read_manifest(args.bundle)["model"])
    preprocessing, labels = description.preprocessing, description.labels
    if description.task != "classify" or preprocessing is None:
        raise Error(f"{args.bundle} is not a classifier. Compile it with --task classify, or use `edgert train`.")
    photos, skipped = photos_by_class(args.folder)
    indices = {name: _indices(args.folder / name, labels) for name, files in photos.items() if files}
    listed = [(name, photo) for name, files in photos.items() for photo in files]
    read: list[tuple[str, Path]] = []

    def frames() -> Iterator[np.ndarray]:
        for name, photo in listed:
            try:
                pixels = Picture(photo).fit(preprocessing, "classify")
            except Error as error:
                skipped[photo] = str(error)
                continue
            read.append((name, photo))
            yield _with_margins(pixels, preprocessing)

    results: list[_Result] = []
    with connect(args.on) as machine:
        for scores, seconds in machine.classify(args.bundle, frames(), args.threads, args.device):
            (name, photo), best = read[len(results)], next(iter(scores))
            if not indices[name] <= scores.keys():
                raise Error(f"{args.folder / name} is no class of the bundle, which has 0 to {len(scores) - 1}.")
            predicted, true_score = labels[best] if labels else str(best), sum(scores[at] for at in indices[name])
            verdict = predicted, best in indices[name], scores[best], true_score
            results.append(_Result(str(photo), name, *verdict, round(seconds * 1000, 3)))
            if sys.stderr.isatty():  # a board has no tqdm
                print(f"{len(results)} of {len(listed)} photos", end="\r", file=sys.stderr)
    if sys.stderr.isatty():
        print(end="\033[K", file=sys.stderr, flush=True)
    for why in skipped.values():
        print(f"edgert: skipped: {why}", file=sys.stderr)
    if not results:
        raise Error(f"The folders in {args.folder} hold no readable pictures.")
    report = _report(results) | {"machine": machine.name, "skipped": {str(path): why for path, why in skipped.items()}}
    (print_json if args.json else _print)(report)
    return 0


def _indices(folder: Path, labels: Sequence[str] | None) -> set[int]:
    """The classes that a folder's name means: by a label, by one of a label's synonyms, or by an index."""

    def plain(text: str) -> str:
        return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", text)).strip().casefold()

    name, known = folder.name, labels or ()
    readings = (
        (index for index, label in enumerate(known) if label == name),
        (index for index, label in enumerate(known) if plain(label) == plain(name)),
        (index for index, label in enumerate(known) if plain(name) in map(plain, label.split(","))),
    )
    if found := next(filter(None, map(set, readings)), None):
        return found
    # Among labels that are numbers themselves, an unknown number is an unknown class.
    if name.isdecimal() and not any(label.isdecimal() and int(label) != at for at, label in enumerate(known)):
        return {int(name)}
    some = ", ".join(map(repr, known[:_SHOWN])) + ", ..." * (len(known) > _SHOWN)
    choices = f"one of its labels ({some}) or an index" if known else "an index, since the bundle has no labels"
    raise Error(f"{folder} is no class of the bundle. Move it away, or name it after {choices}.")


def _with_margins(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """The frame whose centre crop is just these pixels. All photos so reach a board small, and at one size."""
    spare = [int(side / (preprocessing.crop_fraction or 1)) - side for side in pixels.shape[:2]]
    return np.pad(pixels, [*((round(each / 2), each - round(each / 2)) for each in spare), (0, 0)])


def _report(results: list[_Result]) -> dict[str, Any]:
    def accuracy(some: list[_Result]) -> dict[str, Any]:
        correct = sum(each.correct for each in some)
        return {"accuracy": correct / len(some), "correct": correct, "photos": len(some)}

    by_class = itertools.groupby(results, lambda each: each.label)
    confusions = Counter((each.label, each.predicted) for each in results if not each.correct).most_common()
    return {
        **accuracy(results),
        "milliseconds": statistics.median(each.milliseconds for each in results),
        "classes": [{"label": label, **accuracy(list(some))} for label, some in by_class],
        "confusions": [{"label": pair[0], "predicted": pair[1], "photos": count} for pair, count in confusions],
        "worst": [each._asdict() for each in sorted(results, key=lambda each: each.true_score)[:_SHOWN]],
        "pictures": [each._asdict() for each in results],
    }


def _print(report: dict[str, Any]) -> None:
    print(f"accuracy {report['accuracy']:.1%}: {report['correct']} of {report['photos']} photos")
    print(f"{report['milliseconds']:.1f} ms for each on {report['machine']} (the median, without decoding)\n")
    rows = [(each["label"], each["photos"], f"{each['accuracy']:.1%}") for each in report["classes"]]
    print_table([("class", "photos", "accuracy"), *rows], "<>>")
    if report["confusions"]:
        print()
        print_table(
            [("class", "taken for", "photos"), *(each.values() for each in report["confusions"][:_SHOWN])], "<<>"
        )
    print()
    worst = [
        (each["image"], f"{each['true_score']:.1%}", each["predicted"], f"{each['milliseconds']:.1f}")
        for each in report["worst"]
    ]
    print_table([("worst pictures", "own score", "taken for", "ms"), *worst], "<><>")
