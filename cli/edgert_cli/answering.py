"""What the commands that answer pictures share."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from edgert.errors import Error
from edgert.model import Model
from edgert.pictures.annotation import check_replaceable

Answer = dict[str, Any]


def add_picture_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE")
    parser.add_argument("images", metavar="IMAGE", nargs="+", help="a picture, or a folder of them")
    parser.add_argument("--threads", type=int, help="default: one for each core")
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, opencl or opencl:NAME")
    parser.add_argument("--json", action="store_true", help="print a list, with an object for each picture")


def check_annotation(path: Path | None, images: Sequence[str]) -> None:
    """Refuses an --annotate that would lose a picture."""
    if path is None:
        return
    if len(images) != 1:
        raise Error("--annotate writes one picture, so give one")
    if path.exists() and Path(images[0]).exists() and path.samefile(images[0]):
        raise Error("--annotate would overwrite the photo; give another file name")
    check_replaceable(path)


def answer_each(
    model: Model,
    images: Iterable[str],
    key: str,
    answer: Callable[[str], list[Answer]],
    line: Callable[[Answer], str] | None,
) -> list[dict[str, Any]]:
    """Prints each picture's answers as lines or, without `line`, all as JSON. Returns that report."""
    reports: list[dict[str, Any]] = []
    Image.preinit()  # loading the decoders is no part of a picture's time
    for image in images:
        start = time.perf_counter()
        try:
            answers = answer(image)
        except Error as error:  # one bad file does not cost the others their answers
            print(f"edgert: {error}", file=sys.stderr)
            reports.append({"image": image, "error": str(error)})
            continue
        milliseconds = (time.perf_counter() - start) * 1000
        reports.append({"image": image, "milliseconds": round(milliseconds, 2), key: answers})
        if line:
            print(f"{image}: {milliseconds:.1f} ms on {model.device}, with decoding")
            print("\n".join(f"  {line(each)}" for each in answers) or "  nothing")
    if not line:
        print(json.dumps(reports, indent=2))
    return reports


def exit_status(reports: list[dict[str, Any]]) -> int:
    return int(any("error" in report for report in reports))
