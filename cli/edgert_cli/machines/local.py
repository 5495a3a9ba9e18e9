"""This machine, measured in this process."""

import hashlib
import itertools
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from edgert.binding.executor import call_with_options, open_handle
from edgert.binding.native import call, ffi, host_target, lib, text
from edgert.machine import Classification, Comparison, MeasuredStep, Measurement
from edgert.model import load


class LocalMachine:
    def __init__(self) -> None:
        self.name = "this machine"
        self.architecture = platform.machine() if sys.maxsize > 2**32 else "armv7l"
        self.target = host_target() or ""
        self.threads: int = lib.edgert_default_threads()

    def measure(
        self,
        bundle: str | os.PathLike[str],
        threads: int | None = None,
        device: str = "auto",
        runs: int = 20,
        seconds: float = 0.0,
        profile: bool = False,
    ) -> Measurement:
        resident, start = _resident_bytes(), perf_counter()
        handle = open_handle(bundle, threads, device, None, keep_sample=True)
        load_seconds, resident = perf_counter() - start, _resident_bytes() - resident
        difference = ffi.new("double *")
        call(lib.edgert_check, handle, difference)

        info = lib.edgert_describe(handle)
        inputs, outputs = list(info.inputs[0 : info.input_count]), list(info.outputs[0 : info.output_count])
        results = [ffi.new("uint64_t[]", tensor.size // 8 + 1) for tensor in outputs]
        arrays = ffi.new("void *[]", [tensor.sample for tensor in inputs]), ffi.new("void *[]", results)
        nanoseconds = ffi.new("uint64_t[]", info.step_count)
        run = (lib.edgert_profile, handle, *arrays, nanoseconds) if profile else (lib.edgert_run, handle, *arrays)
        totals: list[float] = []
        step_times, elapsed, checksum = bytearray(), 0.0, ""
        while not totals or len(totals) < runs or elapsed < seconds:
            start = perf_counter()
            call(*run)
            totals.append(perf_counter() - start)
            elapsed += totals[-1]
            checksum = checksum or _checksum(results)
            if profile:
                step_times += ffi.buffer(nanoseconds)

        step_seconds = np.frombuffer(step_times, np.uint64).reshape(len(totals) * profile, info.step_count) * 1e-9
        return Measurement(
            target=text(info.target),
            device=text(info.device),
            device_name=text(info.device_name),
            device_reason=text(info.device_reason),
            threads=info.threads,
            difference=difference[0],
            checksum=checksum,
            repeatable=_checksum(results) == checksum,
            weights_bytes=info.weights_size,
            arena_bytes=info.arena_size,
            scratch_bytes=info.scratch_size,
            resident_bytes=resident - info.sample_size,  # users do not keep the samples
            load_seconds=load_seconds,
            seconds=np.array(totals),
            steps=[
                MeasuredStep(text(step.name), step.multiply_adds, step.generic, times)
                for step, times in zip(info.steps[0 : info.step_count], step_seconds.T)
            ],
        )

    def classify(
        self,
        bundle: str | os.PathLike[str],
        frames: Iterable[np.ndarray],
        threads: int | None = None,
        device: str = "auto",
    ) -> Iterator[Classification]:
        with load(bundle, threads, device) as model:
            classes = model.require("classify")
            for frame in frames:
                start = perf_counter()
                predictions = model.classify(frame, classes)
                seconds = perf_counter() - start
                yield Classification({each.index: each.score for each in predictions}, seconds)

    def opencl_devices(self) -> list[str]:
        return list(map(text, itertools.takewhile(bool, map(lib.edgert_opencl_device, itertools.count()))))

    def compare(self, bundle: str | os.PathLike[str], device: str = "opencl") -> Comparison:
        report = ffi.new("edgert_comparison *")
        call_with_options(lib.edgert_compare, bundle, report, device=device)
        return Comparison(report.steps, report.difference)

    def prefer(self, bundle: str | os.PathLike[str], device: str) -> None:
        call_with_options(lib.edgert_prefer, bundle, device=device)

    def shell(self, script: str) -> str:
        return subprocess.run(["sh", "-c", script], capture_output=True, text=True, errors="replace").stdout


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def _checksum(buffers: list[Any]) -> str:
    return hashlib.sha256(b"".join(map(ffi.buffer, buffers))).hexdigest()[:16]
