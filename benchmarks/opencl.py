"""Times edgert beside TVM's stock schedules and OpenCV on one OpenCL device: `python -m benchmarks.opencl`."""

import argparse
import functools
import json
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import edgert
from edgert_compiler.checking.scales import TOLERANCE
from edgert_compiler.compile import compile_model
from edgert_compiler.frontends import import_model
from edgert_compiler.targets.gpus import GPUS
from edgert_compiler.tasks.expectation import expect
from edgert_compiler.tasks.sample import Sample

from . import dlight, zoo
from .timing import interleave, median_ratio

MODELS = ("mobilefacenet", "mobilenet_v2", "resnet18")
Run = Callable[[np.ndarray], list[np.ndarray]]


def _opencv(path: Path, device_name: str) -> Run | None:
    """OpenCV 4 has an OpenCL back end. OpenCV 5 accepts the target, and runs on the CPU."""
    os.environ.update(OPENCV_OPENCL_DEVICE=f":ALL:{device_name}", OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES="1")
    import cv2

    if not cv2.__version__.startswith("4.") or cv2.ocl.Device.getDefault().name() != device_name:
        return None
    net = cv2.dnn.readNetFromONNX(str(path))
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
    return lambda x: net.setInput(x) or [net.forward()]


def _runners(name: str, x: np.ndarray, device: str) -> Iterator[tuple[str, Run]]:
    path = zoo.model_path(name)
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "bundle.tar")
        for gpu in GPUS:
            compile_model(path, bundle, opencl=gpu)
            model = edgert.load(bundle, device=device)
            yield f"edgert {gpu}", model.run
        for layout in dlight.LAYOUTS:
            dlight.write_dlight_bundle(import_model(path), layout, x, bundle)
            yield f"dlight {layout}", edgert.load(bundle, device=device).run
    if opencv := _opencv(path, model.device_name):
        yield "opencv", opencv


def measure(name: str, device: str, rounds: int) -> dict[str, Any]:
    source = import_model(zoo.model_path(name))
    x = zoo.example_input(name)
    calls = {label: functools.partial(run, x) for label, run in _runners(name, x, device)}
    for label, call in calls.items():
        if not (error := expect([Sample([x], source.oracle.run([x]))]).error(call())) <= TOLERANCE:
            raise SystemExit(f"{label} differs from ONNX Runtime on {name} by {error:.1e} of the largest output")
    times = interleave(calls, rounds)
    ours = [label for label in times if label.startswith("edgert")]
    stock = [label for label in times if label.startswith("dlight")]
    return {
        "model": name,
        "ms": {label: 1e3 * statistics.median(seconds) for label, seconds in times.items()},
        "times_dlight": {label: min(median_ratio(times[other], times[label]) for other in stock) for label in ours},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=MODELS, help=f"default: {', '.join(MODELS)}")
    parser.add_argument("--device", default="opencl", help="opencl:NAME picks one of several")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    for name in args.models:
        result = measure(name, args.device, args.rounds)
        times = ", ".join(f"{label} {ms:.1f}" for label, ms in result["ms"].items())
        ratios = ", ".join(f"{label} {ratio:.1f}x" for label, ratio in result["times_dlight"].items())
        print(
            json.dumps(result) if args.json else f"{name}, ms: {times}; against the best dlight: {ratios}", flush=True
        )


if __name__ == "__main__":
    main()
