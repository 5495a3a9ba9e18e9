"""Modelled cycles for the product loops of a model: `python -m benchmarks.hot_loops [MODEL]`.

These are counts by the Cortex-A53's issue rules or by llvm-mca, with every load hitting L1. They are not
measurements of a board.
"""

import argparse
import re
import subprocess
from collections import Counter
from typing import Any

from edgert_compiler.codegen.cpu.build import assemble, plan_steps
from edgert_compiler.frontends import import_model
from edgert_compiler.graph.from_relax import lower_graph
from edgert_compiler.quantise.formats import choose_numbers
from edgert_compiler.targets.cpus import TARGETS, Target

from . import a53_issue, zoo

# `a53_issue.cycles` of the largest convolution loops in ncnn 1.0.20261020's wheels, as multiply-adds and cycles: the
# 8x12 tile that it has for the A53, and the 4x8 tile that it has for every armv7 core.
NCNN_ON_A53 = {"rpi3": (96, 128), "rpi3-32": (32, 65)}
_MULTIPLY_ADD = re.compile(r"fmla\s+v\d+\.4s|v(mla|fma)\.f32\s+q")


def assembly(module: Any, target: Target) -> str:
    """For the target's slowest core."""
    graph = lower_graph(module)
    target = choose_numbers(graph, target, None)
    return str(assemble(graph, plan_steps(graph, target, None), target).modules[-1].compile().inspect_source("asm"))


def inner_loops(text: str) -> list[tuple[str, ...]]:
    """The stretches of straight code that end in a branch to their own start."""
    loops, starts, instructions = [], {}, []
    for line in (re.sub(r"(//|@|# ).*", "", line).strip() for line in text.splitlines()):
        if line.endswith(":"):
            starts[line[:-1]] = len(instructions)
        elif line and line[0] not in ".#":
            instructions.append(line)
            if re.match(r"(b|b\.?[a-z]{2}|cbn?z|j[a-z]+|ret)\b", line):
                if (label := line.split()[-1]) in starts:
                    loops.append(tuple(instructions[starts[label] :]))
                starts = {}
    return loops


def multiply_adds(loop: tuple[str, ...]) -> list[str]:
    return [line for line in loop if _MULTIPLY_ADD.match(line)]


def product_loops(text: str) -> list[tuple[str, ...]]:
    """The inner loops that multiply by lane."""
    return [loop for loop in inner_loops(text) if any(re.search(r"\[\d\]$", line) for line in multiply_adds(loop))]


def depth_loops(text: str) -> list[tuple[str, ...]]:
    """The product loops that are all inline assembly, whose labels LLVM makes temporary."""
    return [loop for loop in product_loops(text) if ".Ltmp" in loop[-1]]


def _a72_cycles(loop: tuple[str, ...]) -> float:
    """llvm-mca is of no use for the A53: its model lets no load issue beside arithmetic."""
    source = "\n".join([f"{loop[-1].split()[-1]}:", *loop])
    command = ["llvm-mca", "-mtriple=aarch64", "-mcpu=cortex-a72", "-iterations=100"]
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="mobilefacenet", choices=zoo.MODELS)
    module = import_model(zoo.model_path(parser.parse_args().model)).module
    print("target    copies  instructions  multiply-adds  cycles  for each  ncnn's")
    for name, count in {"rpi3": a53_issue.cycles, "rpi3-32": a53_issue.cycles, "rpi4": _a72_cycles}.items():
        loops = depth_loops(assembly(module, TARGETS[name]))
        shapes = {(len(loop), len(multiply_adds(loop))): loop for loop in loops}
        peer = f"{NCNN_ON_A53[name][1] / NCNN_ON_A53[name][0]:8.2f}" if name in NCNN_ON_A53 else ""
        for (length, sums), copies in Counter((len(loop), len(multiply_adds(loop))) for loop in loops).most_common(3):
            cycles = count(shapes[length, sums])
            print(f"{name:10}{copies:6}{length:14}{sums:15}{cycles:8.0f}{cycles / sums:10.2f}{peer}")


if __name__ == "__main__":
    main()
