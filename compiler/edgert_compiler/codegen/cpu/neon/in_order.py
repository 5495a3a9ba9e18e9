"""The loop by lane for the Cortex-A53, whose issue rules are in ncnn's arm-a53-a55-dual-issue.md.

An integer instruction issues beside a multiply-add. A vector load does not, moves 64 bits a cycle, and cannot issue
four cycles after a multiply-add. So the loop runs in beats: some multiply-adds, then a cycle that loads the lower half
of one register and inserts the upper half of the one before, which came through integer registers.
"""

import functools
import heapq
from collections import deque

from .staggered import Load, Staggered

_RUN = 3  # the multiply-adds of a beat that needs no idle cycle
_LATENCY = 2  # multiply-adds between an insert and the register's first use

Window = tuple[int, int]  # in multiply-adds done: when a load may start, and when it must be whole
Beat = tuple[int, int | None]  # its multiply-adds, and the queue whose next load it starts


@functools.cache
def _fewest_cycles(products: int, queues: tuple[tuple[Window, ...], ...]) -> tuple[Beat, ...]:
    """An A* search. A state is the multiply-adds done, the loads started of each queue, and the last one's deadline."""
    loads, idle = sum(map(len, queues)), products + 1
    frontier: list[tuple[int, int, int, int, tuple[int, ...], int, tuple[Beat, ...]]]
    frontier, least = [(0, 0, 0, 0, (0,) * len(queues), idle, ())], dict[object, int]()
    while True:
        _, _, _, done, started, due, beats = heapq.heappop(frontier)
        if (done, sum(started), due) == (products, loads, idle):
            return beats
        cycles = least.get((done, started, due), 0)
        heads = {q: queue[started[q]] for q, queue in enumerate(queues) if started[q] < len(queue)}
        for stop in range(done, min(products, due, *(deadline for _, deadline in heads.values())) + 1):
            spent = cycles + (_RUN + 1 if stop - done <= _RUN else stop - done + 2)
            for choice in (None, *(q for q, (free, _) in heads.items() if free <= stop)):
                counts = tuple(count + (q == choice) for q, count in enumerate(started))
                state = stop, counts, idle if choice is None else min(heads[choice][1], products)
                if state not in least or spent < least[state]:
                    least[state], left = spent, loads - sum(counts) + (choice is not None)
                    bound = spent + max(products - stop + left, (_RUN + 1) * left)
                    heapq.heappush(frontier, (bound, -spent, len(least), *state, (*beats, (stop - done, choice))))


class InOrder(Staggered):
    def arrange(self, products: list[str], weights: list[Load], pixels: list[Load], upkeep: list[str]) -> list[str]:
        queues, waiting, chores = (deque(weights), deque(pixels)), deque(products), deque(upkeep)
        windows = tuple(tuple((load.free, max(load.needed - _LATENCY, load.free)) for load in q) for q in queues)
        lines: list[str] = []
        flying = idle = Load(0, 0, "")
        for count, choice in _fewest_cycles(len(products), windows):
            load, high = idle if choice is None else queues[choice].popleft(), deque(flying.high)
            vector_cycle = [line for line in (load.low, flying.insert) if line]
            for left in reversed(range(count)):
                beside = [(high or chores).popleft()] if high or chores else []
                # Two instructions fill a cycle, so this leaves one idle, four cycles before a vector load.
                pause = left == _RUN or (left == 0 and not vector_cycle)
                lines += [waiting.popleft(), *([*beside, "nop", "nop", "nop"][:3] if pause else beside)]
            lines, flying = [*lines, *high, *vector_cycle], load
        for _ in range(1 if upkeep else 3):  # the branch shares the last cycle, and nothing waits for the last beat
            if lines[-1] == "nop":
                lines.pop()
        return [*lines, *chores]

    def _upper_half(self, register: int, pointer: str, words: int) -> tuple[tuple[str, ...], str]:
        """The integer loads and the insert. On armv7 `register` is the double register itself."""
        if not self.wide:
            loads = tuple(f"ldr {spare}, [{pointer}], #4" for spare in self.spares[:words])
            return loads, f"vmov d{register}, {', '.join(self.spares)}"
        (spare,) = self.spares
        target = spare if words == 2 else f"${{{spare[1:]}:w}}"
        return (f"ldr {target}, [{pointer}], #8",), f"ins v{register}.d[1], {spare}"

    def _load_pixels(self, k: int, free: int, needed: int) -> list[Load]:
        loads, words = [], min(self.depth - k, 2)
        for pixel in range(0, self.pixels, 2):
            upper = self._upper_half(self._pixel_lane(pixel + 1, k)[0], self.pointer(pixel + 1), words)
            high, insert = upper if pixel + 1 < self.pixels else ((), "")
            loads.append(Load(free, needed + pixel, self._load_pixel(pixel, k), high, insert))
        return loads

    def _load_weight(self, weight: int, free: int, needed: int) -> Load:
        if self.kind == "float16":
            return super()._load_weight(weight, free, needed)
        n = self._register(weight)
        low = f"ldr d{n}, [{self.panel}], #8" if self.wide else f"vld1.32 {{d{2 * n}}}, [{self.panel}:64]!"
        return Load(free, needed, low, *self._upper_half(n if self.wide else 2 * n + 1, self.panel, 2))
