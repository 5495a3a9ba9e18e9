"""Flat, huge and whole-numbered inputs, against each operator's definition in float64 or in Python's integers."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edgert_compiler.frontends.onnx_model import import_onnx
from edgert_compiler.graph.from_relax import lower_graph
from edgert_compiler.graph.nodes import Generic
from frontends.harness import loaded, noise, run_imported
from gpu.conftest import pocl  # noqa: F401
from kernels.harness import X86, compiled, run

DEVICES = pytest.mark.parametrize("device", ["cpu", "opencl"])


def model_of(lines, inputs, opset=23, **constants):
    """`lines` gives each output's ONNX text. A name that starts with t is not an output."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> g () => ({", ".join(x for x in lines if x[0] != "t")}) '
        f"{{ {' '.join(f'[{name}] {name} = {text}' for name, text in lines.items())} }}"
    )
    for name, x in inputs.items():
        model.graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape))
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def outputs_of(lines, inputs, device="cpu", **constants):
    imported = import_onnx(model_of(lines, inputs, **constants))
    return dict(zip(imported.output_names, run_imported(imported, list(inputs.values()), device), strict=True))


@DEVICES
def test_a_rounding_sees_the_bits_that_the_source_spells(device):
    whole = np.random.default_rng(0).integers(-200, 200, (1, 16, 12, 12)).astype(np.float32)
    inputs = {
        "x": 41 * whole,
        "flat": np.broadcast_to(whole[..., :1, :1], (1, 16, 41, 1)).copy(),
        "r": noise(1, 16, 3, 3),
    }
    lines = {
        "t0": "Div(x, n)", "floor": "Floor(t0)",
        "t1": "Neg(t0)", "ceil": "Ceil(t1)",
        "t2": "Transpose(t0)", "cast": "Cast<to=6>(t2)",
        "t3": "Add(t0, half)", "round": "Round(t3)",
        "t4": "Mul(t0, n)", "equal": "Equal(t4, x)", "t12": "Less(x, n)", "alike": "Equal(t12, equal)",
        "t5": "Mul(r, n)", "t6": "Mul(r, n)", "t7": "Sub(t5, t6)", "unfused": "Sign(t7)",
        "t8": "GlobalAveragePool(flat)", "mean": "Floor(t8)",
        "t9": "AveragePool<kernel_shape=[41,1], strides=[41,1]>(flat)", "pool": "Floor(t9)",
        "t10": "Conv<pads=[1,1,1,1]>(x, box)", "t11": "Div(t10, n)", "box_filter": "Floor(t11)",
    }  # fmt: skip
    constants = {"n": np.float32(41), "half": np.float32(0.5), "box": np.ones((16, 16, 3, 3), np.float32)}
    expected = ReferenceEvaluator(model_of(lines, inputs, **constants)).run(None, inputs)

    actual = outputs_of(lines, inputs, device, **constants)

    assert [name for name, wanted in zip(actual, expected) if not np.array_equal(actual[name], wanted)] == []


def test_a_threshold_costs_the_layers_before_it_nothing():
    lines = {"t0": "Div(x, n)", "t1": "Conv(t0, w)", "t2": "Sigmoid(t1)", "y": "Greater(t2, n)"}
    model = import_onnx(model_of(lines, {"x": noise(1, 8, 4, 4)}, n=np.float32(0.3), w=noise(8, 8, 1, 1)))
    operations = [node.operation for node in lower_graph(model.module).nodes]
    assert [each.name for each in operations if isinstance(each, Generic)] == ["greater"]


def standardised(x, axes, epsilon=1e-5):
    deviations = x - x.mean(axes, keepdims=True)
    return deviations / np.sqrt((deviations**2).mean(axes, keepdims=True) + epsilon)


