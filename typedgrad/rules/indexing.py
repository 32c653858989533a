"""Rules of NumPy's indexing, and of ops that take indices or masks."""

from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

from typedgrad.rules.elementwise import Operand, broadcast_shapes, broadcast_size, need_scalar_fits
from typedgrad.rules.errors import DTypeError, IndexRangeError, OptionError, ShapeError, Undecided
from typedgrad.rules.fixes import placements, spread, spread_any
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.sizes import (
    UNKNOWN,
    Polynomial,
    Shape,
    Size,
    Symbolic,
    differ,
    less,
    show_shape,
)
from typedgrad.rules.spec import (
    BITS,
    BOOL,
    INTEGER,
    NUMBER,
    Spec,
    common_device,
    common_dtype,
    find_axis,
    need_dtype,
    need_whole,
    possible_dtypes,
)

Index: TypeAlias = Size | slice | Spec | EllipsisType | None


def slice_size(size: Size, piece: slice) -> Size:
    """How many a slice takes. A bound that cannot be compared with the size is taken to fit it."""
    start, stop, step = piece.start, piece.stop, 1 if piece.step is None else piece.step
    if step == 0:
        raise OptionError("got a slice with a step of 0")
    if piece == slice(None):
        return size
    if isinstance(size, int) and not any(isinstance(n, Symbolic) for n in (start, stop, step)):
        return len(range(size)[piece])
    if isinstance(step, Symbolic) or (step < 0 and (start, stop) != (None, None)):
        return UNKNOWN
    count = _position(stop, size, size) - _position(start, size, 0)
    return 0 if less(count, 0) else (count + abs(step) - 1) // abs(step)


def _position(bound: Size | None, size: Size, default: Size) -> Size:
    if bound is None:
        return default
    from_end = less(bound, 0) or (
        isinstance(bound, Polynomial) and all(c < 0 for m, c in bound.terms.items() if m)
    )
    position = size + bound if from_end else bound
    return 0 if less(position, 0) else size if less(size, position) else position


def _is_mask(index: Spec) -> bool:
    possible = possible_dtypes(index.dtype)
    if not possible & BITS.dtypes:
        raise DTypeError(
            f"takes an index as {BITS.words}, but it is {index.dtype}; "
            "use .astype(i64) for positions, or .astype(bool_) for a mask"
        )
    if "bool_" in possible and len(possible) > 1:
        raise Undecided
    return "bool_" in possible


def axes_taken(index: Index) -> int:
    if isinstance(index, Spec):
        return index.rank if _is_mask(index) else 1
    return 0 if index is None or index is Ellipsis else 1


@rule
def getitem(x: Spec, key: Sequence[Index]) -> Spec:
    """`x[key]`. The number of elements that a mask selects is unknown."""
    spare = x.rank - sum(map(axes_taken, key))
    ellipses = sum(index is Ellipsis for index in key)
    if spare < 0:
        raise IndexRangeError(f"got indices for {x.rank - spare} axes, but {x} has only {x.rank}")
    if ellipses > 1:
        raise OptionError("takes at most one ellipsis (...)")
    arrays = [index for index in key if isinstance(index, Spec)]
    device = common_device(x, *arrays)
    shape: list[Size] = []
    picked: list[Shape] = []
    places, axis = [], 0
    for place, index in enumerate(key if ellipses else [*key, Ellipsis]):
        if index is None:
            shape.append(1)
        elif isinstance(index, EllipsisType):
            shape += x.shape[axis : axis + spare]
            axis += spare
        elif isinstance(index, slice):
            shape.append(slice_size(x.shape[axis], index))
        else:
            places.append((place, len(shape)))
            picked.append(_picked_shape(x, axis, index))
        axis += axes_taken(index)
    if arrays:
        # As in NumPy: the indices' axes stay in place if the indices stand together, or else lead.
        together = places[-1][0] - places[0][0] == len(places) - 1
        at = places[0][1] if together else 0
        shape[at:at] = broadcast_freely(picked, "the indices")
    return Spec(x.dtype, tuple(shape), device)


def _picked_shape(x: Spec, axis: int, index: Size | Spec) -> Shape:
    if not isinstance(index, Spec):
        need_whole("an index", index, None)
        size = x.shape[axis]
        if less(size - 1, index) or less(index, -size):
            raise IndexRangeError(f"got the index {index}, but axis {axis} of {x} has {size}")
        return ()
    if not _is_mask(index):
        return index.shape
    covered = x.shape[axis : axis + index.rank]
    if any(map(differ, covered, index.shape)):
        raise ShapeError(f"needs a mask of shape {show_shape(covered)} for {x}, but got {index}")
    return (UNKNOWN,)


