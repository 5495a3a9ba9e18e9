"""Hill climbing on whole bundles, so that every step is measured with the caches as its neighbours leave them."""

import itertools
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from edgert.machine import Machine

from ..codegen.common.program import Program
from .file import Plan, Plans, TuningFile

_ROUNDS = 3  # of measuring each bundle in turn; a machine's speed drifts, so a winner must win them all
_STEP_MARGIN, _TOTAL_MARGIN = 0.975, 0.995


class Proposer(Protocol):
    """Offers what one device's generators can choose."""

    device: str
    defaults: Plans

    def accepts(self, key: str, plan: Plan) -> bool: ...

    def propose(self, key: str, plan: Plan, dice: random.Random) -> Plan: ...

    def build(self, plans: Plans) -> tuple[Program, list[tuple[str, int] | None]]:
        """The program, and for each of its steps, the plan's entry that it comes from."""


@dataclass
class _Entrant:
    plans: Plans
    bundle: Path
    owners: list[tuple[str, int] | None]


Times = dict[tuple[str, int] | None, np.ndarray]  # by owner: the seconds in each round


@dataclass
class Search:
    proposer: Proposer
    machine: Machine
    threads: int | None
    write_bundle: Callable[[Path, Program], None]

    def run(self, file: TuningFile, seconds: float) -> Iterator[float]:
        """Yields the speed-up after each trial. `file` only ever holds the defaults or plans that beat them."""
        deadline, proposer = time.monotonic() + seconds, self.proposer
        stored = file.devices.setdefault(proposer.device, {})
        plans = proposer.defaults | {key: plan for key, plan in stored.items() if proposer.accepts(key, plan)}
        with tempfile.TemporaryDirectory() as folder:
            default = best = self._enter(proposer.defaults, Path(folder, "default.tar"))
            while True:
                started = time.monotonic()
                if plans != best.plans:
                    best = self._enter(plans, Path(folder, "best.tar"))
                dice = random.Random(file.trials)
                proposals = {key: proposer.propose(key, plan, dice) for key, plan in plans.items()}
                challenger = self._enter(proposals, Path(folder, "challenger.tar"))
                untuned, ours, theirs = self._race([default, best, challenger])
                ratios = sum(ours.values(), np.zeros(_ROUNDS)) / sum(untuned.values())
                proved = plans != proposer.defaults and np.median(ratios) < _TOTAL_MARGIN
                if proved:
                    stored.update(plans)
                elif plans == proposer.defaults or ratios.min() > 1:
                    stored.update(proposer.defaults)
                file.trials += 1
                yield float(1 / np.median(ratios)) if proved else 1.0
                if 2 * time.monotonic() - started > deadline:
                    return
                plans = {key: _better_parts(key, plans[key], ours, proposals[key], theirs) for key in plans}

    def _enter(self, plans: Plans, path: Path) -> _Entrant:
        program, owners = self.proposer.build(plans)
        self.write_bundle(path, program)
        return _Entrant(plans, path, owners)

    def _race(self, entrants: list[_Entrant]) -> list[Times]:
        device = self.proposer.device
        times: list[Times] = [defaultdict(lambda: np.zeros(_ROUNDS)) for _ in entrants]
        for turn in range(_ROUNDS):
            for entrant, own in zip(entrants, times, strict=True):
                measured = self.machine.measure(entrant.bundle, self.threads, device, 5, 0.08, profile=True)
                for owner, step in zip(entrant.owners, measured.steps, strict=True):
                    own[owner][turn] += np.median(step.seconds)
        return times


def _better_parts(key: str, ours: Plan, our_times: Times, theirs: Plan, their_times: Times) -> Plan:
    """Two plans can be compared, and spliced, wherever both end a step."""
    our_ends, their_ends = (list(itertools.accumulate((s["layers"] for s in p), initial=0)) for p in (ours, theirs))
    merged: Plan = []
    for start, stop in itertools.pairwise(sorted({*our_ends} & {*their_ends})):
        mine, other = (range(ends.index(start), ends.index(stop)) for ends in (our_ends, their_ends))
        wins = np.all(sum(their_times[key, n] for n in other) < _STEP_MARGIN * sum(our_times[key, n] for n in mine))
        merged += [theirs[n] for n in other] if wins else [ours[n] for n in mine]
    return merged
