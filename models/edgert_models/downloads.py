"""Fetches the named models' files. A file is known by its hash, wherever it comes from."""

import hashlib
import http.client
import os
import shutil
import tempfile
import urllib.request
from pathlib import Path
from typing import NamedTuple

from edgert.errors import Error

_TIMEOUT_SECONDS = 30


class Download(NamedTuple):
    url: str  # hf://OWNER/REPOSITORY/FILE for the Hugging Face Hub
    name: str  # in the cache
    size: int
    sha256: str

    def matches(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        return hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgert" / "models"


def fetch(download: Download, folder: Path | None = None) -> Path:
    """The file from `folder`, where it may have any name, or else from the cache, which a download fills."""
    if folder is not None:
        if found := next((path for path in (folder, *folder.rglob("*")) if download.matches(path)), None):
            return found
        raise Error(f"{folder} holds no whole copy of {download.url} (SHA-256 {download.sha256}). Put one there.")
    cached = cache_folder() / download.name
    if not download.matches(cached):
        remedy = "Try again, or fetch it elsewhere and name its folder with --weights."
        try:
            cached.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
                arrived = _receive(download, Path(scratch))
                if not download.matches(arrived):
                    raise Error(f"What {download.url} sent is not the file with SHA-256 {download.sha256}. {remedy}")
                arrived.replace(cached)
        except (OSError, http.client.HTTPException) as error:
            raise Error(f"Cannot download {download.url} to {cached.parent}: {error}. {remedy}") from error
    return cached


def _receive(download: Download, scratch: Path) -> Path:
    from tqdm import tqdm

    path = scratch / download.name
    if download.url.startswith("hf://"):
        from huggingface_hub import hf_hub_download

        owner, repository, name = download.url.removeprefix("hf://").split("/", 2)
        try:
            return Path(shutil.copyfile(hf_hub_download(f"{owner}/{repository}", name), path))
        except Exception as error:  # its errors come from several HTTP libraries
            raise OSError(str(error).rstrip(".")) from error
    bar = tqdm(desc=download.name, total=download.size, unit="B", unit_scale=True, disable=None, leave=False)
    with urllib.request.urlopen(download.url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file, bar:
        while file.tell() <= download.size and (chunk := response.read(1 << 16)):
            bar.update(file.write(chunk))
    return path
