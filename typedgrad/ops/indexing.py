"""NumPy's indexing, and the other ops that take indices or masks."""

import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends import formula as f
from typedgrad.backends import tape
from typedgrad.backends.array import Array
from typedgrad.backends.devices import backend_of
from typedgrad.backends.dtypes import dtype_name
from typedgrad.core.check import check, sizes_of
from typedgrad.core.function import Op
from typedgrad.core.modes import is_dry, mode
from typedgrad.core.ranks import D1
from typedgrad.core.typevars import DEFAULT_I64, DT, Axes, Num, OrI64, bool_
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import Dev, I, S
from typedgrad.ops.arithmetic import add
from typedgrad.ops.broadcasting import stretch, with_shape
from typedgrad.ops.conversion import converted, uploaded
from typedgrad.ops.pointwise import Pointwise
from typedgrad.ops.shape import Permute
from typedgrad.rules import indexing as rules
from typedgrad.rules.errors import DTypeError, IndexRangeError
from typedgrad.rules.spec import ANY

# For each axis: the first position, the count and the step.
Region: TypeAlias = Sequence[tuple[int, int, int]]


class Slice(Op):
    def __init__(self, region: Region) -> None:
        self.region = region

    def forward(self, x: Variable) -> Variable:
        self.x_shape = x.shape
        return Variable(_view(x._array, self.region))

    def backward(self, gy: Variable) -> Variable:
        return Embed(self.region, self.x_shape)(gy)


class Embed(Op):
    """The adjoint of `Slice`: `x` in a region of a larger Variable, with `fill` around it."""

    def __init__(self, region: Region, shape: tuple[int, ...], fill: float = 0) -> None:
        self.region = region
        self.shape = shape
        self.fill = fill

    def forward(self, x: Variable) -> Variable:
        backend, layout = backend_for(x), x._array.layout
        order = layout.axis_order() if layout.dense and not layout.contiguous else ()
        whole = backend.full(self.shape, self.fill, layout.dtype, order)
        backend.write(_view(whole, self.region), x._array)
        return Variable(whole)

    def backward(self, gy: Variable) -> Variable:
        return Slice(self.region)(gy)


def _view(array: Array, region: Region) -> Array:
    shape, strides, shift = [], [], 0
    for (start, count, step), stride in zip(region, array.strides, strict=True):
        shape.append(count)
        strides.append(stride * step if count > 1 else stride)
        shift += start * stride
    return array.view(shape, strides, shift if all(shape) else 0)


def narrow(x: Variable, axis: int, start: int, count: int) -> Variable:
    """Unchecked: `count` positions of an axis, counted from the front."""
    if count == x.shape[axis]:
        return x
    return Slice([(start, count, 1) if i == axis else (0, n, 1) for i, n in enumerate(x.shape)])(x)


class Gather(Op):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def forward(self, x: Variable, index: Variable) -> Variable:
        self.index, self.x_shape = index, x.shape
        result = backend_for(x).gather(x._array, index._array, self.axis)
        result.storage.bounds = x._array.storage.bounds
        return Variable(result)

    def backward(self, gy: Variable) -> tuple[Variable, None]:
        return Scatter(self.axis, self.x_shape)(gy, self.index), None


class Scatter(Op):
    """The adjoint of `Gather`: adds values into zeros."""

    def __init__(self, axis: int, shape: tuple[int, ...]) -> None:
        self.axis = axis
        self.shape = shape

    def forward(self, values: Variable, index: Variable) -> Variable:
        self.index = index
        backend = backend_for(values)
        total = backend.full(self.shape, 0, values._array.dtype)
        backend.scatter_add(total, index._array, values._array, self.axis)
        return Variable(total)

    def backward(self, gy: Variable) -> tuple[Variable, None]:
        return Gather(self.axis)(gy, self.index), None


def gather(x: Variable, index: Variable, axis: int) -> Variable:
    """Unchecked `take_along_axis`, with an index that broadcasts to the other axes of `x`."""
    axis %= x.ndim
    shape = (*x.shape[:axis], index.shape[axis], *x.shape[axis + 1 :])
    return Gather(axis)(x, stretch(converted(index, "i64"), shape))


