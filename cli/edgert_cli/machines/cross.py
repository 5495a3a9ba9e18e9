"""Builds `edgert-run` for another machine, with no system cross toolchain."""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from edgert.binding import native
from edgert.errors import Error

_SOURCES = Path(native.FOLDER, "c_sources")
_FLAGS = ("-std=c11", "-O2", "-s", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-Wl,-z,max-page-size=65536")


def zig_target(architecture: str) -> list[str]:
    """The flags that make `zig cc` build for it."""
    rows = map(str.split, (_SOURCES / "zig-targets.txt").read_text().splitlines())
    return next(flags for name, *flags in rows if name == architecture)


def build_runner(architecture: str, main: Path | None = None) -> Path:
    """The path of an `edgert-run` for "aarch64", "armv7l" or "x86_64". It is kept in the user's cache.

    `main` is another C program to link with the runtime in its place.
    """
    folders = [_SOURCES / "runtime/include", _SOURCES / "runtime/src", _SOURCES / "native"]
    program = [main] if main else sorted((_SOURCES / "runtime/tools").glob("*.[ch]"))
    files = [*program, *(file for folder in folders for file in sorted(folder.glob("*.[ch]")))]
    flags = [*zig_target(architecture), *_FLAGS]
    if architecture == "aarch64":  # no `adrp`, for which a Cortex-A53 needs a fix that Zig's linking does not offer
        flags.append("-mcmodel=tiny")
    digest = hashlib.sha256(b"".join([" ".join(flags).encode(), *map(Path.read_bytes, files)])).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgert")
    name = main.stem if main else "edgert-run"
    runner = cache / f"{name}-{architecture}-{digest}"
    if not runner.exists():
        import ziglang

        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as workspace:
            draft = Path(workspace, name)
            includes = [f"-I{folder}" for folder in folders]
            sources = [str(file) for file in files if file.suffix == ".c"]
            command = [sys.executable, "-m", ziglang.__name__, "cc", *flags, *includes, *sources, "-o", str(draft)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                raise Error(f"edgert-run could not be built for {architecture}:\n{result.stderr}")
            draft.replace(runner)
    return runner
