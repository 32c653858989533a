"""Ops that find, count and rank values.

Where the values decide a size, a device waits for it, a dry run takes an upper bound, and `tg.jit`
refuses the call.
"""

import math
from typing import Any, Literal, TypeAlias, overload

from typedgrad.annotations.ranks import D0, D1
from typedgrad.annotations.typevars import DT, Bits, i64
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.formula import Term
from typedgrad.context import composite, context, effect, real_work, will_replay
from typedgrad.core.check import check, sizes_of, translate
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, I, S
from typedgrad.ops import reductions
from typedgrad.ops.arithmetic import subtract
from typedgrad.ops.conversion import converted, narrowed, widened
from typedgrad.ops.indexing import Nonzero, ScatterAdd, gather, narrow, need_in_range, take
from typedgrad.ops.joining import Concat
from typedgrad.ops.order import Scan, argsort, positions_in
from typedgrad.ops.shape import Permute, moveaxis
from typedgrad.ops.support import signatures
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.pointwise import Pointwise, plain
from typedgrad.ops.support.signatures import AxisOrAxes, typed_as
from typedgrad.ops.support.sources import Arange, Fill
from typedgrad.rules import searching as rules
from typedgrad.rules.errors import IndexRangeError
from typedgrad.rules.spec import ANY, FLOAT, find_axes

_Positions: TypeAlias = Variable[i64, D1, Dev]


def _filled(like: Variable, shape: tuple[int, ...], value: float, dtype: str = "i64") -> Variable:
    return Fill(shape, value, dtype, like.device)()


