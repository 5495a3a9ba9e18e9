"""A head finds its outputs whatever their order, and serves C and a batch as it serves Python."""

import json
import subprocess

import numpy as np
import pytest

import edgert
from edgert.binding.native import FOLDER
from edgert.pictures.picture import Picture
from edgert_compiler.compile import compile_model
from support import emulated_runner
from vision.cameras import camera_frame
from vision.formats.v1.record import tiny_picture
from vision.test_format1 import RECORDED, assert_as_recorded
from vision.tiny_networks import HEIGHT, OPTIONS, WIDTH, Network, answers, network


def compiled(net, task, folder, **options):
    compile_model(net.save(folder / "tiny.onnx"), folder / "tiny.tar", task=task, **OPTIONS[task] | options)
    return folder / "tiny.tar"


@pytest.mark.parametrize("task", OPTIONS)
def test_outputs_may_come_in_any_order_and_beside_others(task, tmp_path):
    net = network(task)
    net.output("quality", net.node("Softmax", net.vector(2)))
    net.output("map", net.cells(8, 5))
    net.outputs = [net.outputs[number] for number in np.random.RandomState(1).permutation(len(net.outputs))]
    net.outputs.sort(key=lambda output: output.name != "quality")
    with edgert.load(compiled(net, task, tmp_path)) as model:
        assert_as_recorded(model, task)


@pytest.mark.parametrize(("task", "name"), [("classify", "logits"), ("embed", "Embedding")])
def test_a_name_settles_what_shapes_cannot(task, name, tmp_path):
    net = network(task)
    net.nodes[-1].output[0] = net.outputs[0].name = name
    net.output("other", net.vector(len(RECORDED[task])))
    net.outputs.reverse()
    assert_as_recorded(edgert.load(compiled(net, task, tmp_path)), task)


@pytest.mark.parametrize(
    ("task", "twin", "message"),
    [
        ("embed", lambda net: net.vector(48), r"any of the outputs 'y' \(1x32\), 'twin_box_8' \(1x48\). .*--cut"),
        ("yunet", lambda net: net.rows(net.cells(8, 4), 4), r"'box_8' \(1x96x4\), 'twin_box_8' .* boxes at stride 8"),
    ],
)
def test_ambiguity_is_an_error_that_lists_the_outputs(task, twin, message, tmp_path):
    net = network(task)
    net.output("twin_box_8", twin(net))
    with pytest.raises(edgert.Error, match=message):
        compiled(net, task, tmp_path)


def test_a_detector_of_another_family_is_refused(tmp_path):
    with pytest.raises(edgert.Error, match=r"not those of a scrfd detector.*'cls_8' \(1x96x1\)"):
        compiled(network("yunet"), "scrfd", tmp_path)


def test_a_yes_or_no_classifier_gets_a_sigmoid(tmp_path):
    net = Network()
    net.output("y", net.vector(1))
    with edgert.load(compiled(net, "classify", tmp_path, labels=["yes"], crop=0)) as model:
        picture = tiny_picture("yunet")
        assert model.classify(picture)[0].score == pytest.approx(1 / (1 + np.exp(-model.run_pixels(picture)[0].item())))


@pytest.mark.parametrize("task", OPTIONS)
def test_a_batch_keeps_its_task(task, tmp_path):
    assert_as_recorded(edgert.load(compiled(network(task), task, tmp_path, shapes=(3, 3, HEIGHT, WIDTH))), task)


def test_a_named_model_keeps_its_task_with_a_batch(shared_data, astronaut, pipeline, tmp_path):
    compile_model("yunet", tmp_path / "two.tar", shapes=(2, 3, 512, 512), weights=shared_data / "models")
    (face,), (expected,) = edgert.load(tmp_path / "two.tar").detect(astronaut), pipeline.detector.detect(astronaut)
    np.testing.assert_allclose(face.box, expected.box, atol=0.5)


def test_the_threshold_and_the_overlap_are_given_at_run_time(tmp_path):
    with edgert.load(compiled(network("yunet"), "yunet", tmp_path)) as model:
        every = model.detect(tiny_picture("yunet"), threshold=1e-50, overlap=1)
        scores = [each.score for each in every]
        assert len(every) > 100 and scores == sorted(scores, reverse=True)
        kept = model.detect(tiny_picture("yunet"), threshold=(scores[40] + scores[41]) / 2, overlap=1)
        assert [each.box for each in kept] == [each.box for each in every[:41]]
        with pytest.raises(edgert.Error, match="overlap is 0"):
            model.detect(tiny_picture("yunet"), overlap=0)


def from_json(line, task):
    report = json.loads(line)
    if task == "classify":
        assert {each["label"] for each in report["classes"]} == set(OPTIONS[task]["labels"])
        return [[each["index"], each["score"]] for each in report["classes"]]
    if task == "embed":
        return report["embedding"]
    return [[each["score"], *each["box"], *each["landmarks"]] for each in report["detections"]]


@pytest.mark.parametrize(
    ("task", "color", "board"),
    [("classify", "yuvj420", "rpi3-32"), ("embed", "yuyv", "rpi5"), ("yunet", "nv12", "rpi4"), ("scrfd", "bgr", None)],
)
def test_edgert_run_answers_each_frame_as_python_does(task, color, board, tmp_path):
    bundle = compiled(network(task), task, tmp_path, targets=["host", board or "host"])
    picture = tiny_picture(task)
    frames = [camera_frame(np.ascontiguousarray(np.rot90(each)), color) for each in (picture, picture[::-1])]
    runner = emulated_runner(board) if board else [f"{FOLDER}/edgert-run"]
    command = [*runner, "--frames", "{}x{}".format(*picture.shape), "--color", color, "--rotate", "90", bundle]
    result = subprocess.run(command, input=b"".join(each.tobytes() for each in frames) + b"1", capture_output=True)
    assert result.returncode == 1 and b"The last frame is too short: it has 1 of" in result.stderr
    with edgert.load(bundle) as model:
        for line, frame in zip(result.stdout.splitlines(), frames, strict=True):
            np.testing.assert_allclose(
                from_json(line, task), answers(model, task, Picture(frame, color, 90)), atol=2e-3
            )


def test_edgert_run_reads_the_padded_rows_of_rpicam_vid(tmp_path):
    bundle, frame = compiled(network("embed"), "embed", tmp_path), camera_frame(tiny_picture("embed"), "yuvj420")
    planes = np.pad(frame[:200], [(0, 0), (0, 20)]), np.pad(frame[200:].reshape(-1, 150), [(0, 0), (0, 10)])
    command = [f"{FOLDER}/edgert-run", "--frames", "300x200", "--stride", "320", bundle]
    line = subprocess.check_output(command, input=b"".join(plane.tobytes() for plane in planes))
    np.testing.assert_allclose(from_json(line, "embed"), edgert.load(bundle).embed(frame, "yuvj420"), atol=1e-6)