def take(x: Variable, index: Variable, axis: int) -> Variable:
    """Unchecked: `x` with an axis replaced by the axes of `index`."""
    axis %= x.ndim
    layout = x._array.layout
    if index.ndim == 1 and layout.dense and not layout.contiguous and axis > 1:
        # Channels that lie last stay there, and move as whole rows.
        order = layout.axis_order()
        inside = take(Permute(tuple(order))(x), index, order.index(axis))
        return Permute(tuple(map(order.index, range(x.ndim))))(inside)
    row = with_shape(index, tuple([index.size if i == axis else 1 for i in range(x.ndim)]))
    return with_shape(gather(x, row, axis), (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


_unless = Pointwise(
    "ignore", ANY, lambda index, ignored: f.where(f.equal(index, ignored), 0, index)
)


def need_in_range(
    index: Variable,
    size: int,
    role: str,
    subject: str,
    ignore: int | None = None,
    negative: bool = True,
) -> None:
    """Raise if an index lies outside an axis. A device waits only where no bounds are known."""
    if index.size and not is_dry():
        _need_between(index._array, -size if negative else 0, size, ignore, role, subject)


@tape.step
def _need_between(
    index: Array, lowest: int, size: int, ignore: int | None, role: str, subject: str
) -> None:
    known = index.storage.bounds
    if known and lowest <= known[0] and known[1] < size:
        return
    if ignore is not None:
        index = _unless.apply(converted(Variable(index), "i64"), ignore)._array
    low, high = backend_of(index.layout.device).bounds(index)
    if low < lowest or high >= size:
        valid = f"takes {lowest} to {size - 1}" if size else "has none to take"
        found = high if high >= size else low
        raise IndexRangeError(f"got {role} of {found}, but {valid}", subject)


DropsAnAxis: TypeAlias = int | tuple[slice | EllipsisType, int] | tuple[slice, int, slice]
Index: TypeAlias = (
    Variable | SupportsIndex | slice | EllipsisType | Sequence[Any] | NDArray[Any] | None
)


@overload
def getitem(
    x: Variable[DT, tuple[int, *Axes], Dev], key: DropsAnAxis
) -> Variable[DT, tuple[*Axes], Dev]: ...
@overload
def getitem(
    x: Variable[DT, tuple[*Axes], Dev], key: None
) -> Variable[DT, tuple[int, *Axes], Dev]: ...
@overload
def getitem(x: Variable[DT, S, Dev], key: slice) -> Variable[DT, S, Dev]: ...
@overload
def getitem(x: Variable[DT, Any, Dev], key: Index) -> Variable[DT, Any, Dev]: ...
def getitem(x: Variable, key: Index) -> Variable:
    """`x[key]`, as in NumPy: numbers and slices give a view; integer arrays and masks a copy."""
    items = [_normalised(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    result = check(rules.getitem, x, items, name="indexing")
    if len(items) == 1 and _is_whole_mask(items[0], x) and not (mode.recording and x.requires_grad):
        return Variable(backend_for(x).masked_select(x._array, items[0]._array))
    specs = [item._array.layout.spec if isinstance(item, Variable) else item for item in items]
    spare = x.ndim - sum(map(rules.axes_taken, specs))
    region = [(0, size, 1) for size in x.shape]
    shape: list[int] = []  # After slicing, with one axis for each mask.
    indices: dict[int, Variable] = {}
    places, axis = [], 0
    for place, item in enumerate(items if any(i is Ellipsis for i in items) else [*items, ...]):
        count = spare if item is Ellipsis else rules.axes_taken(specs[place])
        if isinstance(item, slice):
            span = range(x.shape[axis])[item]
            region[axis] = (span.start, len(span), span.step)
        elif isinstance(item, int):
            region[axis] = (item % x.shape[axis], 1, 1)
        sizes = [size for _, size, _ in region[axis : axis + count]]
        if isinstance(item, Variable | int):
            places.append((place, len(shape)))
        if isinstance(item, Variable):
            indices[len(shape)] = _positions(item, math.prod(sizes))
            shape.append(math.prod(sizes))
        elif not isinstance(item, int):
            shape += [1] if item is None else sizes
        axis += count
    sliced = x if region == [(0, size, 1) for size in x.shape] else Slice(region)(x)
    if not indices:
        return with_shape(sliced, sizes_of(result))
    together = places[-1][0] - places[0][0] == len(places) - 1
    return _pick(with_shape(sliced, tuple(shape)), indices, places[0][1] if together else 0)


def _is_whole_mask(item: object, x: Variable) -> bool:
    return isinstance(item, Variable) and item._array.dtype == "bool_" and item.shape == x.shape


def _normalised(item: Any, x: Variable) -> Any:
    if item is None or item is Ellipsis or type(item) is int or isinstance(item, Variable):
        return item
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        return slice(*[None if part is None else operator.index(part) for part in parts])
    if isinstance(item, np.integer):
        return int(item)
    values = np.asarray(item)
    if values.dtype.kind not in "biu" and values.size:
        raise DTypeError(f"takes integers, slices and masks, but got {item!r}", "indexing")
    return Variable(
        uploaded(values if values.dtype.kind == "b" else values.astype(np.int64), x.device)
    )


def _positions(index: Variable, size: int) -> Variable:
    if index._array.dtype == "bool_":
        return Variable(backend_for(index).flatnonzero(index._array))
    need_in_range(index, size, "an index", "indexing")
    return converted(index, "i64")


_combine = Pointwise(
    "combine",
    ANY,
    lambda outer, inner, size: outer * size + f.where(inner < 0, inner + size, inner),
)


def _pick(x: Variable, indices: dict[int, Variable], at: int) -> Variable:
    """Index several axes at once, and put the indices' common axes at position `at`."""
    check(
        rules.broadcast_freely,
        [index.shape for index in indices.values()],
        "the indices",
        name="indexing",
    )
    (_, linear), *others = indices.items()
    for axis, index in others:
        linear = _combine.apply(linear, index, x.shape[axis])
    rest = [axis for axis in range(x.ndim) if axis not in indices]
    order = [*rest[:at], *indices, *rest[at:]]
    sizes = [x.shape[axis] for axis in rest]
    sizes.insert(at, math.prod(x.shape[axis] for axis in indices))
    moved = x if order == sorted(order) else Permute(order)(x)
    return take(with_shape(moved, tuple(sizes)), linear, at)


def take_along_axis(
    x: Variable[DT, S, Dev], indices: Variable[I, Any, Dev], axis: int = -1
) -> Variable[DT, S, Dev]:
    """The elements that `indices`, of the rank of `x`, names along an axis. Others broadcast."""
    shape = list(sizes_of(check(rules.take_along_axis, x, indices, axis)))
    need_in_range(indices, x.shape[axis], "an index", "take_along_axis")
    shape[axis] = x.shape[axis]
    return gather(stretch(x, tuple(shape)), indices, axis)


def scatter_add(
    x: Variable[Num, S, Dev], axis: int, index: Variable[I, Any, Dev], src: Variable[Num, Any, Dev]
) -> Variable[Num, S, Dev]:
    """`x` with each element of `src` added at the position that `index` names along an axis."""
    check(rules.scatter_add, x, axis, index, src)
    axis %= x.ndim
    need_in_range(index, x.shape[axis], "an index", "scatter_add")
    values = src if src.shape == index.shape else Slice([(0, n, 1) for n in index.shape])(src)
    shape = (*index.shape[:axis], x.shape[axis], *index.shape[axis + 1 :])
    added = Scatter(axis, shape)(values, converted(index, "i64"))
    return add(x, added if shape == x.shape else Embed([(0, n, 1) for n in shape], x.shape)(added))


def masked_select(
    x: Variable[DT, Any, Dev], mask: Variable[bool_, Any, Dev]
) -> Variable[DT, D1, Dev]:
    """The elements where the mask, which broadcasts, is true. A device waits for their number."""
    check(rules.masked_select, x, mask)
    shape = np.broadcast_shapes(x.shape, mask.shape)
    return getitem(stretch(x, shape), stretch(mask, shape))


_matches = Pointwise("one_hot", ANY, lambda label, position: f.equal(label, position))


@overload
def one_hot(
    x: Variable[I, tuple[*Axes], Dev], num_classes: int, dtype: type[OrI64] = DEFAULT_I64
) -> Variable[OrI64, tuple[*Axes, int], Dev]: ...
@overload
def one_hot(
    x: Variable[I, S, Dev], num_classes: int, dtype: type[OrI64] = DEFAULT_I64
) -> Variable[OrI64, Any, Dev]: ...
def one_hot(x: Variable, num_classes: int, dtype: Any = DEFAULT_I64) -> Variable:
    """For each label, a new last axis that is 1 at the label and 0 elsewhere."""
    check(rules.one_hot, x, num_classes, dtype)
    need_in_range(x, num_classes, "a label", "one_hot", negative=False)
    labels = with_shape(converted(x, "i64"), (*x.shape, 1))
    hot = _matches.apply(labels, Variable(backend_for(x).arange(int(num_classes))))
    return converted(hot, dtype_name(dtype))
