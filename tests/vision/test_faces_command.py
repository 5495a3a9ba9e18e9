import json
import shutil

import numpy as np
import pytest
from PIL import Image

from edgert_cli import main


@pytest.fixture
def faces(bundle, tmp_path, monkeypatch, capsys):
    """Runs `edgert faces` in a folder that has the two bundles."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "detector.tar").symlink_to(bundle("yunet"))
    (tmp_path / "embedder.tar").symlink_to(bundle("mobilefacenet"))

    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(["faces", *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


def test_from_a_folder_to_names(faces, photos, cat, tmp_path):
    for name, source in {
        "Ann/1.jpg": "a/1.jpg",
        "Bo Ek/trip/1.JPG": "b/1.jpg",
        "Ann/all.jpg": "group/solvay_1927.jpg",
    }.items():
        (tmp_path / "people" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photos / source, tmp_path / "people" / name)
    cat.resize((90, 60)).save("people/Ann/cat.png")
    for name in "Ann/notes.txt", "Ann/.DS_Store", "Ann/Thumbs.db", "loose.jpg":
        (tmp_path / "people" / name).write_text("no picture")
    output = faces("enroll", "people")
    assert output.out == "2 added, 0 already enrolled, 4 skipped\n"
    for skipped in "all.jpg: it shows 29 faces", "cat.png: it shows no face", "notes.txt is not a picture", "loose.jpg":
        assert skipped in output.err
    assert faces("enroll", "people").out.startswith("0 added, 2 already enrolled")
    assert faces("list").out == "Ann: 1 photo\nBo Ek: 1 photo\n"

    reports = json.loads(faces("identify", photos / "a/2.jpg", photos / "b/2.jpg", photos / "c/1.png", "--json").out)
    assert [report["faces"][0]["name"] for report in reports] == ["Ann", "Bo Ek", "unknown"]
    assert "unknown (below the threshold" in faces("identify", photos / "a/2.jpg", "--threshold", 0.99).out

    faces("remove", "ann")
    assert json.loads(faces("list", "--json").out) == [{"name": "Bo Ek", "photos": 1}]
    assert "nobody called 'Ann'" in faces("remove", "Ann", status=1).err


def test_annotated_picture(faces, astronaut):
    Image.fromarray(astronaut).save("in.png")
    faces("enroll", "in.png", "--name", "Eileen Ö 李")
    (report,) = json.loads(faces("identify", "in.png", "--annotate", "out.png", "--json").out)
    x, y, _, height = report["faces"][0]["box"]
    changed = (np.asarray(Image.open("out.png")) != astronaut).any(axis=2)
    assert changed[y : y + height - 1, x].all() and changed[y - 8, x + 5] and not changed[y + height + 2 :].any()
    assert "overwrite" in faces("identify", "in.png", "--annotate", "./in.png", status=1).err


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_only_an_annotated_picture_is_replaced(faces, orl, tmp_path, suffix):
    photo, out, notes = (tmp_path / f"{stem}.{suffix}" for stem in ("a", "out", "notes"))
    Image.open(orl / "s1/1.pgm").save(photo)
    notes.write_text("no picture")
    faces("enroll", photo, "--name", "Ada")
    for file in photo, notes:
        before = file.read_bytes()
        assert "will not overwrite" in faces("identify", "--annotate", file, orl / "s1/2.pgm", status=1).err
        assert file.read_bytes() == before
    faces("identify", "--annotate", out, orl / "s1/2.pgm")
    first = out.read_bytes()
    faces("identify", "--annotate", out, orl / "s1/3.pgm")
    assert out.read_bytes() != first


def test_a_renamed_folder(faces, orl, tmp_path):
    (tmp_path / "people/Ada").mkdir(parents=True)
    shutil.copyfile(orl / "s1/1.pgm", "people/Ada/1.pgm")
    assert "new gallery" in faces("enroll", "people").err
    (tmp_path / "people/Ada").rename("people/Ada L")
    assert "it shows Ada, who is enrolled; `edgert faces rename`" in faces("enroll", "people", status=1).err
    faces("rename", "Ada", "Ada L")
    assert faces("enroll", "people").out.startswith("0 added, 1 already enrolled")
    assert faces("enroll", "--name", "Twin", "--force", orl / "s1/2.pgm").out.startswith("1 added")


def test_upside_down_faces_bring_one_word_of_advice(faces, orl, tmp_path):
    faces("enroll", "--name", "Ada", orl / "s1/1.pgm")
    photos = [tmp_path / f"{person}.png" for person in range(1, 5)]
    for photo in photos:
        Image.open(orl / f"s{photo.stem}/2.pgm").rotate(180).save(photo)
    assert faces("identify", *photos).err.count("camera.rotate = 180") == 1
    assert faces("enroll", "--name", "Ada", *photos, status=1).err.count("camera.rotate = 180") == 1
    assert "camera.rotate" not in faces("identify", *photos, orl / "s1/2.pgm").err


def test_from_the_camera(faces, shared_data):
    output = faces("enroll", "--name", "Driver", "--photos", 3, "--camera", shared_data / "video/carphone_pristine.mp4")
    assert output.out == "3 added\n"


def test_threshold(faces, orl):
    for person in "s1", "s2":
        faces("enroll", orl / person, "--name", person)
    suggestion = json.loads(faces("threshold", "--json").out)
    assert suggestion["closest_similarity"] < suggestion["threshold"] and suggestion["recognised"] == 1


def test_mistakes_are_explained_and_leave_nothing(faces, photos, tmp_path):
    assert "there is no gallery" in faces("identify", photos / "a/1.jpg", status=1).err
    assert "there is no gallery" in faces("list", status=1).err
    assert "--name" in faces("enroll", photos / "a", status=1).err
    assert "edgert compile yunet" in faces("enroll", photos, "--detector", "absent.tar", status=1).err
    assert not (tmp_path / "faces.db").exists()
