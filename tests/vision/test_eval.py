"""`edgert eval`, folders, labels and crops, with a model whose answer is the strongest colour."""

import json

import numpy as np
import pytest
from PIL import Image

import edgert
from edgert_cli import main
from edgert_compiler.compile import compile_model
from vision.tiny_networks import HEIGHT, WIDTH, Network

RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 100)


def compiled(folder, ending=lambda net, means: means, **options):
    net = Network()
    net.output("y", ending(net, net.node("Flatten", net.node("GlobalAveragePool", "x"))))
    compile_model(net.save(folder / "m.onnx"), folder / "m.tar", task="classify", mean=0, std=100, **options)
    return str(folder / "m.tar")


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("colours"), labels=["red", "lime green, green", "blue"])


@pytest.fixture
def folder(tmp_path):
    photos = {"Red/a": RED, "Red/more/b": RED, "Red/c": BLUE, "green/d": GREEN, "2/e": BLUE, "Red/#recycle/f": GREEN}
    for name, colour in photos.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (120, 90), colour).save(tmp_path / f"{name}.png")
    for name in ("green/notes.txt", "green/.DS_Store", "loose.png"):
        (tmp_path / name).write_text("no picture")
    return tmp_path


def test_eval_reports_accuracy_confusions_and_the_worst(colours, folder, capsys):
    assert main(["eval", colours, str(folder), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["accuracy"], report["photos"]) == (0.8, 5)
    assert {each["label"]: each["correct"] for each in report["classes"]} == {"Red": 2, "green": 1, "2": 1}
    assert report["confusions"] == [{"label": "Red", "predicted": "blue", "photos": 1}]
    worst = report["worst"][0]
    assert worst["image"] == str(folder / "Red/c.png") and worst["true_score"] == pytest.approx(1 / (2 + np.e), 1e-3)
    assert set(report["skipped"]) == {str(folder / name) for name in ("green/notes.txt", "loose.png", "Red/#recycle")}
    assert main(["eval", colours, str(folder)]) == 0
    output = capsys.readouterr()
    assert output.out.startswith("accuracy 80.0%: 4 of 5") and "c.png" in output.out and "notes.txt" in output.err


@pytest.mark.parametrize("name", ["yellow", "3"])
def test_eval_names_a_folder_that_is_no_class(name, colours, folder, capsys):
    (folder / "green").rename(folder / name)
    assert main(["eval", colours, str(folder)]) == 1
    assert f"{folder / name} is no class" in capsys.readouterr().err


def test_classify_takes_folders(colours, folder, capsys):
    assert main(["classify", colours, str(folder / "Red"), str(folder / "2/e.png"), "--json"]) == 0
    assert [each["classes"][0]["label"] for each in json.loads(capsys.readouterr().out)] == ["red", "blue"] * 2


@pytest.mark.parametrize("ending", ["Sigmoid", "Identity"])
def test_one_value_gives_two_labels_their_probabilities(ending, tmp_path):
    def redness(net, means):
        return net.node(ending, net.node("MatMul", means, np.float32([[1], [-1], [0]])))

    with edgert.load(compiled(tmp_path, redness, labels=["green", "red"])) as model:
        for colour, order in (RED, [(1, "red"), (0, "green")]), (GREEN, [(0, "green"), (1, "red")]):
            predictions = model.classify(Image.new("RGB", (50, 50), colour))
            assert [each[:2] for each in predictions] == order
            assert [each.score for each in predictions] == pytest.approx(1 / (1 + np.exp([-2, 2])), abs=1e-4)


def test_a_picture_of_the_models_size_is_whole_unless_the_crop_is_known(colours, tmp_path):
    framed = np.full((HEIGHT, WIDTH, 3), RED, np.uint8)
    framed[3:-3, 3:-3] = (0, 0, 10)
    with edgert.load(colours) as default, edgert.load(compiled(tmp_path, crop=0.875)) as known:
        assert [model.classify(framed)[0].index for model in (default, known)] == [0, 2]
        assert default.classify(framed.repeat(2, 0).repeat(2, 1))[0].index == 2
        assert default.description.identity == known.description.identity
