"""`edgert train`: on real faces with a real base, and on colours with a tiny one."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import edgert
from edgert_cli import main
from edgert_compiler.training.layer import fit_layer
from vision.tiny_networks import network


def report_of(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_six_photos_of_each_person_tell_the_others_in_int8(orl, tmp_path, capsys):
    for photo in orl.glob("*/*.pgm"):
        folder = tmp_path / ("known" if int(photo.stem) <= 6 else "others") / photo.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)
    trained = report_of(capsys, "train", tmp_path / "known", "-o", tmp_path / "b.tar", "--precision", "int8")
    assert trained["model"]["precision"] == "int8" and [each["photos"] for each in trained["classes"]] == [6] * 20
    measured = report_of(capsys, "eval", tmp_path / "b.tar", tmp_path / "others", "--threads", "1")
    assert measured["photos"] == 80 and measured["accuracy"] >= 0.9
    assert np.mean([each["score"] for each in measured["pictures"]]) == pytest.approx(measured["accuracy"], abs=0.07)


@pytest.fixture
def colours(tmp_path):
    """The command line for five red and five blue photos."""
    dice = np.random.RandomState(0)
    for label, colour in ("red", (150, 0, 0)), ("blé", (0, 0, 150)):
        (tmp_path / "photos" / label).mkdir(parents=True)
        for number in range(5):
            pixels = np.uint8(colour + dice.randint(0, 100, (6, 8, 3)))
            Image.fromarray(pixels).save(tmp_path / f"photos/{label}/{number}.png")
    base = network("classify").save(tmp_path / "base.onnx")
    return ["train", f"{tmp_path}/photos", "-o", f"{tmp_path}/b.tar", "--base", str(base), "--mean=127", "--std=64"]


def test_two_classes_on_an_onnx_base_with_files_that_are_left_out(colours, tmp_path, capsys):
    photos = tmp_path / "photos"
    (photos / "red/broken.jpg").write_bytes(b"\xff\xd8")
    shutil.copy(photos / "red/0.png", photos / "red/copy.png")
    shutil.copy(photos / "red/1.png", photos / "blé/misfiled.png")
    report = report_of(capsys, *colours, "--crop", "0")
    assert [(each["label"], each["photos"]) for each in report["classes"]] == [("blé", 5), ("red", 4)]
    assert set(report["skipped"]) == {
        str(photos / name) for name in ("red/broken.jpg", "red/1.png", "blé/misfiled.png")
    }
    assert (report["accuracy"], report["copies"], report["model"]["preprocessing"]["crop_fraction"]) == (1, 1, None)
    with edgert.load(tmp_path / "b.tar") as model:
        best = model.classify(Image.new("RGB", (40, 40), (200, 50, 50)))[0]
    assert best.label == "red" and 0.7 < best.score < 0.99  # nine photos prove no more


def test_a_class_with_too_few_photos_is_named(colours, tmp_path, capsys):
    for number in range(3):
        (tmp_path / f"photos/red/{number}.png").write_text("no picture")
    assert main(colours) == 1
    errors = capsys.readouterr().err
    assert "'red' has 2" in errors and "red/0.png" in errors and not (tmp_path / "b.tar").exists()


def test_near_duplicates_do_not_flatter_the_accuracy():
    dice = np.random.RandomState(0)
    scenes = dice.randn(60, 200).repeat(8, axis=0)  # which have nothing to do with their classes
    classes = np.arange(60).repeat(8) % 2
    layer = fit_layer(scenes + 0.2 * dice.randn(*scenes.shape), dice.randn(len(scenes), 50), classes)
    assert len(set(layer.groups)) == 60 and np.mean(layer.guesses == classes) < 0.7


def test_scores_are_calibrated_where_classes_overlap():
    dice = np.random.RandomState(0)
    classes = np.arange(3600) % 4
    features = 0.15 * dice.randn(4, 100)[classes] + dice.randn(len(classes), 100)
    layer = fit_layer(features[:600], features[:600], classes[:600])
    scores = softmax(features[600:] @ layer.weights.T + layer.bias, axis=1)
    accuracy = np.mean(scores.argmax(1) == classes[600:])
    assert 0.4 < accuracy < 0.8 and scores.max(1).mean() == pytest.approx(accuracy, abs=0.04)
