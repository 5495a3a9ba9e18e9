"""Installs a configuration as the systemd service, with copies of the files that it names.

The service cannot see home folders, so its read-only files go to /etc/edgert and its gallery to /var/lib/edgert.
"""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import edgert
from edgert.errors import Error

from .config import Config, source_kind, to_toml
from .recognisers import open_recogniser
from .sources import open_source

UNIT = Path("/etc/systemd/system/edgert.service")
SETTINGS = Path("/etc/edgert")
CONFIG = SETTINGS / "edgert.toml"
STATE = Path("/var/lib/edgert")
_USERS = Path("/etc/sysusers.d/edgert.conf")
_USER = b'u edgert - "edgert camera service"\nm edgert video\nm edgert render\n'  # the groups of cameras and GPUs
_HIDDEN = re.compile(r"/(home|root|tmp|var/tmp)/")  # by ProtectHome and PrivateTmp


def install(config: Config, root: Path) -> Iterator[str]:
    """Installs into the system at `root`, and starts the service if that is this one. Yields what it did."""
    if os.geteuid() != 0:
        raise Error(f"installing the service needs root: sudo {sys.executable} -m edgert serve --install CONFIG")
    if not shutil.which("systemctl"):
        raise Error("this system has no systemd; have its own supervisor run `edgert serve CONFIG`")
    installed, copies = _relocated(config)
    gallery = _inside(root, STATE / "faces.db")
    _check(config, gallery)
    try:
        for folder, mode in (SETTINGS, 0o750), (STATE, 0o700):
            _inside(root, folder).mkdir(mode, parents=True, exist_ok=True)
        for destination, source in copies.items():
            _write(_inside(root, destination), source.read_bytes(), 0o640)
        if config.faces:
            if not gallery.exists():
                # An empty file is an empty gallery. It must exist now, or root's first enrolment would own it.
                _write(gallery, config.faces.gallery.read_bytes() if config.faces.gallery.exists() else b"", 0o600)
            elif gallery != config.faces.gallery:
                yield f"kept the service's gallery {gallery}; {config.faces.gallery} was not copied over it"
        target, text = _inside(root, CONFIG), to_toml(installed).encode()
        if target.exists() and target.read_bytes() != text:
            _write(target.with_suffix(".toml.old"), target.read_bytes(), 0o640)
            yield f"kept the former configuration as {target}.old"
        _write(target, text, 0o640)
        _write(_inside(root, UNIT), unit_text().encode(), 0o644)
        _write(_inside(root, _USERS), _USER, 0o644)
    except OSError as error:
        raise Error(f"cannot install {error.filename}: {error.strerror}") from None
    _run("systemd-sysusers", f"--root={root}", _USERS.name)
    owners = f"Z {SETTINGS} - root edgert\nZ {STATE} - edgert edgert\n"
    _run("systemd-tmpfiles", f"--root={root}", "--create", "-", standard_input=owners)
    _run("systemctl", f"--root={root}", "enable", UNIT.name)
    yield f"installed {UNIT} and {CONFIG}"
    if root == Path("/"):
        yield "starting it, which waits for the camera's first frame; `journalctl -fu edgert` shows its log"
        _run("systemctl", "daemon-reload")
        _run("systemctl", "restart", UNIT.name)
        yield "the service is running"
    if config.faces:
        yield f"from now on, enrol with: sudo {sys.executable} -m edgert faces enroll --config {CONFIG} FOLDER"


def unit_text() -> str:
    """The unit, pointed at this Python."""
    code = {sys.prefix, sys.base_prefix, str(Path(edgert.__file__).parents[1]), str(Path(__file__).parents[1])}
    mounts = "".join(f"BindReadOnlyPaths={_quoted(path)}\n" for path in sorted(code) if _HIDDEN.match(path))
    text = Path(__file__).with_name("edgert.service").read_text()
    text = text.replace("/opt/edgert/bin/python", _quoted(sys.executable))
    return text.replace("ProtectHome=tmpfs\n", f"ProtectHome=tmpfs\n{mounts}")


def _check(config: Config, installed_gallery: Path) -> None:
    """Fails now, before anything is changed, on what would stop the service."""
    open_source(config.camera)
    with ExitStack() as resources:
        if config.faces:
            scratch = Path(resources.enter_context(tempfile.TemporaryDirectory()), "faces.db")
            scratch.touch()
            gallery = next(path for path in (installed_gallery, config.faces.gallery, scratch) if path.exists())
            config = dataclasses.replace(config, faces=dataclasses.replace(config.faces, gallery=gallery))
        open_recogniser(config, resources)


def _relocated(config: Config) -> tuple[Config, dict[Path, Path]]:
    """The configuration with its installed paths, and the source of each file to copy."""
    copies: dict[Path, Path] = {}
    sections: dict[str, Any] = {}
    for name, section in vars(config).items():
        moved: dict[str, Any] = {}
        for key, value in vars(section).items() if section else ():
            if key in ("gallery", "file"):
                moved[key] = value and STATE / ("faces.db" if key == "gallery" else "events.jsonl")
            elif isinstance(value, Path) or (key == "source" and source_kind(value) == "file"):
                moved[key] = SETTINGS / f"{key}{Path(value).suffix}"
                copies[moved[key]] = Path(value)
        sections[name] = section and dataclasses.replace(section, **moved)
    return Config(**sections), copies


def _inside(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _write(path: Path, content: bytes, mode: int) -> None:
    """Replaces the file whole, so that a running service never reads half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.chmod(file.name, mode)
    os.replace(file.name, path)


def _quoted(path: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", path).replace("%", "%%") + '"'


def _run(*command: str, standard_input: str = "") -> None:
    result = subprocess.run(command, input=standard_input, capture_output=True, text=True, check=False)
    if result.returncode:
        raise Error(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
