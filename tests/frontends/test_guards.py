"""A bad index or integer divisor is an error that names the node, after which the model still runs."""

import numpy as np
import onnx
import pytest

import edgert
from edgert_compiler.compile import compile_model
from edgert_compiler.frontends import import_model
from edgert_compiler.frontends.onnx_model import import_onnx
from edgert_compiler.graph.from_relax import lower_graph
from edgert_compiler.graph.nodes import Generic
from frontends.harness import loaded, noise
from frontends.test_numerics import model_of
from frontends.test_tflite import Writer
from frontends.test_torch import F, nn, torch
from gpu.conftest import pocl  # noqa: F401

LOWEST = np.iinfo(np.int32).min


def assert_guarded(model, good, bad, device="cpu"):
    """`bad` has the name of an input, a value to put at a random place in it, and the message that must follow."""
    dice, expected = np.random.default_rng(0), model.oracle.run(list(good.values()))
    with loaded(model, device) as ready:
        for name, value, message in bad:
            spoilt = good[name].copy()
            spoilt.flat[dice.integers(spoilt.size)] = value
            with pytest.raises(edgert.Error, match=message):
                ready.run(*(good | {name: spoilt}).values())
        for output, got, wanted in zip(model.output_names, ready.run(*good.values()), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, output, strict=True)


@pytest.mark.parametrize(("seed", "device"), [(0, "cpu"), (1, "cpu"), (2, "cpu"), (3, "opencl")])
def test_onnx_indices_on_random_shapes(seed, device):
    dice = np.random.default_rng(seed)
    shape, axis, dtype = dice.integers(2, 11, 4), int(dice.integers(-4, 4)), ("int64", "int32")[seed % 2]
    size, batched, depth = int(shape[axis]), seed % 2, int(dice.integers(1, 4))
    sizes = shape[batched : batched + depth]
    good = {
        "x": noise(*shape),
        "i": dice.integers(-size, size, [(), (5,), (2, 3)][seed % 3]).astype(dtype),
        "j": dice.integers(-size, size, dice.integers(1, shape + 1)).astype(dtype),
        "k": dice.integers(-sizes, sizes, (shape[0], 3, depth)),
    }
    lines = {
        "t": "Relu(x)",
        "g": f"Gather<axis={axis}>(t, i)",
        "e": f"GatherElements<axis={axis}>(t, j)",
        "n": f"GatherND<batch_dims={batched}>(t, k)",
    }
    limits, span = np.iinfo(dtype), f"was given an index outside -{size} to {size - 1}."
    values = [size, -size - 1, limits.max, limits.min, *[2**32] * (dtype == "int64")]
    bad = [
        (name, x, f"The {node} {span}")
        for name, node in (("i", "Gather node 'g'"), ("j", "GatherElements node 'e'"))
        for x in values
    ]
    bad += [("k", x, "The GatherND node 'n' was given an index outside") for x in (max(sizes), -max(sizes) - 1, 2**62)]
    assert_guarded(import_onnx(model_of(lines, good)), good, bad, device)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32"])
def test_onnx_integer_division(dtype):
    limits = np.iinfo(dtype)
    good = {
        "a": np.array([[limits.min], [limits.min + 7], [limits.max]], dtype),
        "b": np.array([1, 2, limits.min + 3], dtype),
    }
    good["c"] = np.array([5, 0, limits.min + 1], dtype)
    model = model_of({"q": "Div(a, b)", "r": "Div(c, fixed)"}, good, fixed=np.array(-1).astype(dtype))
    bad = [("b", 0, "The Div node 'q' was asked to divide an integer by zero.")]
    if limits.min:
        bad += [("b", -1, f"Div node 'q' .* {limits.min} by -1"), ("c", limits.min, "Div node 'r' .* by -1")]
    assert_guarded(import_onnx(model), good, bad)


def test_a_model_that_divides_by_an_integer_input_compiles(tmp_path):
    inputs = {"a": np.arange(40), "b": np.full(40, 3)}
    onnx.save(model_of({"q": "Div(a, b)"}, inputs), tmp_path / "divide.onnx")
    compile_model(tmp_path / "divide.onnx", tmp_path / "divide.tar")
    np.testing.assert_array_equal(edgert.load(tmp_path / "divide.tar").run(inputs)[0], inputs["a"] // 3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Gather(x, four)", "outside -4 to 3"),
        ("GatherElements(x, four)", "outside -4 to 3"),
        ("GatherND(x, four)", "outside -4 to 3"),
        ("Div(x, zero)", "by zero"),
        ("Div(four, zero)", "by zero"),
        ("Mod(four, zero)", "by zero"),
    ],
)
def test_a_bad_constant_is_refused_at_once(line, cause):
    with pytest.raises(edgert.Error, match=f"node 'y'.*{cause}"):
        import_onnx(model_of({"y": line}, {"x": np.arange(4)}, four=[4], zero=[0]))


