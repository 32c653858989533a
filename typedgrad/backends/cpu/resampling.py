"""Interpolation and adaptive average pools."""

import functools
from collections.abc import Sequence

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.channelwise import CHANNELS_LAST
from typedgrad.backends.cpu.launcher import Launcher, integers, takes
from typedgrad.backends.cpu.storage import adopt
from typedgrad.backends.fused import Blend, Fused


class ResamplingKernels(Launcher):
    def resample(self, x: Array, down: Blend, across: Blend) -> Fused | None:
        if not takes(x):
            return None
        batch, channels, height, width = x.shape

        def run(source: Array, adjoint: bool) -> Array:
            size = (height, width) if adjoint else (len(down.positions), len(across.positions))
            y = self.empty((batch, channels, *size), x.dtype, CHANNELS_LAST)
            tables = (*_table(down, size[0], adjoint), *_table(across, size[1], adjoint))
            numbers, source = integers(*source.shape, *size), self.laid_out(source, CHANNELS_LAST)
            self.run("resample", "resample", numbers, *tables, source, y, dtype=x.dtype)
            return y

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            return [grads[0] and run(grads[0], True)]

        return Fused((run(x, False),), backward)


@functools.lru_cache(maxsize=512)
def _table(blend: Blend, size: int, adjoint: bool) -> tuple[Array, Array]:
    """The two arrays of resample.c's `Table`, for a target of this size."""
    present = blend.positions >= 0
    new, old = np.nonzero(present)[0], blend.positions[present].astype(np.int64)
    targets, sources = (old, new) if adjoint else (new, old)
    order = np.argsort(targets, kind="stable")
    weights = blend.weights[present].astype(np.float64).view(np.int64)
    starts = np.searchsorted(targets[order], np.arange(size + 1)).astype(np.int64)
    return adopt(starts), adopt(np.stack([sources, weights], 1)[order])
