"""NumPy's indexing, and the other ops that take indices or masks."""

import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from typedgrad.annotations.ranks import D1
from typedgrad.annotations.typevars import DEFAULT_I64, DT, Axes, Num, OrI64, bool_
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.dtypes import dtype_name
from typedgrad.context import composite, context, effect, live_step, real_work
from typedgrad.core.check import check, sizes_of
from typedgrad.core.graph import Edges, Gradients, Node, Patch, revived
from typedgrad.core.op import Op
from typedgrad.core.splits import Split, splits
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, I, S
from typedgrad.ops.arithmetic import add
from typedgrad.ops.conversion import converted, uploaded
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.regions import Part, Place, Read, Region
from typedgrad.ops.support.sources import Arange, Fill
from typedgrad.ops.support.value_checks import RangeCheck
from typedgrad.rules import indexing as rules
from typedgrad.rules.errors import DTypeError, IndexRangeError, ShapeError
from typedgrad.rules.spec import ANY


class Slice(Read):
    """A view of a region."""

    def __init__(self, region: Region) -> None:
        self.part = Part(region)


class Embed(Place):
    """`x` in a region of a larger Variable, with `fill` around it."""

    def __init__(self, region: Region, shape: tuple[int, ...], fill: float = 0) -> None:
        super().__init__(Part(region), shape, fill)


def narrow(x: Variable, axis: int, start: int, count: int) -> Variable:
    """Unchecked: `count` positions of an axis, counted from the front."""
    if count == x.shape[axis]:
        return x
    return Slice([(start, count, 1) if i == axis else (0, n, 1) for i, n in enumerate(x.shape)])(x)


class Gather(Op):
    """`order` lists the axes as the kernel should walk them, where that is not as they stand."""

    def __init__(self, axis: int, order: Sequence[int] = ()) -> None:
        self.axis = axis
        self.order = order

    def kernel(self, x: Array, index: Array) -> Array:
        y = x.backend.gather(*_in_order(self.order, self.axis, x, index))
        y.storage.bounds = x.storage.bounds
        return y.permute([*map(self.order.index, range(len(x.shape)))]) if self.order else y

    def saves(self, arrays: list[Any], output: Array, needs: Edges) -> Sequence[Array]:
        return arrays[1:]

    def backward(self, node: Node, needs: Edges, gy: Variable) -> tuple[Patch, None]:
        index, shape = revived(node.saved[0], None), node.input_layout().shape

        def added_to(total: Variable) -> Variable:
            return ScatterAdd(self.axis, self.order)(total, index, gy)

        return Patch(lambda: added_to(_zeros(gy, shape, self.order)), added_to), None


class ScatterAdd(Op):
    """The adjoint of `Gather`. It adds into the memory of `total`, which nothing else may hold."""

    def __init__(self, axis: int, order: Sequence[int] = ()) -> None:
        self.axis = axis
        self.order = order

    def kernel(self, total: Array, index: Array, values: Array) -> Array:
        total.backend.scatter_add(*_in_order(self.order, self.axis, total, index, values))
        return total

    def saves(self, arrays: list[Any], output: Array, needs: Edges) -> Sequence[Array]:
        return arrays[1:2]

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return gy, None, Gather(self.axis, self.order)(gy, Variable(node.saved[0]))


def _in_order(order: Sequence[int], axis: int, *arrays: Array) -> list[Any]:
    """The arrays and the axis, as a kernel takes them."""
    return [*[x.permute(order) for x in arrays], order.index(axis)] if order else [*arrays, axis]


def _zeros(like: Variable, shape: tuple[int, ...], order: Sequence[int] = ()) -> Variable:
    return Fill(shape, 0, like.raw.dtype, like.device, order)()


class MaskedSelect(Op):
    """The elements where a mask of the same shape is true. It has no gradient."""

    def kernel(self, x: Array, mask: Array) -> Array:
        return x.backend.masked_select(x, mask)


class Nonzero(Op):
    """The positions at which a flattened mask is true. A `count` other than 1 is their number."""

    def __init__(self, count: int = 1, broadcasts: bool = False) -> None:
        self.count, self.broadcasts = count, broadcasts

    def kernel(self, mask: Array) -> Array:
        if self.count == 1:
            return mask.backend.flatnonzero(mask)
        positions = _counted_positions(mask, self.count, self.broadcasts)
        return positions or mask.backend.empty((self.count,), "i64")


