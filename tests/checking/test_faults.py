"""Each check fails when a fault is put in its way, and passes a model that only rounds differently."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import edgert
from edgert_cli.machines.local import LocalMachine
from edgert_compiler import compile as compiler
from edgert_compiler.bundle.writer import write_bundle
from edgert_compiler.checking import comparing
from edgert_compiler.checking.margins import Margins
from edgert_compiler.checking.scales import standard_for
from edgert_compiler.compile import compile_model
from edgert_compiler.frontends import import_model, onnx_model
from edgert_compiler.quantise.precision import Numbers
from edgert_compiler.tasks.sample import make_samples
from edgert_models.onnx_builder import OnnxBuilder
from frontends.harness import noise
from kernels.test_layouts import Moves
from support import run_emulated

PIXELS = {"mean": 127.5, "std": 64}


def network(path, ending, gain=1.0):
    graph = OnnxBuilder("faulty")
    x = graph.node("Conv", graph.input("x", (1, 3, 8, 8)), noise(8, 3, 1, 1) / 2)
    model = graph.finish(*ending(graph, x, np.float32(gain)))
    onnx.save(model, path)
    return model


def two_outputs(graph, x, gain):
    return graph.node("Mul", x, 3000.0), graph.node("Mul", graph.node("Sigmoid", x), gain)


def rows(graph, x, gain):
    table = graph.node("Concat", *two_outputs(graph, x, gain), axis=1)
    return (graph.node("Transpose", graph.node("Reshape", table, [1, 16, 64]), perm=[0, 2, 1]),)


def beside_integers(graph, x, gain):
    large = graph.node("Cast", graph.node("Mul", graph.node("Sign", x), 1e6), to=onnx.TensorProto.INT32)
    return large, graph.node("Mul", x, gain)


def one_quantise_node(graph, x, gain):
    rounded = graph.node("DequantizeLinear", graph.node("QuantizeLinear", x, 0.01), 0.01)
    return (graph.node("Mul", graph.node("Conv", rounded, noise(4, 8, 1, 1)), gain),)


def only_when_dark(graph, x, gain):
    spread = graph.node("Sub", *(graph.node(name, x, [2, 3]) for name in ("ReduceMax", "ReduceMin")))
    flat = graph.node("Exp", graph.node("Mul", spread, -100.0))
    return (graph.node("Add", x, graph.node("Mul", flat, gain)),)


def miscompile(monkeypatch, wrong):
    """The importer reads `wrong`, and the oracle the file."""
    right = onnx_model.to_relax
    monkeypatch.setattr(onnx_model, "to_relax", lambda model: right(wrong))
    monkeypatch.setattr(compiler, "first_differing_layer", lambda *_: None)


@pytest.mark.parametrize("ending", [two_outputs, rows, beside_integers, one_quantise_node, only_when_dark])
def test_a_small_output_that_is_a_tenth_off_is_refused(ending, tmp_path, monkeypatch):
    network(tmp_path / "m.onnx", ending)
    compile_model(tmp_path / "m.onnx", tmp_path / "b.tar")
    assert LocalMachine().measure(tmp_path / "b.tar", runs=1).difference < 1e-3
    miscompile(monkeypatch, network(tmp_path / "wrong.onnx", ending, 1.1))
    with pytest.raises(edgert.Error, match="No bundle was written.*differs"):
        compile_model(tmp_path / "m.onnx", tmp_path / "b.tar")


def classifier(graph, x, gain):
    x = graph.node("Relu", graph.node("Conv", graph.node("Relu", x), noise(16, 8, 1, 1) / 3))
    return (graph.node("MatMul", graph.node("Flatten", x), noise(1024, 10) / 64),)


def written(monkeypatch, *arguments, **options):
    """What a compilation hands to the bundle's writer."""
    given = []
    monkeypatch.setattr(compiler, "write_bundle", lambda *parts: given.extend(parts))
    compile_model(*arguments, **options)
    return given


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_stored_checks_reject_zeros_and_another_pictures_result(precision, tmp_path, monkeypatch):
    network(source := tmp_path / "m.onnx", classifier)
    options = {"precision": precision, "opencl": "generic", "task": "classify", **PIXELS}
    path, description, (cpu, gpu), for_cpu = written(monkeypatch, source, tmp_path / "b.tar", **options)
    _, other = make_samples(import_model(source), description.preprocessing)
    assert len(for_cpu.samples) == (3 if precision == "fp32" else 1)
    for stored in for_cpu, gpu.expectation:
        first = stored.samples[0]
        for place in 0, 1:  # the model's output, and the head's
            for wrong in np.zeros_like(first.outputs[place]), [*other.outputs, *cpu.head.answers(other.outputs)][place]:
                outputs = [wrong if number == place else x for number, x in enumerate(first.outputs)]
                if precision == "fp32" or place == 0:
                    assert stored.error(outputs) > stored.tolerance
    wrong = replace(for_cpu.samples[0], pixels=other.pixels)
    write_bundle(path, description, [cpu], replace(for_cpu, samples=[wrong]))
    with pytest.raises(edgert.Error, match="wrong result.*from pixels"):
        edgert.load(path)


