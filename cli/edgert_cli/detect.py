"""Say what is where in pictures."""

import argparse
from pathlib import Path

from edgert.answers import DetectedObject, Detection
from edgert.model import load
from edgert.pictures.annotation import Mark, annotate, save
from edgert.pictures.folders import expand_folders
from edgert.pictures.picture import Picture

from .answering import Answer, add_picture_arguments, answer_each, check_annotation, exit_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_picture_arguments(parser)
    parser.add_argument("--threshold", type=float, help="the lowest score (default: the bundle's)")
    parser.add_argument("--overlap", type=float, help="above which the weaker of two boxes of a class is dropped")
    parser.add_argument("--annotate", metavar="FILE", type=Path, help="write the picture with its boxes")


def run(args: argparse.Namespace) -> int:
    def detections(image: str) -> list[Answer]:
        return list(map(_described, model.detect(image, threshold=args.threshold, overlap=args.overlap)))

    images = list(expand_folders(args.images))
    check_annotation(args.annotate, images)
    with load(args.bundle, threads=args.threads, device=args.device) as model:
        model.require("detect")
        reports = answer_each(model, images, "detections", detections, None if args.json else _line)
    if args.annotate and not exit_status(reports):
        marks = [Mark(each["box"], "{label} {score:.0%}".format_map(each), True) for each in reports[0]["detections"]]
        save(annotate(Picture(images[0]), marks), args.annotate)
    return exit_status(reports)


def _described(found: Detection | DetectedObject) -> Answer:
    answer: Answer = {"score": found.score, "box": [round(value, 1) for value in found.box]}
    if isinstance(found, Detection):
        return {"label": "face", **answer, "landmarks": found.landmarks.astype(float).round(1).tolist()}
    return {"label": found.label, "index": found.index, **answer}


def _line(found: Answer) -> str:
    return "{score:6.1%}  {label} at {:.0f},{:.0f} {:.0f}x{:.0f}".format(*found["box"], **found)
