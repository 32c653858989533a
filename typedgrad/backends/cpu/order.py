"""Running sums, sorting, and the best few along an axis."""

import math

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.arrays import reduction_prelude
from typedgrad.backends.cpu.launcher import Launcher, integers, takes
from typedgrad.backends.cpu.storage import adopt, as_numpy
from typedgrad.context import live_step

_NAN = 0x7F800001  # The least bits that are one.


class OrderKernels(Launcher):
    def scan(self, x: Array, axis: int) -> Array:
        if not x.size:
            return super().scan(x, axis)
        return self._along("scan", x, axis, self.empty(x.shape, x.dtype))

    def top(self, x: Array, axis: int, descending: bool, count: int) -> Array:
        if not x.size or not 0 < count <= max(x.shape[axis] // 32, 16):
            return super().top(x, axis, descending, count)
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        y = self.empty(shape, "i64", sorted(range(len(shape)), key=axis.__eq__))
        return self._along("top", x, axis, y, count, descending)

    def _along(
        self, name: str, x: Array, axis: int, y: Array, count: int = 0, descending: bool = False
    ) -> Array:
        sizes = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        kernel = self.library.kernel("order", name, reduction_prelude("sum", x.dtype))
        self.launch(kernel, integers(*sizes, count, descending), self.contiguous(x), y)
        return y

    @live_step
    def sort(self, x: Array, axis: int, descending: bool) -> Array:
        """Pack each value with its position into one integer, since NumPy sorts those fastest."""
        if not takes(x) or x.shape[axis] >> 32:
            return super().sort(x, axis, descending)
        values = as_numpy(x).astype(np.float32, copy=False)
        magnitudes = np.minimum(values.view(np.int32) & 0x7FFFFFFF, _NAN)
        keys = np.where((values < 0) ^ descending, -magnitudes, magnitudes).astype(np.int64) << 32
        keys |= np.arange(x.shape[axis]).reshape(-1, *[1] * (values.ndim - 1 - axis))
        keys.sort(axis)
        return adopt(keys & 0xFFFFFFFF)
