"""What the commands about bundles and machines share: option types and plain-text tables."""

import argparse
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def device_name(text: str) -> str:
    if text not in ("auto", "cpu", "opencl") and not (text.startswith("opencl:") and text.isprintable()):
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, cpu, opencl or opencl:NAME")
    return text


def positive_number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0, such as 2.5")
    return value


def print_json(report: Any) -> None:
    print(json.dumps(report, indent=2))


def size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def print_table(rows: Iterable[Sequence[object]], alignments: str = "<<") -> None:
    """`alignments` has "<" or ">" for each column. Control characters in a cell never reach the terminal."""
    cells = [["".join(c if c.isprintable() else "?" for c in str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths)).rstrip())