@DEVICES
def test_every_variance_is_right_where_the_mean_dwarfs_the_spread(device):
    shape = (2, 12, 37, 45)
    scale, bias, row = noise(12), noise(12, seed=1), noise(45)
    lines = {
        "group": "GroupNormalization<num_groups=3>(x, scale, bias)",
        "instance": "InstanceNormalization(x, scale, bias)",
        "layer": "LayerNormalization(x, row)",
        "whole_layer": "LayerNormalization<axis=1>(x, row)",
        "rms": "RMSNormalization<axis=1>(x, row)",
        "mean_variance": "MeanVarianceNormalization(x)",
    }
    model = import_onnx(model_of(lines, {"x": noise(*shape)}, scale=scale, bias=bias, row=row))
    scale, bias = scale[:, None, None], bias[:, None, None]

    with loaded(model, device) as ready:
        for mean, spread in [(0, 1), (-2.1179, 0), (-2.1179, 0.004), (1000.1, 0), (1e4, 1), (1e10, 0), (1e10, 1e4)]:
            given = np.float32(mean + spread * noise(*shape))
            x = np.float64(given)
            expected = [
                standardised(x.reshape(2, 3, -1), 2).reshape(shape) * scale + bias,
                standardised(x, (2, 3)) * scale + bias,
                standardised(x, 3) * row,
                standardised(x, (1, 2, 3)) * row,
                x / np.sqrt((x**2).mean((1, 2, 3), keepdims=True) + 1e-5) * row,
                standardised(x, (0, 2, 3), 1e-18),
            ]
            for name, got, wanted in zip(lines, ready.run(given), expected, strict=True):
                np.testing.assert_allclose(got, wanted, 0, 2e-5, err_msg=f"{name} at {mean} ± {spread}")


def test_the_mean_of_a_large_flat_frame():
    x = np.full((1, 3, 480, 640), 0.1, np.float32)
    lines = {"all": "ReduceMean(x)", "t": "Flatten(x)", "line": "ReduceMean(t, last)", "sum": "ReduceSum(x)"}
    actual = outputs_of(lines, {"x": x}, last=[-1])
    np.testing.assert_allclose([y.item() for y in actual.values()], [0.1, 0.1, 0.1 * x.size], 1e-6)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "Gelu": lambda x: x / 2 * np.vectorize(math.erfc)(-x / 2**0.5),
    'Gelu<approximate="tanh">': lambda x: x * sigmoid((8 / math.pi) ** 0.5 * (x + 0.044715 * x**3)),
    "Swish": lambda x: x * sigmoid(x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "HardSwish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "Sigmoid": sigmoid,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Erf": np.vectorize(math.erf),
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Atan": np.arctan,
}
HUGE = np.float32(np.outer([1, -1], [0.5, 3, 5.6, 6, 9, 15, 50, 88, 100, 1e4, 1e10, 1e13, 1e20, 1e30, 1e37, 3e38]))


@pytest.mark.parametrize(("device", "shape"), [("cpu", (2, 16)), ("opencl", (2, 16)), ("cpu", (16, 2))])
def test_activations_of_huge_inputs(device, shape):
    """Rows of two are too short for the fast kernels."""
    x = HUGE.reshape(shape)
    lines = {f"y{n}": f"{operator}(x)" for n, operator in enumerate(ACTIVATIONS)}
    wrong = {}
    for (name, function), actual in zip(ACTIVATIONS.items(), outputs_of(lines, {"x": x}, device, opset=24).values()):
        with np.errstate(all="ignore"):
            differs = ~np.isclose(actual, np.float32(function(np.float64(x))), 1e-5, 2e-6, equal_nan=True)
        wrong |= {name: x[differs]} if differs.any() else {}
    assert wrong == {}


@pytest.mark.parametrize("target", ["x86-64-v3" if X86 else "rpi4", "rpi3-32"])
def test_gates_shut_on_huge_inputs_with_every_instruction_set(target, tmp_path):
    lines = {"erf": "Gelu(x)", "tanh": 'Gelu<approximate="tanh">(x)', "t": "Sigmoid(x)", "silu": "Mul(x, t)"}
    x = HUGE.reshape(2, 16)
    bundle, *_ = compiled(import_onnx(model_of(lines, {"x": x})), target, tmp_path)
    for y in run(bundle, target, [x]):
        np.testing.assert_allclose(y[:, 7:], x[:, 7:].clip(0), 1e-6, 1e-30)


def test_an_integer_mean_is_cut_toward_zero_and_never_overflows():
    inputs = {}
    for dtype in ("int32", "int64", "uint32", "uint64"):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        rows = [[1, 2, 4], [low // high, 0, 0], [low // 3, 1, 1], [high, high, high - 1], [low] * 3, [low, high, 0]]
        inputs[f"x{dtype}"] = np.array(rows, dtype)
    actual = outputs_of({name[1:] + "s": f"ReduceMean<keepdims=0>({name}, one)" for name in inputs}, inputs, one=[1])
    for x, means in zip(inputs.values(), actual.values()):
        totals = map(sum, x.tolist())
        assert means.dtype == x.dtype
        assert means.tolist() == [abs(total) // 3 * (-1 if total < 0 else 1) for total in totals]
