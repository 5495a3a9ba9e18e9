"""From a Relax module to a program for one target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from edgert.manifest import Preprocessing, Tensor

from ...graph.from_relax import lower_graph
from ...graph.nodes import Generic, Graph, IntegerConv, Node, Value
from ...quantise.integers import use_integers
from ...schedule.arena import aligned
from ...schedule.choices import Choice, Steps
from ...schedule.fusion import chains, cheapest_steps, split
from ...schedule.memory import Memory
from ...targets.cpus import Target, with_integers
from ..common.program import ALIGNMENT, Argument, Program, Result, Space, Step
from . import generic
from .driver import emit_pipeline, takes_pixels
from .linker import link
from .module import KernelModule
from .pipeline import Pipeline

Chooser = Callable[[Steps, list[Node]], list[Choice]]
Narrowing = Callable[[Graph, Target], None]


def build_program(
    module: tvm.IRModule,
    target: Target,
    *,
    input_names: Sequence[str],
    output_names: Sequence[str],
    preprocessing: Preprocessing | None = None,
    precision: Narrowing | None = None,
    tuning: Chooser | None = None,
) -> Program:
    """`module["main"]` has fixed shapes and constant weights. With `preprocessing` it also runs from pixels."""
    graph = lower_graph(module, preprocessing)
    target = choose_numbers(graph, target, precision)
    return assemble(graph, plan_steps(graph, target, tuning or cheapest_steps), target, input_names, output_names)


def choose_numbers(graph: Graph, target: Target, precision: Narrowing | None = None) -> Target:
    """Gives each layer its number format. Returns the target with the CPU features that those need."""
    if precision:
        precision(graph, target)
    use_integers(graph)
    return with_integers(target) if any(isinstance(node.operation, IntegerConv) for node in graph.nodes) else target


@dataclass
class Work:
    """One step, before its tensors have addresses."""

    name: str
    values: list[Value]
    emit: Callable[[KernelModule], str]
    pipeline: Pipeline | None = None


def fused_work(pipeline: Pipeline) -> Work:
    return Work(pipeline.name, pipeline.values, lambda module: emit_pipeline(pipeline, module), pipeline)


def generic_work(node: Node, operation: Generic) -> Work:
    values = [*node.sources, *node.outputs, *generic.temporaries(operation)]
    return Work(operation.name, values, lambda module: generic.emit_generic(operation, module))


def plan_steps(graph: Graph, target: Target, choose: Chooser) -> list[Work]:
    steps, work = Steps(graph, target), []
    for chain in chains(graph):
        if isinstance(chain[0].operation, Generic):
            work.append(generic_work(chain[0], chain[0].operation))
        else:
            work += [fused_work(steps.pipeline(run, choice)) for run, choice in split(chain, choose(steps, chain))]
    return work


def compile_kernels(work: list[Work], target: Target) -> tuple[list[tuple[str, ...]], list[Any]]:
    """Each step's symbols, and an LLVM module for each core type."""
    modules = [KernelModule(target, core) for core in target.cores]
    symbols = [tuple(each.emit(module) for module in modules) for each in work]
    return symbols, [module.compile() for module in modules]


def assemble(
    graph: Graph, work: list[Work], target: Target, input_names: Sequence[str], output_names: Sequence[str]
) -> Program:
    pitches = next((each.pipeline.pitches for each in work if each.pipeline), {})
    memory = Memory(graph, [each.values for each in work], pitches)
    symbols, modules = compile_kernels(work, target)
    steps, pixels, scratch = [], None, ALIGNMENT
    for each, entry_points in zip(work, symbols, strict=True):
        arguments, pipeline = [memory.argument(value) for value in each.values], each.pipeline
        if pipeline is None:
            steps.append(Step(each.name, entry_points, tuple(arguments), 1, 0, generic=True))
            continue
        arguments.append(memory.store(pipeline.packed()))
        if takes_pixels(pipeline):
            pixels = pipeline.first.height, pipeline.first.width
            arguments.append(Argument(Space.PIXELS, 0, pixels[0] * pixels[1] * 3))
        scratch = max(scratch, aligned(pipeline.scratch_bytes))
        multiply_adds = sum(stage.multiply_adds for stage in pipeline.stages)
        node = pipeline.last.node
        comparable = node.output.image and node.output.dtype == "float32"
        result = Result.of(graph, node, each.values, pitches[node.output]) if comparable else None
        steps.append(Step(each.name, entry_points, tuple(arguments), pipeline.items, multiply_adds, result=result))
    return Program(
        target,
        named_tensors(input_names, graph.inputs),
        named_tensors(output_names, graph.outputs),
        tuple(steps),
        link(modules, target.architecture),
        bytes(memory.weights),
        memory.arena_size,
        scratch,
        pixels,
    )


def named_tensors(names: Sequence[str], values: list[Value]) -> tuple[Tensor, ...]:
    return tuple(Tensor(name, value.shape, value.dtype) for name, value in zip(names, values, strict=True))
