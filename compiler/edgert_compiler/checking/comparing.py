"""Compares compiled results with the source model's, and finds where they part."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import edgert
from edgert.manifest import Description

from ..bundle.writer import write_bundle
from ..codegen.common.program import Program
from ..codegen.cpu.build import assemble, plan_steps
from ..frontends import ImportedModel
from ..frontends.imported import Layer
from ..graph.nodes import Graph
from ..quantise.similarity import relative_error
from ..targets.cpus import Target
from ..tasks.sample import Sample

TOLERANCE = 1e-4


def loaded(program: Program) -> edgert.Model:
    """The program in the real executor."""
    inputs, outputs = ([np.zeros(t.shape, t.dtype) for t in side] for side in (program.inputs, program.outputs))
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(Path(folder, "check.tar"), Description("check", "", ""), [program], inputs, outputs)
        return edgert.load(Path(folder, "check.tar"), device="cpu", check=False)


def loaded_probe(graph: Graph, target: Target) -> edgert.Model:
    """A graph that exists only to be measured, untuned and with its inputs and outputs numbered."""
    return loaded(assemble(graph, plan_steps(graph, target, None), target).finish())


def sample_error(program: Program, sample: Sample) -> float:
    """How far the program is from the source on the sample, when the real executor runs it on this machine."""
    if [tensor.shape for tensor in program.outputs] != [output.shape for output in sample.outputs]:
        return np.inf
    with loaded(program) as model:
        results = [model.run(*sample.inputs)]
        if sample.pixels is not None:
            results.append(model.run_pixels(sample.pixels))
    return max(relative_error(outputs, sample.outputs) for outputs in results)


def first_differing_layer(
    model: ImportedModel,
    sample: Sample,
    cut: Callable[[Sequence[str]], ImportedModel],
    build: Callable[[ImportedModel], Program],
) -> Layer | None:
    """Compiles the model cut at one layer after another, halving the search each time.

    One build with every layer as an output would be quicker, but it would fuse nothing, and so be another program.
    """
    given = dict(zip(model.input_names, sample.inputs, strict=True))

    def error(names: Sequence[str]) -> float:
        part = cut(names)
        inputs = [given[name] for name in part.input_names]
        return sample_error(build(part), Sample(inputs, part.oracle.run(inputs), None))

    # Layers on other branches agree wherever they lie, so the search narrows to each suspect's own ancestors.
    suspects, culprit = list(model.layers), None
    for name in model.output_names:
        if error([name]) > TOLERANCE:
            suspects = list(cut([name]).layers)
            culprit = suspects.pop() if suspects else None
            break
    while culprit and suspects:
        middle = suspects[len(suspects) // 2]
        ancestors = set(cut([middle.output]).layers)
        if error([middle.output]) > TOLERANCE:
            culprit, suspects = middle, [layer for layer in suspects if layer in ancestors and layer != middle]
        else:
            suspects = [layer for layer in suspects if layer not in ancestors and layer != middle]
    return culprit
