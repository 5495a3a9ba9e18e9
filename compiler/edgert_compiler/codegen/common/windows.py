"""What part of its source a convolution or a pool reads: which taps, and which groups of channels."""

import numpy as np

from ...graph.nodes import Array, Axis, Conv
from . import tir
from .tir import Expr


def taps_inside(axis: Axis, start: Expr, outputs: int, inputs: int) -> tuple[Expr, Expr]:
    """The range of the taps that are not padding, for a window whose first tap is at `start`."""
    first, last = 0, axis.size
    if axis.before > 0:
        first = tir.divide(tir.maximum(axis.dilation - 1 - start, 0), axis.dilation)[0]
    if axis.position(outputs - 1, axis.size - 1) >= inputs:
        last = tir.minimum(tir.divide(tir.maximum(inputs + axis.dilation - 1 - start, 0), axis.dilation)[0], last)
    return first, last


class GroupedPanels:
    """A panel of up to `width` output channels reads all the groups that they belong to, with zeros for the others'."""

    def __init__(self, conv: Conv, width: int) -> None:
        self._conv, self._inputs, self._outputs = conv, conv.weights.shape[3], len(conv.weights) // conv.groups
        starts = np.arange(0, len(conv.weights), width)
        ends = np.minimum(starts + width, len(conv.weights)) - 1
        self._groups = int((ends // self._outputs - starts // self._outputs).max()) + 1
        self.depth = self._groups * self._inputs  # the input channels that every panel reads

    def first_input(self, first_output: Expr) -> Expr:
        spare = self._conv.groups - self._groups
        return tir.minimum(tir.divide(first_output, self._outputs)[0], spare) * self._inputs if spare else 0

    def panel(self, first_output: int, width: int) -> Array:
        """Taps x depth x width."""
        weights = self._conv.weights[first_output : first_output + width]
        weights = weights.reshape(len(weights), -1, self._inputs).transpose(1, 2, 0)
        groups = (first_output + np.arange(weights.shape[2])) // self._outputs
        panel = np.zeros((len(weights), self.depth, width), weights.dtype)
        for group in np.unique(groups):
            offset = group * self._inputs - self.first_input(first_output)
            own = slice(*np.searchsorted(groups, [group, group + 1]))
            panel[:, offset : offset + self._inputs, own] = weights[..., own]
        return panel
