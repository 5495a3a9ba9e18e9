"""What smoke, bench, doctor, eval and tune ask of a machine."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .errors import Error


class MeasuredStep(NamedTuple):
    name: str
    multiply_adds: int
    generic: bool
    seconds: np.ndarray  # one for each run; empty without `profile`


class Measurement(NamedTuple):
    target: str
    device: str
    device_name: str  # the OpenCL driver's; empty on the CPU
    device_reason: str
    threads: int
    difference: float  # from the sample's output, as a share of its largest value
    checksum: str  # of the outputs' bits; comparable among one machine's measurements
    repeatable: bool  # whether the first and the last run gave the same bits
    weights_bytes: int
    arena_bytes: int
    scratch_bytes: int  # for each thread
    resident_bytes: int  # how much loading added to the process
    load_seconds: float
    seconds: np.ndarray  # one for each run
    steps: list[MeasuredStep]


class Comparison(NamedTuple):
    steps: int  # the GPU's steps whose result the CPU also keeps
    difference: float  # the largest among them


class Classification(NamedTuple):
    scores: dict[int, float]  # of every class by its index, best first
    seconds: float


class ConnectionLost(Error):
    """The machine cannot be reached, which says nothing about the bundle."""


class Machine(Protocol):
    name: str
    architecture: str  # of its programs, which may differ from its kernel's
    target: str  # the --target to compile for; empty if the CPU is too old for all
    threads: int  # the default

    def measure(
        self,
        bundle: str | os.PathLike[str],
        threads: int | None = None,
        device: str = "auto",
        runs: int = 20,
        seconds: float = 0.0,
        profile: bool = False,
    ) -> Measurement:
        """Loads the bundle and times its sample, at least `runs` times and for at least `seconds`.

        Raises if the sample's result is wrong.
        """

    def classify(
        self,
        bundle: str | os.PathLike[str],
        frames: Iterable[np.ndarray],
        threads: int | None = None,
        device: str = "auto",
    ) -> Iterator[Classification]:
        """Classifies and times RGB frames, which are all of one size."""

    def opencl_devices(self) -> list[str]:
        """Their names, GPUs first."""

    def compare(self, bundle: str | os.PathLike[str], device: str = "opencl") -> Comparison:
        """Runs the sample step by step on the CPU and on the device. Raises, naming the step, if they differ."""

    def prefer(self, bundle: str | os.PathLike[str], device: str) -> None:
        """Records what "auto" is to mean there for this bundle."""

    def shell(self, script: str) -> str:
        """What a POSIX shell script prints there, whatever its status."""
