"""Rules of ops that join, split and pad."""

import itertools
from collections.abc import Sequence
from typing import Any

from typedgrad.rules.elementwise import need_scalar_fits
from typedgrad.rules.errors import OptionError, ShapeError, Undecided
from typedgrad.rules.indexing import slice_size
from typedgrad.rules.registry import rule
from typedgrad.rules.shape import unsqueeze
from typedgrad.rules.sizes import Size, Symbolic, best_known, differ, indivisible, less
from typedgrad.rules.spec import (
    Spec,
    common_device,
    common_dtype,
    find_axis,
    need_choice,
    need_whole,
)


def _alike(arrays: Sequence[Spec], axis: int | None) -> Spec:
    """What the Variables share: everything but the size of `axis`."""
    first = arrays[0]
    device, dtype = common_device(*arrays), common_dtype(*arrays)
    shape = first.shape
    for x in arrays[1:]:
        pairs = enumerate(zip(shape, x.shape, strict=False))
        if x.rank != first.rank or any(i != axis and differ(a, b) for i, (a, b) in pairs):
            rule = "one shape" if axis is None else f"shapes that differ only on axis {axis}"
            raise ShapeError(f"needs {rule}, but got {first.with_shape(shape)} and {x}")
        merged = zip(shape, x.shape, strict=True)
        shape = tuple(a if i == axis else best_known(a, b) for i, (a, b) in enumerate(merged))
    return Spec(dtype, shape, device)


def _need_several(arrays: Sequence[Spec]) -> None:
    if isinstance(arrays, Spec):
        raise OptionError("takes a list of Variables, but got one Variable; write [a, b]")
    if not arrays:
        raise ShapeError("needs at least one Variable, but the list is empty")


@rule
def concat(arrays: Sequence[Spec], axis: int = 0) -> Spec:
    _need_several(arrays)
    axis = find_axis(arrays[0], axis)
    shared = _alike(arrays, axis)
    return shared.with_size(axis, sum((x.shape[axis] for x in arrays), 0))


@rule
def stack(arrays: Sequence[Spec], axis: int = 0) -> Spec:
    _need_several(arrays)
    shared = _alike(arrays, None)
    axis = find_axis(shared, axis, extra=1)
    return unsqueeze(shared, axis).with_size(axis, len(arrays))


@rule
def split(x: Spec, indices_or_sections: int | Sequence[Size], axis: int = 0) -> tuple[Spec, ...]:
    axis = find_axis(x, axis)
    size, cuts = x.shape[axis], indices_or_sections
    if isinstance(cuts, Sequence):
        for cut in cuts:
            need_whole("an index in indices_or_sections", cut, None)
        pieces = itertools.starmap(slice, itertools.pairwise([None, *cuts, None]))
        return tuple(x.with_size(axis, slice_size(size, piece)) for piece in pieces)
    need_whole("indices_or_sections", cuts, 1)
    if indivisible(size, cuts):
        raise ShapeError(
            f"cannot cut the {size} of {x} into indices_or_sections={cuts} equal parts; "
            "it takes the number of parts, or a list of where to cut"
        )
    return tuple(x.with_size(axis, size // cuts) for _ in range(cuts))


def pad_pairs(x: Spec, pad_width: Any) -> list[tuple[Size, Size]]:
    """NumPy's forms, `n`, `(before, after)` or a pair for each axis, as a pair for each axis."""
    if isinstance(pad_width, Symbolic):
        raise Undecided
    rows = pad_width if isinstance(pad_width, Sequence) else (pad_width,)
    if not any(isinstance(row, Sequence) for row in rows) and rows:
        rows = (rows,)
    rows = [row if isinstance(row, Sequence) else (row,) for row in rows]
    if len(rows) not in (1, x.rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(
            f"needs a (before, after) pair for each of the {x.rank} axes of {x}, first axis "
            f"first, but got pad_width={pad_width}"
        )
    for amount in itertools.chain(*rows):
        need_whole("an amount in pad_width", amount, None)
    return [(row[0], row[-1]) for row in (rows * x.rank if len(rows) == 1 else rows)]


@rule
def pad(x: Spec, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Spec:
    need_choice("mode", mode, ("constant", "reflect", "edge"))
    need_scalar_fits(constant_values, x.dtype)
    shape = []
    for size, (before, after) in zip(x.shape, pad_pairs(x, pad_width), strict=True):
        got = f"got pad_width={pad_width}, but"
        if any(less(size + crop, 0) for crop in (before, after, before + after)):
            raise ShapeError(f"{got} cannot crop that much from {x}")
        if mode == "reflect" and any(less(0, n) and less(size - 1, n) for n in (before, after)):
            raise ShapeError(f"{got} can reflect at most {size - 1} on that axis of {x}")
        if mode == "edge" and size == 0 and (before, after) != (0, 0):
            raise ShapeError(f"{got} {x} has no edge to repeat")
        shape.append(size + before + after)
    return x.with_shape(shape)
