"""Helpers for tests in any folder."""

import functools
import json
import os
import pickle
import pkgutil
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent

# The CPU is always named, because QEMU's default accepts instructions that the boards lack.
EMULATORS = {
    "rpi3": ("aarch64", "qemu-aarch64", "cortex-a53"),
    "rpi4": ("aarch64", "qemu-aarch64", "cortex-a72"),
    "rpi5": ("aarch64", "qemu-aarch64", "cortex-a76"),
    "rk3399": ("aarch64", "qemu-aarch64", "cortex-a72"),
    "rpi3-32": ("armv7l", "qemu-arm", "cortex-a7"),
    "rpi4-32": ("armv7l", "qemu-arm", "cortex-a7"),
}
C_LIBRARIES = {"aarch64": Path("/usr/aarch64-linux-gnu"), "armv7l": Path("/usr/arm-linux-gnueabihf")}


def need(condition, reason):
    """Skips the test unless the condition holds. In CI, every skip fails."""
    if not condition:
        pytest.skip(reason)


def need_program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    need(path, f"{name} is not installed")
    return path


def python_folder(name):
    folder = ROOT / "build/pythons" / name
    need(folder.exists(), f"build/pythons/{name} is absent; `make board-pythons` makes it")
    return folder


def on_workstation(function, path, *arguments, **options):
    """Calls "module:function", which writes `path`, in a Python that has the compiler. Returns the path.

    That is this one, unless the tests are being run in a board's Python.
    """
    if python := os.environ.get("EDGERT_TEST_WORKSTATION_PYTHON"):
        workstation = _workstation(python)
        workstation.stdin.write(pickle.dumps((function, (path, *arguments), options)))
        workstation.stdin.flush()
        assert b"written\n" in workstation.stdout, f"{function} failed"
    else:
        pkgutil.resolve_name(function)(path, *arguments, **options)
    return path


@functools.cache
def _workstation(python):
    """One process serves all calls, because importing the compiler takes seconds. It ends with its input."""
    script = """
import pickle, pkgutil, sys
while sys.stdin.buffer.peek():
    function, arguments, options = pickle.load(sys.stdin.buffer)
    pkgutil.resolve_name(function)(*arguments, **options)
    print("written", flush=True)
"""
    environment = {**os.environ, "EDGERT_TEST_WORKSTATION_PYTHON": "", "PYTHONPATH": str(ROOT / "tests")}
    return subprocess.Popen([python, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def emulated_runner(board, qemu_options=(), main=None):
    """The command line of a cross-built `edgert-run` on the CPU of `board`, which is a target's name."""
    from edgert_cli.machines.cross import build_runner

    architecture, qemu, cpu = EMULATORS[board]
    libraries = C_LIBRARIES[architecture]
    need((libraries / "lib/libc.so.6").exists(), "libc6-arm64-cross and libc6-armhf-cross are not installed")
    return [need_program(qemu), "-cpu", cpu, "-L", str(libraries), *qemu_options, str(build_runner(architecture, main))]


def run_emulated(bundle, board, inputs=None, *, pixels=None, threads=1):
    """The outputs of a bundle on a board's CPU, for `inputs`, `pixels` or else its sample. The sample must agree."""
    with tarfile.open(bundle) as archive:
        manifest = json.load(archive.extractfile("manifest.json"))
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "given"), Path(folder, "results")
        command = [*emulated_runner(board), f"--threads={threads}", f"--output={results}", str(bundle)]
        if inputs is not None:
            arrays = (np.asarray(array, tensor["dtype"]) for array, tensor in zip(inputs, manifest["inputs"]))
            given.write_bytes(b"".join(array.tobytes() for array in arrays))
            command.append(f"--input={given}")
        elif pixels is not None:
            given.write_bytes(pixels.tobytes())
            command.append(f"--pixels={given}")
        finished = subprocess.run(command, capture_output=True, text=True)
        assert finished.returncode == 0, f"status {finished.returncode}: {finished.stderr}"
        with results.open("rb") as file:
            return [
                np.fromfile(file, tensor["dtype"], int(np.prod(tensor["shape"]))).reshape(tensor["shape"])
                for tensor in manifest["outputs"]
            ]


def run_between_guard_pages(bundle, target="host"):
    """Fails if a kernel touches a byte outside its arguments, or if dividing its items changes a bit of the result."""
    from edgert_cli.machines.cross import build_runner
    from edgert_compiler.targets.cpus import find_target

    machine, main = find_target(target), ROOT / "tests/runtime/guard_pages.c"
    native = target not in EMULATORS
    program = [build_runner(machine.architecture, main)] if native else emulated_runner(target, main=main)
    finished = subprocess.run([*program, bundle, machine.name], capture_output=True, text=True)
    assert finished.returncode == 0, f"status {finished.returncode}: {finished.stderr.splitlines()[-2:]}"


def relative_difference(actual, expected):
    """The largest difference between two lists of outputs, as a share of the largest expected value."""
    assert [np.shape(array) for array in actual] == [np.shape(array) for array in expected]
    differences = [np.abs(np.float64(one) - other).max() for one, other in zip(actual, expected)]
    return np.max(differences) / max(np.abs(np.float64(array)).max() for array in expected)
