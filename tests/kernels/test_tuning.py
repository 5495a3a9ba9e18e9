"""`edgert tune` and `compile --tuning`, as users call them."""

import codecs
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgert.binding.contents import read_manifest
from edgert_cli import main
from edgert_cli.machines.local import LocalMachine
from edgert_compiler.frontends import import_model
from edgert_compiler.tuning.tune import tune
from edgert_models.onnx_builder import OnnxBuilder
from kernels.layers import Cases


def save_model(path, side):
    graph = OnnxBuilder("small")
    cases = Cases(graph, 0)
    onnx.save(graph.finish(cases.same(cases.conv(graph.input("x", (1, 8, side, side)), 32), 32, group=32)), path)
    return str(path)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    model = save_model(folder / "model.onnx", 12)
    assert main(["tune", model, "-o", str(folder / "tuning.json"), "--seconds", "0.1"]) == 0
    return model, json.loads((folder / "tuning.json").read_text())


def compile_with(content, model, folder, *options):
    (folder / "t.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return main(["compile", model, "-o", str(folder / "b.tar"), "--tuning", str(folder / "t.json"), *options])


def test_the_bundle_has_the_steps_that_the_file_names(tuned, tmp_path, capsys):
    model, file = tuned
    ((key, plan),) = file["devices"]["cpu"].items()
    apart = [{"layers": 1, "band": 3, "by_chunk": False, "tiles": [t]} for step in plan for t in step["tiles"]]
    for step in apart:
        step["tiles"] = [tile if tile[0] else [0, 0, 0] for tile in step["tiles"]]
    saved_on_windows = json.dumps(file | {"devices": {"cpu": {key: apart}}}, indent=1).replace("\n", "\r\n")

    assert compile_with(codecs.BOM_UTF8 + saved_on_windows.encode(), model, tmp_path) == 0

    assert "tuning applied to 4 of 4 steps" in capsys.readouterr().out
    steps = read_manifest(tmp_path / "b.tar")["targets"][0]["steps"]
    assert [step["items"] for step in steps] == [4] * 4


def test_a_file_of_the_first_format_still_applies_whole(tuned, tmp_path, capsys):
    stored = Path(__file__).with_name("formats") / "tuning-v1.json"

    assert compile_with(stored.read_bytes(), tuned[0], tmp_path, "--target", "rk3399") == 0

    assert re.search(r"tuning applied to (\d+) of \1 steps", capsys.readouterr().out)


def test_an_entry_whose_step_is_gone_is_retired_and_the_others_apply(tuned, tmp_path, capsys):
    file = json.loads((Path(__file__).parent / "formats/tuning-v1.json").read_text())
    file["devices"]["cpu"]["0" * 16] = next(iter(file["devices"]["cpu"].values()))

    assert compile_with(json.dumps(file).encode(), tuned[0], tmp_path, "--target", "rk3399") == 0

    assert re.search(r"tuning applied to (\d+) of \1 steps.*\nretired entries.*: 1\n", capsys.readouterr().out)


def test_tuning_resumes_and_keeps_other_models_plans(tuned, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(tuned[1]))
    assert main(["tune", save_model(tmp_path / "m.onnx", 9), "-o", str(tmp_path / "t.json"), "--seconds", "0.1"]) == 0
    file = json.loads((tmp_path / "t.json").read_text())
    assert (file["trials"], len(file["devices"]["cpu"])) == (2, 2)
    assert tuned[1]["devices"]["cpu"].items() <= file["devices"]["cpu"].items()


def test_a_file_that_cannot_apply_is_an_error(tuned, tmp_path, capsys):
    model, file = tuned
    ((key, plan),) = file["devices"]["cpu"].items()
    impossible = file | {"devices": {"cpu": {key: [step | {"tiles": [[99, 9, 0]] * step["layers"]} for step in plan]}}}
    for content, source, options, message in [
        (file, save_model(tmp_path / "other.onnx", 13), [], "matches none of this model's steps"),
        (impossible, model, [], "matches none of this model's steps"),
        (file, model, ["--target", "rpi3-32"], "this bundle is for rpi3-32"),
        (file | {"format_version": 2}, model, [], "from a later edgert"),
        (b'{"input": ["llvm", "conv2d"]}\n{"input": []}\n', model, [], "is not a tuning file"),
    ]:
        assert compile_with(content, source, tmp_path, *options) == 1
        assert message in capsys.readouterr().err
        assert not (tmp_path / "b.tar").exists()


class Rigged(LocalMachine):
    """Really runs each bundle, but reports times in which only the number of work items counts."""

    def __init__(self, cost):
        super().__init__()
        self.cost = cost

    def measure(self, bundle, threads, device, runs, seconds, profile):
        measured = super().measure(bundle, threads, device, 1, 0, profile)
        steps = read_manifest(bundle)["targets"][0]["steps"]
        times = [np.array([self.cost(bundle, step)]) for step in steps]
        return measured._replace(steps=[step._replace(seconds=each) for step, each in zip(measured.steps, times)])


def test_the_search_keeps_what_is_faster(tuned, tmp_path):
    machine = Rigged(lambda _, step: 1 / step["items"] ** 2)
    trials = tune(import_model(tuned[0]), tmp_path / "t.json", machine, 600)
    assert any(speed_up > 1.1 for _, (_, speed_up) in zip(range(12), trials))
    assert json.loads((tmp_path / "t.json").read_text())["devices"] != tuned[1]["devices"]


def test_a_winner_that_does_not_beat_the_defaults_again_is_not_saved(tuned, tmp_path):
    machine = Rigged(lambda bundle, _: {"default": 1.0, "challenger": 0.01, "best": 9.0}[bundle.stem])
    trials = tune(import_model(tuned[0]), tmp_path / "t.json", machine, 600)
    assert [speed_up for _, (_, speed_up) in zip(range(3), trials)] == [1.0] * 3
    assert json.loads((tmp_path / "t.json").read_text())["devices"] == tuned[1]["devices"]
