"""Rules of diagonals, outer products and grids."""

from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.reductions import total
from typedgrad.rules.registry import rule
from typedgrad.rules.sizes import UNKNOWN, Size, Symbolic, smaller
from typedgrad.rules.spec import (
    NUMBER,
    Spec,
    common_device,
    common_dtype,
    find_axis,
    need_choice,
    need_dtype,
    need_min_rank,
    need_whole,
)


@rule
def diagonal(x: Spec, offset: Size = 0, axis1: int = 0, axis2: int = 1) -> Spec:
    need_min_rank(x, 2)
    need_whole("offset", offset, None)
    rows, columns = find_axis(x, axis1, "axis1"), find_axis(x, axis2, "axis2")
    if rows == columns:
        raise ShapeError(f"got axis1={axis1} and axis2={axis2}, which are one axis of {x}")
    others = [size for axis, size in enumerate(x.shape) if axis not in (rows, columns)]
    if isinstance(offset, Symbolic):
        return x.with_shape((*others, UNKNOWN))
    length = smaller(x.shape[rows] + min(offset, 0), x.shape[columns] - max(offset, 0))
    return x.with_shape((*others, max(length, 0) if isinstance(length, int) else length))


@rule
def diag(x: Spec, k: Size = 0) -> Spec:
    need_whole("k", k, None)
    if x.rank == 2:
        return diagonal(x, k)
    if x.rank != 1:
        fix = "; for a batch of matrices, use tg.diagonal(x, 0, -2, -1)" if x.rank else ""
        raise ShapeError(f"takes a vector or a matrix, but {x} has rank {x.rank}{fix}")
    side = UNKNOWN if isinstance(k, Symbolic) else x.shape[0] + abs(k)
    return x.with_shape((side, side))


@rule
def trace(x: Spec, offset: Size = 0, axis1: int = 0, axis2: int = 1) -> Spec:
    return total(diagonal(x, offset, axis1, axis2), -1)


def _common(*vectors: Spec) -> Spec:
    """Their dtype and device, with an axis for each."""
    for x in vectors:
        if not isinstance(x, Spec):
            raise OptionError("takes each vector as a Variable of its own; for a list, write *list")
        if x.rank != 1:
            raise ShapeError(f"takes vectors, but {x} has rank {x.rank}; use .flatten()")
    return Spec(common_dtype(*vectors), tuple(x.shape[0] for x in vectors), common_device(*vectors))


@rule
def outer(a: Spec, b: Spec) -> Spec:
    result = _common(a, b)
    need_dtype(result, NUMBER)
    return result


@rule
def meshgrid(*vectors: Spec, indexing: str = "xy", sparse: bool = False) -> tuple[Spec, ...]:
    need_choice("indexing", indexing, ("xy", "ij"))
    full, axes = _common(*vectors), grid_axes(len(vectors), indexing)
    shape = [full.shape[axis] for axis in axes]
    return tuple(
        full.with_shape([1 if sparse and i != own else size for i, size in enumerate(shape)])
        for own in axes
    )


def grid_axes(count: int, indexing: str) -> list[int]:
    """The axis of the grid along which each vector lies."""
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else [*range(count)]
