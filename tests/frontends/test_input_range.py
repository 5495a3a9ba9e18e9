"""The guard against normalising twice, wherever a graph puts its scaling."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgert_compiler.frontends import import_model
from edgert_compiler.frontends.input_range import normalises_pixels
from frontends.harness import noise
from frontends.tflite_cases import DENSE
from frontends.tflite_files import Writer, ints

FLOATS = {"by": 1 / 128, "one": 1, "mean": 127.5, "twice": [1, 1, 2, 2], "w": noise(8, 3, 3, 3) / 100}
FLOATS |= {"swap": np.eye(3)[::-1, :, None, None] / 255, "std": np.reshape([58.4, 57.1, 57.4], (3, 1, 1))}
INTEGERS = {"bgr": [2, 1, 0], "pads": [0, 0, 1, 1] * 2, "size": [1, 3, 5, 7], "sides": [2, 3]}
# From `x` to `z`. Alone, none of these changes the scale.
BEFORE = {
    "nothing": "z = Identity(x)",
    "nearest": 'z = Resize(x, "", twice)',
    "linear": 'z = Resize<mode="linear">(x, "", "", size)',
    "cubic": 'z = Resize<mode="cubic">(x, "", "", size)',
    "gather": "z = Gather<axis=1>(x, bgr)",
    "split": "r, g, b = Split<axis=1, num_outputs=3>(x) z = Concat<axis=1>(b, g, r)",
    "pad": "z = Pad(x, pads)",
    "pool": "z = AveragePool<kernel_shape=[2, 2]>(x)",
    "quantise": "q = QuantizeLinear(x, by) z = DequantizeLinear(q, by)",
}


def is_raw(nodes, folder):
    text = f'<ir_version: 8, opset_import: ["": 18]> net (float[1,3,8,8] x) => (y) {{ {nodes} y = Conv(s, w) }}'
    model = onnx.parser.parse_model(text)
    for values, dtype in ((FLOATS, np.float32), (INTEGERS, np.int64)):
        model.graph.initializer.extend(numpy_helper.from_array(np.array(x, dtype), name) for name, x in values.items())
    onnx.save(model, folder / "net.onnx")
    return normalises_pixels(import_model(folder / "net.onnx").module)


@pytest.mark.parametrize("before", BEFORE)
def test_a_scaling_behind_other_work(before, tmp_path):
    assert is_raw(f"{BEFORE[before]} c = Sub(z, mean) s = Div(c, std)", tmp_path)
    assert not is_raw(f"{BEFORE[before]} s = Sub(z, one)", tmp_path)


def test_other_forms(tmp_path):
    assert is_raw("s = Conv(x, swap)", tmp_path)
    assert not is_raw("m = Mul(x, by) s = Add(m, x)", tmp_path)
    assert not is_raw("m = Mul(x, by) p = Pad(m, pads) s = Div(p, by)", tmp_path)
    assert not is_raw("m = ReduceMean(x, sides) s = Sub(x, m)", tmp_path)


@pytest.mark.parametrize(
    ("grid", "factor", "raw"), [((2, 0), 1 / 128, True), ((1, -128), 1, True), ((0.02, 0), 1, False)]
)
def test_behind_a_tflite_quantize(grid, factor, raw, tmp_path):
    net, scaled = Writer((1, 8, 8, 3)), (grid[0] * factor, grid[1])
    by = net.tensor("by", "int8", np.int8([127]), (factor / 127, 0))
    x = net.add("MUL", net.add("QUANTIZE", 0, dtype="int8", grid=grid), by, options="Mul", dtype="int8", grid=scaled)
    weights = net.tensor("weights", "int8", np.ones((4, 3, 3, 3), np.int8), (0.01, 0))
    bias = net.tensor("bias", "int32", ints(0, 0, 0, 0), (scaled[0] * 0.01, 0))
    y = net.add("CONV_2D", x, weights, bias, options="Conv2D", dtype="int8", grid=(0.5, 0), **DENSE)
    assert normalises_pixels(import_model(net.save(tmp_path, y)).module) == raw
