"""Compares counted outputs as sets of rows, because near ties fall differently in each engine.

runtime/src/matching.c holds a board to the same rule.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..bounded.builder import Counted

type RowSet = dict[int, int]  # the outputs that share a count, and the axis of each one's rows
type Gaps = Callable[[int, np.ndarray, np.ndarray], np.ndarray]  # in one output, as shares of its scale

_MOST_ROWS = 1000  # that are looked for
_KEY_SIZE = 64  # values of each output's row, by which a match is found


def row_sets(counted: Sequence[Counted]) -> list[RowSet]:
    sets: dict[int, RowSet] = {}
    for output, axis, place in {each.output: each for each in reversed(counted)}.values():
        sets.setdefault(place, {})[output] = axis
    return list(sets.values())


def strays_allowed(rows: int) -> int:
    """Rows that may lack a match, as when a score is next to a threshold."""
    return (rows + 4) // 8


def _rows(array: np.ndarray, axis: int) -> np.ndarray:
    if not array.size:  # whose rank can differ between engines
        return np.zeros((0, 0))
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)


def set_gaps(
    rows: RowSet, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], gaps: Gaps
) -> dict[int, float]:
    """For each output, the largest gap between an expected row and its nearest, leaving out the strays."""
    ours, theirs = ({n: _rows(np.asarray(side[n]), axis) for n, axis in rows.items()} for side in (actual, expected))
    found, wanted = (max(map(len, side.values())) for side in (ours, theirs))
    if not found and not wanted:
        return dict.fromkeys(rows, 0.0)
    if abs(found - wanted) > strays_allowed(wanted) or any(ours[n].shape[1] != theirs[n].shape[1] for n in rows):
        return dict.fromkeys(rows, math.inf)
    present, matches = [n for n in rows if theirs[n].size], []
    for row in range(0, wanted, wanted // _MOST_ROWS + 1):
        keys = [gaps(n, ours[n][:, :_KEY_SIZE], theirs[n][row, :_KEY_SIZE]).max(1) for n in present]
        distances = np.roll(np.max(keys, axis=0), -row)  # of equal ones, that in its own place
        nearest = (row + int(distances.argmin())) % found
        matches.append({n: float(gaps(n, ours[n][nearest], theirs[n][row]).max()) for n in present})
    matches.sort(key=lambda match: max(match.values()))
    kept = matches[: len(matches) - strays_allowed(len(matches))]
    return {n: max(match.get(n, 0.0) for match in kept) for n in rows}
