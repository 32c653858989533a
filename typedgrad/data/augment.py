"""Augmentation of a batch where it lies. Each image gets its own draw from the random stream."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from typedgrad.annotations.ranks import D1, D2, D4
from typedgrad.annotations.typevars import DT
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.devices import backend_of
from typedgrad.backends.formula import Formula, Term
from typedgrad.context import context
from typedgrad.core.check import check, sizes_of
from typedgrad.core.random_stream import draw
from typedgrad.core.variable import Variable, backend_for
from typedgrad.data.batching import DT2, S2
from typedgrad.dims import Dev, F, I, S
from typedgrad.ops.conversion import converted
from typedgrad.ops.indexing import Slice, need_in_range, one_hot, take
from typedgrad.ops.joining import pad
from typedgrad.ops.random import randint, randperm
from typedgrad.ops.support.broadcasting import Sum, with_shape
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import data as rules
from typedgrad.rules.spec import ANY, FLOAT


@overload
def shuffle(a: Variable[DT, S, Dev], /) -> tuple[Variable[DT, S, Dev]]: ...
@overload
def shuffle(
    a: Variable[DT, S, Dev], b: Variable[DT2, S2, Dev], /
) -> tuple[Variable[DT, S, Dev], Variable[DT2, S2, Dev]]: ...
@overload
def shuffle(*variables: Variable[Any, Any, Dev]) -> tuple[Variable[Any, Any, Dev], ...]: ...
def shuffle(*variables: Variable) -> tuple[Variable, ...]:
    """The rows of each Variable in one random order: `images, labels = shuffle(images, labels)`."""
    check(rules.shuffle, *variables)
    order = randperm(variables[0].shape[0], device=variables[0].device)
    return tuple(take(x, order, 0) for x in variables)


_CORNER = Formula(
    "corner", lambda n, top, left, image, row, column: n * image + top * row + left * column
)
_COLUMNS = Formula(
    "columns",
    lambda corner, flipped, j, last, column: corner + f.where(flipped, last - j, j) * column,
)
_BELOW = Formula("below", lambda u, p: u < p)
_from_start = Pointwise("rows", ANY, lambda row, count: f.where(row < 0, row + count, row))


def random_crop(
    x: Variable[DT, D4, Dev],
    size: int | tuple[int, int],
    padding: int = 0,
    *,
    flip: float = 0.0,
    rows: Variable[I, D1, Dev] | None = None,
) -> Variable[DT, D4, Dev]:
    """A window of `size`, a number or (height, width), after `padding` zeros on every side.

    The same pass mirrors each window with the probability `flip`, and takes the images `x[rows]`,
    as for a batch or a shuffle.
    """
    shape = sizes_of(check(rules.random_crop, x, size, padding, flip, rows))
    backend, chosen = backend_for(x), None
    if rows is not None:
        need_in_range(rows, x.shape[0], "a row", "random_crop")
        chosen = _from_start.apply(converted(rows, "i64"), x.shape[0])
        if padding:  # Pad only the chosen rows.
            x, chosen = take(x, chosen, 0), None
    padded: Variable = pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2) if padding else x
    top, left = (
        randint(0, padded.shape[axis] - shape[axis] + 1, shape[:1], device=x.device).raw
        for axis in (2, 3)
    )
    chances = draw(x.device, shape[0], "f32") if flip else None

    def crop(images: Array) -> Array:
        if not math.prod(shape):
            return backend.empty(shape, images.dtype)
        if min(images.strides) < 0:
            images = backend.contiguous(images)
        # Every window that starts anywhere in the storage is a row of one view: one gather does it.
        (count, _, height, width), (image, channel, row, column) = images.shape, images.strides
        numbers = backend.arange(count) if chosen is None else chosen.raw
        (corners,) = backend.elementwise(_CORNER, (numbers, top, left, image, row, column), "i64")
        starts = corners.view((shape[0], 1, 1, 1), (1, 0, 0, 0))
        last = (count - 1) * image + (height - shape[2]) * row + (width - shape[3]) * column
        if chances is not None:  # Then each column of a window has a start of its own.
            (flipped,) = backend.elementwise(_BELOW, (chances, float(flip)), "f32")
            flipped, columns = backend.reshape(flipped, starts.shape), backend.arange(shape[3])
            operands = (starts, flipped, columns, shape[3] - 1, column)
            (starts,) = backend.elementwise(_COLUMNS, operands, "i64")
            last, column = last + (shape[3] - 1) * column, 0
        windows = images.view((last + 1, *shape[1:]), (1, channel, row, column))
        return backend.gather(windows, starts.broadcast_to(shape), 0)

    return _rearranged(padded, crop)


def _rearranged(x: Variable, move: Callable[[Array], Array]) -> Variable:
    """For a gradient, the positions of the elements are moved in their place."""
    if not (context.recording and x.requires_grad):
        return Variable(move(x.raw))
    backend = backend_for(x)
    positions = move(backend.reshape(backend.arange(x.size), x.shape))
    return take(with_shape(x, (x.size,)), Variable(positions), 0)


_choose = Pointwise("choose", ANY, lambda other, chosen, x: f.where(chosen, x, other))


def random_flip(x: Variable[DT, S, Dev], p: float = 0.5) -> Variable[DT, S, Dev]:
    """Each image mirrored left to right with the probability `p`."""
    check(rules.random_flip, x, p)
    (flipped,) = backend_for(x).elementwise(_BELOW, (*_uniforms(x, 1), float(p)), "f32")
    *others, width = x.shape
    mirrored = Slice([*((0, size, 1) for size in others), (width - 1, width, -1)])(x)
    return _choose.apply(x, Variable(flipped), mirrored)


def cutout(x: Variable[DT, S, Dev], size: int | tuple[int, int]) -> Variable[DT, S, Dev]:
    """Zeros in a box of `size` around a random pixel. The box may reach over the edge."""
    check(rules.cutout, x, size)
    height, width = size if isinstance(size, tuple | list) else (size, size)
    return _choose.apply(x, _boxes(x, float(height), float(width)), 0)


_blend = Pointwise("blend", FLOAT, lambda x, other, share: (1 - share) * x + share * other)


def mixup(
    x: Variable[F, S, Dev],
    labels: Variable[Any, Any, Dev],
    num_classes: int | None = None,
    alpha: float = 1.0,
) -> tuple[Variable[F, S, Dev], Variable[F, D2, Dev]]:
    """Each row blended with a random other by a share from Beta(alpha, alpha), and soft labels.

    `labels` holds class indices, which need `num_classes`, or is soft already.
    """
    check(rules.mixup, x, labels, num_classes, alpha)
    soft = _soft(x, labels, num_classes)
    partners, shares = randperm(x.shape[0], device=x.device), Variable(_beta(x, alpha))
    return _mixed(x, partners, shares), _mixed(soft, partners, shares)


_SIDE = Formula("side", lambda share, size: f.floor(f.sqrt(share) * size))


def cutmix(
    x: Variable[F, S, Dev],
    labels: Variable[Any, Any, Dev],
    num_classes: int | None = None,
    alpha: float = 1.0,
) -> tuple[Variable[F, S, Dev], Variable[F, D2, Dev]]:
    """Each image with a box from a random other, and labels mixed by the area that it covers."""
    check(rules.cutmix, x, labels, num_classes, alpha)
    soft, backend = _soft(x, labels, num_classes), backend_for(x)
    partners, wanted = randperm(x.shape[0], device=x.device), _beta(x, alpha)
    sides = (backend.elementwise(_SIDE, (wanted, float(n)), "f32")[0] for n in x.shape[2:])
    boxes = _boxes(x, *sides)
    shares = Sum((2, 3))(boxes.astype(np.float32)) / max(math.prod(x.shape[2:]), 1)
    return _choose.apply(x, boxes, take(x, partners, 0)), _mixed(soft, partners, shares)


def _soft(x: Variable, labels: Variable, num_classes: int | None) -> Variable:
    return labels if labels.ndim == 2 else one_hot(labels, num_classes or 0, x.dtype)


def _mixed(x: Variable, partners: Variable, shares: Variable) -> Variable:
    return _blend.apply(x, take(x, partners, 0), with_shape(shares, _one_per_row(x)))


def _one_per_row(x: Variable) -> tuple[int, ...]:
    return (x.shape[0], *[1] * (x.ndim - 1))


def _uniforms(x: Variable, count: int) -> list[Array]:
    backend = backend_for(x)
    drawn = (draw(x.device, x.shape[0], "f32") for _ in range(count))
    return [backend.reshape(values, _one_per_row(x)) for values in drawn]


def _covers(position: Term, u: Term, size: Term, side: Term) -> Term:
    start = f.floor(u * size) - f.floor(side / 2)
    return (position >= start) & (position < start + side)


_COVERS = Formula("covers", _covers)
_BOTH = Formula("both", lambda a, b: a & b)


def _boxes(x: Variable, height: Array | float, width: Array | float) -> Variable:
    """A mask of (batch, 1, height, width) that is true in one box for each image."""
    backend = backend_for(x)
    rows = backend.reshape(backend.arange(x.shape[2]), (x.shape[2], 1))
    axes = zip((rows, backend.arange(x.shape[3])), _uniforms(x, 2), (height, width), strict=True)
    stripes = [
        backend.elementwise(_COVERS, (positions, u, float(positions.size), side), "f32")[0]
        for positions, u, side in axes
    ]
    return Variable(backend.elementwise(_BOTH, stripes, "bool_")[0])


def _symmetric_beta(u: Term, v: Term, first: Term, second: Term, alpha: Term) -> Term:
    """Exact, and without rejection, which would make a device wait.

    A coordinate of a point in the unit disc with a fitting radius is Beta(alpha + 1, alpha + 1),
    which is a ratio of two gammas. Each of them times U ** (1 / alpha) has the shape alpha.
    """
    radius = f.sqrt(-f.expm1(f.log(1 - u) * 2 / (2 * alpha + 1)))
    point = f.minimum(f.maximum(radius * f.cos(2 * math.pi * v), -0.9999999), 0.9999999)
    odds = f.log((1 - point) / (1 + point)) + f.log((1 - second) / (1 - first)) / alpha
    return 1 / (1 + f.exp(odds))


_BETA = Formula("beta", _symmetric_beta)


def _beta(x: Variable, alpha: float) -> Array:
    return backend_of(x.device).elementwise(_BETA, (*_uniforms(x, 4), float(alpha)), "f32")[0]
