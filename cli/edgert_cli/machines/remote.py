"""A board, measured by a copy of `edgert-run`."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgert.binding.native import verify
from edgert.errors import Error
from edgert.machine import Classification, Comparison, MeasuredStep, Measurement

from .cross import build_runner
from .ssh import Connection

_ELF_MACHINES = {40: "armv7l", 62: "x86_64", 183: "aarch64"}
_ROOM = 128 << 20  # how many bytes of bundles stay on the board for another measurement; its /tmp may be memory
_BATCH = 16 << 20  # bytes of frames on the board at a time


class RemoteMachine:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._copies: dict[str, int] = {}  # name and size, oldest first
        self.name = connection.destination
        # `uname` names the kernel, which is 64-bit under most 32-bit Pi systems. The shell tells what programs are.
        header = connection.run("head", "-c", "20", "/bin/sh").output
        machine = int.from_bytes(header[18:20], "little")
        if not header.startswith(b"\x7fELF") or machine not in _ELF_MACHINES:
            raise Error(f"{self.name} is not Linux on aarch64, armv7 or x86-64, so edgert cannot run there.")
        if connection.run("uname", "-m").output.startswith(b"armv6"):
            raise Error(f"{self.name} is ARMv6, as a Pi 1 or the first Pi Zero is. edgert needs NEON, which it lacks.")
        self.architecture = _ELF_MACHINES[machine]
        connection.send("edgert-run", build_runner(self.architecture).read_bytes())
        connection.run("chmod", "+x", "edgert-run")
        host = json.loads(self._run("--host"))
        self.target: str = host["target"]
        self.threads: int = host["threads"]

    def measure(
        self,
        bundle: str | os.PathLike[str],
        threads: int | None = None,
        device: str = "auto",
        runs: int = 20,
        seconds: float = 0.0,
        profile: bool = False,
    ) -> Measurement:
        options = [f"--threads={threads or 0}", f"--device={device}", f"--runs={runs}", f"--seconds={seconds}"]
        report = json.loads(self._run_bundle(bundle, "--json", *options, *["--profile"] * profile))
        steps = [MeasuredStep(seconds=_seconds(step), **step) for step in report.pop("steps")]
        load_seconds = report.pop("load_nanoseconds") * 1e-9
        return Measurement(seconds=_seconds(report), steps=steps, load_seconds=load_seconds, **report)

    def classify(
        self,
        bundle: str | os.PathLike[str],
        frames: Iterable[np.ndarray],
        threads: int | None = None,
        device: str = "auto",
    ) -> Iterator[Classification]:
        frames = iter(frames)
        options = [f"--threads={threads or 0}", f"--device={device}", "--color=rgb", "--top=100000"]
        for first in frames:
            batch = [first, *itertools.islice(frames, _BATCH // first.size)]
            self._connection.send("frames", b"".join(frame.tobytes() for frame in batch))
            size = f"--frames={first.shape[1]}x{first.shape[0]}"
            for line in self._run_bundle(bundle, size, *options, source="frames").split("\n")[:-1]:
                report = json.loads(line)
                scores = {each["index"]: each["score"] for each in report["classes"]}
                yield Classification(scores, report["nanoseconds"] * 1e-9)

    def opencl_devices(self) -> list[str]:
        return self._run("--devices").splitlines()

    def compare(self, bundle: str | os.PathLike[str], device: str = "opencl") -> Comparison:
        return Comparison(**json.loads(self._run_bundle(bundle, "--json", "--compare", f"--device={device}")))

    def prefer(self, bundle: str | os.PathLike[str], device: str) -> None:
        self._run_bundle(bundle, "--prefer", f"--device={device}")

    def shell(self, script: str) -> str:
        self._connection.send("script", script.encode())
        return self._connection.run("sh", "script").output.decode(errors="replace")

    def _copy(self, bundle: Path) -> str:
        verify(bundle)
        content = bundle.read_bytes()
        name = f"{hashlib.sha256(content).hexdigest()[:16]}.tar"
        if self._copies.pop(name, None) is None:
            while self._copies and sum(self._copies.values()) + len(content) > _ROOM:
                oldest = next(iter(self._copies))
                self._connection.run("rm", oldest)
                del self._copies[oldest]
            self._connection.send(name, content)
        self._copies[name] = len(content)
        return name

    def _run_bundle(self, bundle: str | os.PathLike[str], *options: str, source: str | None = None) -> str:
        copy = self._copy(Path(bundle))
        try:
            return self._run(*options, copy, source=source)
        except Error as error:
            raise type(error)(str(error).replace(copy, f"{os.fspath(bundle)} on {self.name}")) from None

    def _run(self, *arguments: str, source: str | None = None) -> str:
        reply = self._connection.run("./edgert-run", *arguments, source=source)
        if reply.status in (126, 127):
            raise Error(f"edgert-run cannot start on {self.name}, which needs glibc 2.28 or later: {reply.errors}")
        if reply.status > 128:
            raise Error(f"edgert-run was killed by signal {reply.status - 128} on {self.name}. Check its free memory.")
        if reply.status:
            raise Error(reply.errors)
        return reply.output.decode(errors="replace")


def _seconds(record: dict[str, Any]) -> np.ndarray:
    """Takes the times out of a record."""
    return np.array(record.pop("nanoseconds")) * 1e-9
