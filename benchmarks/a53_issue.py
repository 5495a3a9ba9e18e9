"""Counts a loop's cycles by the Cortex-A53's issue rules, as ncnn's arm-a53-a55-dual-issue.md gives them.

It is a model of issue alone: every load hits L1, and no result is late. The notes are for aarch64, and are taken to
hold for the same core in 32 bits.

- Up to two instructions issue in a cycle, in order, and at most one of them reads memory.
- A multiply-add is the first of its cycle, and only an integer instruction joins it.
- A vector load takes a cycle for each 64 bits. An insert or an integer instruction joins its last.
- No vector load issues four cycles after a multiply-add. Inserts are held to that too.
"""

import re
from collections.abc import Sequence

_TRIPS = 8
_MULTIPLY_ADD = re.compile(r"fmla|v(mla|fma)\.f32")
_INSERT = re.compile(r"(ins|mov)\s+v\d+\.d\[1\]|vmov\s+d\d+, [rl]")
_MEMORY = re.compile(r"ldr|v?ld|prfm|pld")
_INTEGER = re.compile(r"ldr(\.w)?\s+[xwrl]|prfm|pld|nop|add|sub|b")
_PAIRS = {"multiply-add": {"integer"}, "load": {"insert", "integer"}, "insert": {"load", "integer"}}


def _load_cycles(line: str) -> int:
    registers = re.findall(r"\b([sdq])\d+\b(?!\.)|\bv\d+\.(\w+)", line)
    return sum(2 if {*register} & {"q", "4s", "8h", "16b", "2d"} else 1 for register in registers)


def _kind(line: str) -> str:
    for kind, form in {"multiply-add": _MULTIPLY_ADD, "insert": _INSERT, "integer": _INTEGER, "load": _MEMORY}.items():
        if form.match(line):
            return kind
    raise ValueError(f"The rules do not cover {line!r}.")


def cycles(loop: Sequence[str]) -> float:
    """For one trip, once the loop is under way."""
    now, blocked, ends = 0, set[int](), []
    alone: tuple[str, bool] | None = None  # what has issued in this cycle, if another may join it
    for _ in range(2 * _TRIPS):
        for line in loop:
            kind, reads = _kind(line), bool(_MEMORY.match(line))
            joins = alone and kind in _PAIRS.get(alone[0], {"integer", "load", "insert"}) and not (reads and alone[1])
            start, now = now, now - 1 if joins else now
            for _ in range(_load_cycles(line) if kind == "load" else 1):
                now += 1
                while kind in ("load", "insert") and now in blocked:
                    now += 1
            if kind == "multiply-add":
                blocked.add(now + 4)
            alone = (kind, reads) if now > start else None
        ends.append(now)
    return (ends[-1] - ends[_TRIPS - 1]) / _TRIPS
