"""libedgert, and the conversions that every call into it needs."""

import os
from collections.abc import Callable
from typing import Any

from .. import _ffi
from ..errors import Error

Path = str | bytes | os.PathLike[str]

FOLDER = os.path.dirname(_ffi.__file__)  # also holds edgert-run and the C sources
ffi = _ffi.ffi
lib = ffi.dlopen(os.path.join(FOLDER, "libedgert.so"))

_ERROR = ffi.typeof("edgert_error *")


def text(pointer: Any) -> str:
    return str(ffi.string(pointer), "utf-8", "replace")


def call(function: Callable[..., int], *arguments: Any) -> None:
    """Calls a function whose last parameter is an `edgert_error`, without the GIL."""
    error = ffi.new(_ERROR)
    if function(*arguments, error):
        raise Error(text(error.message))


def encode_path(path: Path) -> bytes:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise Error(f"A bundle is given by its path, not as {type(path).__name__}.")
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error("A bundle is given by its path, and this holds a zero byte. Save the bundle to a file first.")
    return encoded


def verify(path: Path) -> None:
    """Raises unless the bundle is whole. Runs none of its code."""
    call(lib.edgert_verify, encode_path(path))


def host_target() -> str | None:
    """The `--target` to compile for this process."""
    target = lib.edgert_host_target()
    return text(target) if target else None
