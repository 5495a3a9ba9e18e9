"""The loop by lane in which each register is reloaded while others are in use."""

from dataclasses import dataclass

from .loop import Loop

UPDATES = 4  # in one trip
_NOTICE = 12  # multiply-adds from when a weight's register is free to its next use: time enough to load it


@dataclass(frozen=True)
class Load:
    """Fills a vector register: at once, or its upper half by way of integer registers."""

    # Counted in multiply-adds: when the register is free, and the first that reads it.
    free: int
    needed: int
    low: str
    high: tuple[str, ...] = ()
    insert: str = ""

    @property
    def lines(self) -> list[str]:
        return [line for line in (self.low, *self.high, self.insert) if line]


class Staggered(Loop):
    """Pixels come two updates at a time, into two banks in turn. Weights go round a ring of registers.

    No load goes past the end of the data. These whole loads are for armv7 on a core that reorders.
    """

    @property
    def _first_weight(self) -> int:
        """The pixels' registers come first, because armv7 multiplies by a lane of the first eight only."""
        return self.pixels + self.pixels % 2 * self.wide

    @property
    def _ring(self) -> int:
        """A long loop borrows the registers that the tile leaves over, if its weights would otherwise come late."""
        room = (32 if self.wide else 16) - self.pixels * self.vectors - self._first_weight
        sizes = [size for size in range(self.vectors, room + 1) if UPDATES * self.vectors % size == 0]
        return next((size for size in sizes if self._trips < 2 or (size - 1) * self.pixels >= _NOTICE), sizes[-1])

    @property
    def _trips(self) -> int:
        """A trip loads for the two updates after it, so those are left to the end."""
        return max(self.depth - 2, 0) // UPDATES

    @property
    def fixed_registers(self) -> int:
        return self._first_weight + self._ring

    def instructions(self) -> list[str]:
        start = [*self._load_pixels(0, 0, 0), *(self._load_weight(n, 0, 0) for n in self._weights(0, self._ring - 1))]
        loop = self.counted(self._trips, self._schedule(0, UPDATES, self.upkeep(UPDATES))) if self._trips > 1 else []
        rest = self._schedule(UPDATES * self._trips if loop else 0, self.depth, [])
        return [*(line for load in start for line in load.lines), *loop, *rest]

    def arrange(self, products: list[str], weights: list[Load], pixels: list[Load], upkeep: list[str]) -> list[str]:
        """Merges the instructions of some updates. Only a loop's body has upkeep."""
        lines, loads = list(upkeep), weights + pixels
        for now, product in enumerate(products):
            lines += [*(line for load in loads if load.free == now for line in load.lines), product]
        return lines

    def _schedule(self, first: int, stop: int, upkeep: list[str]) -> list[str]:
        vectors, ahead = self.vectors, self._ring - 1
        products = [line for n in self._weights(first * vectors, stop * vectors) for line in self._products(n)]
        run = len(self._products(0))
        weights = [
            self._load_weight(n, turn * run, (turn + ahead) * run)
            for turn, n in enumerate(self._weights(first * vectors + ahead, stop * vectors + ahead))
        ]
        pixels = [
            load
            for k in range(first + 2, min(stop + 2, self.depth), 2)
            for load in self._load_pixels(k, (k - first - 2) * vectors * run, (k - first) * vectors * run)
        ]
        return self.arrange(products, weights, pixels, upkeep)

    def _weights(self, first: int, stop: int) -> range:
        """Vectors of the panel, by number."""
        return range(first, min(stop, self.depth * self.vectors))

    def _register(self, weight: int) -> int:
        return self._first_weight + weight % self._ring

    def _products(self, weight: int) -> list[str]:
        k, vector = divmod(weight, self.vectors)
        return self.multiply(vector, self._register(weight), [self._pixel_lane(p, k) for p in range(self.pixels)])

    def _pixel_lane(self, pixel: int, k: int) -> tuple[int, int]:
        """aarch64 holds two pixels in a vector register; armv7 one in a double register."""
        bank = k // 2 % 2
        if self.wide:
            return bank * (self._first_weight // 2) + pixel // 2, pixel % 2 * 2 + k % 2
        return bank * self.pixels + pixel, k % 2

    def _load_pixel(self, pixel: int, k: int) -> str:
        n, pair = self._pixel_lane(pixel, k)[0], k + 1 < self.depth
        if self.wide:
            return f"ldr {'d' if pair else 's'}{n}, [{self.pointer(pixel)}], #8"
        return f"vld1.32 {{d{n}{'' if pair else '[0]'}}}, [{self.pointer(pixel)}]!"

    def _load_pixels(self, k: int, free: int, needed: int) -> list[Load]:
        return [Load(free, needed + pixel, self._load_pixel(pixel, k)) for pixel in range(self.pixels)]

    def _load_weight(self, weight: int, free: int, needed: int) -> Load:
        n = self._register(weight)
        if self.kind != "float16":
            return Load(free, needed, f"vld1.32 {{d{2 * n}, d{2 * n + 1}}}, [{self.panel}:128]!")
        if self.wide:
            return Load(free, needed, f"ldr d{n}, [{self.panel}], #8", insert=f"fcvtl v{n}.4s, v{n}.4h")
        return Load(free, needed, f"vld1.16 {{d{2 * n}}}, [{self.panel}:64]!", insert=f"vcvt.f32.f16 q{n}, d{2 * n}")
