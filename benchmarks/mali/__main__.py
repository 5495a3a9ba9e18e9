"""Registers, spills and cycles of a model's kernels, by Mesa's Mali-T860 compiler: `python -m benchmarks.mali`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from edgert_compiler.codegen.common.program import Program
from edgert_compiler.codegen.gpu.build import build_opencl_program
from edgert_compiler.frontends import import_model
from edgert_compiler.targets.cpus import host_target
from edgert_compiler.targets.gpus import GPUS
from edgert_models import recognise

from .. import dlight, zoo
from ..opencl import MODELS
from .counts import PEAK, Count, count

_HEADING = f"{'kernel':<52}{'registers':>10}{'spills':>7}{'arithmetic':>11}{'load-store':>11}{'cycles':>9}{'peak':>6}"


def _programs(name: str, kinds: list[str]) -> Iterator[tuple[str, Program]]:
    path = zoo.model_path(name) if name in zoo.MODELS else Path(name)
    named = recognise(path)
    model = import_model(path, shapes=named.shape if named else None)
    for kind in kinds:
        if kind == "dlight":
            yield from ((f"dlight {layout}", dlight.dlight_program(model, layout)) for layout in dlight.LAYOUTS)
        else:
            halves = (lambda graph, images: images) if kind == "fp16" else None
            picture = named.preprocessing if named else None
            yield kind, build_opencl_program(model, host_target(), GPUS["mali"], halves, preprocessing=picture)


def _row(each: Count) -> str:
    spills = "FAILED" if each.kernel.failed else each.kernel.spills
    return (
        f"{each.step.symbols[0]:<52}{each.kernel.registers:>10}{spills:>7}{each.arithmetic / 1e6:>11.2f}"
        f"{each.load_store / 1e6:>11.2f}{each.cycles / 1e6:>9.2f}{each.step.multiply_adds / PEAK / each.cycles:>6.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=MODELS, help="a name in the zoo, or a file")
    parser.add_argument("--kinds", nargs="+", choices=["fp32", "fp16", "dlight"], default=["fp32", "fp16"])
    parser.add_argument("--kernels", action="store_true", help="list each launch, in millions of bundles and cycles")
    args = parser.parse_args()
    for name in args.models:
        multiply_adds = 0  # dlight's steps do not know theirs
        for kind, program in _programs(name, args.kinds):
            counts = count(program)
            if args.kernels:
                print(_HEADING, *map(_row, counts), sep="\n")
            kernels = {each.step.symbols[0]: each.kernel for each in counts}.values()
            cycles = sum(each.cycles for each in counts)
            multiply_adds = max(multiply_adds, sum(step.multiply_adds for step in program.steps))
            share = f", {multiply_adds / PEAK / cycles:.1%} of the arithmetic peak" if multiply_adds else ""
            print(
                f"{name}, {kind}: {cycles / 1e6:.1f} M cycles{share}; of {len(kernels)} kernels, "
                f"{sum(k.spills > 0 for k in kernels)} spill and {sum(k.failed for k in kernels)} fail allocation",
                flush=True,
            )


if __name__ == "__main__":
    main()
