"""Ops that make, rearrange, index and reduce arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.core.autograd import Accumulate, Alias
from typedgrad.io.onnx import formulas
from typedgrad.io.onnx.builder import Builder, Tensor, translates
from typedgrad.io.onnx.sizes import Number, Size, bounded
from typedgrad.jit.graph import Value, leaves
from typedgrad.ops import (
    creation,
    indexing,
    joining,
    matrices,
    order,
    random,
    reductions,
    searching,
)
from typedgrad.ops.classification import _Mean
from typedgrad.ops.conversion import Transfer
from typedgrad.ops.shape import Flip, Permute
from typedgrad.ops.support.borders import AddBorders
from typedgrad.ops.support.broadcasting import Broadcast, Reshape, Sum
from typedgrad.ops.support.float_ranges import largest
from typedgrad.ops.support.regions import Part, Place, Read, Update
from typedgrad.ops.support.sources import Arange, Fill
from typedgrad.rules.dtypes import DTYPES, computed_as
from typedgrad.rules.spec import as_tuple

_END = 2**63 - 1  # Beyond any axis.

translates(Alias, Transfer)(lambda g, x, **_: x)
translates(Accumulate, computes=True)(lambda g, a, b: g.op("Add", a, b))
translates(Fill)(lambda g, shape, value, dtype, **_: g.full(shape, value, computed_as(dtype)))
translates(Arange)(lambda g, count, device: g.arange(count))
translates(Reshape)(lambda g, x, shape: g.reshape(x, *shape))
translates(Permute)(lambda g, x, axes: g.permute(x, *axes))
translates(joining.Concat)(lambda g, *parts, axis, **_: g.op("Concat", *parts, axis=axis))
translates(indexing.take)(lambda g, x, i, axis: g.op("Gather", x, g.cast(i, "i64"), axis=axis))
translates(indexing.Gather)(lambda g, x, i, axis, order: g.op("GatherElements", x, i, axis=axis))


def literal(g: Builder, numbers: Sequence[Any], shape: Sequence[Number], dtype: str) -> Tensor:
    """A few numbers that the model uploads, as in `tg.variable([width, height])`."""
    if not leaves((numbers, shape), Size):
        return g.constant(np.array(numbers, NUMPY_TYPES[dtype]).reshape(leaves(shape, int)))
    parts = [g.op("Unsqueeze", g.scalar(n, dtype), g.ints(0)) for n in numbers]
    return g.reshape(g.op("Concat", *parts, axis=0), *shape)


translates(literal)(literal)


@translates(Broadcast, computes=True)
def broadcast(g: Builder, x: Tensor, shape: Sequence[Number]) -> Tensor:
    return g.op("Expand", x, g.ints(*shape))


@translates(creation.linspace)
def linspace(
    g: Builder, start: Any, stop: Any, num: Any, dtype: Any, endpoint: bool, **_: Any
) -> Tensor:
    shares = g.op("Div", g.cast(g.arange(num), "f64"), bounded(num - bool(endpoint), 1, _END))
    return g.op("Add", g.op("Mul", shares, stop - start), start)


@translates(Flip)
def flip(g: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return _sliced(g, x, dict.fromkeys(axes, slice(None, None, -1)))


@translates(joining.Split)
def split(g: Builder, x: Tensor, axis: int, sizes: Sequence[Number]) -> Sequence[Tensor]:
    return g.ops("Split", [x, g.ints(*sizes)], [x.dtype] * len(sizes), axis=axis)


@translates(joining.roll)
def roll(g: Builder, x: Tensor, shift: Any, axis: Any) -> Tensor:
    y, shape = (g.reshape(x, -1), [math.prod(x.shape)]) if axis is None else (x, x.shape)
    shifts = leaves(shift, int | np.integer | Size)
    for n, one in enumerate([0] if axis is None else leaves(axis, int | np.integer)):
        moved = g.op("Sub", g.arange(shape[one]), shifts[n % len(shifts)])
        y = g.op("Gather", y, g.op("Mod", moved, shape[one] or 1), axis=int(one))
    return g.reshape(y, *x.shape) if axis is None else y


def _is_basic(x: object, key: Any) -> bool:
    kinds = int | np.integer | Size | slice | None
    return not leaves(key, Value) and all(
        item is ... or (isinstance(item, kinds) and type(item) is not bool)
        for item in as_tuple(key)
    )


@translates(indexing.getitem, when=_is_basic)
def getitem(g: Builder, x: Tensor, key: Any) -> Tensor:
    """Slices stay as they were written, so that they meet an axis of any size as Python's do."""
    items = [*as_tuple(key)]
    if not any(item is ... for item in items):
        items.append(...)
    place = next(n for n, item in enumerate(items) if item is ...)
    items[place : place + 1] = [slice(None)] * (x.rank + 1 - sum(i is not None for i in items))
    taken: dict[int, Any] = dict(enumerate(item for item in items if item is not None))
    y = _sliced(g, x, {axis: item for axis, item in taken.items() if isinstance(item, slice)})
    for axis, item in reversed(taken.items()):
        if not isinstance(item, slice):
            y = g.op("Gather", y, g.scalar(item), axis=axis)
    kept = [item for item in items if item is None or isinstance(item, slice)]
    added = [axis for axis, item in enumerate(kept) if item is None]
    return g.op("Unsqueeze", y, g.ints(*added)) if added else y


