"""Rules of ops that rearrange one Variable."""

import math
from collections.abc import Sequence
from typing import Any

from typedgrad.rules.errors import ShapeError
from typedgrad.rules.registry import rule, rule_for
from typedgrad.rules.sizes import (
    UNKNOWN,
    Free,
    Polynomial,
    Shape,
    Size,
    best_known,
    differ,
    indivisible,
    less,
    names_in,
    product,
    show_shape,
)
from typedgrad.rules.spec import Spec, find_axes, find_axis, need_min_rank, need_whole


def unpacked(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """What was meant by `f(2, 3)` or by `f((2, 3))`."""
    if len(arguments) == 1 and isinstance(arguments[0], Sequence):
        return tuple(arguments[0])
    return tuple(arguments)


def as_shape(shape: Size | Sequence[Size], name: str = "shape") -> Shape:
    sizes = unpacked([shape])
    for size in sizes:
        need_whole(f"a size in {name}", size, None)
        if less(size, 0):
            raise ShapeError(f"got {name}={show_shape(sizes)}, but a size cannot be negative")
    return sizes


@rule
def reshape(x: Spec, *sizes: Size | Sequence[Size]) -> Spec:
    asked = unpacked(sizes)
    shown = show_shape(asked)
    if asked.count(-1) > 1:
        raise ShapeError(f"got the sizes {shown}, but only one may be -1")
    have, known = product(x.shape), product(as_shape([s for s in asked if s != -1], "sizes"))
    if -1 not in asked:
        if differ(have, known):
            fix = _assert_advice(x.shape, asked)
            raise ShapeError(f"cannot turn {x}, of {have} elements, into {shown}, of {known}{fix}")
        shape = asked
    else:
        left, given = _without_common(x.shape, [size for size in asked if size != -1])
        if known == 0 or indivisible(left, given):
            raise ShapeError(f"cannot turn {x} into {shown}: {given} does not divide {left}")
        shape = tuple(left // given if size == -1 else size for size in asked)
    if (padded := _shifted_axis(x.shape, shape)) is not None:
        # The reshape that ends the shift swaps the two back, and must not be refused either.
        return x.with_shape(shape).with_size(padded, UNKNOWN)
    _need_same_order(x, shape)
    return x.with_shape(shape)


def _without_common(above: Sequence[Size], below: Sequence[Size]) -> tuple[Size, Size]:
    """The two products, less the named sizes that both have."""
    left, kept = list(above), []
    for size in below:
        if isinstance(size, Polynomial) and size in left:
            left.remove(size)
        else:
            kept.append(size)
    return product(left), product(kept)


def _assert_advice(have: Shape, asked: Shape) -> str:
    """Where only their names keep two sizes apart, as with N and H * W, how to say they agree."""
    left, given = _without_common(have, asked)
    if not isinstance(left, Polynomial) or not isinstance(given, Polynomial):
        return ""
    common = math.gcd(*left.terms.values(), *given.terms.values())
    fix = f"; if {left // common} is {given // common}, an assert above this line settles it"
    return fix if names_in(left) != names_in(given) else ""


def _shifted_axis(old: Shape, new: Shape) -> int | None:
    """Where the padded axis goes in a relative shift, which reads (T, K + 1) as (K + 1, T)."""
    moved = [i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
    if len(old) != len(new) or len(moved) != 2 or moved[1] != moved[0] + 1:
        return None
    rows, padded = (old[i] for i in moved)
    if (padded, rows) != tuple(new[i] for i in moved) or not isinstance(padded, Polynomial):
        return None
    # With 2 * T - 1 relative positions, the padded axis is 2 * T.
    is_padded = padded == 2 * rows or padded.terms.get((), 0) == 1
    return moved[0] if is_padded and isinstance(rows, Polynomial) else None


def _need_same_order(x: Spec, shape: Shape) -> None:
    """A named axis that a reshape keeps whole must keep as many elements in front of it."""
    for size in x.shape:
        if not isinstance(size, Polynomial) or size not in shape:
            continue
        if any(isinstance(name, Free) for name in names_in(size)):
            continue  # `meanings.py` checks sizes that `infer/` made up.
        before = [product(x.shape[:i]) for i, own in enumerate(x.shape) if own == size]
        after = [product(shape[:i]) for i, own in enumerate(shape) if own == size]
        if all(differ(a, b) for a in before for b in after):
            raise ShapeError(
                f"would scramble {x} into {show_shape(shape)}, as it does not move the axis "
                f"{size}; reorder the axes with permute or swapaxes first, "
                "or if this is meant, flatten them first"
            )


@rule
def flatten(x: Spec, start_axis: int = 0, end_axis: int = -1) -> Spec:
    whole = x if x.rank else x.with_shape((1,))
    start, end = find_axis(whole, start_axis, "start_axis"), find_axis(whole, end_axis, "end_axis")
    if start > end:
        raise ShapeError(f"got start_axis={start_axis}, which comes after end_axis={end_axis}")
    shape = whole.shape
    return x.with_shape((*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :]))


@rule
def permute(x: Spec, *axes: int | Sequence[int]) -> Spec:
    order = unpacked(axes)
    if len(order) != x.rank:
        raise ShapeError(f"got the axes {show_shape(order)}, but {x} has {x.rank} axes")
    return x.with_shape([x.shape[axis] for axis in find_axes(x, order, "axes")])


@rule
def swapaxes(x: Spec, a: int, b: int) -> Spec:
    a, b = find_axis(x, a), find_axis(x, b)
    return x.with_size(a, x.shape[b]).with_size(b, x.shape[a])


def moved_order(
    x: Spec, source: int | Sequence[int], destination: int | Sequence[int]
) -> list[int]:
    """The axes of `x` in the order that `moveaxis` gives them."""
    old = find_axes(x, unpacked([source]), "source")
    new = find_axes(x, unpacked([destination]), "destination")
    if len(old) != len(new):
        raise ShapeError(f"needs a destination for each source, but got {source} and {destination}")
    order = [axis for axis in range(x.rank) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return order


@rule
def moveaxis(x: Spec, source: int | Sequence[int], destination: int | Sequence[int]) -> Spec:
    return x.with_shape([x.shape[axis] for axis in moved_order(x, source, destination)])


@rule
def T(x: Spec) -> Spec:
    if x.rank != 2:
        fix = "; use mT or permute" if x.rank > 2 else ""
        if x.rank == 1:
            fix = "; for a column, in place of T, use [:, None]"
        raise ShapeError(f"needs rank 2, but {x} has rank {x.rank}{fix}")
    return swapaxes(x, 0, 1)


@rule
def mT(x: Spec) -> Spec:
    need_min_rank(x, 2)
    return swapaxes(x, -1, -2)


@rule
def squeeze(x: Spec, axis: int | Sequence[int]) -> Spec:
    axes = find_axes(x, unpacked([axis]))
    for found in axes:
        if differ(x.shape[found], 1):
            raise ShapeError(f"got axis={axis}, but its size in {x} is {x.shape[found]}, not 1")
    return x.with_shape([size for i, size in enumerate(x.shape) if i not in axes])


@rule
def unsqueeze(x: Spec, axis: int) -> Spec:
    axis = find_axis(x, axis, extra=1)
    return x.with_shape((*x.shape[:axis], 1, *x.shape[axis:]))


@rule
def broadcast_to(x: Spec, shape: Size | Sequence[Size]) -> Spec:
    if -1 in (asked := unpacked([shape])):
        raise ShapeError(
            f"got shape={show_shape(asked)}, but -1 keeps no size here; write out those of {x}"
        )
    wanted = as_shape(shape)
    lead = len(wanted) - x.rank
    pairs = list(zip(x.shape, wanted[lead:], strict=False))
    if lead < 0 or any(differ(have, 1) and differ(have, want) for have, want in pairs):
        raise ShapeError(f"cannot broadcast {x} to shape={show_shape(wanted)}")
    kept = [best_known(want, have) if differ(have, 1) else want for have, want in pairs]
    return x.with_shape((*wanted[:lead], *kept))


@rule
def flip(x: Spec, axis: int | Sequence[int] | None = None) -> Spec:
    find_axes(x, axis)
    return x


@rule
def roll(x: Spec, shift: Size | Sequence[Size], axis: int | Sequence[int] | None = None) -> Spec:
    shifts, axes = unpacked([shift]), unpacked([axis])
    for one in shifts:
        need_whole("shift", one, None)
    for one in axes if axis is not None else ():
        find_axis(x, one)
    if len(shifts) not in (1, len(axes)):
        raise ShapeError(f"needs a shift for each axis, but got shift={shift} and axis={axis}")
    return x


@rule
def tile(x: Spec, reps: Size | Sequence[Size]) -> Spec:
    counts = as_shape(reps, "reps")
    rank = max(x.rank, len(counts))
    sizes, counts = ((1,) * (rank - len(own)) + own for own in (x.shape, counts))
    return x.with_shape([size * count for size, count in zip(sizes, counts, strict=True)])


@rule
def repeat(x: Spec, repeats: Size, axis: int | None = None) -> Spec:
    need_whole("repeats", repeats)
    if axis is None:
        return x.with_shape((product(x.shape) * repeats,))
    axis = find_axis(x, axis)
    return x.with_size(axis, x.shape[axis] * repeats)


@rule_for("tril", "triu")
def triangle(x: Spec, k: Size = 0) -> Spec:
    need_min_rank(x, 2)
    need_whole("k", k, None)
    return x
