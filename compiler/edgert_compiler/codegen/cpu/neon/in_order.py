"""The loop by lane for cores that issue in order: each register is reloaded while others are in use."""

import itertools
from collections import deque
from dataclasses import dataclass, replace

from .loop import Loop

_LATENCY = 3  # multiply-adds between a load and its insert, and between that and its first use


@dataclass(frozen=True)
class _Load:
    """Fills a register in parts that an in-order core can issue beside arithmetic."""

    low: str
    high: str = ""
    insert: str = ""
    # Counted in multiply-adds: when it should start, and the first that reads it.
    start: int = 0
    needed: int = 0


class InOrder(Loop):
    """Pixels come two updates at a time, into two banks in turn. No load goes past the end of the data."""

    @property
    def _first_weight(self) -> int:
        """The pixels' registers come first, because armv7 multiplies by a lane of the first eight only."""
        return self.pixels + self.pixels % 2 * self.wide

    @property
    def fixed_registers(self) -> int:
        return self._first_weight + self.vectors

    def instructions(self) -> list[str]:
        start = [*self._load_pixels(0), *(self._load_weight(vector) for vector in range(self.vectors - 1))]
        lines = [line for load in start for line in (load.low, load.high, load.insert) if line]
        trips = max(self.depth - 2, 0) // 4
        return lines + self.repeat(trips, 4, self._schedule(0, 4)) + self._schedule(4 * trips, self.depth)

    def _timetable(self, first: int, stop: int) -> list[_Load]:
        """A weight is loaded as soon as its register is free, and the pixels are spread between the weights."""
        loads, run = [], len(self._products(first, 0))
        update = run * self.vectors
        for k, now in zip(range(first, stop), itertools.count(0, update), strict=False):
            for vector in range(self.vectors if k + 1 < self.depth else 1):
                free, load = now + vector * run, self._load_weight((vector - 1) % self.vectors)
                loads.append(replace(load, start=free, needed=free + update - run))
            for number, load in enumerate(self._load_pixels(k + 2) if k % 2 == 0 and k + 2 < self.depth else ()):
                turn, gap = divmod(number, 2 * self.vectors)
                delay = gap * run + min(_LATENCY * (turn + 1), run - 1)
                loads.append(replace(load, start=now + delay, needed=now + 2 * update))
        return sorted(loads, key=lambda load: load.start)

    def _schedule(self, first: int, stop: int) -> list[str]:
        """A Cortex-A53 pairs an integer load with a multiply-add, and a 64-bit load with the last one's insert."""
        lines: list[str] = []
        queue, idle = deque(self._timetable(first, stop)), _Load("", needed=2**31)
        flying, issued = idle, -_LATENCY

        def issue(load: _Load, now: int) -> None:
            nonlocal flying, issued
            lines.extend([flying.high if issued == now else "", load.low, flying.insert])
            flying, issued = load, now

        products = [line for k in range(first, stop) for v in range(self.vectors) for line in self._products(k, v)]
        for now, product in enumerate(products):
            if queue and queue[0].start <= now and (flying is idle or now - issued >= _LATENCY):
                issue(queue.popleft(), now)
            while any(load.start <= now and load.needed <= now + _LATENCY for load in queue):
                issue(queue.popleft(), now)
            if flying.needed <= now + _LATENCY * (now - issued >= _LATENCY):
                issue(idle, now)
            lines += [product, flying.high if issued == now else ""]
        for load in (*queue, idle):
            issue(load, len(products))
        return [line for line in lines if line]

    def _products(self, k: int, vector: int) -> list[str]:
        return self.multiply(vector, self._first_weight + vector, [self._pixel_lane(p, k) for p in range(self.pixels)])

    def _pixel_lane(self, pixel: int, k: int) -> tuple[int, int]:
        """aarch64 holds two pixels in a vector register; armv7 one in a double register."""
        bank = k // 2 % 2
        if self.wide:
            return bank * (self._first_weight // 2) + pixel // 2, pixel % 2 * 2 + k % 2
        return bank * self.pixels + pixel, k % 2

    def _load_pixels(self, k: int) -> list[_Load]:
        pair, loads = k + 1 < self.depth, []
        for pixel in range(0, self.pixels, 2 if self.wide else 1):
            n, pointer = self._pixel_lane(pixel, k)[0], self.pointer(pixel)
            if not self.wide:
                loads.append(_Load(f"vld1.32 {{d{n}{'' if pair else '[0]'}}}, [{pointer}]!"))
                continue
            low = f"ldr {'d' if pair else 's'}{n}, [{pointer}], #8"
            spare = self.spare if pair else f"${{{self.spare[1:]}:w}}"
            high = (f"ldr {spare}, [{self.pointer(pixel + 1)}], #8", f"ins v{n}.d[1], {self.spare}")
            loads.append(_Load(low, *(high if pixel + 1 < self.pixels else ())))
        return loads

    def _load_weight(self, vector: int) -> _Load:
        n = self._first_weight + vector
        if self.kind == "float16" and self.wide:
            return _Load(f"ldr d{n}, [{self.panel}], #8", insert=f"fcvtl v{n}.4s, v{n}.4h")
        if self.kind == "float16":
            return _Load(f"vld1.16 {{d{2 * n}}}, [{self.panel}:64]!", insert=f"vcvt.f32.f16 q{n}, d{2 * n}")
        if not self.wide:
            return _Load(f"vld1.32 {{d{2 * n}, d{2 * n + 1}}}, [{self.panel}:128]!")
        high = f"ldr {self.spare}, [{self.panel}, #-8]"
        return _Load(f"ldr d{n}, [{self.panel}], #16", high, f"ins v{n}.d[1], {self.spare}")
