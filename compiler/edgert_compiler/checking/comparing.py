"""Compares compiled results with the source model's, and finds where they part."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import edgert
from edgert.manifest import Description, Preprocessing

from ..bundle.writer import write_bundle
from ..codegen.common.program import Program
from ..codegen.cpu.build import Chooser, assemble, build_program, plan_steps
from ..frontends import ImportedModel
from ..frontends.imported import Layer
from ..graph.nodes import Graph
from ..quantise.formats import Narrowing
from ..quantise.similarity import relative_error
from ..targets.cpus import Target
from ..tasks.sample import Sample

TOLERANCE = 1e-4


def build_model(
    model: ImportedModel,
    target: Target,
    preprocessing: Preprocessing | None = None,
    tuning: Chooser | None = None,
    narrowing: Narrowing | None = None,
) -> Program:
    names = {"input_names": model.input_names, "output_names": model.output_names}
    return build_program(model.module, target, preprocessing=preprocessing, precision=narrowing, tuning=tuning, **names)


def loaded(program: Program) -> edgert.Model:
    """The program in the real executor."""
    inputs, outputs = ([np.zeros(t.shape, t.dtype) for t in side] for side in (program.inputs, program.outputs))
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(Path(folder, "check.tar"), Description("check", "", ""), [program], inputs, outputs)
        return edgert.load(Path(folder, "check.tar"), device="cpu", check=False)


@dataclass
class Builds:
    """A model's untuned programs, each built once."""

    model: ImportedModel
    preprocessing: Preprocessing | None
    _programs: dict[tuple[Target, Narrowing | None], Program] = field(default_factory=dict)

    def program(self, target: Target, narrowing: Narrowing | None) -> Program:
        if (target, narrowing) not in self._programs:
            self._programs[target, narrowing] = build_model(self.model, target, self.preprocessing, narrowing=narrowing)
        return self._programs[target, narrowing]

    def load(self, target: Target, narrowing: Narrowing | None) -> edgert.Model:
        return loaded(self.program(target, narrowing))


def loaded_probe(graph: Graph, target: Target) -> edgert.Model:
    """A graph that exists only to be measured, untuned and with its inputs and outputs numbered."""
    names = (list(map(str, range(len(values)))) for values in (graph.inputs, graph.outputs))
    return loaded(assemble(graph, plan_steps(graph, target, None), target).finish(*names))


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
