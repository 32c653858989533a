"""Borders that mirror or repeat the edges of an array. Each op is the gradient of the other."""

from collections.abc import Iterator, Sequence

from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable


class _Borders(Op):
    """`widths` has a pair for each axis. `mode` is "reflect" or "edge"."""

    name = "pad"

    def __init__(self, widths: Sequence[tuple[int, int]], mode: str) -> None:
        self.widths, self.mode = widths, mode

    def parts(self, whole: Array) -> tuple[Array, list[tuple[int, Array, Array]]]:
        """The middle of a padded array, and each border with its axis and its source.

        The borders of an axis take in the corners that they share with later axes.
        """
        borders = []
        for axis, (before, after) in enumerate(self.widths):
            borders += [(axis, *pair) for pair in self._ends(whole, axis, before, after)]
            whole = whole.narrow(axis, before, whole.shape[axis] - before - after)
        return whole, borders

    def _ends(self, x: Array, axis: int, before: int, after: int) -> Iterator[tuple[Array, Array]]:
        last = x.shape[axis] - after - 1
        for start, count, edge in ((0, before, before), (last + 1, after, last)):
            if count and self.mode == "reflect":
                yield x.narrow(axis, start, count), x.narrow(axis, 2 * edge - start, count, -1)
            elif count:
                yield x.narrow(axis, start, count), x.narrow(axis, edge, 1)


class AddBorders(_Borders):
    def kernel(self, x: Array) -> Array:
        layout, backend = x.layout, x.backend
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, self.widths, strict=True))
        whole = backend.empty(shape, layout.dtype, layout.axis_order() if layout.dense else ())
        middle, borders = self.parts(whole)
        backend.initialise(middle, x)
        for _, border, source in reversed(borders):
            backend.initialise(border, source)
        whole.storage.bounds = x.storage.bounds
        return whole

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (FoldBorders(self.widths, self.mode)(gy),)


class FoldBorders(_Borders):
    def kernel(self, gy: Array) -> Array:
        backend = gy.backend
        middle, borders = self.parts(backend.copy(gy))
        with backend.filling(middle):
            for axis, border, source in borders:
                if border.shape != source.shape:
                    border = backend.reduce("sum", border, (axis,))
                backend.elementwise(f.ADD, (source, border), gy.dtype, (source,))
        return middle

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (AddBorders(self.widths, self.mode)(gy),)
