"""Triangular solves, which NumPy lacks, and Cholesky factors, which it computes at a third of the
speed. They are for f32 and f64."""

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.launcher import Launcher, ceil_div, integers

_BLOCK = 48  # As in triangular.c.
_MOST_ROWS = 21_000  # Of a panel of f64 that fits a thread's scratch memory.


class TriangularKernels(Launcher):
    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array:
        size = a.shape[1]
        if size > _MOST_ROWS:
            return super().solve_triangular(a, b, upper, unit)
        if b.shape[2] > _BLOCK:  # Each panel reads all of `a`, which is quickest along its rows.
            a = self.contiguous(a)
        x = result = self.empty(b.shape, b.dtype)
        if upper:  # Back to front, it is a lower triangle.
            a, b, x = (one.narrow(1, size - 1, size, -1) for one in (a, b, x))
            a = a.narrow(2, size - 1, size, -1)
        numbers = integers(*b.shape, unit, *a.strides, *b.strides, *x.strides)
        self._launch_triangular("solve_lower", numbers, a, b, x)
        return result

    def cholesky(self, a: Array) -> Array:
        batch, size, _ = a.shape
        room = _BLOCK * _BLOCK * sum(range(ceil_div(size, _BLOCK)))
        factor, panels = self.empty(a.shape, a.dtype), self.empty((batch * room + 1,), a.dtype)
        numbers = integers(batch, size, room, *a.strides)
        self._launch_triangular("cholesky", numbers, a, factor, panels)
        return factor

    def _launch_triangular(self, name: str, numbers: bytes, *arrays: Array) -> None:
        kernel = self.library.kernel("triangular", name, f"#define Float {arrays[0].dtype}\n")
        self.launch(kernel, numbers, *arrays)