def _sliced(g: Builder, x: Tensor, slices: dict[int, slice]) -> Tensor:
    rows = []
    for axis, part in slices.items():
        step = 1 if part.step is None else part.step
        first, last = (0, _END) if isinstance(step, Size) or step > 0 else (-1, -_END)
        start, stop = (
            own if n is None else n for n, own in ((part.start, first), (part.stop, last))
        )
        if last < 0 and (isinstance(start, Size) or start < -1):
            # ONNX moves a start that lies before the axis onto its first element.
            stop = stop * bounded(start + x.shape[axis] + 1, 0, 1)
        if (start, stop, step) != (0, _END, 1) and x.shape[axis] != 0:
            rows.append((start, stop, axis, step))
    return g.op("Slice", x, *(g.ints(*column) for column in zip(*rows, strict=True))) if rows else x


@translates(Read, indexing.Slice)
def read(g: Builder, x: Tensor, part: Part) -> Tensor:
    y, sizes = x, [count for _, count, _ in part.region]
    for axis, (start, count, step) in enumerate(part.region):
        if step != 1:
            y = g.op("Gather", y, g.op("Add", g.op("Mul", g.arange(count), step), start), axis=axis)
        elif (start, count) != (0, x.shape[axis]):
            y = g.op("Slice", y, g.ints(start), g.ints(start + count), g.ints(axis))
    if not part.indices:
        return y
    # The indexed axes become one, in front, and the indices one position along that.
    indexed = [axis for axes, _ in part.indices for axis in axes]
    others = [axis for axis in range(x.rank) if axis not in indexed]
    rows = math.prod(sizes[axis] for axis in indexed)
    y = g.reshape(g.permute(y, *indexed, *others), rows, *(sizes[axis] for axis in others))
    position: Any = 0
    for axes, index in part.indices:
        size = math.prod(sizes[axis] for axis in axes)
        own = g.op("Mod", index, size or 1)  # A negative one counts from the end.
        position = g.op("Add", own, g.op("Mul", position, size)) if position else own
    y = g.op("Gather", y, g.reshape(position, -1))
    return g.permute(y, *range(1, part.axis + 1), 0, *range(part.axis + 1, len(others) + 1))


@translates(Update, computes=True)
def update(g: Builder, x: Tensor, values: Tensor, part: Part, how: str, **_: Any) -> Tensor:
    """The same part of an array of positions says where in the flattened `x` each value goes."""
    positions = g.reshape(g.arange(math.prod(x.shape)), *x.shape)
    positions.shape = x.shape
    places = g.reshape(read(g, positions, part), -1)
    flat, values = (_as_numbers(g, g.reshape(one, -1)) for one in (x, values))
    how = "none" if how == "set" else how
    return g.op(
        "Reshape",
        g.op("ScatterElements", flat, places, values, reduction=how),
        g.op("Shape", x),
        allowzero=1,
    )


@translates(Place, indexing.Embed, computes=True)
def place(g: Builder, x: Tensor, part: Part, shape: tuple[Any, ...], fill: Number) -> Tensor:
    if part.indices or any(step != 1 for *_, step in part.region):
        whole = g.full(shape, fill, x.dtype)
        whole.shape = shape
        return update(g, whole, x, part, "add" if part.indices else "set")
    before = [start for start, _, _ in part.region]
    after = [size - start - n for size, (start, n, _) in zip(shape, part.region, strict=True)]
    x = _as_numbers(g, x)
    return g.op("Pad", x, g.ints(*before, *after), fill) if shape else x


