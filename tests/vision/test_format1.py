"""What users stored with edgert 213cce7 gives the answers that it gave there. formats/v1/record.py wrote both."""

import gc
import shutil
import weakref

import numpy as np
import pytest

import edgert
from edgert.pictures.picture import Picture
from edgert_cli import main
from edgert_compiler.compile import compile_model
from vision import tiny_networks
from vision.formats.v1.record import FOLDER, portraits, tiny_picture

RECORDED = dict(np.load(FOLDER / "answers.npz"))


def assert_as_recorded(model, task):
    resized = task in ("classify", "embed")  # Pillow's pixels are within 2 levels of edgert's
    actual = tiny_networks.answers(model, task, tiny_picture(task))
    np.testing.assert_allclose(actual, RECORDED[task], atol=5e-3 if resized else 2e-4)


@pytest.mark.parametrize("task", tiny_networks.OPTIONS)
def test_an_old_bundle_keeps_its_task(task):
    with edgert.load(FOLDER / f"{task}.bundle") as model:
        assert_as_recorded(model, task)
        if task == "classify":
            best = model.classify(tiny_picture(task))
            assert [each.label for each in best] == [tiny_networks.OPTIONS[task]["labels"][x.index] for x in best]
    assert main(["smoke", str(FOLDER / f"{task}.bundle")]) == 0


@pytest.mark.parametrize("task", tiny_networks.OPTIONS)
def test_the_same_model_compiled_anew_is_the_same_model(task, tmp_path):
    source = tiny_networks.network(task).save(tmp_path / "tiny.onnx")
    compile_model(source, tmp_path / "new.tar", task=task, **tiny_networks.OPTIONS[task])
    with edgert.load(tmp_path / "new.tar") as new, edgert.load(FOLDER / f"{task}.bundle") as old:
        assert new.description.identity == old.description.identity
        assert_as_recorded(new, task)


def test_an_old_bundles_model_is_freed_with_its_last_reference():
    gc.disable()
    try:
        model = weakref.ref(edgert.load(FOLDER / "yunet.bundle"))
        assert model() is None
    finally:
        gc.enable()


def test_embeddings_are_those_of_the_old_warp(pipeline):
    for portrait, landmarks, old in zip(portraits(), RECORDED["landmarks"], RECORDED["embeddings"], strict=True):
        assert pipeline.embedder.embed_face(Picture(portrait), landmarks)[0] @ old >= 0.999


def test_an_old_gallery_knows_its_people_through_a_new_bundle(pipeline, astronaut, tmp_path):
    with edgert.Gallery(shutil.copy(FOLDER / "astronaut.gallery", tmp_path), pipeline) as gallery:
        match = gallery.identify(pipeline(astronaut)[0])
    assert match.name == "Eileen" and match.similarity >= 0.999
