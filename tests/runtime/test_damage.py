"""Files that are not whole bundles. These tests also run on the Pythons that boards have."""

import gzip
import os
import tarfile

import numpy as np
import pytest

import edgert
from edgert.binding.native import host_target, verify
from runtime import toys


def refusal(path):
    with pytest.raises(edgert.Error) as caught:
        edgert.load(path, check=False)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


def test_a_missing_file(tmp_path):
    assert "No such file or directory. Check the path" in refusal(tmp_path / "absent.tar")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(b"\x08\x07\x12\x07pytorch" * 1000), "no tar file"),
        (lambda path: path.write_text("<html>404</html>"), "no tar file"),
        (lambda path: path.write_bytes(tarfile.TarInfo("notes.txt").tobuf() + bytes(1024)), "no index"),
        (os.mkdir, "folder"),
        (os.mkfifo, "no regular file"),
    ],
)
def test_a_file_that_is_no_bundle(tmp_path, make, cause):
    make(tmp_path / "other")
    message = refusal(tmp_path / "other")
    assert "not an edgert bundle" in message and cause in message and "edgert compile" in message


def test_a_compressed_bundle(blur_bundle, tmp_path):
    (tmp_path / "bundle.tar.gz").write_bytes(gzip.compress(blur_bundle.read_bytes()))
    assert "gunzip" in refusal(tmp_path / "bundle.tar.gz")


def test_a_file_past_the_size_limit_is_not_read(blur_bundle, tmp_path):
    (tmp_path / "huge.tar").write_bytes(blur_bundle.read_bytes())
    os.truncate(tmp_path / "huge.tar", (4 << 30) + 1)
    assert "4 GiB" in refusal(tmp_path / "huge.tar")


def test_every_truncation_is_named(blur_bundle, tmp_path):
    path = tmp_path / "short.tar"
    path.write_bytes(blur_bundle.read_bytes())
    for size in range(path.stat().st_size - 1, len("manifest.json"), -1):
        os.truncate(path, size)
        assert "truncated. Copy it again" in refusal(path)


def test_a_change_to_any_byte_is_noticed(tmp_path):
    """The other targets' members count too, and so do the tar file's own headers and padding."""
    path = toys.write_blur(tmp_path / "bundle.tar", targets=("host", "rpi3-32"))
    original = path.read_bytes()
    masks = np.random.default_rng(0).integers(1, 256, len(original))
    with path.open("r+b", buffering=0) as file:
        for offset, (byte, mask) in enumerate(zip(original, masks)):
            changed = bytes([byte ^ mask])
            if offset % 512 in (154, 155) and changed in b" \0":  # either may end a tar header's checksum
                continue
            os.pwrite(file.fileno(), changed, offset)
            message = refusal(path)
            assert "damaged" in message or "format version" in message, (offset, message)
            os.pwrite(file.fileno(), bytes([byte]), offset)
    verify(path)


def test_a_bundle_for_another_cpu_names_the_right_target(tmp_path):
    message = refusal(toys.write_blur(tmp_path / "pi.tar", targets=("rpi3-32", "rpi4-32")))
    assert "rpi3-32 needs the architecture armv7l; rpi4-32 needs" in message
    assert f"--target {host_target()}" in message
