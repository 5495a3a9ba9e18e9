"""Say what pictures show."""

import argparse

from edgert.model import load
from edgert.pictures.folders import expand_folders

from .answering import Answer, add_picture_arguments, answer_each, exit_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_picture_arguments(parser)
    parser.add_argument("--top", type=int, default=5, help="how many classes to print (default: 5)")


def run(args: argparse.Namespace) -> int:
    def classes(image: str) -> list[Answer]:
        return [prediction._asdict() for prediction in model.classify(image, args.top)]

    with load(args.bundle, threads=args.threads, device=args.device) as model:
        model.require("classify")
        line = None if args.json else "{score:6.1%}  {label}".format_map
        return exit_status(answer_each(model, expand_folders(args.images), "classes", classes, line))
