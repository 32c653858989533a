"""Rules of ops that find, count and rank values. A size that the values decide is unknown."""

from typedgrad.rules.elementwise import Operand, need_scalar_fits
from typedgrad.rules.errors import ShapeError
from typedgrad.rules.reductions import Axes, statistic
from typedgrad.rules.registry import rule
from typedgrad.rules.sizes import UNKNOWN, Size, Symbolic, show_shape
from typedgrad.rules.spec import (
    BITS,
    FLOAT,
    INTEGER,
    Spec,
    common_device,
    common_dtype,
    find_axis,
    need_choice,
    need_dtype,
    need_min_rank,
    need_whole,
)
from typedgrad.rules.weights import same_shape


@rule
def nonzero(x: Spec) -> tuple[Spec, ...]:
    need_min_rank(x, 1)
    return (Spec("i64", (UNKNOWN,), x.device),) * x.rank


@rule
def unique(
    x: Spec,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Spec | tuple[Spec, ...]:
    if axis is None:
        values, inverse = x.with_shape((UNKNOWN,)), x.shape
    else:
        axis = find_axis(x, axis)
        values, inverse = x.with_size(axis, UNKNOWN), (x.shape[axis],)
    asked = ((return_index, (UNKNOWN,)), (return_inverse, inverse), (return_counts, (UNKNOWN,)))
    extras = [Spec("i64", shape, x.device) for wanted, shape in asked if wanted]
    return (values, *extras) if extras else values


@rule
def bincount(x: Spec, weights: Spec | None = None, minlength: Size = 0) -> Spec:
    need_dtype(x, BITS if x.dtype == "bool_" else INTEGER)
    need_whole("minlength", minlength)
    if x.rank != 1:
        raise ShapeError(f"takes a vector, but {x} has rank {x.rank}; use .flatten()")
    if weights is None:
        return Spec("i64", (UNKNOWN,), x.device)
    need_dtype(weights, FLOAT, "its weights")
    if not same_shape(x.shape, weights.shape):
        raise ShapeError(f"needs one weight for each element of {x}, but got {weights}")
    return Spec(weights.dtype, (UNKNOWN,), common_device(x, weights))


@rule
def searchsorted(
    a: Spec, v: Operand, side: str | Symbolic = "left", sorter: Spec | None = None
) -> Spec:
    need_min_rank(a, 1, "its sorted values")
    if not isinstance(side, Symbolic):
        need_choice("side", side, ("left", "right"))
    if sorter is not None:
        need_dtype(sorter, INTEGER, "its sorter")
        if not same_shape(a.shape, sorter.shape):
            raise ShapeError(f"needs a sorter of the shape {a}, but got {sorter}")
    if not isinstance(v, Spec):
        need_scalar_fits(v, a.dtype)
        v = a.with_shape(())
    common_dtype(a, v)
    if a.rank > 1 and not same_shape(a.shape[:-1], v.shape[:-1]):
        wanted = show_shape((*a.shape[:-1], "n"))
        raise ShapeError(f"needs values of shape {wanted} for the sorted rows {a}, but got {v}")
    return Spec("i64", v.shape, common_device(a, v, sorter))


@rule
def median(x: Spec, axis: Axes = None, keepdims: bool = False) -> Spec:
    return statistic(x, axis, keepdims)
