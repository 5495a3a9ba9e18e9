"""Loops for aarch64 cores that reorder, in the fewest instructions. A register holds several updates of one pixel."""

from ....quantise.summation import HALF_RUN
from ....sizes import ceil_div
from .loop import Loop

_LOADS = {16: "q", 8: "d", 4: "s", 2: "h"}  # by bytes


def _load_pixels(loop: Loop, size: int) -> list[str]:
    return [f"ldr {_LOADS[size]}{pixel}, [{loop.pointer(pixel)}], #{size}" for pixel in range(loop.pixels)]


def _blocks(updates: int, most: int) -> list[int]:
    """Cuts updates into the powers of two that one load can fetch."""
    return [most] * (updates // most) + [size for size in (4, 2, 1) if updates % most & size]


class ByLane(Loop):
    """Each update takes a 32-bit lane: one float, two shorts, or four bytes for `sdot`."""

    @property
    def fixed_registers(self) -> int:
        return self.pixels + self.vectors

    def instructions(self) -> list[str]:
        trips, rest = divmod(self.depth, 16)
        return self.repeat(trips, 16, self._updates(16)) + self._updates(rest)

    def _updates(self, updates: int) -> list[str]:
        lines, weights = [], range(self.pixels, self.fixed_registers)
        for block in _blocks(updates, 4):
            lines += _load_pixels(self, 4 * block)
            for lane in range(block):
                if self.kind == "float16":
                    lines += self.load_panel(weights, "4h") + [f"fcvtl v{n}.4s, v{n}.4h" for n in weights]
                else:
                    lines += self.load_panel(weights)
                for vector, weight in enumerate(weights):
                    lines += self.multiply(vector, weight, [(pixel, lane) for pixel in range(self.pixels)])
        return lines


class HalfByLane(Loop):
    """Multiplies eight halves at a time, for the Cortex-A76."""

    @property
    def _pairs(self) -> int:
        return ceil_div(self.vectors, 2)

    @property
    def fixed_registers(self) -> int:
        return self.pixels + self._pairs * (1 + self.pixels)

    def instructions(self) -> list[str]:
        trips, rest = divmod(self.depth, HALF_RUN)
        return self.repeat(trips, HALF_RUN, self._run(HALF_RUN)) + (self._run(rest) if rest else [])

    def _partial(self, pixel: int, pair: int) -> int:
        return self.pixels + self._pairs * (1 + pixel) + pair

    def _run(self, updates: int) -> list[str]:
        lines, whole, operation = [], self.vectors // 2, "fmul"
        for block in _blocks(updates, 8):
            lines += _load_pixels(self, 2 * block)
            for lane in range(block):
                lines += self.load_panel(range(self.pixels, self.pixels + whole))
                lines += self.load_panel(range(self.pixels + whole, self.pixels + self._pairs), "4h")
                for pair in range(self._pairs):
                    for pixel in range(self.pixels):
                        partial, weight = self._partial(pixel, pair), self.pixels + pair
                        lines.append(f"{operation} v{partial}.8h, v{weight}.8h, v{pixel}.h[{lane}]")
                operation = "fmla"
        for vector in range(self.vectors):  # the pixels' registers are free by now
            widen = "fcvtl2 v{}.4s, v{}.8h" if vector % 2 else "fcvtl v{}.4s, v{}.4h"
            lines += [widen.format(pixel, self._partial(pixel, vector // 2)) for pixel in range(self.pixels)]
            totals = [self.total(pixel, vector) for pixel in range(self.pixels)]
            lines += [f"fadd {total}.4s, {total}.4s, v{pixel}.4s" for pixel, total in enumerate(totals)]
        return lines
