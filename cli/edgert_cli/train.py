"""`edgert train`: folders of photos to a classifier's bundle."""

import argparse
import sys
import time
from dataclasses import asdict
from pathlib import Path

from .compile import (
    PIXEL_OPTIONS,
    add_bundle_arguments,
    add_pixel_arguments,
    add_precision_arguments,
    bundle_report,
    print_bundle,
    show_stage,
)
from .reporting import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="with a folder of photos for each class")
    add_bundle_arguments(parser)
    add_precision_arguments(parser)
    group = parser.add_argument_group("the network that gives the features")
    group.add_argument("--base", default="mobilenet_v2", help="a named model or an ONNX file (default: mobilenet_v2)")
    group.add_argument("--cut", metavar="TENSOR", help="its features (default: what its last layer reads)")
    group.add_argument("--weights", metavar="FOLDER", help="take a named model's file from here, with no download")
    add_pixel_arguments(group)


def run(args: argparse.Namespace) -> int:
    start, skipped = time.monotonic(), {}
    show_stage("Loading the compiler")
    from edgert_compiler.tasks.describing import Usage
    from edgert_compiler.training.train import train

    def skip(path: Path, why: str) -> None:
        skipped[str(path)] = why
        print(f"edgert: skipped: {why}", file=sys.stderr)

    options = {name: getattr(args, name) for name in ("base", "weights", "cut", "opencl", "precision", "min_cosine")}
    options["usage"] = Usage(**{name: getattr(args, name) for name in PIXEL_OPTIONS})
    result = train(args.folder, args.output, targets=args.target or ["host"], skip=skip, progress=show_stage, **options)
    report = bundle_report(args, result.description, start)
    if args.json:
        report |= {"accuracy": result.accuracy, "classes": list(map(asdict, result.classes))}
        print_json(report | {"copies": result.copies, "skipped": skipped})
        return 0
    rows = [(each.label, each.photos, each.groups, f"{each.accuracy:.1%}") for each in result.classes]
    print_table([("class", "photos", "groups", "accuracy"), *rows], "<>>>")
    print(f"cross-validated accuracy {result.accuracy:.1%}, with each group of near-duplicates held out together")
    if result.copies:
        print(f"exact copies, which were left out: {result.copies}")
    print_bundle(report, result.description)
    return 0
