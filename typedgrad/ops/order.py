"""Ops that depend on the order along an axis: positions of extremes, running totals and sorting."""

from typing import Any, Literal, overload

from typedgrad.annotations.typevars import DT, i64
from typedgrad.backends.array import Array
from typedgrad.context import composite
from typedgrad.core.check import check, sizes_of
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.arithmetic import multiply
from typedgrad.ops.conversion import converted
from typedgrad.ops.indexing import gather, narrow
from typedgrad.ops.joining import Concat
from typedgrad.ops.shape import Flip
from typedgrad.ops.support import signatures
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.signatures import typed_as
from typedgrad.rules import reductions as rules
from typedgrad.rules.dtypes import computed_as


def positions_in(array: Array, size: int) -> Variable:
    """Marks positions as lying on an axis of `size`, so that indexing with them needs no check."""
    array.storage.bounds = (0, size - 1)
    return Variable(array)


class Positions(Op):
    """Those of the `count` first elements along an axis, or of all, in an order. No gradient.

    "max" and "min" give the first extreme, or the first NaN. Otherwise NaN is the largest.
    """

    def __init__(
        self,
        order: Literal["max", "min", "ascending", "descending"],
        axis: int,
        count: int | None = 1,
    ) -> None:
        self.order, self.axis, self.count = order, axis, count

    def kernel(self, x: Array) -> Array:
        if self.order == "max" or self.order == "min":
            return x.backend.arg_reduce(self.order, x, self.axis)
        if self.count is None:
            return x.backend.sort(x, self.axis, self.order == "descending")
        return x.backend.top(x, self.axis, self.order == "descending", self.count)


def _along(x: Variable, axis: int | None) -> tuple[Variable, int]:
    return (with_shape(x, (x.size,)), 0) if axis is None else (x, int(axis) % x.ndim)


def _position_of(
    kind: Literal["max", "min"], x: Variable, axis: int | None, keepdims: bool
) -> Variable:
    shape = sizes_of(check(rules.extreme_position, x, axis, keepdims, name=f"arg{kind}"))
    x, axis = _along(x.detach(), axis)
    return with_shape(positions_in(Positions(kind, axis)(x).raw, x.shape[axis]), shape)


@typed_as(signatures.position_reduction)
def argmax(x: Variable, axis: int | None = None, *, keepdims: bool = False) -> Variable:
    """The position of the first maximum along an axis, or in the flattened Variable."""
    return _position_of("max", x, axis, keepdims)


@typed_as(signatures.position_reduction)
def argmin(x: Variable, axis: int | None = None, *, keepdims: bool = False) -> Variable:
    """The position of the first minimum along an axis, or in the flattened Variable."""
    return _position_of("min", x, axis, keepdims)


class Scan(Op):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def kernel(self, x: Array) -> Array:
        return x.backend.scan(x, self.axis)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (Flip([self.axis])(self(Flip([self.axis])(gy))),)


@overload
def cumsum(x: Variable[F, S, Dev], axis: int) -> Variable[F, S, Dev]: ...
@overload
def cumsum(x: Variable[F, Any, Dev], axis: None = None) -> Variable[F, Any, Dev]: ...
@overload
def cumsum(x: Variable[Any, Any, Dev], axis: int | None = None) -> Variable[i64, Any, Dev]: ...
def cumsum(x: Variable, axis: int | None = None) -> Variable:
    """The running sum along an axis, or the flattened Variable. Integers and bools give i64."""
    dtype = check(rules.cumsum, x, axis).dtype
    assert dtype is not None
    x, axis = _along(converted(x, dtype), axis)
    return Scan(axis)(x)


@typed_as(cumsum)
@composite
def cumprod(x: Variable, axis: int | None = None) -> Variable:
    """The running product along an axis, or the flattened Variable. Integers and bools give i64."""
    dtype = check(rules.cumsum, x, axis, name="cumprod").dtype
    assert dtype is not None
    y, axis = _along(converted(x, computed_as(dtype)), axis)
    size = y.shape[axis]
    # Each round doubles the run that an element has taken in. Nothing is divided, so the gradient
    # is right at zeros too.
    for run in (1 << n for n in range(max(size - 1, 1).bit_length())):
        done = min(run, size)
        later, earlier = (narrow(y, axis, start, size - done) for start in (done, 0))
        y = Concat(axis)(narrow(y, axis, 0, done), multiply(later, earlier))
    return converted(y, dtype)


def _sorting(x: Variable, axis: int, descending: bool) -> Variable:
    order = Positions("descending" if descending else "ascending", int(axis) % x.ndim, None)(x)
    return positions_in(order.raw, x.shape[axis])


def argsort(
    x: Variable[Any, S, Dev], axis: int = -1, *, descending: bool = False
) -> Variable[i64, S, Dev]:
    """The positions that sort an axis. Ties keep their order, and NaN counts as the largest."""
    check(rules.argsort, x, axis)
    return _sorting(x, axis, descending)


def sort(
    x: Variable[DT, S, Dev], axis: int = -1, *, descending: bool = False
) -> Variable[DT, S, Dev]:
    """The values, sorted along an axis."""
    check(rules.sort, x, axis)
    return gather(x, _sorting(x, axis, descending), axis)


def topk(
    x: Variable[DT, S, Dev], k: int, axis: int = -1, largest: bool = True
) -> tuple[Variable[DT, S, Dev], Variable[i64, S, Dev]]:
    """The `k` largest or smallest values along an axis, best first, and their positions."""
    check(rules.topk, x, k, axis)
    found = Positions("descending" if largest else "ascending", int(axis) % x.ndim, int(k))(x)
    best = positions_in(found.raw, x.shape[axis])
    return gather(x, best, axis), best
