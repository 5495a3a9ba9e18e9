"""Reads an MXNet checkpoint: `PREFIX-symbol.json` and `PREFIX-EPOCH.params`."""

import ast
import json
import math
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgert.errors import Error

PARAMS_MAGIC = struct.pack("<Q", 0x112)
_ARRAY_V1, _ARRAY_V2, _ARRAY_V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8")


@dataclass(frozen=True)
class Node:
    operator: str  # "null" for an input or a parameter
    name: str
    attributes: dict[str, Any]
    inputs: tuple[int, ...]  # the nodes that it reads


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text) or re.sub(r"(\d)L\b", r"\1", text))
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        return text


def read_symbol(path: Path) -> tuple[list[Node], list[int]]:
    """The nodes, and the numbers of those that are outputs."""
    try:
        symbol = json.loads(path.read_bytes())
        nodes = []
        for node in symbol["nodes"]:
            texts = node.get("param", {}) | node.get("attr", {}) | node.get("attrs", {})
            attributes = {key: value for key, text in texts.items() if (value := _literal(text)) not in (None, (), [])}
            nodes.append(Node(node["op"], node["name"], attributes, tuple(entry[0] for entry in node["inputs"])))
        heads = [head[0] for head in symbol["heads"]]
        if not heads or not all(isinstance(text, str) for node in nodes for text in (node.operator, node.name)):
            raise ValueError("it lacks outputs or names")
        for count, numbers in enumerate([*(node.inputs for node in nodes), heads]):
            if not all(type(number) is int and 0 <= number < count for number in numbers):
                raise ValueError("it refers to a node that it lacks")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Error(f"{path} is damaged or is not an MXNet symbol ({error}). Copy or export it again.") from error
    return nodes, heads


def prefix_of(path: Path) -> str:
    return re.sub(r"(-symbol)?\.json$|(-\d+)?\.params$", "", path.name)


def find_files(path: Path, epoch: int | None) -> tuple[Path, Path]:
    """The symbol and the parameters, from either of them. With no epoch, the latest."""
    prefix = prefix_of(path)
    symbol = path.with_name(f"{prefix}-symbol.json") if path.suffix == ".params" else path
    if not symbol.is_file():
        raise Error(f"{path} holds only weights. Put {symbol.name} beside it.")
    if path != symbol and epoch is None:
        return symbol, path
    pattern = re.compile(rf"{re.escape(prefix)}(?:-(\d+))?\.params")
    saved = {int(match[1] or 0): file for file in path.parent.iterdir() if (match := pattern.fullmatch(file.name))}
    if not saved:
        raise Error(f"{path} holds only the graph. Put its weights beside it, named like {prefix}-0000.params.")
    if epoch is not None and epoch not in saved:
        raise Error(f"{prefix} has no epoch {epoch}. Choose --epoch from: {', '.join(map(str, sorted(saved)))}.")
    return symbol, saved[max(saved) if epoch is None else epoch]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self.data, self.position)
        self.position += struct.calcsize(f"<{layout}")
        return values

    def array(self) -> np.ndarray:
        (magic,) = self.take("I")
        if magic in (_ARRAY_V2, _ARRAY_V3) and self.take("i") != (0,):
            raise ValueError("it holds a sparse array")
        # The oldest arrays begin with their rank, where later ones have a magic number.
        shape = self.take(f"{self.take('I')[0]}q" if magic in (_ARRAY_V1, _ARRAY_V2, _ARRAY_V3) else f"{magic}I")
        if not shape and magic != _ARRAY_V3:
            return np.empty(0, np.float32)
        if min(shape, default=0) < 0:
            raise ValueError("an array has a negative size")
        _device, _number, kind = self.take("iiI")
        values = np.frombuffer(self.data, _DTYPES[kind], math.prod(shape), self.position)
        self.position += values.nbytes
        return values.reshape(shape)


def read_params(path: Path) -> dict[str, np.ndarray]:
    reader = _Reader(path.read_bytes())
    try:
        magic, _reserved, count = reader.take("8sQQ")
        if magic != PARAMS_MAGIC:
            raise ValueError("it has another format")
        arrays = [reader.array() for _ in range(count)]
        names = [reader.take(f"{reader.take('Q')[0]}s")[0].decode() for _ in range(reader.take("Q")[0])]
        return {re.sub("^(arg|aux):", "", name): array for name, array in zip(names, arrays, strict=True)}
    except (struct.error, ValueError, IndexError, OverflowError) as error:
        raise Error(f"{path} is damaged or cut short ({error}). Copy or download it again.") from error