@translates(AddBorders, computes=True)
def add_borders(g: Builder, x: Tensor, widths: Any, mode: str) -> Tensor:
    amounts = g.ints(*(pair[end] for end in (0, 1) for pair in widths))
    return g.op("Pad", _as_numbers(g, x), amounts, mode=mode) if widths else x


@translates(indexing.ScatterAdd, computes=True)
def scatter_add(
    g: Builder, x: Tensor, index: Tensor, values: Tensor, axis: int, **_: Any
) -> Tensor:
    return g.op("ScatterElements", x, index, values, axis=axis, reduction="add")


@translates(indexing.Nonzero)
def nonzero(g: Builder, mask: Tensor, count: Number, broadcasts: bool) -> Tensor:
    found = g.reshape(g.op("NonZero", g.reshape(mask, -1)), -1)
    return found if count == 1 else g.op("Expand", found, g.ints(count))


@translates(indexing.MaskedSelect)
def masked_select(g: Builder, x: Tensor, mask: Tensor) -> Tensor:
    return g.op("Gather", g.reshape(x, -1), nonzero(g, mask, 1, False))


@translates(searching.bincount, computes=True)
def bincount(g: Builder, x: Tensor, weights: Tensor | None, minlength: Number) -> Tensor:
    x = g.cast(x, "i64")
    weights = weights or g.full(x.shape, 1, "i64")
    bins = g.op("ReduceMax", g.op("Concat", g.op("Add", x, 1), g.ints(minlength), axis=0))
    empty = g.op("Expand", g.scalar(0, weights.dtype), bins)
    return g.op("ScatterElements", empty, x, weights, reduction="add")


@translates(searching.searchsorted, computes=True)
def searchsorted(g: Builder, a: Tensor, v: Any, side: str, sorter: Tensor | None) -> Tensor:
    """A binary search, which finds one bit of each answer in a round."""
    size, keys = a.shape[-1], _as_numbers(g, a)
    keys = g.op("GatherElements", keys, g.cast(sorter, "i64"), axis=-1) if sorter else keys
    v = g.cast(v, keys.dtype) if isinstance(v, Tensor) else g.scalar(v, keys.dtype)
    found = g.op("Expand", g.scalar(0), g.op("Shape", v))
    for bit in reversed(range(32 if isinstance(size, Size) else size.bit_length())):
        further = g.op("Min", g.op("Add", found, 2**bit), size)
        op = "Gather" if a.rank == 1 else "GatherElements"
        before = g.op(op, keys, g.op("Sub", further, 1), axis=-1)
        goes = formulas.elementwise(g, before, v, of=searching._stays_before[side], dtype=v.dtype)
        found = g.op("Where", goes, further, found)
    return found


@translates(matrices.diagonal)
def diagonal(g: Builder, x: Tensor, offset: int, axis1: int, axis2: int) -> Tensor:
    pair = [axis1 % x.rank, axis2 % x.rank]
    others = [axis for axis in range(x.rank) if axis not in pair]
    (rows, columns), row, column = (x.shape[axis] for axis in pair), max(-offset, 0), max(offset, 0)
    flat = g.reshape(g.permute(x, *others, *pair), *(x.shape[n] for n in others), rows * columns)
    steps = g.op("Mul", g.arange(bounded(rows - row, 0, columns - column)), columns + 1)
    return g.op("Gather", flat, g.op("Add", steps, row * columns + column), axis=-1)


def _as_numbers(g: Builder, x: Tensor) -> Tensor:
    """ONNX has few ops for bools and bytes."""
    return g.cast(x, "i32") if x.dtype in ("bool_", "u8") else x


