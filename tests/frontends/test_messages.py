"""What a user reads when a model cannot be compiled."""

import gc
import re

import numpy as np
import onnx
import pytest

import edgert
from edgert_compiler.compile import compile_model
from edgert_compiler.frontends import import_model
from edgert_models.onnx_builder import OnnxBuilder
from frontends.harness import noise
from frontends.test_onnx import parse
from frontends.test_torch import Lambda, export
from frontends.tflite_files import Writer, ints

INTERNALS = re.compile(r"relax|\b[RT]\.\w|tvm|Check failed|\.cc\b|Op\(|\bnn\.|BlockBuilder", re.IGNORECASE)
BEST = {"options": "ArgMax", "outputType": 2}  # int32


def onnx_file(folder, text="g (float[1,3,8,10] x) => (y) { y = Add(x, w) }"):
    onnx.save(parse(text, 18, w=noise(1, 3, 9, 10)), folder / "net.onnx")
    return folder / "net.onnx"


def tflite_file(folder):
    net = Writer()
    axis = net.add("ARG_MAX", net.add("SUM", 0, ints(0, 1, 2), options="Reducer"), ints(0), dtype="int32", **BEST)
    return net.save(folder, net.add("CUMSUM", 0, axis, options="Cumsum"))


def torch_file(function):
    return lambda folder: export(Lambda(function), noise(1, 3, 8, 10), folder)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (onnx_file, "Add node 'y', with inputs of 1x3x8x10, 1x3x9x10"),
        (lambda folder: onnx_file(folder, "g (float[1,3,8,10] x) => (y) { y = Concat<axis=1>(x, w) }"), "Concat node"),
        (tflite_file, "CUMSUM node 'cumsum2'"),
        (torch_file(lambda x: x.relu().as_strided((2, 2), (3, 7))), "as_strided"),
        (torch_file(lambda x: x.sort().values), "operator (arg)?sort"),
    ],
)
def test_nothing_of_tvm_is_said_or_logged(write, cause, tmp_path, capfd):
    with pytest.raises(edgert.Error, match=cause) as caught:
        compile_model(write(tmp_path), tmp_path / "bundle.tar")
    message = str(caught.value)
    del caught
    gc.collect()
    assert not INTERNALS.search(message + capfd.readouterr().err)


def u_net(levels, channels_last=False):
    graph = OnnxBuilder("u")
    x = graph.input("x", (1, 64, 64, 3) if channels_last else (1, 3, 64, 64))
    maps = [graph.node("Transpose", x, perm=(0, 3, 1, 2)) if channels_last else x]
    for _ in range(levels):
        maps.append(graph.node("MaxPool", maps[-1], kernel_shape=(2, 2), strides=(2, 2)))
    y = maps.pop()
    for skipped in reversed(maps):
        y = graph.node("Add", graph.node("Resize", y, None, np.float32([1, 1, 2, 2])), skipped)
    return graph.finish(y)


@pytest.mark.parametrize(
    ("model", "shapes", "advice"),
    [
        (u_net(3), (1, 3, 50, 100), "multiples of 8. .* --shape 1x3x48x104$"),
        (u_net(4, channels_last=True), {"x": (1, 70, 5, 3)}, "multiples of 16. .* --shape x=1x64x16x3$"),
    ],
    ids=["nchw", "nhwc"],
)
def test_skip_connections_say_which_sides_they_need(model, shapes, advice, tmp_path):
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(edgert.Error, match=advice):
        import_model(tmp_path / "net.onnx", shapes=shapes)


def test_yunet_at_720p_gives_the_nearest_shape(shared_data, tmp_path):
    with pytest.raises(edgert.Error, match="multiples of 32. .* --shape 1x3x736x1280$"):
        compile_model("yunet", tmp_path / "bundle.tar", shapes=(1, 3, 720, 1280), weights=shared_data / "models")
