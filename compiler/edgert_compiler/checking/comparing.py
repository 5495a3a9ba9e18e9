"""Compares compiled results with the source model's, and finds where they part."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

import edgert
from edgert.errors import Error
from edgert.manifest import Description

from ..bundle.writer import write_bundle
from ..codegen.common.program import Program
from ..codegen.cpu.build import assemble, plan_steps
from ..frontends import ImportedModel
from ..frontends.imported import Layer
from ..graph.nodes import Graph
from ..quantise.similarity import relative_error
from ..targets.cpus import Target
from ..tasks.expectation import Expectation, expect
from ..tasks.sample import Sample

TOLERANCE = 1e-4
_HEAD_TOLERANCE = 1e-5


@contextmanager
def _written(program: Program, expectation: Expectation, description: Description) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(path := Path(folder, "check.tar"), description, [program], expectation)
        yield path


def loaded(program: Program) -> edgert.Model:
    """The program in the real executor, without its head."""
    inputs, outputs = ([np.zeros(t.shape, t.dtype) for t in side] for side in (program.inputs, program.outputs))
    headless, blank = replace(program, head=None, head_steps=()), expect([Sample(inputs, outputs)])
    with _written(headless, blank, Description("check", "", "")) as path:
        return edgert.load(path, device="cpu", check=False)


def check_head(program: Program, description: Description, sample: Sample) -> None:
    """Raises unless the head's kernel makes of the program's own outputs what NumPy makes of them."""
    with loaded(program) as model:
        own = replace(sample, outputs=model.run_pixels(sample.pixels))
    with _written(program, expect([own], _HEAD_TOLERANCE, program.head), description) as path:
        try:
            edgert.load(path, device="cpu").close()
        except Error as error:
            raise Error(f"No bundle was written.{str(error).removeprefix(f'{path}:')}") from None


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
        return sample_error(build(part), Sample(inputs, part.oracle.run(inputs)))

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
