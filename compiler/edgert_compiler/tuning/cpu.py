"""The CPU's search space: how each chain is cut into steps, and each step's band, division and tiles."""

import functools
import hashlib
import random
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

from ..codegen.common.program import Program
from ..codegen.cpu.build import assemble, plan_steps
from ..codegen.cpu.stage import Tile
from ..graph.nodes import Conv, Generic, Graph, Node
from ..schedule.choices import Choice, Steps
from ..schedule.fusion import chains, cheapest_steps, ranked_choices, split
from ..targets.cpus import Target
from .file import Plan, Plans

_DOUBT = 0.1  # how far the cost model may be out, as a standard deviation of the logarithm


def chain_key(chain: list[Node]) -> str:
    def describe(node: Node) -> str:
        windows = [getattr(getattr(node.operation, axis, None), "span", 0) for axis in ("rows", "columns")]
        tensors = [(value.shape, value.dtype) for value in (*node.inputs, node.output)]
        conv = node.operation
        weights = (conv.groups, str(conv.weights.dtype)) if isinstance(conv, Conv) else ()
        return f"{type(node.operation).__name__} {windows} {weights} {tensors}"

    return hashlib.sha256("\n".join(map(describe, chain)).encode()).hexdigest()[:16]


def choices_of(plan: Any, steps: Steps, chain: list[Node]) -> list[Choice] | None:
    """None unless the generators can do all that the plan says."""
    try:
        choices = [Choice(step["band"], step["by_chunk"], tuple(Tile(*t) for t in step["tiles"])) for step in plan]
    except KeyError, TypeError:
        return None
    if sum(len(choice.tiles) for choice in choices) != len(chain):
        return None
    offered = [steps.offered(run, choice) for run, choice in split(chain, choices)]
    return None if None in offered else [choice for choice in offered if choice]


class CpuSpace:
    device = "cpu"

    def __init__(self, graph: Graph, target: Target, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._graph, self._target, self._names = graph, target, (inputs, outputs)
        self._steps = Steps(graph, target)
        self._all_chains = chains(graph)
        self._chains = {chain_key(c): c for c in self._all_chains if not isinstance(c[0].operation, Generic)}
        self._ranked = functools.cache(lambda *run: ranked_choices(self._steps, list(run))[:8])
        self.defaults = {key: self._plan(key, cheapest_steps(self._steps, c)) for key, c in self._chains.items()}

    def accepts(self, key: str, plan: Plan) -> bool:
        return key in self._chains and choices_of(plan, self._steps, self._chains[key]) is not None

    def _plan(self, key: str, choices: list[Choice]) -> Plan:
        return [
            {
                "step": self._steps.pipeline(run, choice).name,
                "layers": len(run),
                "band": choice.band,
                "by_chunk": choice.by_chunk,
                "tiles": [list(astuple(tile)) for tile in choice.tiles],
            }
            for run, choice in split(self._chains[key], choices)
        ]

    def propose(self, key: str, plan: Plan, dice: random.Random) -> Plan:
        """Either what the cost model would choose if it were a little wrong, or the same steps with other tiles."""
        chain = self._chains[key]

        def doubted(_: Steps, run: list[Node]) -> list[tuple[float, Choice]]:
            costs = [(cost * dice.lognormvariate(0, _DOUBT), choice) for cost, choice in self._ranked(*run)]
            return sorted(costs, key=lambda pair: pair[0])

        def retiled(run: list[Node], choice: Choice) -> Choice:
            options = self._steps.alternatives(run, choice)
            return replace(choice, tiles=tuple(dice.choice(tiles[:4]) for tiles in options))

        if dice.random() < 0.6:
            return self._plan(key, cheapest_steps(self._steps, chain, doubted))
        return self._plan(key, [retiled(*step) for step in split(chain, choices_of(plan, self._steps, chain) or [])])

    def build(self, plans: Plans) -> tuple[Program, list[tuple[str, int] | None]]:
        work = plan_steps(self._graph, self._target, lambda s, c: choices_of(plans[chain_key(c)], s, c) or [])
        owners: list[tuple[str, int] | None] = []
        for key in map(chain_key, self._all_chains):
            owners += [(key, number) for number in range(len(plans[key]))] if key in plans else [None]
        return assemble(self._graph, work, self._target, *self._names), owners
