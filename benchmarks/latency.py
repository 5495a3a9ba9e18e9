"""Times `model.run` beside the other runtimes: `python -m benchmarks.latency [MODEL...] --threads 1 2 [--json]`."""

import argparse
import contextlib
import ctypes
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import edgert
from edgert_compiler.checking.scales import TOLERANCE
from edgert_compiler.tasks.expectation import expect
from edgert_compiler.tasks.sample import Sample

from . import peers, zoo
from .bundles import bundle_path
from .timing import fastest, interleave, median_ratio

RUNTIMES = ("edgert", *peers.PEERS)


@functools.cache
def _peak_kernel() -> Callable[[], int]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, Path(__file__).with_name("peak.c"), "-o", f"{folder}/peak.so"], check=True)
        kernel = ctypes.CDLL(f"{folder}/peak.so").multiply_add
    kernel.restype = ctypes.c_long
    return functools.partial(kernel, ctypes.c_long(200_000))


def _settings(runtime: str, name: str, threads: int) -> peers.Settings:
    if runtime == "edgert":
        yield "untuned", edgert.load(bundle_path(name), threads=threads, device="cpu").run
    else:
        yield from peers.PEERS[runtime](zoo.model_path(name), threads)


def measure(name: str, threads: int, runtimes: Sequence[str], rounds: int) -> dict[str, Any]:
    path = zoo.model_path(name)
    x = zoo.example_input(name)
    expected = next(peers.onnxruntime_settings(path, 1))[1](x)
    calls: dict[str, Callable[[], object]] = {"peak": _peak_kernel()}
    report: dict[str, dict[str, Any]] = {}
    for runtime in runtimes:
        choices = {label: functools.partial(run, x) for label, run in _settings(runtime, name, threads)}
        best = fastest(choices, 2)
        calls[runtime] = choices[best]
        error = expect([Sample([x], [y.ravel() for y in expected])]).error([np.ravel(y) for y in choices[best]()])
        if not error <= (TOLERANCE if runtime == "edgert" else peers.TOLERANCE):
            raise SystemExit(
                f"{runtime} differs from ONNX Runtime on {name} by {error:.1e} of an output's largest value"
            )
        report[runtime] = {"setting": best, "error": error}
    times = interleave(calls, rounds)
    work, peak_work = zoo.multiply_adds(path), _peak_kernel()()
    for runtime, entry in report.items():
        entry["ms"] = 1e3 * statistics.median(times[runtime])
        entry["share_of_peak"] = work / peak_work / threads * median_ratio(times["peak"], times[runtime])
    result = {"model": name, "threads": threads, "multiply_adds": work, "runtimes": report}
    result["peak_per_second"] = peak_work / statistics.median(times["peak"])
    if "edgert" in report and len(report) > 1:
        ratios = {peer: median_ratio(times[peer], times["edgert"]) for peer in report if peer != "edgert"}
        result |= {"fastest_peer": min(ratios, key=ratios.__getitem__), "ratio": min(ratios.values())}
    return result


def _row(result: dict[str, Any]) -> str:
    runtimes = result["runtimes"]
    cells = "".join(f"{entry['ms']:12.2f}" for entry in runtimes.values())
    share = runtimes.get("edgert", max(runtimes.values(), key=lambda entry: entry["share_of_peak"]))["share_of_peak"]
    ratio = f"{result['ratio']:7.2f}x" if "ratio" in result else f"{'':8}"
    return f"{result['model']:20}{result['threads']:7}{cells}{ratio}{share:9.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(zoo.MODELS)}")
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=RUNTIMES)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--prepare", action="store_true", help="compile and convert the models, and time nothing")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.models) - set(zoo.MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")
    # Some peers print from C, so the report gets the standard output to itself.
    with os.fdopen(os.dup(1), "w", buffering=1) as report, contextlib.redirect_stdout(sys.stderr):
        os.dup2(2, 1)
        table = sys.stderr if args.json or args.prepare else report
        print(f"{'ms':20}threads{''.join(f'{name:>12}' for name in args.runtimes)}   ratio  of peak", file=table)
        results = []
        for name in args.models or zoo.MODELS:
            for runtime in args.runtimes if args.prepare else ():
                next(_settings(runtime, name, 1))
            for threads in () if args.prepare else args.threads:
                results.append(measure(name, threads, args.runtimes, args.rounds))
                print(_row(results[-1]), file=table)
        if args.json:
            print(json.dumps(results, indent=1), file=report)


if __name__ == "__main__":
    main()
