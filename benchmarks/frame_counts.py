"""Counts the instructions that a frame costs beyond its networks, through Python on an emulated Pi 4.

`python -m benchmarks.frame_counts WHEEL`, with the aarch64 wheel from `make dist`. These are counts, not times.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np

from edgert_compiler.compile import compile_model

from .arm_counts import BOARDS, arm_python, between, board_root, install, totals
from .faces import add_weights_argument, compile_pair, portrait_frame
from .frame_runner import NETWORKS

SIZES = (640, 480), (1920, 1080)


def frames() -> dict[str, np.ndarray]:
    """By size and colour format. Each shows one face."""
    portrait, arrays = portrait_frame(), {}
    for width, height in SIZES:
        bgr = cv2.resize(portrait[: 640 * height // width], (width, height))
        arrays |= {f"{width}x{height} bgr": bgr, f"{width}x{height} yuv420": cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420)}
    return arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--classifier", default="mobilenet_v3_small")
    add_weights_argument(parser)
    args, board = parser.parse_args(), BOARDS["rpi4"]
    with tempfile.TemporaryDirectory() as name:
        folder, root, arrays = Path(name), board_root(board), frames()
        compile_model(args.classifier, folder / "classifier.tar", targets=["rpi4"])
        compile_pair(folder, args.weights, 640, 480, "rpi4")
        np.savez(folder / "frames.npz", **arrays)
        python = arm_python(board, root, install(board, root, args.wheel, folder / "packages"))
        marks = totals(board, root, [*python, Path(__file__).with_name("frame_runner.py"), folder])
    counts = (
        between(before, after)["instructions"] / 1e6 for before, after in itertools.batched(marks[:-1], 2, strict=True)
    )
    networks = {name: next(counts) for name in NETWORKS}
    print(json.dumps({name: round(count, 1) for name, count in networks.items()}))
    for frame in arrays:
        classify, faces = (
            next(counts) - networks["classifier"],
            next(counts) - networks["detector"] - networks["embedder"],
        )
        print(json.dumps({"frame": frame, "classify_beyond": round(classify, 2), "faces_beyond": round(faces, 2)}))


if __name__ == "__main__":
    main()
