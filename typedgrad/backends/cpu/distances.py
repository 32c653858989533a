"""Euclidean distances between two sets of points."""

from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.cpu.launcher import Launcher, ceil_div, integers
from typedgrad.backends.distances import ROOT, with_gradients
from typedgrad.backends.fused import Fused

_PADDED_TO = 16  # The most lanes of a vector.
_WEIGHT = f.Formula("cdist_grad", lambda y, gy: f.where(f.equal(y, 0), 0, gy / y))


class DistanceKernels(Launcher):
    def distances(self, a: Array, b: Array, p: float) -> Fused | None:
        if p != 2:
            return None
        squares = self._sums("squares", a, b.swapaxes(1, 2), None)
        (y,) = self.elementwise(ROOT, (squares,), a.dtype)
        return with_gradients(a, b, y, self._distance_gradient)

    def _distance_gradient(self, a: Array, b: Array, y: Array, gy: Array) -> Array:
        (weights,) = self.elementwise(_WEIGHT, (y, gy), a.dtype)
        swapped = (x.swapaxes(1, 2) for x in (b, a, weights))
        return self.contiguous(self._sums("pulls", *swapped).swapaxes(1, 2))

    def _sums(self, name: str, own: Array, across: Array, weights: Array | None) -> Array:
        """A kernel of distances.c, which names its arrays as these."""
        (batch, rows, depth), columns = own.shape, across.shape[2]
        width = ceil_div(columns, _PADDED_TO) * _PADDED_TO

        def padded(x: Array) -> Array:
            wide = self.full((*x.shape[:2], width), 0, x.dtype)
            self.initialise(wide.narrow(2, 0, columns), x)
            return wide

        y = self.empty((batch, rows, width), own.dtype)
        kernel = self.library.kernel("distances", name, f"#define T {own.dtype}\n")
        arrays = self.contiguous(own), padded(across), weights and padded(weights), y
        self.launch(kernel, integers(batch, rows, depth, width), *arrays)
        return y.narrow(2, 0, columns)