def test_the_compiler_and_the_runtime_measure_alike(tmp_path, monkeypatch):
    network(source := tmp_path / "m.onnx", rows)
    path, description, programs, stored = written(monkeypatch, source, tmp_path / "b.tar")
    assert stored.scales[0].shape == (1, 1, 16)
    moved = [replace(x, outputs=[x.outputs[0] + noise(1, 64, 16, seed=n) / 50]) for n, x in enumerate(stored.samples)]
    stored = replace(stored, samples=moved, tolerance=0.5)
    write_bundle(path, description, programs, stored)
    model = edgert.load(path)
    errors = [stored.error(model.run(*sample.inputs), number) for number, sample in enumerate(moved)]
    assert LocalMachine().measure(path, runs=1).difference == pytest.approx(max(errors), rel=1e-5)


def test_a_loss_too_large_to_tell_from_zeros_gets_no_bundle(tmp_path):
    network(tmp_path / "m.onnx", classifier)
    model = import_model(tmp_path / "m.onnx")
    samples, other = make_samples(model, None)
    margins, (right,) = Margins(standard_for(model, samples), other), samples[0].outputs

    def check_for(result):
        return margins.for_cpu(Numbers("int8", lambda graph, target: None, runs=[[[result]]]))

    stored = check_for(right + 0.1 * np.abs(right).max())
    assert min(stored.error([0 * right]), stored.error(other.outputs)) > stored.tolerance
    with pytest.raises(edgert.Error, match="no nearer.*zeros"):
        check_for(0 * right)


def test_the_pi_5s_half_arithmetic_is_held_to_the_floor(tmp_path):
    def cancelling(graph, x, gain):
        """Weights that halves hold exactly, on values whose differences they lose."""
        weights = np.float32(np.eye(8) - np.roll(np.eye(8), 1, 0))[..., None, None]
        return (graph.node("Conv", graph.node("Relu", graph.node("Add", x, 1000.0)), weights),)

    network(tmp_path / "m.onnx", cancelling)
    compile_model(tmp_path / "m.onnx", tmp_path / "b.tar", precision="fp16")
    with pytest.raises(edgert.Error, match="fp16 arithmetic.*floor"):
        compile_model(tmp_path / "m.onnx", tmp_path / "b.tar", precision="fp16", targets=["rpi5"])


