import json

import numpy as np
import onnx
import pytest
from onnx import helper

import edgert
from edgert_cli import main
from edgert_compiler.compile import compile_model

CATS = range(281, 286)


def test_resnet18_gives_timms_top_1(resnet18, shared_data):
    expected = json.loads((shared_data / "expected/timm_top1.json").read_text())["resnet18"]
    agreeing = [resnet18.classify(shared_data / "imagenet" / name)[0].index == top for name, top in expected.items()]
    assert len(agreeing) == 200 and sum(agreeing) >= 198


def test_predictions_are_ranked_probabilities(resnet18, cat):
    predictions = resnet18.classify(cat, top=5000)
    scores = [prediction.score for prediction in predictions]
    assert len(scores) == 1000 and scores == sorted(scores, reverse=True) and sum(scores) == pytest.approx(1)
    assert predictions[0].index in CATS and "cat" in predictions[0].label
    assert resnet18.classify(np.asarray(cat)[..., ::-1], color="bgr")[0].index == predictions[0].index


@pytest.mark.parametrize("ending", ["Identity", "Softmax", "LogSoftmax"])
def test_scores_are_probabilities_however_the_model_ends(ending, tmp_path):
    nodes = [("GlobalAveragePool", "x", "pooled"), ("Flatten", "pooled", "logits"), (ending, "logits", "y")]
    graph = helper.make_graph(
        [helper.make_node(operator, [source], [result]) for operator, source, result in nodes],
        "mean colour",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (1, 3, 8, 8))],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (1, 3))],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "m.onnx")
    compile_model(tmp_path / "m.onnx", tmp_path / "m.tar", task="classify", color="rgb", mean=(0,) * 3, std=(100,) * 3)
    with edgert.load(tmp_path / "m.tar") as model:
        predictions = model.classify(np.full((20, 30, 3), (100, 250, 50), np.uint8))
    assert [(prediction.index, prediction.label) for prediction in predictions] == [(1, "1"), (0, "0"), (2, "2")]
    weights = np.exp([2.5, 1, 0.5])
    assert [prediction.score for prediction in predictions] == pytest.approx(weights / weights.sum(), abs=1e-5)


def test_misuse_is_explained(resnet18, cat):
    with pytest.raises(edgert.Error, match="cannot embed: it was compiled with --task classify"):
        resnet18.embed(cat)
    with pytest.raises(edgert.Error, match="cannot detect: it was compiled with --task classify"):
        resnet18.detect(cat)
    with pytest.raises(edgert.Error, match="top is 0"):
        resnet18.classify(cat, top=0)
    with pytest.raises(edgert.Error, match="color is 'BGRA'"):
        resnet18.classify(cat, color="BGRA")


def test_command_prints_the_top_five_and_the_time(bundle, cat, tmp_path, capsys):
    cat.save(tmp_path / "cat.jpg")
    assert main(["classify", str(bundle("resnet18")), str(tmp_path / "cat.jpg")]) == 0
    heading, *classes = capsys.readouterr().out.splitlines()
    assert " ms " in heading and len(classes) == 5 and "cat" in classes[0]


def test_command_carries_on_past_a_bad_file(bundle, cat, tmp_path, capsys):
    cat.save(tmp_path / "cat.jpg")
    assert main(["classify", str(bundle("resnet18")), "absent.jpg", str(tmp_path / "cat.jpg"), "--json"]) == 1
    output = capsys.readouterr()
    bad, good = json.loads(output.out)
    assert "absent.jpg" in output.err and "No such file" in bad["error"] and good["classes"][0]["index"] in CATS
