"""A program's cycles on a Mali-T860, counted from the bundles of its kernels."""

from dataclasses import dataclass

import numpy as np

from edgert_compiler.codegen.common.program import Kind, Program, Step

from .flow import passes
from .mesa import Compiled, compile_kernels

# Each pipe of a core takes one bundle a cycle, and an arithmetic bundle has room for one vector multiply-add.
ARITHMETIC_PIPES = 2
PEAK = 4 * ARITHMETIC_PIPES  # multiply-adds in a core's cycle


@dataclass(frozen=True)
class Count:
    step: Step
    kernel: Compiled
    arithmetic: float  # bundles, over all work items
    load_store: float

    @property
    def cycles(self) -> float:
        """Of one core's busier pipe, if nothing ever waits for memory."""
        return max(self.arithmetic / ARITHMETIC_PIPES, self.load_store)


def count(program: Program) -> list[Count]:
    assert program.device
    kernels = compile_kernels(program.device.source)

    def of(step: Step) -> Count:
        kernel = kernels[step.symbols[0]]
        return Count(step, kernel, *np.dot(passes(kernel.nir, step.size, step.group), kernel.bundles).tolist())

    return [of(step) for step in program.steps if step.kind == Kind.LAUNCH]