def test_tflite_indices_and_divisors(tmp_path):
    net, good = Writer(), {"x": noise(1, 7, 10, 4)}

    def given(name, values, dtype="int32"):
        good[name], index = np.array(values, dtype), net.tensor(name, dtype)
        net.graph.tensors[index].shape = list(good[name].shape)
        net.graph.inputs.append(index)
        return index

    a, whole = given("a", [-7, 7, LOWEST]), {"dtype": "int32"}
    outputs = [
        net.add("GATHER", 0, given("i", [9, 0, 3], "int64"), options="Gather", axis=2),
        net.add("GATHER_ND", noise(5, 6, 2), given("j", [[4, 5], [0, 1], [2, 0]])),
        net.add("EMBEDDING_LOOKUP", given("k", [4, 0]), noise(5, 3)),
        net.add("DIV", a, given("b", [2, -2, 3]), options="Div", **whole),
        net.add("FLOOR_DIV", a, given("c", [2, -2, 3]), options="FloorDiv", **whole),
        net.add("FLOOR_MOD", a, given("d", [2, -2, 3]), options="FloorMod", **whole),
    ]
    bad = [("i", x, "GATHER node 'gather0' was given an index outside 0 to 9.") for x in (10, -1, 2**32)]
    bad += [("j", 6, "GATHER_ND node .* outside 0 to 4, 0 to 5"), ("k", -1, "EMBEDDING_LOOKUP node .* 0 to 4")]
    bad += [(name, 0, f"The {kind} node .* by zero") for name, kind in zip("bcd", ("DIV", "FLOOR_DIV", "FLOOR_MOD"))]
    assert_guarded(import_model(net.save(tmp_path, *outputs)), good, bad)


class Indexing(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 3)

    def forward(self, x, a, embed, select, gather, take, one, rows, hot, floor, trunc, remainder, fmod):
        return (
            *(self.table(embed), x.index_select(1, select), x.gather(-1, gather), x.take(take), x[:, one], x[:, -1]),
            *(x[rows, rows], F.one_hot(hot, 4), a // floor, a.div(trunc, rounding_mode="trunc"), a % remainder),
            *(a.fmod(fmod), a / floor, x.abs().ceil() // 0.1, x % -0.3, x.fmod(0.3)),
        )


def test_torch_indices_and_divisors(tmp_path, capfd):
    indices = {"embed": [[4, 0]], "select": [5, 1], "gather": [[5, 0]], "take": [23, 2], "one": [-6, 5]}
    indices |= {"rows": [-4, 3, -1], "hot": [3, 0]}
    divisors = dict.fromkeys(("floor", "trunc", "remainder", "fmod"), (2, -2, 3))
    good = {"x": noise(4, 6), "a": np.array([-7, 7, 6])} | {k: np.array(x) for k, x in (indices | divisors).items()}
    torch.export.save(torch.export.export(Indexing(), tuple(map(torch.tensor, good.values()))), tmp_path / "net.pt2")
    bad = [(name, x, "node '.*' was given an index outside") for name in indices for x in (24, -25, 2**32)]
    bad += [(name, -1, "outside 0 to") for name in ("embed", "select", "gather", "hot")]
    bad += [(name, 0, "node '.*' was asked to divide an integer by zero") for name in divisors]
    assert_guarded(import_model(tmp_path / "net.pt2"), good, bad)
    assert capfd.readouterr().err == ""


def test_stored_indices_cost_no_check(tmp_path):
    net = nn.Conv2d(3, 8, 1)
    net.register_buffer("order", torch.tensor([7, 0, -2, 1]))
    net.register_forward_hook(lambda module, _, y: y[:, module.order])
    torch.export.save(torch.export.export(net, (torch.zeros(1, 3, 4, 4),)), tmp_path / "net.pt2")
    nodes = lower_graph(import_model(tmp_path / "net.pt2").module).nodes
    assert not any(isinstance(node.operation, Generic) for node in nodes)
