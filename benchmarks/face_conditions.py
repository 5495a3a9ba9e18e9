"""Counts the residents and strangers who get a name in each condition: `python -m benchmarks.face_conditions`.

Each ten of the 20 ORL people in turn are enrolled from three photos, and the other ten are strangers. Only edgert's
public names are used, so that any release can be measured.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image
from skimage import data

import edgert
from edgert_compiler.compile import compile_model

from .conditions import CONDITIONS, SIDE, Condition, portrait

if TYPE_CHECKING:
    from edgert.faces.pipeline import Face

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
HOUSEHOLDS = range(1, 11), range(11, 21)
ENROLLED_SHOTS, OTHER_SHOTS = range(1, 4), range(4, 11)
EMBEDDERS: dict[str, tuple[str, dict[str, Any]]] = {
    "mobilefacenet": ("mobilefacenet_foamliu.onnx", {}),
    "insightface": ("model-y1-test2/model-symbol.json", {"task": "embed", "shapes": (1, 3, 112, 112)}),
}
_CALIBRATION = ("brick", "chelsea", "clock", "coffee", "coins", "grass", "gravel", "moon", "page", "rocket", "text")

type Photos = dict[tuple[int, int], Image.Image]  # by person and shot
type Faces = dict[tuple[int, int], list[Face]]


class Count(NamedTuple):
    residents: int  # photos given the right name, apart from the enrolled ones
    strangers: int  # photos given somebody else's name, whoever they show


def compile_bundles(models: Path, folder: Path) -> list[Path]:
    """The detector, and then each embedder in each precision. Those already in `folder` are kept."""
    calibration = folder / "calibration"
    calibration.mkdir(parents=True, exist_ok=True)
    for name in _CALIBRATION:
        Image.fromarray(getattr(data, name)()).save(calibration / f"{name}.png")
    recipes: dict[str, tuple[str, dict[str, Any]]] = {
        "yunet": ("yunet_n_dynamic.onnx", {"task": "yunet", "shapes": (1, 3, SIDE, SIDE)})
    }
    for name, (file, options) in EMBEDDERS.items():
        recipes[name] = file, options
        recipes[f"{name}-int8"] = file, {**options, "precision": "int8", "calibrate": calibration}
    for name, (file, options) in recipes.items():
        if not (folder / f"{name}.tar").exists():
            compile_model(models / file, folder / f"{name}.tar", **options)
    return [folder / f"{name}.tar" for name in recipes]


def faces_in(condition: Condition, photos: Photos, clean: Faces, pipeline: edgert.FacePipeline) -> Faces:
    dice = np.random.RandomState(0)
    return {key: pipeline(condition(photo, clean[key][0].landmarks, dice)) for key, photo in photos.items()}


@contextmanager
def households(pipeline: edgert.FacePipeline, enrolled: Faces) -> Iterator[list[edgert.Gallery]]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as opened:
        paths = (Path(folder, f"{household.start}.db") for household in HOUSEHOLDS)
        galleries = [opened.enter_context(edgert.Gallery(path, pipeline)) for path in paths]
        for gallery, household in zip(galleries, HOUSEHOLDS, strict=True):
            for (person, shot), faces in enrolled.items():
                if person in household and shot in ENROLLED_SHOTS:
                    with suppress(edgert.Error):  # a refused photo shows as fewer residents named
                        gallery.add(str(person), faces[:1])
        yield galleries


def count_names(galleries: list[edgert.Gallery], seen: Faces) -> Count:
    residents = strangers = 0
    for gallery in galleries:
        for (person, shot), faces in seen.items():
            names = {match.name for match in map(gallery.identify, faces) if match.known}
            residents += shot in OTHER_SHOTS and str(person) in names
            strangers += bool(names - {str(person)})
    return Count(residents, strangers)


def column(detector: Path, embedder: Path, photos: Photos, conditions: list[str]) -> Iterator[str]:
    with edgert.FacePipeline(detector, embedder, threads=1) as pipeline:
        clean = {key: pipeline(photo) for key, photo in photos.items()}
        with households(pipeline, clean) as enrolled_clean:
            for name in conditions:
                seen = faces_in(CONDITIONS[name], photos, clean, pipeline)
                with households(pipeline, seen) as enrolled_so:
                    counts = [count_names(galleries, seen) for galleries in (enrolled_clean, enrolled_so)]
                yield ", ".join(f"{count.residents} / {count.strangers}" for count in counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="*", type=Path, help="a detector and embedders; by default, compiled anew")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the compiled bundles for the next run")
    parser.add_argument("--data", type=Path, default=SHARED_DATA, help="the folder with faces/orl and models")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS), metavar="NAME")
    args = parser.parse_args()
    if len(args.bundles) == 1:
        parser.error("give at least one embedder after the detector")
    photos = {
        (person, shot): portrait(args.data / "faces" / "orl" / f"s{person}" / f"{shot}.pgm")
        for household in HOUSEHOLDS
        for person in household
        for shot in (*ENROLLED_SHOTS, *OTHER_SHOTS)
    }
    with tempfile.TemporaryDirectory() as scratch:
        detector, *embedders = args.bundles or compile_bundles(args.data / "models", args.cache or Path(scratch))
        others = sum(shot in OTHER_SHOTS for _, shot in photos)
        print(f"Residents' photos named, of {others} / strangers' photos named, of {len(photos)}:", end=" ")
        print("first enrolled clean, then enrolled in the condition.\n")
        print("| Condition |", " | ".join(embedder.stem for embedder in embedders), "|")
        print("|---" * (1 + len(embedders)) + "|")
        columns = [column(detector, embedder, photos, args.conditions) for embedder in embedders]
        for row in zip(args.conditions, *columns, strict=True):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
