"""`cmake --install`, and the C example in the docs, built in both ways that they describe."""

import os
import re
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from support import ROOT, need_program
from vision.cameras import camera_frame


def block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/c-api.md").read_text(), re.DOTALL)[1]


def cmake(*arguments):
    subprocess.run([need_program("cmake"), *arguments], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    cmake("-S", ROOT, "-B", folder / "build", "-DEDGERT_WERROR=ON")
    cmake("--build", folder / "build")
    cmake("--install", folder / "build", "--prefix", folder / "prefix", "--strip")
    return folder / "prefix"


@pytest.fixture
def face_bundles(bundle):
    return bundle("yunet"), bundle("mobilefacenet")


@pytest.mark.parametrize("tool", ["cmake", "pkg-config"])
def test_the_example_in_the_docs_compares_two_faces(prefix, tool, face_bundles, shared_data, tmp_path):
    (library,) = prefix.glob("lib*/libedgert.so")
    assert library.stat().st_size <= 100_000
    environment = {
        **os.environ,
        "PKG_CONFIG_PATH": f"{library.parent}/pkgconfig",
        "LD_LIBRARY_PATH": str(library.parent),
    }
    (tmp_path / "example.c").write_text(block("c"))
    if tool == "cmake":
        (tmp_path / "CMakeLists.txt").write_text(block("cmake"))
        cmake("-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror")
        cmake("--build", tmp_path)
    else:
        need_program("pkg-config")
        (line,) = re.findall(r"^cc .*", (ROOT / "docs/c-api.md").read_text(), re.MULTILINE)
        subprocess.run(line, shell=True, cwd=tmp_path, env=environment, check=True)

    def example(one, other, height="640"):
        command = [tmp_path / "example", *face_bundles, "640", height, one, other]
        result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        return result.stdout + result.stderr

    for name, photo, blur in ("b1", "b/1", 0), ("b2", "b/2", 0), ("a1", "a/1", 0), ("blurred", "b/2", 9):
        picture = ImageOps.pad(Image.open(shared_data / f"faces/photos/{photo}.jpg"), (640, 640))
        camera_frame(np.array(picture.filter(ImageFilter.GaussianBlur(blur))), "yuv420").tofile(tmp_path / name)
    assert example("b1", "b2").startswith("the same person")
    assert example("b1", "a1").startswith("different people")
    assert example("b1", "blurred") == "The face is blurred\n"
    assert "too short" in example("b1", "b2", height="642")
    subprocess.run([prefix / "bin/edgert-run", face_bundles[1]], check=True)
