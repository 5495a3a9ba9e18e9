"""Say what pictures show."""

from __future__ import annotations

import argparse
import json
import sys
import time

from PIL import Image

from edgert.errors import Error
from edgert.model import load
from edgert.pictures.folders import expand_folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE")
    parser.add_argument("images", metavar="IMAGE", nargs="+", help="a picture, or a folder of them")
    parser.add_argument("--top", type=int, default=5, help="how many classes to print (default: 5)")
    parser.add_argument("--threads", type=int, help="default: one for each core")
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, opencl or opencl:NAME")
    parser.add_argument("--json", action="store_true", help="print a list, with an object for each picture")


def run(args: argparse.Namespace) -> int:
    reports: list[dict[str, object]] = []
    with load(args.bundle, threads=args.threads, device=args.device) as model:
        model.require("classify")
        Image.preinit()  # loading the decoders is no part of a picture's time
        for image in expand_folders(args.images):
            start = time.perf_counter()
            try:
                predictions = model.classify(image, args.top)
            except Error as error:  # one bad file does not cost the others their answers
                print(f"edgert: {error}", file=sys.stderr)
                reports.append({"image": image, "error": str(error)})
                continue
            milliseconds = (time.perf_counter() - start) * 1000
            classes = [prediction._asdict() for prediction in predictions]
            reports.append({"image": image, "milliseconds": round(milliseconds, 2), "classes": classes})
            if not args.json:
                print(f"{image}: {milliseconds:.1f} ms on {model.device}, with decoding")
                for prediction in predictions:
                    print(f"  {prediction.score:6.1%}  {prediction.label}")
    if args.json:
        print(json.dumps(reports, indent=2))
    return int(any("error" in report for report in reports))
