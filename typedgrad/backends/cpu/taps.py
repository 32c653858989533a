"""Which taps of a window meet which positions, along one axis."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.windows import Window

_Integers: TypeAlias = NDArray[np.int64]


class Taps(NamedTuple):
    """A target gathers from a source: the output from the input, or the reverse."""

    # For each position: how many taps meet it, where in the source the first does, and which it is.
    table: _Integers
    kernel: int
    tap_step: int  # From one tap that is met to the next: in the kernel,
    reach: int  # and in the source.
    step: int  # From one position to the next that may meet the same taps: in the target,
    source_step: int  # and in the source.

    def runs(self) -> _Integers:
        """The positions that meet the same taps, as conv.c's `Run`s."""
        positions = np.argsort(np.arange(len(self.table)) % self.step, kind="stable")
        count, source, tap = self.table[positions].T
        changes = (np.diff(positions) != self.step) | (np.diff(count) != 0) | (np.diff(tap) != 0)
        starts = np.flatnonzero(np.append(True, changes))
        lengths = np.diff(starts, append=len(positions))
        return np.stack([positions[starts], lengths, source[starts], count[starts], tap[starts]], 1)


def taps_of(window: Window, adjoint: bool) -> list[Taps]:
    """Down and across. The `adjoint` has the window's input as its target."""
    along = _of_inputs if adjoint else _of_outputs
    return [along(*axis) for axis in zip(*window[:6], strict=True)]


def _of_outputs(
    size: int, output: int, kernel: int, stride: int, padding: int, dilation: int
) -> Taps:
    start = np.arange(output) * stride - padding
    first = np.maximum(-(start // dilation), 0)
    last = np.minimum((size - 1 - start) // dilation, kernel - 1)
    table = _table(last - first + 1, start + first * dilation, first)
    return Taps(table, kernel, 1, dilation, 1, stride)


def _of_inputs(
    size: int, output: int, kernel: int, stride: int, padding: int, dilation: int
) -> Taps:
    """A tap meets the place `tap * dilation + o * stride`, for each output `o`."""
    place, common = np.arange(size) + padding, math.gcd(stride, dilation)
    tap_step, reach = stride // common, dilation // common
    lowest = np.maximum(-(((output - 1) * stride - place) // dilation), 0)
    residue = place // common * pow(reach, -1, tap_step)  # Of the taps that fit the stride.
    first = lowest + (residue - lowest) % tap_step
    last = np.minimum(place // dilation, kernel - 1)
    count = np.where(place % common, 0, (last - first) // tap_step + 1)
    table = _table(count, (place - first * dilation) // stride, first)
    return Taps(table, kernel, tap_step, -reach, stride, 1)


def _table(count: _Integers, source: _Integers, tap: _Integers) -> _Integers:
    return np.stack([count, source, tap], 1) * (count > 0)[:, None]
