"""Diagonals, outer products and grids."""

from typing import Any, Literal, overload

from typedgrad.annotations.ranks import D0, D1, D2, D3
from typedgrad.annotations.typevars import DT, Num, i64
from typedgrad.context import composite
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F
from typedgrad.ops import reductions
from typedgrad.ops.arithmetic import multiply
from typedgrad.ops.indexing import Embed, Slice
from typedgrad.ops.shape import Permute, swapped
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.rules import matrices as rules
from typedgrad.rules.spec import Spec


def _in_flat_matrix(columns: int, offset: int, length: int) -> tuple[int, int, int]:
    """The start, count and step of a diagonal among a matrix's elements, taken row by row."""
    return offset if offset >= 0 else -offset * columns, length, columns + 1


@overload
def diagonal(
    x: Variable[DT, D2, Dev], offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Variable[DT, D1, Dev]: ...
@overload
def diagonal(
    x: Variable[DT, Any, Dev], offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Variable[DT, Any, Dev]: ...
@composite
def diagonal(x: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The elements `x[i, i + offset]` of two axes, along a new last axis."""
    *batch, length = sizes_of(check(rules.diagonal, x, offset, axis1, axis2))
    pair = [int(axis1) % x.ndim, int(axis2) % x.ndim]
    x = Permute([*(axis for axis in range(x.ndim) if axis not in pair), *pair])(x)
    if abs(x.raw.strides[-2]) < abs(x.raw.strides[-1]):  # A transpose flattens only by a copy.
        x, offset = swapped(x), -offset
    rows, columns = x.shape[-2:]
    region = [*((0, size, 1) for size in batch), _in_flat_matrix(columns, int(offset), length)]
    return Slice(region)(with_shape(x, (*batch, rows * columns)))


@overload
def diag(x: Variable[DT, D1, Dev], k: int = 0) -> Variable[DT, D2, Dev]: ...
@overload
def diag(x: Variable[DT, D2, Dev], k: int = 0) -> Variable[DT, D1, Dev]: ...
@overload
def diag(x: Variable[DT, Any, Dev], k: int = 0) -> Variable[DT, Any, Dev]: ...
def diag(x: Variable, k: int = 0) -> Variable:
    """Diagonal `k` of a matrix, or the matrix that has a vector there and zeros elsewhere."""
    side = sizes_of(check(rules.diag, x, k))[0]
    if x.ndim == 2:
        return diagonal(x, k)
    flat = Embed([_in_flat_matrix(side, int(k), x.size)], (side * side,))(x)
    return with_shape(flat, (side, side))


@overload
def trace(
    x: Variable[F, D2, Dev], offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Variable[F, D0, Dev]: ...
@overload
def trace(
    x: Variable[F, Any, Dev], offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Variable[F, Any, Dev]: ...
@overload
def trace(
    x: Variable[Any, Any, Dev], offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Variable[i64, Any, Dev]: ...
def trace(x: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The sum of a diagonal. Integers and bools add up as i64."""
    check(rules.trace, x, offset, axis1, axis2)
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1)


def outer(a: Variable[Num, D1, Dev], b: Variable[Num, D1, Dev]) -> Variable[Num, D2, Dev]:
    """The matrix of `a[i] * b[j]`, for two vectors."""
    rows, columns = sizes_of(check(rules.outer, a, b))
    return multiply(with_shape(a, (rows, 1)), with_shape(b, (1, columns)))


@overload
def meshgrid(
    a: Variable[DT, D1, Dev],
    b: Variable[DT, D1, Dev],
    /,
    *,
    indexing: Literal["xy", "ij"] = "xy",
    sparse: bool = False,
) -> tuple[Variable[DT, D2, Dev], Variable[DT, D2, Dev]]: ...
@overload
def meshgrid(
    a: Variable[DT, D1, Dev],
    b: Variable[DT, D1, Dev],
    c: Variable[DT, D1, Dev],
    /,
    *,
    indexing: Literal["xy", "ij"] = "xy",
    sparse: bool = False,
) -> tuple[Variable[DT, D3, Dev], Variable[DT, D3, Dev], Variable[DT, D3, Dev]]: ...
@overload
def meshgrid(
    *vectors: Variable[DT, D1, Dev], indexing: Literal["xy", "ij"] = "xy", sparse: bool = False
) -> tuple[Variable[DT, Any, Dev], ...]: ...
def meshgrid(
    *vectors: Variable, indexing: Literal["xy", "ij"] = "xy", sparse: bool = False
) -> tuple[Variable, ...]:
    """For each vector, a view that holds its coordinate at every point of their grid.

    Under "ij", vector i lies along axis i. "xy", NumPy's default, exchanges the first two axes.
    `sparse` leaves the other axes with size 1.
    """
    grids = check(_meshgrid_rule, indexing, sparse, *vectors, name="meshgrid")
    axes = rules.grid_axes(len(vectors), indexing)
    lines = (
        with_shape(x, tuple(x.size if axis == own else 1 for axis in range(len(axes))))
        for x, own in zip(vectors, axes, strict=True)
    )
    return tuple(map(stretch, lines, map(sizes_of, grids)))


def _meshgrid_rule(indexing: str, sparse: bool, *vectors: Spec) -> tuple[Spec, ...]:
    return rules.meshgrid(*vectors, indexing=indexing, sparse=sparse)  # `check` has no keywords.
