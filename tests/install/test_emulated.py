"""Real networks on the boards' CPUs, through a cross-built edgert-run under QEMU."""

import subprocess

import numpy as np
import onnxruntime
import pytest

from runtime import toys
from support import emulated_runner, relative_difference, run_between_guard_pages, run_emulated


@pytest.mark.parametrize("board", ["rpi3", "rpi3-32"])
@pytest.mark.parametrize("network", ["mobilefacenet", pytest.param("resnet", marks=pytest.mark.slow)])
def test_agrees_with_onnx_runtime(request, network, board):
    source, bundle = request.getfixturevalue(network)
    session = onnxruntime.InferenceSession(source)
    (given,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in given.shape]
    x = np.random.default_rng(7).standard_normal(shape, np.float32)
    assert relative_difference(run_emulated(bundle, board, [x], threads=4), session.run(None, {given.name: x})) < 1e-4


@pytest.mark.parametrize(
    ("network", "target"),
    [
        *((network, "host") for network in ("mobilefacenet", "classifier")),
        pytest.param("resnet", "host", marks=pytest.mark.slow),
        *(("classifier", board) for board in ("rpi3", "rpi3-32")),
    ],
)
def test_kernels_stay_inside_their_buffers(request, network, target):
    run_between_guard_pages(request.getfixturevalue(network)[1], target)


@pytest.mark.parametrize(
    ("board", "targets", "chosen"),
    [
        ("rpi3", ("rpi5", "rpi4", "rpi3", "rpi3-32"), "rpi3"),
        ("rpi4", ("rpi5", "rpi3", "rpi4", "rpi3-32"), "rpi4"),
        ("rpi4", ("rpi5", "rpi3"), "rpi3"),
        ("rpi5", ("rpi4", "rpi5"), "rpi5"),
        ("rpi3-32", ("rpi3", "rpi4-32"), "rpi4-32"),
    ],
)
def test_each_cpu_picks_its_best_target(tmp_path, board, targets, chosen):
    bundle = toys.write_blur(tmp_path / "several.tar", targets=targets)
    assert f"({chosen}, cpu" in subprocess.check_output([*emulated_runner(board), bundle], text=True)


@pytest.mark.parametrize(
    ("board", "target", "cause"),
    [
        ("rpi4", "rpi5", "rpi5 needs the CPU feature asimddp"),
        ("rpi3-32", "rpi3", "32-bit armv7l process has: rpi3 needs the architecture aarch64"),
        ("rpi3", "x86-64-v3", "needs the architecture x86_64"),
    ],
)
def test_a_bundle_for_another_cpu_is_refused_with_the_right_target_named(tmp_path, board, target, cause):
    bundle = toys.write_blur(tmp_path / "other.tar", targets=[target])
    result = subprocess.run([*emulated_runner(board), bundle], capture_output=True, text=True)
    assert result.returncode == 1 and cause in result.stderr and f"`--target {board}`" in result.stderr
