"""What TFLite's and Ultralytics' files say of themselves."""

import json
import zipfile

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

import edgert
from edgert_cli import main
from edgert_compiler.frontends import import_model
from edgert_compiler.tasks.describing import Usage, choose_labels, choose_preprocessing, choose_task, describe
from frontends.tflite_files import Writer, ints

FLOAT = "models/mobilenet_v1_0.25_224_1_metadata_1.tflite"
NAMES = {0: "wren", 1: "it's a tit", 2: "pájaro"}
EXPORT = {"description": "Ultralytics YOLO11n model", "stride": 32, "imgsz": [32, 64], "names": NAMES}


def chosen(model, **options):
    task = choose_task(model, usage := Usage(**options))
    return task, choose_preprocessing(model, task, usage), choose_labels(model, task, usage)


def levels(picture):
    return picture.mean[0], picture.std[0]


def with_metadata_of(source, net):
    model = flatbuffer_utils.read_model(source)
    net.model.metadata = [
        schema.MetadataT("TFLITE_METADATA", net.buffer(bytes(model.buffers[model.metadata[0].buffer].data)))
    ]
    return net


def test_a_classifier_needs_no_option(shared_data, tmp_path, capsys):
    assert main(["compile", str(shared_data / FLOAT), "-o", str(tmp_path / "bundle.tar")]) == 0
    assert capsys.readouterr().out.endswith("127.5\nfrom TFLite metadata: task classify, 1001 labels, mean and std\n")
    with edgert.load(tmp_path / "bundle.tar") as model:
        assert model.classify(shared_data / "imagenet/000.jpg")[0].label == "tench"


def test_options_win_and_the_same_ones_keep_the_identity(shared_data):
    model = import_model(shared_data / FLOAT)
    assert levels(chosen(model, std=255)[1]) == (0, 255)
    assert chosen(model, labels=["a"] * 1001)[2] == ("a",) * 1001
    assert chosen(model, task="embed")[::2] == ("embed", None)
    pictures = chosen(model)[1], chosen(model, mean=127.5, std=127.5)[1]
    assert len({describe("net", model, None, picture, None).identity for picture in pictures}) == 1
    task, picture, labels = chosen(import_model(shared_data / FLOAT, outputs=[model.layers[1].output]))
    assert (task, levels(picture), labels) == (None, (127.5, 127.5), None)


@pytest.mark.parametrize(
    ("dtype", "grid", "expected"),
    [("uint8", (1 / 128, 128), (0, 1)), ("int8", (1 / 127.5, -1), (128, 1)), ("int8", (2 / 127.5, 10), (107.5, 2))],
)
def test_a_quantised_input_takes_the_pixels_themselves_if_that_is_what_its_grid_means(
    dtype, grid, expected, shared_data, tmp_path
):
    net = with_metadata_of(shared_data / FLOAT, Writer((1, 8, 8, 3)))
    x = net.graph.tensors[net.tensor("x", dtype, grid=grid)]
    net.graph.tensors[0].type, net.graph.tensors[0].quantization = x.type, x.quantization
    task, picture, _ = chosen(import_model(net.save(tmp_path, net.add("DEQUANTIZE", 0))))
    assert (task, levels(picture)) == (None, pytest.approx(expected))


def test_a_graph_that_normalises_is_believed_before_its_metadata(shared_data, tmp_path):
    net = with_metadata_of(shared_data / FLOAT, Writer((1, 8, 8, 3)))
    path = net.save(tmp_path, net.add("MUL", 0, np.float32([1 / 255]), options="Mul"))
    assert levels(chosen(import_model(path))[1]) == (0, 1)


def test_damaged_metadata_never_stops_a_model(shared_data, tmp_path):
    net, dice = with_metadata_of(shared_data / FLOAT, Writer((1, 8, 8, 3))), np.random.default_rng(0)
    result, buffer = net.add("RELU", 0), net.model.buffers[-1]
    whole, pictures = buffer.data, set()
    for _ in range(40):
        buffer.data = np.where(dice.random(len(whole)) < 0.005, dice.integers(0, 256, len(whole), np.uint8), whole)
        pictures.add(chosen(import_model(net.save(tmp_path, result)))[1] is None)
    assert pictures == {False, True}


def onnx_export(folder, fields, result, sides="32,64"):
    nodes = f"""start = Constant<value_ints=[0]>() end = Constant<value_ints=[{np.prod(result)}]>()
        flat = Constant<value_ints=[-1]>() shape = Constant<value_ints={list(result)}>()
        line = Reshape(images, flat) part = Slice(line, start, end) y = Reshape(part, shape)"""
    head = '<ir_version: 8, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(f"{head} net (float[batch,3,{sides}] images) => (y) {{ {nodes} }}")
    onnx.helper.set_model_props(model, {key: str(value) for key, value in fields.items()})
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


@pytest.mark.parametrize(
    ("fields", "result", "task"),
    [
        ({"task": "detect"}, (1, 7, 42), "yolov8"),
        ({"task": "segment"}, (1, 39, 42), "yolov8"),
        ({"task": "detect", "end2end": True}, (1, 300, 6), "yolov8"),
        ({"task": "detect", "description": "Ultralytics rtdetr-l model"}, (1, 300, 6), None),
        ({"task": "obb"}, (1, 8, 42), None),
        ({"task": "classify"}, (1, 3), "classify"),
        ({}, (1, 126, 8), "yolov5"),
    ],
)
def test_ultralytics_in_onnx(fields, result, task, tmp_path):
    found, picture, labels = chosen(import_model(onnx_export(tmp_path, EXPORT | fields, result)))
    assert (found, levels(picture), labels) == (task, (0, 255), task and tuple(NAMES.values()))
    assert picture.crop_fraction == (1 if task == "classify" else None)


def test_ultralytics_gives_the_size_that_a_file_leaves_free(tmp_path):
    path = onnx_export(tmp_path, EXPORT | {"task": "detect"}, (1, 7, 42), "height,width")
    assert import_model(path).inputs[0].shape == (1, 3, 32, 64)
    assert import_model(path, shapes=(1, 3, 64, 96)).inputs[0].shape == (1, 3, 64, 96)


@pytest.mark.parametrize(("member", "write"), [("metadata.json", json.dumps), ("temp_meta.txt", str)])
def test_ultralytics_in_tflite(member, write, tmp_path):
    net = Writer((1, 7, 14, 3))
    path = net.save(tmp_path, net.add("RESHAPE", 0, ints(1, 7, 42)))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, write(EXPORT | {"task": "detect"}))
    task, picture, labels = chosen(import_model(path))
    assert (task, levels(picture), picture.letterbox, labels) == ("yolov8", (0, 255), "centred", tuple(NAMES.values()))
