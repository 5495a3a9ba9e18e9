"""Folders as people really keep them. A photo named `3-1` is the first of ORL's third person."""

import functools
import shutil

import pytest

import edgert
from edgert.enrolment import ALREADY_ENROLLED, enroll_photos, find_photos, only_face


@pytest.fixture(scope="module")
def face_in(pipeline, orl):
    return functools.cache(lambda stem: only_face(pipeline, orl / "s{}/{}.pgm".format(*stem.split("-"))))


@pytest.fixture
def enrol(pipeline, face_in, orl, tmp_path, monkeypatch):
    """Enrols a tree, in its order and in reverse. Returns who is enrolled, and what was skipped."""
    root = tmp_path / "people"
    monkeypatch.setattr("edgert.enrolment.only_face", lambda _, photo: face_in(photo.name))

    def run(tree, links=()):
        shutil.rmtree(root, ignore_errors=True)
        for folder, stems in tree.items():
            (root / folder).mkdir(parents=True, exist_ok=True)
            for stem in stems.split():
                (root / folder / stem).touch()
        for link, target in links:
            (root / link).symlink_to(target)
        results = []
        for order in 1, -1:
            with edgert.Gallery(tmp_path / f"{order}.db", pipeline) as gallery:
                outcomes = enroll_photos(gallery, pipeline, find_photos(root)[::order])
                skipped = [each.photo for each in outcomes if each.skipped not in (None, ALREADY_ENROLLED)]
                results.append((gallery.people(), {str(photo.relative_to(root)) for photo in skipped}))
        assert results[0] == results[1]
        return results[0]

    return run


@pytest.mark.parametrize(
    ("tree", "people", "skipped"),
    [
        ({"Ada": "1-1 2-1 2-2"}, {"Ada": 2}, "Ada/1-1"),
        ({"Ada": "1-1 1-2 1-3 2-1 2-2 3-1"}, {"Ada": 3}, "Ada/2-1 Ada/2-2 Ada/3-1"),
        ({"Ada": "1-1 2-1"}, {}, "Ada/1-1 Ada/2-1"),
        ({"Ada": "1-1 2-1", "Bo": "2-2"}, {"Ada": 1, "Bo": 1}, "Ada/2-1"),
        ({"Ada": "1-1 1-2 1-3 2-1 2-2", "Bo": "2-3"}, {"Ada": 3, "Bo": 1}, "Ada/2-1 Ada/2-2"),
        ({"Ada": "2-1", "Bo": "2-2 2-3"}, {"Bo": 2}, "Ada/2-1"),
        ({"Ada": "2-1", "Bo": "2-2"}, {}, "Ada/2-1 Bo/2-2"),
        ({"Ada/2019": "1-1", "Ada/2020": "1-2", "Ada/misc": "2-1"}, {"Ada": 2}, "Ada/misc/2-1"),
        ({"Ada": "1-1 1-2", "Ada/Bo": "2-1 2-2 2-3"}, {"Ada": 2}, "Ada/Bo/2-1 Ada/Bo/2-2 Ada/Bo/2-3"),
        ({"Family/Ada": "1-1 1-2", "Family/Bo": "2-1"}, {}, "Family/Ada/1-1 Family/Ada/1-2 Family/Bo/2-1"),
        ({"Family/Zoe": "1-1 1-2", "Zoe": "1-3"}, {"Zoe": 1}, "Family/Zoe/1-1 Family/Zoe/1-2"),
        ({"#recycle/Bo": "2-1", "Ada": "1-1", "Ada/#recycle": "3-1 3-2"}, {"Ada": 1}, "#recycle Ada/#recycle"),
    ],
)
def test_the_odd_ones_out_are_skipped(enrol, tree, people, skipped):
    assert enrol(tree) == (people, set(skipped.split()))


def test_stray_links(enrol, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/3-1").touch()
    stray = {"Ada/bo": "../Bo", "Ada/loop": ".", "A link": "Bo", "up": ".."}
    links = [*stray.items(), ("Cy", "../elsewhere")]
    assert enrol({"Ada": "1-1", "Bo": "2-1 2-2"}, links) == ({"Ada": 1, "Bo": 2, "Cy": 1}, set(stray))


def test_later_photos_are_held_to_those_enrolled(enrol):
    enrol({"Ada": "1-1", "Bo": "2-1"})
    skipped = {"Ada/2-2", "Ada/3-1", "Ada/3-2", "Ada/3-3"}
    assert enrol({"Ada": "1-1 1-2 2-2 3-1 3-2 3-3"}) == ({"Ada": 2, "Bo": 1}, skipped)
    # The stray photo must not inherit the name that the others lose.
    assert enrol({"Bob": "2-1 2-2 4-1"}) == ({"Ada": 2, "Bo": 1}, {"Bob/2-1", "Bob/2-2", "Bob/4-1"})


def test_a_tidy_folder_loses_nothing(enrol):
    tree = {f"s{person}": f"{person}-1 {person}-2 {person}-3" for person in range(1, 21)}
    assert enrol(tree) == (dict.fromkeys(tree, 3), set())