_flatnonzero = Nonzero()
_coordinate = Pointwise("nonzero", ANY, lambda position, inner, size: position // inner % size)


def nonzero(x: Variable[Any, Any, Dev]) -> tuple[Variable[i64, D1, Dev], ...]:
    """For each axis, the positions of the elements that are not zero. `x[nonzero(x)]` has those."""
    check(rules.nonzero, x)
    flat = _flatnonzero(converted(x.detach(), "bool_"))
    if x.ndim == 1:
        return (positions_in(flat.raw, x.size),)
    return tuple(
        positions_in(_coordinate.apply(flat, math.prod(x.shape[axis + 1 :]), size).raw, size)
        for axis, size in enumerate(x.shape)
    )


_differ = Pointwise("unique", ANY, lambda a, b: f.not_equal(a, b) & (f.equal(a, a) | f.equal(b, b)))


@overload
def unique(x: Variable[DT, Any, Dev]) -> Variable[DT, D1, Dev]: ...
@overload
def unique(x: Variable[DT, Any, Dev], *, axis: int | None) -> Variable[DT, Any, Dev]: ...
@overload
def unique(
    x: Variable[DT, Any, Dev], *, return_index: Literal[True], axis: int | None = None
) -> tuple[Variable[DT, Any, Dev], _Positions[Dev]]: ...
@overload
def unique(
    x: Variable[DT, Any, Dev], *, return_inverse: Literal[True], axis: int | None = None
) -> tuple[Variable[DT, Any, Dev], Variable[i64, Any, Dev]]: ...
@overload
def unique(
    x: Variable[DT, Any, Dev], *, return_counts: Literal[True], axis: int | None = None
) -> tuple[Variable[DT, Any, Dev], _Positions[Dev]]: ...
@overload
def unique(
    x: Variable[DT, Any, Dev],
    *,
    return_index: Literal[True],
    return_inverse: Literal[True],
    axis: int | None = None,
) -> tuple[Variable[DT, Any, Dev], _Positions[Dev], Variable[i64, Any, Dev]]: ...
@overload
def unique(
    x: Variable[DT, Any, Dev],
    *,
    return_index: Literal[True],
    return_counts: Literal[True],
    axis: int | None = None,
) -> tuple[Variable[DT, Any, Dev], _Positions[Dev], _Positions[Dev]]: ...
@overload
def unique(
    x: Variable[DT, Any, Dev],
    *,
    return_inverse: Literal[True],
    return_counts: Literal[True],
    axis: int | None = None,
) -> tuple[Variable[DT, Any, Dev], Variable[i64, Any, Dev], _Positions[Dev]]: ...
@overload
def unique(
    x: Variable[DT, Any, Dev],
    *,
    return_index: Literal[True],
    return_inverse: Literal[True],
    return_counts: Literal[True],
    axis: int | None = None,
) -> tuple[Variable[DT, Any, Dev], _Positions[Dev], Variable[i64, Any, Dev], _Positions[Dev]]: ...
@overload
def unique(
    x: Variable[DT, Any, Dev],
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Variable[DT, Any, Dev] | tuple[Variable[Any, Any, Dev], ...]: ...
def unique(
    x: Variable,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Variable | tuple[Variable, ...]:
    """The distinct values in ascending order, or the distinct slices along an axis. NaNs are one.

    On request it also gives, in this order: where each first occurs, which of them each element of
    `x` is, and how often each occurs. A value's gradient goes to its first occurrence.
    """
    check(rules.unique, x, return_index, return_inverse, return_counts, axis)
    items = with_shape(x, (x.size,)) if axis is None else moveaxis(x, axis, 0)
    count = items.shape[0]
    order, is_first = _sorted_rows(with_shape(items.detach(), (count, math.prod(items.shape[1:]))))
    starts = _flatnonzero(is_first)
    if axis is None and (bounds := x.raw.storage.bounds):
        # This tightens the size that a dry run guesses. Scripts count their classes in this way.
        starts = narrow(starts, 0, 0, min(len(starts), bounds[1] - bounds[0] + 1))
    firsts = positions_in(take(order, starts, 0).raw, count)
    results = [take(items, firsts, 0) if axis is None else take(x, firsts, axis)]
    if return_index:
        results.append(firsts)
    if return_inverse:
        groups = subtract(Scan(0)(converted(is_first, "i64")), 1)
        inverse = positions_in(
            ScatterAdd(0)(_filled(x, (count,), 0), order, groups).raw, len(starts)
        )
        results.append(with_shape(inverse, x.shape) if axis is None else inverse)
    if return_counts:
        edges = Concat(0)(starts, _filled(x, (1,), count))
        results.append(subtract(narrow(edges, 0, 1, len(starts)), starts))
    return results[0] if len(results) == 1 else tuple(results)


def _sorted_rows(rows: Variable) -> tuple[Variable, Variable]:
    """The order of a matrix's rows, and in that order whether each differs from the one before."""
    count, width = rows.shape
    order = Arange(count, rows.device)()
    for column in reversed(range(width)):  # Ties keep their order, so the last sort weighs most.
        keys = take(with_shape(narrow(rows, 1, column, 1), (count,)), order, 0)
        order = take(order, argsort(keys), 0)
    rows, pairs = take(rows, order, 0), max(count - 1, 0)
    later, earlier = (narrow(rows, 0, start, pairs) for start in (1, 0))
    changes = reductions.any(_differ.apply(later, earlier), 1)
    return order, Concat(0)(_filled(rows, (count - pairs,), 1, "bool_"), changes)


@overload
def bincount(
    x: Variable[Bits, D1, Dev], weights: None = None, minlength: int = 0
) -> Variable[i64, D1, Dev]: ...
@overload
def bincount(
    x: Variable[Bits, D1, Dev], weights: Variable[F, D1, Dev], minlength: int = 0
) -> Variable[F, D1, Dev]: ...
@composite
def bincount(x: Variable, weights: Variable | None = None, minlength: int = 0) -> Variable:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its weights there.

    It has at least `minlength` bins. Under `tg.jit` it has just so many, and a larger value raises.
    """
    check(rules.bincount, x, weights, minlength)
    x = converted(x, "i64")
    bins = (_count_bins(x.raw, int(minlength)),)
    if weights is None:
        return ScatterAdd(0)(_filled(x, bins, 0), x, stretch(_filled(x, (), 1), x.shape))
    wide = widened(weights)
    return narrowed(ScatterAdd(0)(_filled(x, bins, 0, wide.raw.dtype), x, wide), weights)


def _count_bins(x: Array, minlength: int) -> int:
    known = x.storage.bounds
    if not x.size:
        return minlength
    if minlength and will_replay():
        _need_room(x, minlength)
        return minlength
    if known and known[0] >= 0 and known[1] < minlength:
        return minlength
    if (largest := _largest_bin(x)) is None:
        context.sizes_guessed += 1
        largest = known[1] if known else 0
    return max(largest + 1, minlength)


@real_work
def _largest_bin(x: Array) -> int | None:
    low, high = x.backend.bounds(x)
    if low < 0:
        raise IndexRangeError(f"counts values of 0 or more, but got {low}", "bincount")
    return high


@effect
def _need_room(x: Array, bins: int) -> None:
    if (high := _largest_bin(x) or 0) >= bins:
        raise IndexRangeError(
            f"cannot grow under tg.jit, but got the value {high} with minlength={bins}; "
            "give a minlength above every value",
            "bincount",
        )


def _precedes(a: Term, b: Term) -> Term:
    """In the order of `sort`, in which NaN is the largest."""
    return (a < b) | (f.equal(a, a) & f.not_equal(b, b))


_stays_before = {
    "left": Pointwise("searchsorted", ANY, _precedes),
    "right": Pointwise("searchsorted", ANY, lambda a, v: ~_precedes(v, a)),
}
_advance = Pointwise("searchsorted", ANY, lambda start, goes, step: start + goes * step)


@overload
def searchsorted(
    a: Variable[DT, Any, Dev],
    v: Variable[DT, S, Dev],
    side: Literal["left", "right"] = "left",
    sorter: Variable[I, Any, Dev] | None = None,
) -> Variable[i64, S, Dev]: ...
@overload
def searchsorted(
    a: Variable[DT, D1, Dev],
    v: float,
    side: Literal["left", "right"] = "left",
    sorter: Variable[I, Any, Dev] | None = None,
) -> Variable[i64, D0, Dev]: ...
@composite
def searchsorted(
    a: Variable,
    v: Variable | float,
    side: Literal["left", "right"] = "left",
    sorter: Variable | None = None,
) -> Variable:
    """Where each of `v` would go into the ascending `a`: before its equals, or to their "right".

    Rows (..., n) take values (..., m), as in PyTorch. NaN is the largest. If `a` is not sorted,
    give `sorter=argsort(a)`.
    """
    shape = sizes_of(check(rules.searchsorted, a, v, side, sorter))
    a, size = a.detach(), a.shape[-1]
    if sorter is not None:
        need_in_range(sorter, size, "a position", "searchsorted", negative=False)
        a = gather(a, sorter, -1)
    v = v.detach() if isinstance(v, Variable) else _filled(a, (), plain([v])[0], a.raw.dtype)
    v = with_shape(v, (v.size,)) if a.ndim == 1 else v
    # A binary search for all values at once. Each answer lies from `found` to `found + left`.
    found, left = _filled(a, v.shape, 0), size
    while left:
        step = (left + 1) // 2
        probed = gather(narrow(a, a.ndim - 1, step - 1, size - step + 1), found, -1)
        found = _advance.apply(found, _stays_before[side].apply(probed, v), step)
        left -= step
    return with_shape(positions_in(found.raw, size + 1), shape)


# Halving first cannot overflow. Equal values, which may be too small to halve, are left alone.
_middle = Pointwise(
    "median",
    FLOAT,
    lambda a, b, last: f.where(
        f.not_equal(last, last), last, f.where(f.equal(a, b), a, a / 2 + b / 2)
    ),
    *[lambda gy, y, a, b, last: f.where(f.not_equal(last, last), 0, gy / 2)] * 2,
)


@typed_as(signatures.float_reduction)
def median(x: Variable, axis: AxisOrAxes = None, *, keepdims: bool = False) -> Variable:
    """The middle value, or NaN if there is one.

    Of an even count it is the mean of the two in the middle, as in NumPy. PyTorch gives the lower.
    """
    shape = sizes_of(check(rules.median, x, axis, keepdims))
    axes = find_axes(x.raw.layout.spec, translate(axis))
    count = math.prod(x.shape[one] for one in axes)
    if not count:
        return reductions.mean(x, axis, keepdims=keepdims)
    kept = [one for one in range(x.ndim) if one not in axes]
    rows = with_shape(Permute([*kept, *axes])(x), (math.prod(shape), count))
    order = argsort(rows)
    ranks = ((count - 1) // 2, count // 2, count - 1)
    return with_shape(_middle(*(gather(rows, narrow(order, 1, n, 1), 1) for n in ranks)), shape)
