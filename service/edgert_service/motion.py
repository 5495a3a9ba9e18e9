"""Decides which frames are worth analysing."""

import numpy as np

_CELLS = 40  # along the picture's longer side
_SAMPLES = 4  # along a cell's side; their sum averages out sensor noise
_LEVELS = 10  # of 255, by which a cell must change


class MotionGate:
    """Lets frames through while the picture changes, and for `settling` frames afterwards."""

    def __init__(self, share: float, settling: int) -> None:
        self._share = share
        self._settling = self._remaining = settling
        self._reference = np.empty((0, 0), np.int32)

    def wake(self) -> None:
        self._remaining = self._settling

    def admits(self, brightness: np.ndarray) -> bool:
        cells = _cells(brightness)
        # The reference is the last frame that moved, not the previous one, so that slow movement adds up.
        if cells.shape != self._reference.shape or (
            np.count_nonzero(np.abs(cells - self._reference) > _LEVELS * _SAMPLES**2) >= self._share * cells.size
        ):
            self._reference = cells
            self.wake()
        if not self._remaining:
            return False
        self._remaining -= 1
        return True


def _cells(brightness: np.ndarray) -> np.ndarray:
    step = max(max(brightness.shape) // (_CELLS * _SAMPLES), 1)
    samples = brightness[::step, ::step]
    rows, columns = samples.shape[0] // _SAMPLES, samples.shape[1] // _SAMPLES
    bands = samples[: rows * _SAMPLES, : columns * _SAMPLES].reshape(rows, _SAMPLES, -1).sum(axis=1, dtype=np.int32)
    return bands.reshape(rows, columns, _SAMPLES).sum(axis=2)
