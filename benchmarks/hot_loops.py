"""llvm-mca's cycles for the product loops of a model: `python -m benchmarks.hot_loops [MODEL]`.

These are simulations of the pipeline with every load hitting L1, not measurements of a board.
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

from . import zoo

# LLVM's model of the A53 lets no load issue beside arithmetic, which its A55 model does. Its A72 is the A57's model,
# which is also the nearest that its 32-bit back end has.
_SIMULATED = [
    ("rpi3", "aarch64", "cortex-a53"),
    ("rpi3", "aarch64", "cortex-a55"),
    ("rpi4", "aarch64", "cortex-a72"),
    ("rpi3-32", "armv7a-linux-gnueabihf", "cortex-a57"),
]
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


def _cycles(loop: tuple[str, ...], triple: str, cpu: str) -> float:
    source = "\n".join([f"{loop[-1].split()[-1]}:", *loop])
    command = ["llvm-mca", f"-mtriple={triple}", f"-mcpu={cpu}", "-iterations=100"]
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="mobilefacenet", choices=zoo.MODELS)
    module = import_model(zoo.model_path(parser.parse_args().model)).module
    print("target    simulated on  copies  instructions  multiply-adds  cycles")
    for name, triple, cpu in _SIMULATED:
        loops = product_loops(assembly(module, TARGETS[name]))
        shapes = {(len(loop), len(multiply_adds(loop))): loop for loop in loops}
        for shape, copies in Counter((len(loop), len(multiply_adds(loop))) for loop in loops).most_common(2):
            print(f"{name:10}{cpu:12}{copies:8}{shape[0]:14}{shape[1]:15}{_cycles(shapes[shape], triple, cpu):8.0f}")


if __name__ == "__main__":
    main()
