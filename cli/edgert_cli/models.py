"""`edgert models`: lists the named models."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, with each download's address and hash")


def run(args: argparse.Namespace) -> int:
    from edgert_models import MODELS
    from edgert_models.downloads import cache_folder

    rows = [
        {
            "name": name,
            "task": model.task,
            "shape": model.shape,
            "bytes": model.download.size,
            "licence": model.licence,
            "url": model.download.url,
            "sha256": model.download.sha256,
            "cached": model.download.matches(cache_folder() / model.download.name),
        }
        for name, model in MODELS.items()
    ]
    if args.json:
        print(json.dumps(rows, indent=1))
        return 0
    print(f"{'NAME':20}{'TASK':10}{'INPUT':13}{'SIZE':>7}  {'CACHED':8}LICENCE")
    for row, model in zip(rows, MODELS.values()):
        shape, size = "x".join(map(str, model.shape)), f"{model.download.size / 1e6:.1f} MB"
        print(
            f"{row['name']:20}{model.task:10}{shape:13}{size:>7}  {'yes' if row['cached'] else 'no':8}{model.licence}"
        )
    return 0