@translates(Sum, computes=True)
def total(g: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    def summed(x: Tensor) -> Tensor:
        return g.op("ReduceSum", x, g.ints(*axes), noop_with_empty_axes=1)

    if x.dtype != "i64":
        return summed(_as_numbers(g, x))
    # ONNX Runtime sums integers in f64, which would round a hash. It holds the sums of halves.
    low = g.op("Mod", x, 2**32)
    high = g.op("Div", g.op("Sub", x, low), 2**32)
    return g.op("Add", g.op("Mul", summed(high), 2**32), summed(low))


translates(_Mean, computes=True)(
    lambda g, x: g.op("Div", g.op("ReduceSum", x, keepdims=0), *x.shape)
)


@translates(reductions._prod, computes=True)
def product(g: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    x = x if DTYPES[x.dtype].is_float else g.cast(x, "i64")
    return g.op("ReduceProd", x, g.ints(*axes), noop_with_empty_axes=1)


@translates(reductions.Extreme, computes=True)
def extreme(g: Builder, x: Tensor, kind: str, axes: Sequence[int]) -> Tensor:
    y = g.op(f"Reduce{kind.title()}", _as_numbers(g, x), g.ints(*axes))
    return g.op("Where", _has_nan(g, x, axes), math.nan, y) if DTYPES[x.dtype].is_float else y


def _has_nan(g: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """ONNX does not say how a NaN compares, and runtimes skip it."""
    return g.cast(g.op("ReduceMax", g.cast(g.op("IsNaN", x), "i32"), g.ints(*axes)), "bool_")


@translates(order.Positions, computes=True)
def positions(g: Builder, x: Tensor, order: str, axis: int, count: Number | None) -> Tensor:
    keys, is_float = _as_numbers(g, x), DTYPES[x.dtype].is_float
    if order in ("max", "min"):
        y = g.op(f"Arg{order.title()}", keys, axis=axis)
        if not is_float:
            return y
        first_nan = g.op("ArgMax", g.cast(g.op("IsNaN", x), "i32"), axis=axis)
        return g.op("Where", _has_nan(g, x, [axis]), first_nan, y)
    if is_float:  # A NaN sorts above infinity.
        finite = g.op("Min", x, largest(x.dtype))
        keys = g.op("Where", g.op("IsNaN", x), math.inf, finite)
    inputs = [keys, g.ints(x.shape[axis] if count is None else count)]
    return g.ops("TopK", inputs, [keys.dtype, "i64"], axis=axis, largest=order == "descending")[1]


translates(order.Scan, computes=True)(lambda g, x, axis: g.op("CumSum", x, g.scalar(axis)))


@translates(order.cumprod, computes=True)
def cumprod(g: Builder, x: Tensor, axis: int | None) -> Tensor:
    """Each round doubles the run that an element has taken in. Runs past the end change nothing."""
    y = x if DTYPES[x.dtype].is_float else g.cast(x, "i64")
    size = math.prod(x.shape) if axis is None else x.shape[axis]
    y, axis = (g.reshape(y, -1), 0) if axis is None else (y, axis)
    for power in range(32 if isinstance(size, Size) else max(size - 1, 0).bit_length()):
        run = g.op("Min", g.ints(2**power), g.ints(size))
        earlier = g.op("Slice", y, g.ints(0), g.op("Neg", run), g.ints(axis))
        pads = g.op("Concat", run, g.ints(0), axis=0)
        y = g.op("Mul", y, g.op("Pad", earlier, pads, 1, g.ints(axis)))
    return y


def _drawn(g: Builder, op: str, shape: Sequence[Number], dtype: str, **numbers: Any) -> Tensor:
    """A random draw is the runtime's own, so its values are not typedgrad's."""
    return g.op(op, g.full(shape, 0, computed_as(dtype)), **numbers)


@translates(random.unit_uniform)
def unit_uniform(g: Builder, shape: Sequence[Number], dtype: str, device: object) -> Tensor:
    return _drawn(g, "RandomUniformLike", shape, dtype)


@translates(random._draws, when=lambda many, shape, dtype, device: DTYPES[dtype].is_float)
def draws(g: Builder, many: int, *options: Any) -> list[Tensor]:
    return [unit_uniform(g, *options) for _ in range(many)]


@translates(random.uniform_between)
def uniform(g: Builder, low: Any, high: Any, shape: Any, dtype: str, *_: Any) -> Tensor:
    return g.op("Add", g.op("Mul", unit_uniform(g, shape, dtype, None), high - low), low)


@translates(random._gaussian)
def gaussian(g: Builder, shape: Any, mean: Number, std: Number, dtype: str, _: Any) -> Tensor:
    return g.op("Add", g.op("Mul", _drawn(g, "RandomNormalLike", shape, dtype), std), mean)
