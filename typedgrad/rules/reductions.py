"""Rules of reductions, running sums and sorting."""

from collections.abc import Sequence
from typing import TypeAlias

from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.sizes import Size, less, product
from typedgrad.rules.spec import (
    BITS,
    FLOAT,
    Spec,
    find_axes,
    find_axis,
    need_dtype,
    need_whole,
    possible_dtypes,
)

Axes: TypeAlias = int | Sequence[int] | None


def reduced(x: Spec, axis: Axes, keepdims: bool) -> Spec:
    axes = find_axes(x, axis)
    if keepdims:
        return x.with_shape([1 if i in axes else size for i, size in enumerate(x.shape)])
    return x.with_shape([size for i, size in enumerate(x.shape) if i not in axes])


def _total_dtype(x: Spec) -> str | None:
    """Integers and bools add up in i64, so that a count does not overflow."""
    possible = possible_dtypes(x.dtype)
    return x.dtype if possible <= FLOAT.dtypes else "i64" if possible <= BITS.dtypes else None


@rule_for("sum", "prod")
def total(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    return reduced(x, axis, keepdims).with_dtype(_total_dtype(x))


@rule_for("mean", "var", "std", "logsumexp", "norm")
def statistic(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    need_dtype(x, FLOAT)
    return reduced(x, axis, keepdims)


@rule_for("max", "min")
def extreme(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    if isinstance(axis, Spec):
        raise OptionError("reduces one Variable; to compare two, use tg.maximum or tg.minimum")
    for found in find_axes(x, axis):
        if x.shape[found] == 0:
            raise ShapeError(f"needs at least one element, but axis {found} of {x} is empty")
    return reduced(x, axis, keepdims)


@rule_for("argmax", "argmin")
def extreme_position(x: Spec, axis: int | None = None, keepdims: bool = False) -> Spec:
    return extreme(x, None if axis is None else find_axis(x, axis), keepdims).with_dtype("i64")


@rule_for("any", "all")
def truth(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    return reduced(x, axis, keepdims).with_dtype("bool_")


@rule_for("cumsum", "cumprod")
def cumsum(x: Spec, axis: int | None = None) -> Spec:
    if axis is None:
        return Spec(_total_dtype(x), (product(x.shape),), x.device)
    find_axis(x, axis)
    return x.with_dtype(_total_dtype(x))


@rule
def normalize(x: Spec, axis: Axes = 1) -> Spec:
    statistic(x, axis)
    return x


@rule
def sort(x: Spec, axis: int = -1) -> Spec:
    find_axis(x, axis)
    return x


@rule
def argsort(x: Spec, axis: int = -1) -> Spec:
    return sort(x, axis).with_dtype("i64")


@rule
def topk(x: Spec, k: Size, axis: int = -1) -> tuple[Spec, Spec]:
    axis = find_axis(x, axis)
    need_whole("k", k)
    if less(x.shape[axis], k):
        raise ShapeError(f"got k={k}, but axis {axis} of {x} has only {x.shape[axis]}")
    values = x.with_size(axis, k)
    return values, values.with_dtype("i64")