def broadcast_freely(shapes: Sequence[Shape], role: str) -> Shape:
    """NumPy's broadcasting, in which any of the shapes may stretch."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            merged = broadcast_size(result[axis], size)
            if merged is None:
                shown = " and ".join(map(show_shape, shapes))
                raise ShapeError(f"cannot broadcast {role} {shown}: {result[axis]} is not {size}")
            result[axis] = merged
    return tuple(result)


@rule_for("at_set", "at_max", "at_min")
def at_set(x: Spec, key: Sequence[Index], value: Operand) -> Spec:
    """`x.at[key].set(value)`, and `max` and `min`. The value broadcasts to `x[key]`."""
    part = getitem(x, key)
    if not isinstance(value, Spec):
        need_scalar_fits(value, x.dtype)
        return Spec(x.dtype, x.shape, part.device)
    device, dtype = common_device(part, value), x.dtype or value.dtype
    if value.dtype not in (None, dtype):
        raise DTypeError(
            f"needs its value as {dtype}, but it is {value.dtype}; use .astype({dtype})"
        )
    pairs = zip(reversed(part.shape), reversed(value.shape), strict=False)
    if value.rank > part.rank or any(differ(a, b) and differ(b, 1) for a, b in pairs):
        raise ShapeError(f"needs a value that broadcasts to the indexed {part}, but got {value}")
    return Spec(dtype, x.shape, device)


@rule
def at_add(x: Spec, key: Sequence[Index], value: Operand) -> Spec:
    """`x.at[key].add(value)`."""
    need_dtype(x, NUMBER)
    return at_set(x, key, value)


@rule
def at_assign(x: Spec, key: Sequence[Index], value: Operand) -> None:
    """`x.at[key].assign(value)`."""
    at_set(x, key, value)


def _rank_error(x: Spec, indices: Spec, role: str, fix: str) -> ShapeError:
    return ShapeError(f"needs {role} of the rank of {x}, but got {indices}{fix}")


def _fix_for_taking(x: Spec, indices: Spec, axis: int) -> str:
    options = placements(indices.shape, x.shape, axis)
    # One index for each line along the axis, as from argmax, is the likeliest.
    others = tuple(i for i in range(x.rank) if i != axis)
    options.sort(key=lambda axes: axes != others)
    return f"; index it with {spread_any(options, x.rank)}" if options else ""


def _fix_for_scattering(x: Spec, axis: int, index: Spec, src: Spec) -> str:
    """An index smaller than src would drop values, so it must be stretched as well."""
    if index.rank == src.rank == x.rank - 1:
        others = [i for i in range(x.rank) if i != axis]
        return f"; index both it and src with {spread(others, x.rank)}"
    options = placements(index.shape, src.shape) if src.rank == x.rank else []
    options.sort(key=lambda axes: axis not in axes and src.shape[axis] != 1)
    return f"; use index{spread(options[0], x.rank)}.broadcast_to(src.shape)" if options else ""


@rule
def take_along_axis(x: Spec, indices: Spec, axis: int = -1) -> Spec:
    device, axis = common_device(x, indices), find_axis(x, axis)
    need_dtype(indices, INTEGER, "indices")
    if indices.rank != x.rank:
        raise _rank_error(x, indices, "indices", _fix_for_taking(x, indices, axis))
    shapes = [x.with_size(axis, 1).shape, indices.shape]
    return Spec(x.dtype, broadcast_freely(shapes, "the other axes of"), device)


@rule
def scatter_add(x: Spec, axis: int, index: Spec, src: Spec) -> Spec:
    device, dtype = common_device(x, index, src), common_dtype(x, src)
    need_dtype(x, NUMBER)
    axis = find_axis(x, axis)
    need_dtype(index, INTEGER, "an index")
    if index.rank != x.rank:
        raise _rank_error(x, index, "an index", _fix_for_scattering(x, axis, index, src))
    too_big = any(i != axis and less(x.shape[i], size) for i, size in enumerate(index.shape))
    if src.rank != x.rank or too_big or any(map(less, src.shape, index.shape)):
        raise ShapeError(
            f"needs an index no larger than src, nor than the input off axis {axis}, "
            f"but got the input {x}, index {index} and src {src}"
        )
    return Spec(dtype, x.shape, device)


@rule
def masked_select(x: Spec, mask: Spec) -> Spec:
    need_dtype(mask, BOOL, "its mask")
    broadcast_shapes(x.shape, mask.shape)
    return Spec(x.dtype, (UNKNOWN,), common_device(x, mask))


@rule
def one_hot(x: Spec, num_classes: Size, dtype: str | None = "i64") -> Spec:
    need_dtype(x, INTEGER, "labels")
    need_whole("num_classes", num_classes, 1)
    return Spec(dtype, (*x.shape, num_classes), x.device)
