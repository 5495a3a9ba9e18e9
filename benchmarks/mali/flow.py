"""How often a work item passes each block of a kernel, by following the integer arithmetic of Mesa's NIR.

A branch that depends on the data is counted with both of its sides.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MOST_ITEMS = 4096  # a larger launch is sampled
_INSTRUCTION = re.compile(r"(?:(\d+)(?:x(\d+))? +(%\d+) = )?(@?\w+)(.*)")
_OPERAND = re.compile(r"(%\d+)(?: \(0x[^)]*\))?(?:\.([xyzw]+))?")


def _unsigned(value: Any) -> Any:
    return value & 0xFFFFFFFF


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("mov", "i2i32", "i2i64", "u2u32", "b2b32"), np.positive),
    **{f"vec{width}": lambda *parts: np.concatenate(np.broadcast_arrays(*parts)) for width in (2, 3, 4)},
    "iadd": np.add, "isub": np.subtract, "imul": np.multiply, "imin": np.minimum, "imax": np.maximum, "iabs": np.abs,
    "iand": np.bitwise_and, "ior": np.bitwise_or, "ixor": np.bitwise_xor, "inot": np.invert, "b2i32": np.negative,
    "ishl": np.left_shift, "ishr": np.right_shift, "b32csel": np.where, "b32fcsel_mdg": np.where, "u2u64": _unsigned,
    "ushr": lambda a, b: _unsigned(a) >> b,
    "umul_high": lambda a, b: (_unsigned(a).astype("u8") * _unsigned(b).astype("u8") >> 32).astype("i8"),
    "imul_high": lambda a, b: a * b >> 32,
    "uadd_sat": lambda a, b: np.minimum(_unsigned(a) + _unsigned(b), 0xFFFFFFFF),
    "umin": lambda a, b: np.minimum(_unsigned(a), _unsigned(b)),
    "ieq32": lambda a, b: np.where(a == b, -1, 0),
    "ine32": lambda a, b: np.where(a != b, -1, 0),
    "ilt32": lambda a, b: np.where(a < b, -1, 0),
    "ige32": lambda a, b: np.where(a >= b, -1, 0),
    "ult32": lambda a, b: np.where(a.astype("u8") < b.astype("u8"), -1, 0),
    "uge32": lambda a, b: np.where(a.astype("u8") >= b.astype("u8"), -1, 0),
}  # fmt: skip
_DATA = ("@load_global", "@load_shared", "@load_scratch", "@load_ubo", "undefined")


@dataclass
class _Statement:
    """An instruction, or a `block`, `if`, `loop`, `break` or `continue`."""

    operation: str
    result: str = ""
    operands: Sequence[tuple[str, str]] = ()  # names and swizzles
    bits: int = 32
    width: int = 1
    text: str = ""
    bodies: list[list[_Statement]] = field(default_factory=list)


def _parse(lines: Iterator[str]) -> list[_Statement]:
    body = []
    for line in lines:
        if line.startswith("}"):
            break
        if line.startswith(("if ", "loop ")):
            bodies = [_parse(lines) for _ in range(2 if line.startswith("if ") else 1)]
            body.append(_Statement(line.split()[0], operands=_OPERAND.findall(line), bodies=bodies))
        elif match := _INSTRUCTION.match(line):
            bits, width, result, operation, text = match.groups()
            operands = _OPERAND.findall(text)
            if operation == "@store_reg":
                result = operands.pop()[0]
            body.append(_Statement(operation, result or "", operands, int(bits or 64), int(width or 1), text))
    return body


def _flattened(body: list[_Statement]) -> Iterator[_Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from _flattened(inner)


def _closure(names: set[str], edges: Sequence[tuple[str, str]]) -> set[str]:
    while more := {end for start, end in edges if start in names} - names:
        names = names | more
    return names


class _Walk:
    """A value has a row for each component and a column for each work item."""

    def __init__(self, body: list[_Statement], ids: dict[str, Any]) -> None:
        statements = list(_flattened(body))
        uses = [(name, each.result) for each in statements for name, _ in each.operands if each.result]
        self._data = _closure({each.result for each in statements if each.operation in _DATA}, uses)
        conditions = {each.operands[0][0] for each in statements if each.operation == "if"} - self._data
        self._needed = _closure(conditions, [(result, name) for name, result in uses])
        self._ids, self._values, self._loops = ids, dict[str, Any](), list[Any]()
        self.passes = Counter[int]()

    def run(self, body: list[_Statement], active: Any) -> Any:
        """Returns the work items that reach the end."""
        for statement in body:
            if not active.any():
                break
            match statement.operation:
                case "block":
                    self.passes[int(statement.text.partition(":")[0].strip(" b"))] += int(active.sum())
                case "if" if statement.operands[0][0] in self._data:
                    active = self.run(statement.bodies[0], active) & self.run(statement.bodies[1], active)
                case "if":
                    taken = self._read(*statement.operands[0])[0] != 0
                    active = self.run(statement.bodies[0], active & taken) | self.run(
                        statement.bodies[1], active & ~taken
                    )
                case "loop":
                    self._loops.append(np.zeros_like(active))
                    while (inside := active & ~self._loops[-1]).any():
                        self.run(statement.bodies[0], inside)
                    self._loops.pop()
                case "break" | "continue":
                    self._loops[-1] |= active & (statement.operation == "break")
                    return np.zeros_like(active)
                case _ if statement.result in self._needed:
                    self._values[statement.result] = self._evaluate(statement, active)
        return active

    def _read(self, name: str, swizzle: str) -> Any:
        return self._values[name][["xyzw".index(letter) for letter in swizzle] or slice(None)]

    def _evaluate(self, statement: _Statement, active: Any) -> Any:
        operands = [self._read(*operand) for operand in statement.operands]
        match statement.operation:
            case "load_const":
                numbers = [int(number, 16) for number in re.findall(r"0x\w+", statement.text)[: statement.width]]
                value = np.array(numbers, "u8").astype("i8")[:, None]
            case "@decl_reg":
                return np.zeros((int(re.findall(r"num_components=(\d+)", statement.text)[0]), 1), "i8")
            case "@load_reg":
                return operands[0]
            case "@store_reg":
                old, mask = self._values[statement.result], re.findall(r"wrmask=(\w+)", statement.text)[0]
                written = np.array([letter in mask for letter in "xyzw"[: len(old)]])[:, None]
                return np.where(written & active, operands[0], old)
            case operation if operation in self._ids:
                return self._ids[operation]
            case operation:
                value = _OPERATIONS[operation](*operands)
        return value << 64 - statement.bits >> 64 - statement.bits


def passes(nir: str, size: Sequence[int], group: Sequence[int]) -> list[float]:
    """For each block of machine code, how often all of a launch passes it, in whole groups."""
    padded = [-(-length // side) * side for length, side in zip(size, group, strict=True)]
    items = math.prod(padded)
    sample = np.random.default_rng(0).choice(items, min(items, _MOST_ITEMS), replace=False)
    places, sides = np.array(np.unravel_index(sample, padded)), np.array(group)[:, None]
    body = _parse(line.strip() for line in nir.splitlines()[1:])
    ids = {"global_invocation": places, "workgroup": places // sides, "local_invocation": places % sides}
    walk = _Walk(body, {f"@load_{name}_id": value for name, value in ids.items()})
    walk.run(body, np.ones(len(sample), bool))
    blocks = [-1]
    for statement in _flattened(body):
        if statement.operation == "block":
            blocks.append(blocks[-1] + 1)
        elif statement.operation == "@barrier":  # the machine code starts a block after it, and one for it if it waits
            blocks += blocks[-1:] * (1 if "execution_scope=NONE" in statement.text else 2)
    return [walk.passes[block] * items / len(sample) for block in blocks[1:-1]]  # the last only marks the end
