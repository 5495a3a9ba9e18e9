import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import edgert
from conftest import RECIPES
from edgert.faces.thresholds import suggest_threshold
from edgert_compiler.compile import compile_model

AXES = np.eye(128, dtype=np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "faces.db"


@pytest.fixture
def gallery(path, pipeline):
    with edgert.Gallery(path, pipeline) as opened:
        yield opened


def at_cosine(cosine, axis, other=127):
    return cosine * AXES[axis] + (1 - cosine**2) ** 0.5 * AXES[other]


@pytest.mark.parametrize("embedder", ["mobilefacenet", "insightface"])
def test_orl_people_are_named_and_strangers_are_not(embedder, bundle, pipeline, orl, path):
    with (
        edgert.FacePipeline(pipeline.detector, bundle(embedder), threads=1) as faces,
        edgert.Gallery(path, faces) as gallery,
    ):
        seen = {
            (f"s{person}", n): faces(orl / f"s{person}/{n}.pgm")[0] for person in range(1, 21) for n in range(1, 11)
        }
        right = 0
        for first in 1, 11:  # each half is enrolled in turn
            people = [f"s{person}" for person in range(first, first + 10)]
            for person in people:
                assert gallery.add(person, [seen[person, n] for n in (1, 2, 3)]) == 3
            answers = {key: gallery.identify(face).name for key, face in seen.items()}
            right += sum(answers[person, n] == person for person in people for n in range(4, 11))
            assert {name for (person, _), name in answers.items() if name != person} == {"unknown"}
            assert gallery.threshold <= suggest_threshold(gallery).threshold < 0.7
            for person in people:
                gallery.remove(person)
        assert right >= 137


def test_reasons_for_unknown(gallery, pipeline, astronaut):
    assert gallery.identify(AXES[0]) == ("unknown", None, "nobody is enrolled")
    gallery.add("Ada", AXES[0])
    gallery.add("Bo", AXES[1])
    assert gallery.identify(7 * at_cosine(0.59, 0)) == ("Ada", pytest.approx(0.59), None)
    assert gallery.identify(at_cosine(0.57, 0)).reason == "below the threshold"
    assert gallery.identify(at_cosine(0.72, 0, other=1)).reason == "a near tie"
    for invalid in np.full(128, np.nan), np.zeros(128), np.full(128, np.inf):
        assert gallery.identify(invalid) == ("unknown", None, "without a valid embedding")
    (face,) = pipeline(astronaut)
    gallery.add("Eileen", face)
    assert gallery.identify(face).known
    assert gallery.identify(face._replace(flaw="blurred")) == ("unknown", None, "blurred")


def test_adding_is_all_or_nothing_and_repeatable(gallery):
    with pytest.raises(edgert.Error, match="without a valid embedding"):
        gallery.add("Ada", [AXES[0], np.full(128, np.nan)])
    with pytest.raises(edgert.Error, match=r"128 floats, not float64 of shape \(512,\)"):
        gallery.add("Ada", np.ones(512))
    assert gallery.people() == {}
    assert (gallery.add("Ada", AXES[:2]), gallery.add("Ada", AXES[:3])) == (2, 1)


def test_names(gallery):
    odd = "Robert'); DROP TABLE faces; -- <b>#+/"
    for axis, name in enumerate(["Zoe\u0308", " ZOË ", odd]):
        gallery.add(name, AXES[axis])
    assert gallery.people() == {odd: 1, "Zoë": 2}
    for name in "", "a\nb", "\x1b[2J", "Unknown", "x" * 101, "\udcff":
        with pytest.raises(edgert.Error, match="name"):
            gallery.add(name, AXES[5])


def test_it_is_tied_to_the_model_and_not_to_its_target(gallery, path, bundle, shared_data, tmp_path):
    gallery.add("Ada", AXES[0])
    with edgert.load(bundle("insightface")) as other, pytest.raises(edgert.Error, match="cannot be compared"):
        edgert.Gallery(path, other)
    file, options = RECIPES["mobilefacenet"]
    compile_model(shared_data / "models" / file, tmp_path / "again.tar", targets=["rpi4", "host"], **options)
    with edgert.load(tmp_path / "again.tar") as same, edgert.Gallery(path, same) as reopened:
        assert reopened.identify(AXES[0]).name == "Ada"


def test_it_is_private_and_removal_erases(gallery, path):
    vectors = np.random.default_rng(0).normal(size=(300, 128))
    for index, vector in enumerate(vectors):
        gallery.add("Secret Person" if index % 3 == 0 else f"other {index % 40}", vector)
    names, _, embeddings = gallery.enrolled()
    assert names[-1] == "Secret Person"
    traces = [b"Secret Person", b"secret person", *(row[:4].tobytes() for row in embeddings[-100:])]
    assert all(trace in path.read_bytes() for trace in traces)
    assert gallery.remove("secret person") == 100
    assert not any(trace in path.read_bytes() for trace in traces)
    assert list(path.parent.iterdir()) == [path] and path.stat().st_mode & 0o777 == 0o600
    assert sum(gallery.people().values()) == 200 and not gallery.identify(vectors[0]).known


def test_it_follows_other_writers_and_a_replaced_file(gallery, path, pipeline):
    assert not gallery.identify(AXES[0]).known
    with edgert.Gallery(path, pipeline) as other:
        other.add("Ada", AXES[0])
    assert gallery.identify(AXES[0]).name == "Ada"
    path.unlink()
    with edgert.Gallery(path, pipeline) as other:
        other.add("Bo", AXES[1])
    assert [gallery.identify(AXES[axis]).name for axis in (0, 1)] == ["unknown", "Bo"]


def gallery_of(path, pipeline, **people):
    with edgert.Gallery(path, pipeline) as gallery:
        for name, faces in people.items():
            gallery.add(name, faces)
    return path


def test_it_follows_a_copy_with_the_same_size_date_and_change_count(gallery, path, pipeline, tmp_path):
    gallery.add("Ada", AXES[0])
    assert gallery.identify(AXES[0]).name == "Ada"
    other = gallery_of(tmp_path / "other.db", pipeline, Eve=AXES[1])
    shutil.copystat(path, other)
    shutil.copy2(other, path)
    assert [gallery.identify(AXES[axis]).name for axis in (0, 1)] == ["unknown", "Eve"]
    assert gallery.people() == {"Eve": 1}


@pytest.mark.parametrize("preallocated", [False, True])
def test_a_slow_copy_is_neither_used_nor_spoilt(gallery, path, pipeline, tmp_path, preallocated):
    gallery.add("Ada", AXES[0])
    faces = np.random.default_rng(0).normal(size=(40, 128))
    content = gallery_of(tmp_path / "other.db", pipeline, Bo=faces[:20], Cy=faces[20:]).read_bytes()
    for length in [0, 1, *range(100, len(content), 1021)]:
        part = content[:length].ljust(len(content) * preallocated, b"\0")
        path.write_bytes(part)
        with pytest.raises(edgert.Error, match="faces.db"):
            gallery.identify(AXES[0])
        if not preallocated:
            with pytest.raises(edgert.Error, match="being copied"):
                gallery.add("Di", AXES[50])
        assert path.read_bytes() == part
    path.write_bytes(content)
    assert [gallery.identify(face).name for face in (AXES[0], faces[0])] == ["unknown", "Bo"]


def test_an_empty_file_is_an_empty_gallery_that_only_a_change_writes_to(path, pipeline):
    path.touch()
    with edgert.Gallery(path, pipeline) as gallery:
        assert gallery.people() == {} and not gallery.identify(AXES[0]).known and path.read_bytes() == b""
        gallery.add("Ada", AXES[0])
    with edgert.Gallery(path) as gallery:
        assert gallery.people() == {"Ada": 1} and path.stat().st_mode & 0o777 == 0o600


def test_a_gallery_that_was_moved_away_is_missed(gallery, path):
    gallery.add("Ada", AXES[0])
    moved = path.rename(path.with_name("away ?#%20.db"))
    for call in gallery.people, lambda: gallery.identify(AXES[0]), lambda: gallery.add("Bo", AXES[1]):
        with pytest.raises(edgert.Error, match="moved or deleted"):
            call()
    with edgert.Gallery(moved) as elsewhere:
        assert elsewhere.people() == {"Ada": 1} and not path.exists()
    moved.rename(path)
    assert gallery.identify(AXES[0]).name == "Ada"


def test_format_1_gives_the_answers_that_it_gave(path, pipeline):
    folder = Path(__file__).with_name("formats")
    shutil.copyfile(folder / "gallery-1.db", path)
    expected = json.loads((folder / "gallery-1.json").read_text())
    with edgert.Gallery(path, pipeline) as gallery:
        assert gallery.people() == expected["people"]
        for probe in expected["probes"]:
            assert gallery.identify(np.array(probe["embedding"], np.float32)) == pytest.approx(probe["match"], abs=1e-5)
    assert path.read_bytes() == (folder / "gallery-1.db").read_bytes()


def test_format_1_is_whole_after_its_first_change(path, pipeline):
    shutil.copyfile(Path(__file__).with_name("formats") / "gallery-1.db", path)
    with edgert.Gallery(path, pipeline) as gallery, edgert.Gallery(path, pipeline) as reader:
        people, before = reader.people(), reader.enrolled()
        with pytest.raises(edgert.Error, match="nobody called"):
            gallery.rename("Nobody", "Anybody")
        gallery.add("New", AXES[0])
        assert reader.people() == {**people, "New": 1} and reader.identify(AXES[0]).name == "New"
        gallery.remove("New")
        assert reader.enrolled().names == before.names
        np.testing.assert_array_equal(reader.enrolled().embeddings, before.embeddings)


def test_renaming(gallery, path):
    gallery.add("Old Name", [AXES[0], at_cosine(0.9, 0)])
    gallery.add("Ada L", [AXES[0], at_cosine(0.8, 0, other=9)])
    gallery.add("Bo", AXES[1])
    assert gallery.identify(AXES[0]).reason == "a near tie"
    assert gallery.rename("old name", "ada") == gallery.rename("ada", "Ada") == gallery.rename("Ada L", "ADA") == 2
    assert gallery.identify(AXES[0]).name == "Ada" and b"old name" not in path.read_bytes().lower()
    for old, new, message in ("Ada", "Bo", "somebody else"), ("Cy", "Di", "nobody called"), ("Ada", "unknown", "name"):
        with pytest.raises(edgert.Error, match=message):
            gallery.rename(old, new)
    assert gallery.people() == {"Ada": 3, "Bo": 1}


def test_the_threshold_follows_the_gallery_unless_it_was_given(gallery, path, pipeline):
    gallery.add("Ada", [AXES[0], at_cosine(0.61, 0, other=126)])
    visitor = at_cosine(0.6, 0)
    assert gallery.threshold == 0.58 and gallery.identify(visitor).known
    for axis in range(1, 60):
        gallery.add(f"person {axis}", AXES[axis])
    assert gallery.identify(visitor).reason == "below the threshold"
    assert 0.6 < gallery.threshold <= suggest_threshold(gallery).threshold < gallery.threshold + 0.01
    with edgert.Gallery(path, pipeline, threshold=0.5) as own:
        assert own.threshold == 0.5 and own.identify(visitor).known


WRITER = """
import sys, numpy, edgert
gallery = edgert.Gallery(sys.argv[1], edgert.load(sys.argv[2], check=False))
while True:
    gallery.add("Bo", numpy.random.normal(size=(10, 128)))
    print(flush=True)
    gallery.remove("Bo")
"""


def test_it_survives_kills(gallery, path, bundle):
    gallery.add("Ada", AXES[:100])
    for delay in np.random.default_rng(0).uniform(0, 0.02, 12):
        with subprocess.Popen([sys.executable, "-c", WRITER, path, bundle("mobilefacenet")], stdout=-1) as writer:
            assert writer.stdout.readline()
            time.sleep(delay)
            writer.kill()
        assert gallery.people().get("Bo", 0) % 10 == 0 and gallery.people()["Ada"] == 100
        with contextlib.closing(sqlite3.connect(path)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE notes (text)", "another program's database"),
        ("PRAGMA application_id = 1701078855; PRAGMA user_version = 3", "newer edgert"),
        (None, "is no gallery"),
    ],
)
def test_other_files_are_refused_and_left_alone(path, pipeline, script, message):
    if script:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        path.write_text("my notes")
    before = path.read_bytes()
    with pytest.raises(edgert.Error, match=message):
        edgert.Gallery(path, pipeline)
    assert path.read_bytes() == before


def test_suggestion_lies_between_other_people_and_the_same(gallery):
    gallery.add("Ada", [AXES[0], at_cosine(0.9, 0)])
    with pytest.raises(edgert.Error, match="at least two people"):
        suggest_threshold(gallery)
    gallery.add("Bo", at_cosine(0.6, 0, other=1))
    assert suggest_threshold(gallery) == (0.75, ("Ada", "Bo"), pytest.approx(0.6), 1)
    gallery.add("Bo", AXES[0])
    with pytest.raises(edgert.Error, match="under the wrong name"):
        suggest_threshold(gallery)
