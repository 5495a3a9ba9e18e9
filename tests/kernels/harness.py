"""Compiles a graph with any schedule, and runs it on the host or on an emulated board."""

import os
import platform
import random
from dataclasses import replace

import numpy as np
import onnx

import edgert
from edgert.manifest import Description
from edgert_compiler.bundle.writer import write_bundle
from edgert_compiler.codegen.cpu.build import build_program
from edgert_compiler.frontends import import_model
from edgert_compiler.schedule.fusion import runs_ending_at
from edgert_compiler.targets.cpus import find_target, host_target
from edgert_compiler.tasks.expectation import expect
from edgert_compiler.tasks.sample import Sample
from support import run_emulated

# A longer search: EDGERT_TEST_SEEDS=50 pytest tests/kernels
SEEDS = int(os.environ.get("EDGERT_TEST_SEEDS", "1"))
X86 = ["x86-64-v3"] if platform.machine() == "x86_64" and host_target().name != "x86-64-v3" else []
# One target for each inner loop: the host's, AVX2, and NEON in order, out of order and in 32 bits.
TARGETS = ["host", *X86, "rpi3", "rpi4", "rpi3-32"]


def any_schedule(seed):
    """Picks at random from all that the cost model or the tuner could pick."""
    dice = random.Random(seed)

    def choose(scheduler, chain):
        schedules, stop = [], len(chain)
        while stop:
            stop, run = dice.choice(list(runs_ending_at(chain, stop)))
            schedule = dice.choice(list(scheduler.schedules(run)))
            tiles = map(dice.choice, scheduler.alternatives(run, schedule))
            schedules.insert(0, replace(schedule, tiles=tuple(tiles)))
        return schedules

    return choose


def imported(model, folder):
    onnx.save(model, folder / "model.onnx")
    return import_model(folder / "model.onnx")


def compiled(source, target, folder, seed=0, **options):
    """The bundle, its program, and the inputs and ONNX Runtime's outputs for them."""
    program = build_program(source, find_target(target), **options)
    dice = np.random.default_rng(seed)
    inputs = [dice.standard_normal(tensor.shape).astype(tensor.dtype) for tensor in program.inputs]
    expected = source.oracle.run(inputs)
    description = Description("case", "none", "onnxruntime", preprocessing=options.get("preprocessing"))
    write_bundle(folder / "bundle.tar", description, [program], expect([Sample(inputs, expected)], 0.5))
    return folder / "bundle.tar", program, inputs, expected


def run(bundle, target, inputs=None, pixels=None, threads=1):
    if target not in ("host", *X86):
        return run_emulated(bundle, target, inputs, pixels=pixels, threads=threads)
    with edgert.load(bundle, threads=threads, check=False) as model:
        return model.run(*inputs) if pixels is None else model.run_pixels(pixels)
