"""Which taps of a window meet which positions, along one axis."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.windows import Window


class Taps(NamedTuple):
    """A target gathers from a source: the output from the input, or the reverse."""

    # For each position: how many taps meet it, where in the source the first does, and which it is.
    table: NDArray[np.int64]
    kernel: int
    tap_step: int  # From one tap that is met to the next: in the kernel,
    reach: int  # and in the source.
    step: int  # From one position to the next that may meet the same taps: in the target,
    source_step: int  # and in the source.

    def runs(self) -> NDArray[np.int64]:
        """The positions that meet the same taps, as conv.c's `Run`s."""
        runs = []
        for phase in range(min(self.step, len(self.table))):
            rows = self.table[phase :: self.step]
            changes = np.flatnonzero(np.diff(rows[:, ::2], axis=0).any(axis=1)) + 1
            for start, stop in itertools.pairwise([0, *changes, len(rows)]):
                count, source, tap = rows[start]
                runs.append((phase + start * self.step, stop - start, source, count, tap))
        return np.array(runs, np.int64)


def taps_of(window: Window, adjoint: bool) -> list[Taps]:
    """Down and across. The `adjoint` has the window's input as its target."""
    axes = []
    for size, output, kernel, stride, padding, dilation in zip(*window[:6], strict=True):
        table = np.zeros((size if adjoint else output, 3), np.int64)
        outputs = np.arange(output)
        for tap in reversed(range(kernel)):  # The first tap is written last.
            inputs = outputs * stride - padding + tap * dilation
            inside = (inputs >= 0) & (inputs < size)
            targets, sources = (inputs, outputs) if adjoint else (outputs, inputs)
            met = targets[inside]
            table[met, 0] += 1
            table[met, 1], table[met, 2] = sources[inside], tap
        common = math.gcd(stride, dilation)
        if adjoint:
            axes.append(Taps(table, kernel, stride // common, -dilation // common, stride, 1))
        else:
            axes.append(Taps(table, kernel, 1, dilation, 1, stride))
    return axes
