"""Times `classify` beside Pillow plus the fastest other runtime: `python -m benchmarks.pictures [MODEL...]`."""

import argparse
import functools
import io
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnx
from PIL import Image
from skimage import data

import edgert
from edgert.manifest import Preprocessing
from edgert.pictures.picture import Picture
from edgert_compiler.compile import compile_model
from edgert_models import MODELS
from edgert_models.downloads import fetch

from . import peers, zoo
from .timing import fastest, interleave, median_ratio

CLASSIFIERS = [name for name, model in MODELS.items() if model.task == "classify"]


def pictures() -> dict[str, np.ndarray | bytes]:
    """A cat as cameras' frames and as a phone's photo, whose grain gives it a usual size: about 3 MB."""
    cat = Image.fromarray(data.chelsea())
    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.float32)
    photo = io.BytesIO()
    Image.fromarray((cat.resize((4000, 3000)) + grain).clip(0, 255).astype(np.uint8)).save(photo, "JPEG", quality=92)
    frames = {"{}x{} frame".format(*size): np.asarray(cat.resize(size)) for size in ((640, 480), (1920, 1080))}
    return frames | {"12 MP JPEG": photo.getvalue()}


def pillow_input(picture: np.ndarray | bytes, preprocessing: Preprocessing) -> np.ndarray:
    """timm's preprocessing, with `draft` for a JPEG and the normalisation in two passes over float32 planes."""
    side = preprocessing.width
    short = int(side / preprocessing.crop_fraction)
    if isinstance(picture, bytes):
        image = Image.open(io.BytesIO(picture))
        image.draft("RGB", (short, short))
    else:
        image = Image.fromarray(picture)
    image = image.resize([short * length // min(image.size) for length in image.size], Image.Resampling.BICUBIC)
    left, top = (round((length - side) / 2) for length in image.size)
    planes = np.asarray(image.crop((left, top, left + side, top + side))).transpose(2, 0, 1).astype("f4", order="C")
    planes -= np.float32(preprocessing.mean)[:, None, None]
    planes *= 1 / np.float32(preprocessing.std)[:, None, None]
    return planes[None]


def opencv_resize(frame: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """The same crop, by the one filter of OpenCV's that does not alias."""
    height, width = frame.shape[:2]
    side = round(min(height, width) * preprocessing.crop_fraction)
    crop = frame[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    return cv2.resize(crop, (preprocessing.width, preprocessing.height), interpolation=cv2.INTER_AREA)


def trained_onnx(name: str) -> Path:
    path = zoo.FOLDER / f"{name}_trained.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(MODELS[name].graph(fetch(MODELS[name].download, None)), path)
    return path


def fastest_peer(name: str, threads: int, x: np.ndarray) -> tuple[str, peers.Run]:
    runs = {
        (peer, label): run
        for peer, settings in peers.PEERS.items()
        for label, run in settings(trained_onnx(name), threads)
    }
    best = fastest({key: functools.partial(run, x) for key, run in runs.items()}, 3)
    return best[0], runs[best]


def measure(name: str, bundle: Path, threads: int, rounds: int) -> list[dict[str, object]]:
    model = edgert.load(bundle, threads=threads, device="cpu")
    preprocessing, inputs = model.description.preprocessing, pictures()
    peer, run = fastest_peer(name, threads, pillow_input(inputs["640x480 frame"], preprocessing))
    results = []
    for kind, picture in inputs.items():
        calls: dict[str, Callable[[], object]] = {
            "edgert": lambda picture=picture: model.classify(picture)[0].index,
            "peer": lambda picture=picture: int(np.argsort(-run(pillow_input(picture, preprocessing))[0].ravel())[0]),
            "edgert_picture": lambda picture=picture: Picture(picture).fit(preprocessing),
            "peer_picture": functools.partial(pillow_input, picture, preprocessing),
        }
        if isinstance(picture, np.ndarray):
            calls["opencv_area"] = functools.partial(opencv_resize, picture, preprocessing)
        if calls["edgert"]() != calls["peer"]():
            raise SystemExit(f"{name} and {peer} give different classes for the {kind}")
        times = interleave(calls, rounds)
        milliseconds = {f"{key}_ms": round(1e3 * statistics.median(values), 2) for key, values in times.items()}
        ratio = round(median_ratio(times["peer"], times["edgert"]), 2)
        results.append({"model": name, "input": kind, "threads": threads, "peer": peer, **milliseconds, "ratio": ratio})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(CLASSIFIERS)}")
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    cv2.setNumThreads(1)  # as `Picture.fit` has
    for name in args.models or CLASSIFIERS:
        with tempfile.TemporaryDirectory() as folder:
            compile_model(name, bundle := Path(folder, "bundle.tar"))
            for threads in args.threads:
                for result in measure(name, bundle, threads, args.rounds):
                    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
