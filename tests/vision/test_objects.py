"""Object detectors, from a picture to labelled boxes."""

import json
import subprocess

import cv2
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import edgert
from edgert.binding.native import FOLDER
from edgert.pictures.picture import Picture
from edgert_cli import main
from edgert_compiler.compile import compile_model
from edgert_compiler.quantise.similarity import _objects_alike
from vision.tiny_networks import HEIGHT, WIDTH, Network

LABELS = ["ant", "bee", "cicada"]


def table(found):
    return np.array([[each.score, each.index, *each.box] for each in found]).reshape(-1, 6)


def suppressed(centres, sizes, scores, threshold, overlap):
    """As `table`, by OpenCV. `scores` has a column for each class."""
    boxes, best, index = np.hstack([centres - sizes / 2, sizes]), scores.max(axis=1), scores.argmax(axis=1)
    kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), best.tolist(), index.tolist(), threshold, overlap)
    return np.column_stack([best, index, boxes])[list(kept)]


def yolox_boxes(rows, side, threshold):
    cells = [(x, y, stride) for stride in (8, 16, 32) for y in range(side // stride) for x in range(side // stride)]
    cell, stride = np.array(cells)[:, :2], np.array(cells)[:, 2:]
    centres, sizes = (rows[:, :2] + cell) * stride, np.exp(rows[:, 2:4]) * stride
    return suppressed(centres, sizes, rows[:, 4:5] * rows[:, 5:], threshold, 0.45)


@pytest.fixture(scope="module")
def pets(shared_data):
    return np.array(Image.open(shared_data / "objects/cats_and_dogs.jpg").convert("RGB"))


@pytest.mark.parametrize("threshold", [None, 0.01])
def test_yolox_nano_is_a_plain_decoding_of_onnx_runtimes_output(bundle, pets, shared_data, threshold):
    scale = 416 / pets.shape[1]
    small = cv2.resize(pets, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    padded = np.pad(small, [(0, 416 - len(small)), (0, 0), (0, 0)], constant_values=114)
    session = onnxruntime.InferenceSession(shared_data / "models/yolox_nano.onnx")
    (rows,) = session.run(None, {"images": padded[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)})[0]
    with edgert.load(bundle("yolox_nano")) as model:
        found = model.detect(small, threshold=threshold)
        np.testing.assert_allclose(table(found), yolox_boxes(rows, 416, threshold or 0.3), atol=0.02)
        whole = model.detect(pets)
    assert [each.label for each in whole[:3]] == ["cat"] * 3 and whole[0].mask is None
    assert np.abs(table(whole)[0, 2:] * scale - table(found)[:, 2:]).max(axis=1).min() < 3


def test_c_finds_the_same_objects(bundle, pets):
    size = f"{pets.shape[1]}x{pets.shape[0]}"
    command = [f"{FOLDER}/edgert-run", "--frames", size, "--color", "rgb", bundle("yolox_nano")]
    printed = json.loads(subprocess.check_output(command, input=pets.tobytes()))["detections"]
    found = edgert.load(bundle("yolox_nano")).detect(pets)
    assert [each["label"] for each in printed] == [each.label for each in found]
    np.testing.assert_allclose([[x["score"], x["index"], *x["box"]] for x in printed], table(found), rtol=1e-6)


def test_the_command_prints_boxes_and_draws_them(bundle, shared_data, tmp_path, capsys):
    command, drawn = ["detect", str(bundle("yolox_nano")), str(shared_data / "objects")], tmp_path / "drawn.png"
    assert main([*command, "--annotate", str(drawn)]) == 0
    _, *lines = capsys.readouterr().out.splitlines()
    assert main([*command, "--json", "--threshold", "0.6"]) == 0
    (report,) = json.loads(capsys.readouterr().out)
    best = report["detections"][0]
    assert 0 < len(report["detections"]) <= len(lines) and min(each["score"] for each in report["detections"]) >= 0.6
    assert lines[0].split()[1] == best["label"]
    x, y, _, height = best["box"]
    assert Image.open(drawn).getpixel((max(int(x), 0) + 1, int(y + height / 2))) == (61, 220, 151)


def test_the_command_replaces_no_photo(bundle, cat, tmp_path, capsys):
    for name in "a.jpg", "b.jpg":
        cat.save(tmp_path / name)
    before = (tmp_path / "a.jpg").read_bytes()
    assert main(["detect", str(bundle("yunet")), "--annotate", str(tmp_path / "a.jpg"), str(tmp_path / "b.jpg")]) == 1
    assert "will not overwrite" in capsys.readouterr().err and (tmp_path / "a.jpg").read_bytes() == before


def test_int8_is_judged_by_boxes_classes_and_scores():
    rows = np.array([[0.9, 10, 10, 50, 90, 1, 0], [0.6, 60, 20, 90, 50, 2, 1]])
    assert _objects_alike(rows[::-1] + np.array([0.01, 1, 1, 1, 1, 0, 0]), rows) > 0.99
    for change in [-0.5, 0, 0, 0, 0, 0, 0], [0, 15, 0, 15, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0]:
        assert _objects_alike(rows + change, rows) < 0.9
    assert _objects_alike(rows[:0], rows) < 0.9 and _objects_alike(rows[:0], rows[:0]) == 1


def test_an_object_detector_is_no_face_detector(bundle):
    with pytest.raises(edgert.Error, match="cannot detect faces: it was compiled with --task yolox"):
        edgert.FacePipeline(bundle("yolox_nano"), bundle("mobilefacenet"))


def compiled(net, folder, task, **options):
    compile_model(net.save(folder / "tiny.onnx"), folder / "tiny.tar", task=task, **options)
    return edgert.load(folder / "tiny.tar")


def decoded_yolo(task, fractions):
    """Rows of a centre, a size and scores, as Ultralytics' exports end."""
    net, values, anchors = Network(), len(LABELS) + 5 - (task == "yolov8"), 3 if task == "yolov5" else 1
    gain = 0.01 if task == "yolox" else 3
    rows = net.node("Concat", *(net.rows(net.cells(s, anchors * values, gain), values) for s in (8, 16, 32)), axis=1)
    sides = np.array([1, 1, 0.4, 0.4]) * (1 if fractions else [WIDTH, HEIGHT] * 2)
    rows = net.node("Mul", net.node("Sigmoid", rows), np.float32([*sides, *[1] * (values - 4)]))
    net.output("output0", net.node("Transpose", rows, perm=[0, 2, 1]) if task == "yolov8" else rows)
    return net


@pytest.mark.parametrize(("task", "fractions"), [("yolov5", False), ("yolov8", False), ("yolov8", True), ("yolox", 0)])
def test_a_yolo_that_decodes_in_its_graph(task, fractions, cat, tmp_path):
    picture = np.array(cat.resize((WIDTH // 2, HEIGHT)))
    left = 0 if task == "yolox" else WIDTH // 4
    padded = np.pad(picture, [(0, 0), (left, WIDTH // 2 - left), (0, 0)], constant_values=114)
    with compiled(decoded_yolo(task, fractions), tmp_path, task, labels=LABELS) as model:
        x = padded[..., ::-1] if task == "yolox" else padded / 255
        session = onnxruntime.InferenceSession(tmp_path / "tiny.onnx")
        (rows,) = session.run(None, {"x": x.transpose(2, 0, 1)[None].astype(np.float32)})[0]
        rows = (rows.T if task == "yolov8" else rows).astype(float)
        scores = rows[:, 4:] if task == "yolov8" else rows[:, 4:5] * rows[:, 5:]
        boxes = rows[:, :4] * ([WIDTH, HEIGHT] * 2 if fractions else 1)
        expected = suppressed(boxes[:, :2] - (left, 0), boxes[:, 2:], scores, 0.1, 0.8)
        found = model.detect(picture, threshold=0.1, overlap=0.8)
        assert len(expected) > 3 and [each.label for each in found] == [LABELS[int(x)] for x in expected[:, 1]]
        np.testing.assert_allclose(table(found), expected, atol=1e-3)
        # A small picture is enlarged to fill the input, as these models' own programs do.
        assert (Picture(np.zeros((2, 3), np.uint8)).fit(model.description.preprocessing, task) == 0).all()


def own_detections(kind):
    """Three boxes whose scores follow the picture's brightness, of which a count keeps two."""
    net = Network()
    brightness = net.node("Sigmoid", net.node("ReduceMean", "x", keepdims=0))
    boxes = np.float32([[8, 4, 40, 60], [10, 4, 42, 60], [50, 10, 90, 30]])

    def constant(values):
        return net.node("Add", net.node("Mul", brightness, np.float32([0])), np.float32(values))

    scores, classes = net.node("Mul", brightness, np.float32([[0.8, 1, 0.9]])), constant([[1, 1, 5]])
    if kind == "rows":
        columns = (net.node("Reshape", each, np.array([1, 3, 1])) for each in (scores, classes))
        net.output("output0", net.node("Concat", constant([boxes]), *columns, axis=2))
        return net
    if kind == "tensorflow":
        net.output("detection_boxes", constant([boxes[:, [1, 0, 3, 2]] / ([HEIGHT, WIDTH] * 2)]))
    else:
        masks = np.zeros((3, 1, HEIGHT, WIDTH))
        for mask, (left, top, right, bottom) in zip(masks, boxes.astype(int)):
            mask[0, top:bottom, left:right] = 0.9
        net.output("a", constant(masks))
        net.output("b", constant(boxes))
    for name, tensor in ("c", constant([2])), ("d", classes), ("e", scores):
        net.output(name, tensor)
    return net


@pytest.mark.parametrize(("kind", "task"), [("rows", "yolov8"), ("tensorflow", "objects"), ("masks", "objects")])
def test_a_model_that_ends_in_its_own_detections(kind, task, tmp_path):
    with compiled(own_detections(kind), tmp_path, task, labels=LABELS, mean=0, std=50) as model:
        found = model.detect(np.full((2 * HEIGHT, 2 * WIDTH), 255, np.uint8))
        assert model.detect(np.zeros((HEIGHT, WIDTH), np.uint8), threshold=0.6) == []
    expected = [[1, 1, 20, 8, 64, 112], *[[0.9, 5, 100, 20, 80, 40]] * (kind == "rows"), [0.8, 1, 16, 8, 64, 112]]
    np.testing.assert_allclose(table(found), expected, atol=0.01)
    assert [each.label for each in found] == ["bee", *["5"] * (kind == "rows"), "bee"]
    for each in found if kind == "masks" else ():
        x, y, width, height = map(round, each.box)
        assert each.mask.shape == (2 * HEIGHT, 2 * WIDTH)
        assert each.mask[y : y + height, x : x + width].mean() > 0.99 and each.mask.sum() <= width * height


def test_what_does_not_suit_the_task_is_refused(tmp_path):
    with pytest.raises(edgert.Error, match=r"not those of --task yolov5.*'output0' \(1x7x126\)"):
        compiled(decoded_yolo("yolov8", False), tmp_path, "yolov5")
    with pytest.raises(edgert.Error, match="3 classes, but there are 2 labels"):
        compiled(decoded_yolo("yolov8", False), tmp_path, "yolov8", labels=LABELS[:2])
