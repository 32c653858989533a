"""Ops that rearrange one Variable. Most give views, which share its storage."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, overload

from typedgrad.annotations.ranks import D1, D2, D3, D4
from typedgrad.annotations.typevars import DT, Axes
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.context import context, observed
from typedgrad.core.check import check, sizes_of, translate
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, S
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.pointwise import CONVERT, Pointwise
from typedgrad.ops.support.sources import Arange
from typedgrad.rules import shape as rules
from typedgrad.rules.spec import ANY, find_axes


class Permute(Op):
    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = axes

    def kernel(self, x: Array) -> Array:
        return x.permute(self.axes)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        back = _inverse(tuple(self.axes))
        is_needed = observed or context.recording
        return (Permute(back)(gy) if is_needed else Variable(gy.raw.permute(back)),)


@functools.cache
def _inverse(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


class Flip(Op):
    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = axes

    def kernel(self, x: Array) -> Array:
        for axis in self.axes:
            x = x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)
        return x

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (self(gy),)


@overload
def reshape(x: Variable[DT, Any, Dev], a: int, /) -> Variable[DT, D1, Dev]: ...
@overload
def reshape(x: Variable[DT, Any, Dev], a: int, b: int, /) -> Variable[DT, D2, Dev]: ...
@overload
def reshape(x: Variable[DT, Any, Dev], a: int, b: int, c: int, /) -> Variable[DT, D3, Dev]: ...
@overload
def reshape(
    x: Variable[DT, Any, Dev], a: int, b: int, c: int, d: int, /
) -> Variable[DT, D4, Dev]: ...
@overload
def reshape(x: Variable[DT, Any, Dev], *sizes: int | Sequence[int]) -> Variable[DT, Any, Dev]: ...
def reshape(x: Variable, *sizes: int | Sequence[int]) -> Variable:
    """The same elements in another shape. One size may be -1, for whatever is left."""
    return with_shape(x, sizes_of(check(rules.reshape, x, *sizes)))


@overload
def flatten(x: Variable[DT, Any, Dev], start_axis: Literal[0] = 0) -> Variable[DT, D1, Dev]: ...
@overload
def flatten(x: Variable[DT, Any, Dev], start_axis: Literal[1]) -> Variable[DT, D2, Dev]: ...
@overload
def flatten(
    x: Variable[DT, Any, Dev], start_axis: int = 0, end_axis: int = -1
) -> Variable[DT, Any, Dev]: ...
def flatten(x: Variable, start_axis: int = 0, end_axis: int = -1) -> Variable:
    """The axes from `start_axis` to `end_axis`, both included, merged into one."""
    return with_shape(x, sizes_of(check(rules.flatten, x, start_axis, end_axis)))


@overload
def squeeze(
    x: Variable[DT, tuple[int, *Axes], Dev], axis: int
) -> Variable[DT, tuple[*Axes], Dev]: ...
@overload
def squeeze(x: Variable[DT, Any, Dev], axis: int | Sequence[int]) -> Variable[DT, Any, Dev]: ...
def squeeze(x: Variable, axis: int | Sequence[int]) -> Variable:
    """`x` without an axis of size 1."""
    return with_shape(x, sizes_of(check(rules.squeeze, x, axis)))


@overload
def unsqueeze(
    x: Variable[DT, tuple[*Axes], Dev], axis: int
) -> Variable[DT, tuple[int, *Axes], Dev]: ...
@overload
def unsqueeze(x: Variable[DT, S, Dev], axis: int) -> Variable[DT, Any, Dev]: ...
def unsqueeze(x: Variable, axis: int) -> Variable:
    """`x` with a new axis of size 1."""
    return with_shape(x, sizes_of(check(rules.unsqueeze, x, axis)))


def permute(x: Variable[DT, S, Dev], *axes: int | Sequence[int]) -> Variable[DT, S, Dev]:
    """`x` with its axes in this order."""
    check(rules.permute, x, *axes)
    return Permute([axis % x.ndim for axis in rules.unpacked(axes)])(x)


def swapaxes(x: Variable[DT, S, Dev], a: int, b: int) -> Variable[DT, S, Dev]:
    """`x` with two axes exchanged."""
    check(rules.swapaxes, x, a, b)
    return swapped(x, a, b)


def moveaxis(
    x: Variable[DT, S, Dev], source: int | Sequence[int], destination: int | Sequence[int]
) -> Variable[DT, S, Dev]:
    """`x` with some axes moved to new places. The others keep their order."""
    return Permute(check(rules.moved_order, x, source, destination, name="moveaxis"))(x)


def swapped(x: Variable, a: int = -1, b: int = -2) -> Variable:
    axes = list(range(x.ndim))
    axes[a], axes[b] = axes[b], axes[a]
    return Permute(axes)(x)


def broadcast_to(x: Variable[DT, Any, Dev], shape: int | Sequence[int]) -> Variable[DT, Any, Dev]:
    """A view of `x` stretched to a shape, as in NumPy."""
    return stretch(x, sizes_of(check(rules.broadcast_to, x, shape)))


def flip(x: Variable[DT, S, Dev], axis: int | Sequence[int] | None = None) -> Variable[DT, S, Dev]:
    """`x` reversed along some axes, or all."""
    spec = check(rules.flip, x, axis)
    return Flip(find_axes(spec, translate(axis)))(x)


def tile(x: Variable[DT, Any, Dev], reps: int | Sequence[int]) -> Variable[DT, Any, Dev]:
    """`x` laid side by side `reps` times along its last axes."""
    shape = sizes_of(check(rules.tile, x, reps))
    counts = rules.unpacked([translate(reps)])
    sizes, counts = ((1,) * (len(shape) - len(own)) + own for own in (x.shape, counts))
    spread = with_shape(x, tuple(n for size in sizes for n in (1, size)))
    stretched = tuple(n for pair in zip(counts, sizes, strict=True) for n in pair)
    return _apart_from(x, with_shape(stretch(spread, stretched), shape))


def repeat(
    x: Variable[DT, Any, Dev], repeats: int, axis: int | None = None
) -> Variable[DT, Any, Dev]:
    """Each element `repeats` times in a row along an axis, or along the flattened Variable."""
    shape = sizes_of(check(rules.repeat, x, repeats, axis))
    cut = x.ndim if axis is None else axis % x.ndim + 1
    front, back = x.shape[:cut], x.shape[cut:]
    stretched = stretch(with_shape(x, (*front, 1, *back)), (*front, int(repeats), *back))
    return _apart_from(x, with_shape(stretched, shape))


def _apart_from(x: Variable, y: Variable) -> Variable:
    """`y`, copied if it happens to be a view of `x`."""
    return CONVERT.apply(y) if y.raw.storage is x.raw.storage else y


_keep = Pointwise("triangle", ANY, lambda x, kept: f.where(kept, x, 0))
_at_most = Pointwise("triangle", ANY, lambda a, b, k: a - b <= k)


def tril(x: Variable[DT, S, Dev], k: int = 0) -> Variable[DT, S, Dev]:
    """The last two axes with zeros above diagonal `k`, which counts upward from the main one."""
    check(rules.triangle, x, k, name="tril")
    row, column = _grid(x)
    return _keep.apply(x, _at_most.apply(column, row, int(k)))


def triu(x: Variable[DT, S, Dev], k: int = 0) -> Variable[DT, S, Dev]:
    """The last two axes with zeros below diagonal `k`."""
    check(rules.triangle, x, k, name="triu")
    row, column = _grid(x)
    return _keep.apply(x, _at_most.apply(row, column, -int(k)))


def _grid(x: Variable) -> tuple[Variable, Variable]:
    rows, columns = x.shape[-2:]
    return with_shape(Arange(rows, x.device)(), (rows, 1)), Arange(columns, x.device)()
