"""Reading a bundle's manifest without loading any of its code."""

import json
import tarfile
from typing import Any

from ..errors import Error
from .native import Path, verify


def read_manifest(path: Path) -> dict[str, Any]:
    """Verifies the whole bundle first. It may be for any CPU."""
    verify(path)
    try:
        with tarfile.open(path, "r:") as archive:
            members = {member.name.removeprefix("./"): member for member in archive if member.isfile()}
            return dict(json.load(archive.extractfile(members["manifest.json"])))  # type: ignore[arg-type]
    except (tarfile.TarError, KeyError, ValueError, TypeError) as error:
        raise Error(f"{path!s}: The bundle's manifest is damaged ({error}). Compile the bundle again.") from None
