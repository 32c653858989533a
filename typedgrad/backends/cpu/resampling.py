"""Interpolation, adaptive average pools and `grid_sample`."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.channelwise import CHANNELS_LAST
from typedgrad.backends.cpu.launcher import Launcher, integers, takes
from typedgrad.backends.cpu.storage import adopt
from typedgrad.backends.fused import Blend, Fused

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
_PADDINGS = ("zeros", "border", "reflection")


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

    def grid_sample(
        self, x: Array, grid: Array, mode: str, padding_mode: str, align_corners: bool
    ) -> Fused | None:
        # The kernel numbers the pixels of an item with 32 bits, and sums points in scratch memory.
        if not takes(x, grid) or math.prod(x.shape[2:]) >= 2**31 or x.shape[1] > 2**17:
            return None
        (batch, channels, *sizes), output = x.shape, grid.shape[1:-1]
        order = (0, *range(2, len(x.shape)), 1)
        x, grid = self.laid_out(x, order), self.contiguous(grid)
        numbers = integers(batch, channels, math.prod(output), len(sizes), _TAPS[mode])
        numbers += integers(_PADDINGS.index(padding_mode), align_corners, *[*sizes[::-1], 1][:3])
        y = self.empty((batch, channels, *output), x.dtype, order)
        self.run("warp", "sample", numbers, x, grid, y, None, None, dtype=x.dtype)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None, None]
            gy = self.laid_out(grads[0], order)
            gx = self.empty(x.shape, "f32", order) if needed[0] else None
            grid_grad = self.empty(grid.shape, x.dtype) if needed[1] else None
            for name, wanted in zip(("input_grad", "grid_grad"), needed, strict=True):
                if wanted:
                    self.run("warp", name, numbers, x, grid, gy, gx, grid_grad, dtype=x.dtype)
            if gx is not None and gx.dtype != x.dtype:
                gx = self.copy(gx, x.dtype)
            return [gx, grid_grad]

        return Fused((y,), backward)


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
