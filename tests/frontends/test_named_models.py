"""The named models, their downloads, and real files against their oracles."""

import functools
import hashlib
import http.server
import json
import os
import shutil
import threading

import numpy as np
import onnxruntime
import pytest

import edgert
from edgert_cli import main
from edgert_compiler.compile import compile_model
from edgert_models import MODELS
from edgert_models.downloads import Download, cache_folder, fetch
from frontends.harness import assert_agree, noise

# Only resnet18 is downloaded, unless this is set.
CLASSIFIERS = ["resnet18", *["mobilenet_v2", "mobilenet_v3_small"] * ("EDGERT_TEST_DOWNLOADS" in os.environ)]


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return cache_folder()


def onnx_runtime(model, x):
    session = onnxruntime.InferenceSession(model)
    return session.run(None, {session.get_inputs()[0].name: x})


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers_agree_with_onnx_runtime_and_give_timms_top1(name, shared_data, tmp_path):
    compile_model(name, tmp_path / "bundle.tar")
    x = noise(1, 3, 224, 224)
    expected = onnx_runtime(MODELS[name].graph(fetch(MODELS[name].download)).SerializeToString(), x)
    for threads in (1, 2, 4):
        with edgert.load(tmp_path / "bundle.tar", threads=threads) as model:
            assert_agree(model.run(x), expected)
    model, timm = (
        edgert.load(tmp_path / "bundle.tar"),
        json.loads((shared_data / "expected/timm_top1.json").read_text()),
    )
    best = {file: model.classify(shared_data / "imagenet" / file)[0] for file in timm[name]}
    assert sum(best[file].index == index for file, index in timm[name].items()) >= 198
    assert best["000.jpg"].label.startswith("tench")


def test_mobilefacenet_from_the_cache(shared_data, empty_cache, tmp_path):
    source, x = shared_data / "models/mobilefacenet_foamliu.onnx", noise(1, 3, 112, 112)
    empty_cache.mkdir(parents=True)
    shutil.copyfile(source, empty_cache / "MobileFaceNet.onnx")
    description = compile_model("mobilefacenet", tmp_path / "bundle.tar")
    assert (description.task, description.threshold) == ("embed", MODELS["mobilefacenet"].threshold)
    for threads in (1, 2, 4):
        with edgert.load(tmp_path / "bundle.tar", threads=threads) as model:
            assert_agree(model.run(x), onnx_runtime(source, x))
    # The same file by its path is the same embedder, so that a gallery serves both.
    by_path = compile_model(source, tmp_path / "bundle.tar")
    assert by_path == description._replace(name="mobilefacenet_foamliu")


@pytest.mark.parametrize(
    ("source", "file", "task", "shape"),
    [
        ("yunet", "yunet_n_dynamic.onnx", None, (1, 3, 256, 320)),
        (None, "yunet_n_320_320.onnx", "yunet", None),
        (None, "scrfd_500m_kps.onnx", "scrfd", None),
    ],
)
def test_detectors(source, file, task, shape, shared_data, tmp_path):
    folder = shared_data / "models"
    compile_model(source or folder / file, tmp_path / "b.tar", task=task, shapes=shape, weights=source and folder)
    model = edgert.load(tmp_path / "b.tar")
    x = noise(*model.inputs[0].shape) * (1 if task == "scrfd" else 100)
    assert_agree(model.run(x), onnx_runtime(folder / file, x))
    assert len(model.detect(min((shared_data / "faces/photos/c").iterdir()))) == 1


@pytest.fixture
def served(tmp_path):
    """A download from a local server, and the server's own copy of the file."""
    original = tmp_path / "site/weights.bin"
    original.parent.mkdir()
    original.write_bytes(content := np.arange(50_000).tobytes())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=original.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/weights.bin"
        yield Download(url, "cached.bin", len(content), hashlib.sha256(content).hexdigest()), original
        server.shutdown()


def test_a_download_is_cached_and_a_damaged_copy_is_replaced(served, empty_cache):
    download, original = served
    content = original.read_bytes()
    fetch(download).write_bytes(content[::-1])
    assert fetch(download).read_bytes() == content
    original.unlink()
    assert fetch(download).read_bytes() == content


def test_a_wrong_or_missing_download_leaves_nothing(served, empty_cache):
    download, original = served
    original.write_bytes(original.read_bytes()[::-1])
    with pytest.raises(edgert.Error, match="not the file with SHA-256.*--weights"):
        fetch(download)
    with pytest.raises(edgert.Error, match="no whole copy"):
        fetch(download, original.parent)
    original.unlink()
    with pytest.raises(edgert.Error, match="Cannot download.*404.*--weights"):
        fetch(download)
    assert list(empty_cache.iterdir()) == []


def test_the_list_gives_task_size_and_licence(empty_cache, capsys):
    assert main(["models"]) == 0
    assert "resnet18 classify 1x3x224x224 46.8 MB no Apache-2.0" in " ".join(capsys.readouterr().out.split())
    assert main(["models", "--json"]) == 0
    assert [row["name"] for row in json.loads(capsys.readouterr().out)] == list(MODELS)