def test_float64_decides_when_both_engines_round(tmp_path, monkeypatch):
    def cancelling(graph, x, gain):
        weights = noise(4, 8, 1, 1)
        weights -= weights.mean(1, keepdims=True)
        return (graph.node("Conv", graph.node("Abs", graph.node("Add", x, 1e4)), weights),)

    network(tmp_path / "m.onnx", cancelling)
    compile_model(tmp_path / "m.onnx", tmp_path / "b.tar")
    edgert.load(tmp_path / "b.tar").close()
    monkeypatch.setattr(comparing, "by_float64", lambda model, standard, numbers: standard)
    monkeypatch.setattr(compiler, "first_differing_layer", lambda *_: None)
    with pytest.raises(edgert.Error, match="differs"):
        compile_model(tmp_path / "m.onnx", tmp_path / "b.tar")


def test_a_layer_that_winograd_spoils_is_compiled_directly(tmp_path):
    """The pixels that are kept lie beside huge ones, which Winograd's tiles mix in and plain sums never read."""
    graph, mask = OnnxBuilder("spoilt"), np.where(np.arange(24) % 4 == 0, 1e5, 1).astype(np.float32)
    x = graph.node("Conv", graph.input("x", (1, 32, 24, 24)), noise(32, 32, 3, 3) / 17, pads=[1] * 4)
    x = graph.node("Conv", graph.node("Mul", x, mask), noise(32, 32, 3, 3) / 17, pads=[1] * 4)
    onnx.save(graph.finish(graph.node("Slice", x, [2], [24], [3], [4])), tmp_path / "m.onnx")
    stages = []
    compile_model(tmp_path / "m.onnx", tmp_path / "b.tar", progress=stages.append)
    assert "Trying 1 layers without Winograd's method" in stages
    edgert.load(tmp_path / "b.tar").close()


def test_indices_are_exact_unless_they_are_tied(tmp_path):
    graph = OnnxBuilder("ties")
    x = graph.input("x", (1, 3, 8, 8))
    onnx.save(
        graph.finish(
            graph.node("ArgMax", graph.node("Flatten", x), axis=1),
            graph.node("ArgMax", graph.node("Conv", x, noise(8, 3, 1, 1)), axis=1),
        ),
        tmp_path / "m.onnx",
    )
    model = import_model(tmp_path / "m.onnx")
    standard = standard_for(model, make_samples(model, None)[0])
    (best, classes), strict = standard.samples[0].outputs, standard.strict()
    assert len(standard.samples) == 1  # a flat picture's brightest pixel is any of them
    assert strict.error([best, classes + 1]) >= 1


def test_the_workstation_loses_as_much_in_halves_as_the_pi_5_does(tmp_path, monkeypatch):
    def wide(graph, x, gain):
        x = graph.node("Relu", graph.node("Conv", graph.node("Relu", x), noise(80, 8, 1, 1)))
        return (graph.node("Conv", x, noise(24, 80, 1, 1)),)

    network(source := tmp_path / "m.onnx", wide)
    path, description, programs, stored = written(
        monkeypatch, source, tmp_path / "b.tar", precision="fp16", targets=["rpi5"]
    )
    write_bundle(path, description, programs, stored)
    loss = stored.error(run_emulated(path, "rpi5"))
    assert (stored.tolerance - 0.004) / 2 == pytest.approx(loss, rel=0.5)


@pytest.mark.parametrize("seed", range(2))
def test_random_graphs_hold_small_outputs_beside_large_ones(seed, tmp_path, monkeypatch):
    graph = OnnxBuilder("moves")
    moves = Moves(graph, seed)
    moves.gather = moves.transpose  # whose indices no sample could guess
    ends = [graph.node("Mul", moves.chain(), gain) for gain in (1e6, 1.0, 1e-6)]
    onnx.save(graph.finish(*ends), tmp_path / "m.onnx")
    *_, stored = written(monkeypatch, tmp_path / "m.onnx", tmp_path / "b.tar")
    right = stored.samples[0].outputs
    for place in range(3):
        assert stored.error([x * (1 + 0.1 * (number == place)) for number, x in enumerate(right)]) > stored.tolerance
