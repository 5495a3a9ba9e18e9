"""`compile_model` and the `compile` command, on a network small enough to compile many times."""

import json
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest

import edgert
from edgert.pictures.drawing import picture
from edgert_cli import main
from edgert_compiler import compile as compiler
from edgert_compiler.compile import compile_model
from edgert_compiler.frontends import onnx_operators
from edgert_compiler.tasks.labels import read_labels
from edgert_models.onnx_builder import OnnxBuilder
from frontends.harness import assert_agree, noise

LABELS = ["cat", "crème brûlée", "tench, Tinca tinca"]
SCALED = {"mean": 127.5, "std": 127.5}
PIXELS = picture(12, 16, seed=5)


def tiny(path, last=None, first=None, channels=3):
    graph = OnnxBuilder("tiny")
    x = graph.input("x", (1, channels, 12, 16))
    x = graph.node(first[0], x, *first[1:]) if first else x
    x = graph.node("Relu", graph.node("Conv", x, noise(8, channels, 3, 3) / 4, name="stem"))
    side = graph.node("Tanh", graph.node("Conv", x, noise(8, 8, 1, 1) / 3))
    x = graph.node("Add", graph.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, name="pool"), side)
    x = graph.node("MatMul", graph.node("Flatten", graph.node("GlobalAveragePool", x)), noise(8, 3), name="logits")
    onnx.save(graph.finish(graph.node(last, x) if last else x), path)
    return path


@pytest.fixture
def source(tmp_path):
    return tiny(tmp_path / "tiny.onnx")


@pytest.fixture
def bundle(tmp_path):
    return tmp_path / "bundle.tar"


def test_the_command_gives_the_same_bytes_in_another_process_and_folder(source, bundle, tmp_path, capsys):
    (tmp_path / "labels.txt").write_text("\n".join(LABELS))
    options = ["--target", "host", "--target", "rpi3", "--labels", str(tmp_path / "labels.txt"), "--shape", "1x3x16x16"]
    options += ["--mean", "1,2,3", "--std", "60", "--color", "bgr"]
    assert main(["compile", str(source), "-o", str(bundle), "--json", *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["targets"][1], report["model"]["task"], report["model"]["labels"]) == ("rpi3", "classify", LABELS)
    (tmp_path / "other").mkdir()
    command = [sys.executable, "-m", "edgert", "compile", "../tiny.onnx", *options]
    finished = subprocess.run(command, cwd=tmp_path / "other", capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert (tmp_path / "other/bundle.tar").read_bytes() == bundle.read_bytes()


def test_pixels_get_the_stated_order_mean_and_std(source, bundle):
    compile_model(source, bundle, color="bgr", mean=(10, 100, 200), std=(50, 60, 70))
    red, green, blue = PIXELS.transpose(2, 0, 1).astype(float)
    model = edgert.load(bundle)
    assert_agree(
        model.run_pixels(PIXELS), model.run(np.stack([(blue - 200) / 70, (green - 100) / 60, (red - 10) / 50])[None])
    )


def test_a_model_of_one_channel_gets_grey(bundle, tmp_path):
    compile_model(tiny(tmp_path / "grey.onnx", channels=1), bundle, task="embed", mean=0, std=255)
    model = edgert.load(bundle)
    assert_agree(model.run_pixels(PIXELS[..., [0, 0, 0]]), model.run(PIXELS[None, None, ..., 0] / 255))


def test_scores_are_the_same_probabilities_however_the_model_ends(bundle, tmp_path):
    def scores(last):
        compile_model(tiny(tmp_path / "m.onnx", last), bundle, labels=LABELS, crop=0, **SCALED)
        return [each.score for each in sorted(edgert.load(bundle).classify(PIXELS))]

    plain = scores(None)
    (logits,) = edgert.load(bundle).run_pixels(PIXELS)[0]
    for result in (plain, scores("Softmax"), scores("LogSoftmax")):
        np.testing.assert_allclose(result, np.exp(logits) / np.exp(logits).sum(), rtol=1e-4)
    np.testing.assert_allclose(scores("Sigmoid"), 1 / (1 + np.exp(-logits)), rtol=1e-4)


def test_identity_follows_the_model_and_preprocessing_but_not_the_target(source, bundle, tmp_path):
    def identity(path=source, **options):
        return compile_model(path, bundle, task="embed", **SCALED | options).identity

    first = identity()
    assert identity(tiny(tmp_path / "renamed.onnx"), targets=["rpi4"]) == first
    assert len({first, identity(std=128), identity(color="bgr"), identity(tiny(tmp_path / "b.onnx", "Tanh"))}) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "embed"}, "does not say how.*--mean 127.5 --std 127.5"),
        ({"task": "classify", "color": "bgr"}, "does not say how"),
        ({"mean": (0.485, 0.456, 0.406), "std": 58}, "0-255.*--mean 123.675,116.28,103.53"),
        ({"std": 0.5}, "0-255.*--std 127.5"),
        ({"std": (1, 0, 1)}, "above zero"),
        ({"mean": (1, 2)}, "three as R,G,B"),
        ({"mean": float("nan")}, "three as R,G,B"),
        ({"labels": LABELS[:2], **SCALED}, "3 classes, but there are 2 labels"),
        ({"labels": LABELS, "task": "embed"}, "for classifiers"),
        ({"labels": "absent.txt"}, "absent.txt: No such file"),
        ({"task": "scrfd"}, "not those of a scrfd detector"),
        ({"task": "segment"}, "Choose from: classify"),
        ({"task": "embed", "outputs": ["stem"], **SCALED}, "one vector.*'stem' .1x8x10x14"),
        ({"crop": 87.5}, "from 0.1 to 1"),
        ({"targets": ["rpi2"]}, "no target 'rpi2'"),
        ({"epoch": 1}, "for MXNet"),
    ],
)
def test_options_that_would_give_wrong_results_are_refused(options, message, source, bundle):
    with pytest.raises(edgert.Error, match=f"(?s){message}"):
        compile_model(source, bundle, **options)
    assert not bundle.exists()


