"""Interleaved timing. A machine's speed drifts, so only calls made moments apart can be compared."""

import statistics
import time
from collections.abc import Callable, Mapping

_BURST_SECONDS = 0.03


def _wait_until_idle() -> None:
    """Lets the last runtime's threads stop spinning."""
    for _ in range(200):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


def burst(call: Callable[[], object]) -> float:
    """The median seconds of calls in a row, after one that warms the caches and wakes the threads."""
    _wait_until_idle()
    start = time.perf_counter()
    call()
    if (first := time.perf_counter() - start) > 10 * _BURST_SECONDS:
        return first
    times: list[float] = []
    while sum(times) < _BURST_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def interleave[Key](calls: Mapping[Key, Callable[[], object]], rounds: int) -> dict[Key, list[float]]:
    """Each call's seconds in each round. The order turns from round to round."""
    names = list(calls)
    times: dict[Key, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(burst(calls[name]))
    return times


def fastest[Key](calls: Mapping[Key, Callable[[], object]], rounds: int) -> Key:
    """The one with the quickest round. A lone call is not timed."""
    times = interleave(calls, rounds if len(calls) > 1 else 0)
    return min(times, key=lambda key: min(times[key], default=0))


def median_ratio(numerators: list[float], denominators: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))