def gather(x: Variable, index: Variable, axis: int, order: Sequence[int] = ()) -> Variable:
    """Unchecked `take_along_axis`, with an index that broadcasts to the other axes of `x`."""
    axis %= x.ndim
    shape = (*x.shape[:axis], index.shape[axis], *x.shape[axis + 1 :])
    return Gather(axis, order)(x, stretch(converted(index, "i64"), shape))


@composite
def take(x: Variable, index: Variable, axis: int) -> Variable:
    """Unchecked: `x` with an axis replaced by the axes of `index`."""
    axis %= x.ndim
    layout = x.raw.layout
    # Channels that lie last stay there, and move as whole rows.
    keeps_order = index.ndim == 1 and layout.dense and not layout.contiguous and axis > 1
    row = with_shape(index, tuple([index.size if i == axis else 1 for i in range(x.ndim)]))
    taken = gather(x, row, axis, layout.axis_order() if keeps_order else ())
    return with_shape(taken, (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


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
    if index.size:
        _need_between(index.raw, -size if negative else 0, size, ignore, role, subject)


@effect
def _need_between(
    index: Array, lowest: int, size: int, ignore: int | None, role: str, subject: str
) -> None:
    known = index.storage.bounds
    if known and lowest <= known[0] and known[1] < size:
        return
    if ignore is not None:
        index = _unless.apply(converted(Variable(index), "i64"), ignore).raw
    low, high = index.backend.bounds(index)
    if low < lowest or high >= size:
        valid = f"takes {lowest} to {size - 1}" if size else "has none to take"
        found = high if high >= size else low
        raise IndexRangeError(f"got {role} of {found}, but {valid}", subject)


@splits(_need_between)
def _split_check(index: Array, lowest: int, size: int, ignore: int | None, *_: str) -> Split | None:
    return RangeCheck.of(index, lowest, size - 1, ignore)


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
@composite
def getitem(x: Variable, key: Index) -> Variable:
    """`x[key]`, as in NumPy: numbers and slices give a view; integer arrays and masks a copy."""
    token = _token_of(key)
    if (view := _views.get((x.raw.layout, token))) is not None:
        part, shape, is_whole = view
        arrays = []
    else:
        parsed = Key(x, key)
        items, arrays = parsed.items, parsed.arrays
        if (
            len(items) == 1
            and _is_whole_mask(items[0], x)
            and not (context.recording and x.requires_grad)
        ):
            return MaskedSelect()(x, items[0])
        part, shape = parsed.part()
        is_whole = part.region == [(0, size, 1) for size in x.shape]
        if token is not None:
            if len(_views) >= _VIEWS_KEPT:
                _views.clear()
            _views[x.raw.layout, token] = part, shape, is_whole
    if is_whole and len(arrays) == 1 and arrays[0][0] == range(part.axis, part.axis + 1):
        y = take(x, part.indices[0][1], part.axis)  # It keeps the memory order of images.
    elif is_whole and not arrays:
        y = x if x._requires_grad else x.detach()
    else:
        y = Read(part)(x)
    y = with_shape(y, shape)
    if y is not x and not arrays:
        y._indexed = True
    return y


# Taking a key apart costs more than the view does, and loops use the same ones again and again.
_views: dict[object, tuple[Part, tuple[int, ...], bool]] = {}
_VIEWS_KEPT = 4096
_PLAIN = frozenset({int, type(None), EllipsisType})


def _token_of(key: Index) -> object:
    """Something hashable that stands for a key of plain numbers and slices, or None."""
    token: list[object] = []
    for item in key if type(key) is tuple else (key,):
        parts = (item.start, item.stop, item.step) if type(item) is slice else (item,)
        if not _PLAIN.issuperset(map(type, parts)):
            return None
        token.append(parts)
    return tuple(token)


class Key:
    """An index of `x`, checked and taken apart. It reads no value until `part` is called."""

    def __init__(self, x: Variable, key: Index) -> None:
        self.items = [_normalised(item, x) for item in (key if isinstance(key, tuple) else (key,))]
        check(rules.getitem, x, self.items, name="indexing")
        self.region = [(0, size, 1) for size in x.shape]
        self.arrays: list[tuple[range, Variable]] = []  # Each with the axes that it indexes.
        self._sizes: list[int] = []  # Of the result, without the axes that the arrays give it.
        items = self.items if any(item is Ellipsis for item in self.items) else [*self.items, ...]
        specs = [item.raw.layout.spec if isinstance(item, Variable) else item for item in items]
        taken = [*map(rules.axes_taken, specs)]
        places, axis = [], 0
        for place, item in enumerate(items):
            end = axis + (x.ndim - sum(taken) if item is Ellipsis else taken[place])
            if isinstance(item, slice):
                span = range(x.shape[axis])[item]
                self.region[axis] = (span.start, len(span), span.step)
                self._sizes.append(len(span))
            elif item is None or item is Ellipsis:
                self._sizes += [1] if item is None else x.shape[axis:end]
            else:
                places.append((place, len(self._sizes), axis))
                if isinstance(item, int):
                    self.region[axis] = (item % x.shape[axis], 1, 1)
                else:
                    self.arrays.append((range(axis, end), item))
            axis = end
        # Where the arrays' axes go, in the result and in the part: in place, or else in front.
        together = places and places[-1][0] - places[0][0] == len(places) - 1
        self._result_axis, self._part_axis = places[0][1:] if together else (0, 0)

    def shape(self, picked: tuple[int, ...]) -> tuple[int, ...]:
        """That of `x[key]`, given the one that the index arrays broadcast to."""
        return (*self._sizes[: self._result_axis], *picked, *self._sizes[self._result_axis :])

    def lone_mask(self) -> tuple[range, Variable] | None:
        """The key's only array, with its axes, if that is a mask."""
        return self.arrays[0] if len(self.arrays) == 1 and _is_mask(self.arrays[0][1]) else None

    def count_in(self, shape: tuple[int, ...]) -> int:
        """The size that a value of this shape has along the axis that a mask gives."""
        behind = len(self._sizes) - self._result_axis
        return shape[-1 - behind] if len(shape) > behind else 1

    def part(self, count: int = 1) -> tuple[Part, tuple[int, ...]]:
        """The part, and the shape of `x[key]`. A `count` other than 1 is what masks must select."""
        if not self.arrays:
            return Part(self.region), tuple(self._sizes)
        beside = [i.shape[-1] for _, i in self.arrays if not _is_mask(i) and i.ndim]
        broadcasts = any(size != 1 for size in beside)
        known = next(size for size in beside if size != 1) if broadcasts else count
        if not broadcasts and sum(_is_mask(index) for _, index in self.arrays) > 1:
            known = 1  # Any of them may select one element, which then broadcasts.
        indices = [(axes, self._positions(axes, i, known, broadcasts)) for axes, i in self.arrays]
        shapes = [index.shape for _, index in indices]
        check(rules.broadcast_freely, shapes, "the indices", name="indexing")
        picked = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes[0]
        return Part(self.region, indices, self._part_axis, math.prod(picked)), self.shape(picked)

    def _positions(self, axes: range, index: Variable, count: int, broadcasts: bool) -> Variable:
        if not _is_mask(index):
            need_in_range(index, self.region[axes.start][1], "an index", "indexing")
            return converted(index, "i64")
        return Nonzero(count, broadcasts)(index)


@real_work
@live_step
def _counted_positions(mask: Array, count: int, broadcasts: bool) -> Array | None:
    """Where a mask is true. With their number known, a dry run and a replay can follow."""
    backend = mask.backend
    positions = backend.flatnonzero(mask)
    if positions.size != count and not (broadcasts and positions.size == 1):
        others = "the indices beside it have" if broadcasts else "the value has"
        raise ShapeError(
            f"got a mask that selects {positions.size} elements, but {others} {count}", "indexing"
        )
    return backend.copy(positions.broadcast_to((count,)))


def _is_mask(index: Variable) -> bool:
    return index.raw.dtype == "bool_"


def _is_whole_mask(item: object, x: Variable) -> bool:
    return isinstance(item, Variable) and _is_mask(item) and item.shape == x.shape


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
    added = ScatterAdd(axis)(_zeros(x, shape), converted(index, "i64"), values)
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
    hot = _matches.apply(labels, Arange(int(num_classes), x.device)())
    return converted(hot, dtype_name(dtype))
