"""Gives a compilation the plans of a tuning file, and keeps count, so that tuning is never silently ignored."""

import os
from pathlib import Path

from edgert.errors import Error

from ..codegen.gpu.build import Chooser
from ..codegen.gpu.choices import likeliest
from ..codegen.gpu.kernel import Choice as GpuChoice
from ..graph.nodes import Graph, Node
from ..schedule.choices import Choice, Steps
from ..schedule.fusion import cheapest_steps
from ..targets.cpus import Target
from ..targets.gpus import Gpu
from .cpu import chain_key, choices_of
from .file import TuningFile
from .opencl import choice_of, node_key


class Tuning:
    """Called as `build_program`'s `tuning`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.file = path, TuningFile.read(Path(path))
        self.applied = self.steps = 0  # for the file's own target

    def __call__(self, steps: Steps, chain: list[Node]) -> list[Choice]:
        if steps.target.name != self.file.target:
            return cheapest_steps(steps, chain)
        tuned = choices_of(self.file.devices.get("cpu", {}).get(chain_key(chain)), steps, chain)
        choices = tuned or cheapest_steps(steps, chain)
        self.applied += len(tuned or ())
        self.steps += len(choices)
        return choices

    def for_gpu(self, target: Target) -> Chooser | None:
        """`build_opencl_program`'s `tuning`."""
        plans = self.file.devices.get("opencl")
        if not plans or target.name != self.file.target:
            return None

        def choose(graph: Graph, gpu: Gpu) -> list[GpuChoice]:
            tuned = {node: choice_of(plans.get(node_key(node, gpu)), node) for node in graph.nodes}
            self.applied += sum(map(bool, tuned.values()))
            self.steps += len(tuned)
            return [choice or likeliest(node, gpu) for node, choice in tuned.items()]

        return choose

    def require_target(self, names: list[str]) -> None:
        if self.file.target not in names:
            raise Error(
                f"{self.path} was measured for {self.file.target}, and this bundle is for {', '.join(names)}. "
                f"Compile with --target {self.file.target}, or tune on the board with `edgert tune --on`."
            )

    def require_use(self) -> None:
        if not self.applied:
            raise Error(
                f"{self.path} matches none of this model's steps: it is for another model, input size or precision. "
                "Run `edgert tune` with the options of this compilation."
            )
