"""What the inner loops share: their operands, their repetition, and the LLVM function around them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ...common.tir import CACHE_LINE

_SUM = "<4 x float>"  # integer sums travel as the same bits
# For aarch64 and for armv7, by the type of the operands.
_BY_LANE = {
    True: {
        "float32": ["fmla {}.4s, v{w}.4s, v{p}.s[{lane}]"],
        "int8": ["sdot {}.4s, v{w}.16b, v{p}.4b[{lane}]"],
        "int16": ["smlal {}.4s, v{w}.4h, v{p}.h[{even}]", "smlal2 {}.4s, v{w}.8h, v{p}.h[{odd}]"],
    },
    False: {
        "float32": ["vmla.f32 {}, q{w}, d{p}[{lane}]"],
        "int16": ["vmlal.s16 {}, d{low}, d{p}[{even}]", "vmlal.s16 {}, d{high}, d{p}[{odd}]"],
    },
}


@dataclass
class Loop(ABC):
    """`void name(sums, panel, prefetch, one pointer for each pixel)`.

    LLVM allocates the sums and the pointers. The loop has the first `fixed_registers` vector registers to itself.
    """

    wide: bool  # aarch64
    rows: list[int]  # of the register tile, one for each pixel that takes part
    vectors: int
    depth: int  # updates
    pace: float  # bytes to prefetch in each update
    kind: str  # of the weights

    def __post_init__(self) -> None:
        self.pixels = len(self.rows)
        # Operands: the sums, then the pixels' pointers, the panel, the prefetch address, a counter and 64 spare bits.
        first = self.pixels * (self.vectors + 1)
        operands = (f"${first + number}" for number in range(4 if self.wide else 5))
        self.panel, self._ahead, self._counter, *self.spares = operands

    @property
    @abstractmethod
    def fixed_registers(self) -> int: ...

    @abstractmethod
    def instructions(self) -> list[str]: ...

    def total(self, pixel: int, vector: int) -> str:
        operand = pixel * self.vectors + vector
        return f"${operand}" if self.wide else f"${{{operand}:q}}"

    def pointer(self, pixel: int) -> str:
        return f"${self.pixels * self.vectors + pixel}"

    def multiply(self, vector: int, weight: int, lanes: list[tuple[int, int]]) -> list[str]:
        """Adds a register of weights times each pixel's 32-bit lane, given as register and lane, to the sums."""
        halves = {"w": weight, "low": 2 * weight, "high": 2 * weight + 1}
        return [
            form.format(self.total(pixel, vector), p=register, lane=lane, even=2 * lane, odd=2 * lane + 1, **halves)
            for form in _BY_LANE[self.wide]["float32" if self.kind == "float16" else self.kind]
            for pixel, (register, lane) in enumerate(lanes)
        ]

    def load_panel(self, registers: Iterable[int], arrangement: str = "16b") -> list[str]:
        """aarch64 fills up to four neighbouring registers in one instruction."""
        names, size = [f"v{register}.{arrangement}" for register in registers], 8 if arrangement == "4h" else 16
        groups = (names[first : first + 4] for first in range(0, len(names), 4))
        return [f"ld1 {{{', '.join(group)}}}, [{self.panel}], #{size * len(group)}" for group in groups]

    def repeat(self, trips: int, updates: int, body: list[str]) -> list[str]:
        return body * trips if trips < 2 else self.counted(trips, self.upkeep(updates) + body)

    def upkeep(self, updates: int) -> list[str]:
        """What each trip must do, anywhere in its body but in this order: prefetch, and count down."""
        advance = 4 * round(updates * self.pace / 4)
        fetch, advance = ("prfm pldl2keep,", advance) if self.wide else ("pld", min(advance, 1020))
        prefetch = [f"{fetch} [{self._ahead}, #{offset}]" for offset in range(0, advance, CACHE_LINE)]
        prefetch += [f"add {self._ahead}, {self._ahead}, #{advance}"] * bool(advance)
        return [*prefetch, f"subs {self._counter}, {self._counter}, #1"]

    def counted(self, trips: int, body: list[str]) -> list[str]:
        if self.wide:
            count = [f"movz {self._counter}, #{trips & 0xFFFF}", f"movk {self._counter}, #{trips >> 16}, lsl #16"]
        else:
            count = [f"movw {self._counter}, #{trips & 0xFFFF}", f"movt {self._counter}, #{trips >> 16}"]
        return [*count[: 1 + (trips > 0xFFFF)], "1:", *body, "bne 1b"]

    @cached_property
    def _assembly(self) -> str:
        return "\\0A".join(self.instructions())

    @property
    def name(self) -> str:
        return "product_" + hashlib.sha256(f"{self.rows}{self._assembly}".encode()).hexdigest()[:16]

    def definition(self) -> str:
        slots = [row * self.vectors + vector for row in self.rows for vector in range(self.vectors)]
        sums, pointers = len(slots), [f"%pixel{pixel}" for pixel in range(self.pixels)] + ["%panel", "%ahead"]
        integers = ["i64" if self.wide else "i32"] * (1 + len(self.spares))
        results = "{" + ", ".join([_SUM] * sums + ["ptr"] * len(pointers) + integers) + "}"
        clobbers = [f"~{{{'v' if self.wide else 'q'}{number}}}" for number in range(self.fixed_registers)]
        tied = [str(operand) for operand in range(sums + len(pointers))]
        constraints = ["=&w"] * sums + ["=&r"] * len(pointers + integers) + tied + clobbers + ["~{cc}", "~{memory}"]
        inputs = [f"{_SUM} %old{n}" for n in range(sums)] + [f"ptr {pointer}" for pointer in pointers]
        parameters = ", ".join(f"ptr {name}" for name in ["%sums", *pointers[-2:], *pointers[:-2]])
        lines = [f"define void @{self.name}({parameters}) alwaysinline {{"]
        for n, slot in enumerate(slots):
            lines += [f"%at{n} = getelementptr {_SUM}, ptr %sums, i32 {slot}", f"%old{n} = load {_SUM}, ptr %at{n}"]
        lines.append(f'%all = call {results} asm "{self._assembly}", "{",".join(constraints)}"({", ".join(inputs)})')
        for n in range(sums):
            lines += [f"%new{n} = extractvalue {results} %all, {n}", f"store {_SUM} %new{n}, ptr %at{n}"]
        return "\n".join([*lines, "ret void", "}"])
