"""Slices that move space to depth become part of the convolution after them, and other slices stay as they are."""

import numpy as np
import pytest

import edgert
from edgert.binding.contents import read_manifest
from edgert_compiler.compile import compile_model
from vision.tiny_networks import HEIGHT, WIDTH, Network

FOCUS = [(0, 0), (1, 0), (0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("corners", "ends", "window", "folds"),
    [
        (FOCUS, (HEIGHT, WIDTH), {"pads": [1] * 4}, True),
        (FOCUS[::-1], (HEIGHT, WIDTH), {"pads": [2, 0, 1, 3], "strides": [2, 1], "dilations": [1, 2]}, True),
        (FOCUS, (HEIGHT - 2, WIDTH), {"pads": [1] * 4}, False),  # the padding stands where the picture goes on
        ([*FOCUS[:3], (0, 0)], (HEIGHT, WIDTH), {"pads": [1] * 4}, False),
    ],
)
def test_it_agrees_with_onnx_runtime(corners, ends, window, folds, tmp_path):
    net = Network()
    slices = [net.node("Slice", "x", *map(np.array, (corner, ends, (2, 3), (2, 2)))) for corner in corners]
    net.output("y", net.node("Conv", net.node("Concat", *slices, axis=1), net.random(8, 12, 3, 3), **window))
    compile_model(net.save(tmp_path / "focus.onnx"), tmp_path / "focus.tar")  # which compares the two
    edgert.load(tmp_path / "focus.tar").close()
    steps = read_manifest(tmp_path / "focus.tar")["targets"][0]["steps"]
    assert any("resample" in step["name"] for step in steps) != folds and not any(step["generic"] for step in steps)