@pytest.mark.parametrize(
    "first", [("Mul", 1 / 128), ("Div", 255.0), ("BatchNormalization", [1.0] * 3, [0.0] * 3, [120.0] * 3, [3600.0] * 3)]
)
def test_a_graph_that_normalises_gets_raw_pixels_and_is_never_normalised_twice(first, bundle, tmp_path):
    source = tiny(tmp_path / "raw.onnx", first=first)
    preprocessing = compile_model(source, bundle, task="embed").preprocessing
    assert (preprocessing.mean, preprocessing.std) == ((0, 0, 0), (1, 1, 1))
    with pytest.raises(edgert.Error, match="twice"):
        compile_model(source, bundle, task="embed", **SCALED)


@pytest.mark.parametrize("targets", [["host"], ["rpi3-32"]])
def test_a_wrong_layer_is_named_and_nothing_is_written(targets, source, bundle, monkeypatch):
    monkeypatch.setitem(onnx_operators.CONVERTERS, "MaxPool", onnx_operators.CONVERTERS["AveragePool"])
    with pytest.raises(edgert.Error, match=r"first layer that differs is 'pool' \(MaxPool\)"):
        compile_model(source, bundle, targets=targets)
    assert not bundle.exists()


def test_the_way_in_from_pixels_is_checked_too(source, bundle, monkeypatch):
    build = compiler.build_program

    def swapping(*arguments, preprocessing=None, **options):
        return build(*arguments, preprocessing=preprocessing and preprocessing._replace(color="bgr"), **options)

    monkeypatch.setattr(compiler, "build_program", swapping)
    with pytest.raises(edgert.Error, match="No bundle was written.*preprocessing"):
        compile_model(source, bundle, **SCALED)


def test_a_model_that_gives_nan_is_refused(bundle, tmp_path):
    with pytest.raises(edgert.Error, match="NaN"):
        compile_model(tiny(tmp_path / "nan.onnx", first=("Mul", np.nan)), bundle)


def test_a_file_that_is_no_bundle_is_never_replaced(source, tmp_path):
    before = source.read_bytes()
    for output, message in [(source, "left alone"), (tmp_path, "is a folder"), (tmp_path / "no/b.tar", "not exist")]:
        with pytest.raises(edgert.Error, match=message):
            compile_model(source, output)
    assert source.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("deploy_lib.so", b"\x7fELF\2\1", "deploy_lib.*Compile the source model"),
        ("deploy_lib.tar", b"lib.o".ljust(1024, b"\0"), "Compile the source model"),
        ("deploy_graph.json", b'{"nodes": [{"op": "tvm_op"}], "heads": [[0]]}', "Compile the source model"),
        ("deploy_param.params", struct.pack("<QQ", 0xF7E58D4F05049CB7, 0), "Compile the source model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnx", b"\n\n<!DOCTYPE html>", "web page"),
        ("m.onnx", b"", "empty"),
        ("m.onnx", b"\x08\x08\x3a\xff\x7f", "cut short"),
        ("m.tflite", b"\x18\0\0\0TFL3\0\0", "cut short"),
        ("m.mlmodel", b"\x08\x01\x12\xff\x7f", "cut short"),
        ("m.pt2", b"PK\3\4\0\0", "cut short"),
        ("m.h5", b"\x89HDF", "TensorFlow model"),
        ("config.json", b"{}", "not a model that edgert reads"),
        ("notes.txt", b"hello", "not a model that edgert reads"),
        ("resnet19", None, "neither a file nor a named model.*resnet18"),
    ],
)
def test_files_that_cannot_be_compiled_say_why(name, content, message, bundle, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(edgert.Error, match=message):
        compile_model(tmp_path / name, bundle)


@pytest.mark.parametrize(
    "form", ["{}\n{}\n{}", "\ufeff{}\r\n{}\r\n{}\r\n", "{}\r{}\r{}\r", "\n{} \n\t{}\n{}\n\n \r\n\n"]
)
def test_label_files_as_people_save_them(form, tmp_path):
    (tmp_path / "labels").write_bytes(form.format(*LABELS).encode())
    assert read_labels(tmp_path / "labels") == LABELS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\r\n", "is empty"),
        (b"a\n\nb", "Line 2 .* is blank"),
        ("é".encode("cp1252"), "UTF-8"),
        ("a\nb".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_ambiguous_label_files_are_refused(content, message, tmp_path):
    (tmp_path / "labels").write_bytes(content)
    with pytest.raises(edgert.Error, match=message):
        read_labels(tmp_path / "labels")
