"""The int8 loop for cores with no dot product: two 8-bit products are summed in 16 bits, and pairs of those in 32.

Weights within ±127 keep the 16-bit sums from overflowing.
"""

from .loop import Loop

PRODUCTS = 4  # in flight, which covers the multiplier's latency


class Paired(Loop):
    """A vector of the panel holds an update's first two weights for each of four channels, and then its last two."""

    @property
    def _first_weight(self) -> int:
        return self.pixels * (2 if self.wide else 1)

    @property
    def fixed_registers(self) -> int:
        return self._first_weight + self.vectors + PRODUCTS

    def instructions(self) -> list[str]:
        trips, rest = divmod(self.depth, 4)
        return self.repeat(trips, 4, self._update() * 4) + self._update() * rest

    def _update(self) -> list[str]:
        weights = range(self._first_weight, self._first_weight + self.vectors)
        if self.wide:
            load = "ld2r {{v{}.8h, v{}.8h}}, [{}], #4"
            forms = "smull v{t}.8h, v{w}.8b, v{a}.8b", "smlal2 v{t}.8h, v{w}.16b, v{b}.16b", "sadalp {s}.4s, v{t}.8h"
            lines = self.load_panel(weights)
        else:
            load = "vld2.16 {{d{}[], d{}[]}}, [{}]!"
            forms = "vmull.s8 q{t}, d{low}, d{a}", "vmlal.s8 q{t}, d{high}, d{b}", "vpadal.s16 {s}, q{t}"
            doubles = [f"d{2 * weight + half}" for weight in weights for half in range(2)]
            lines = [
                f"vld1.8 {{{', '.join(doubles[n : n + 4])}}}, [{self.panel}:128]!" for n in range(0, len(doubles), 4)
            ]
        loads = [load.format(2 * pixel, 2 * pixel + 1, self.pointer(pixel)) for pixel in range(self.pixels)]
        products = [
            {
                "a": 2 * pixel,
                "b": 2 * pixel + 1,
                "w": w,
                "low": 2 * w,
                "high": 2 * w + 1,
                "s": self.total(pixel, vector),
            }
            for pixel in range(self.pixels)
            for vector, w in enumerate(weights)
        ]
        loaded = 0
        for first in range(0, len(products), PRODUCTS):
            # Pixels are loaded one group before they are needed.
            needed = min((first + 2 * PRODUCTS - 1) // self.vectors + 1, self.pixels)
            lines, loaded = lines + loads[loaded:needed], needed
            group = list(enumerate(products[first : first + PRODUCTS], weights.stop))
            lines += [form.format(t=register, **fields) for form in forms for register, fields in group]
        return lines
