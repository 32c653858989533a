"""Sampling images and volumes at any points, as spatial transformers and registration do."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from typedgrad.annotations.ranks import D3
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.formula import Term
from typedgrad.backends.fused import Fused
from typedgrad.context import composite
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import converted, narrowed, widened
from typedgrad.ops.indexing import Embed, gather, narrow
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.windows import constant
from typedgrad.rules import images as rules
from typedgrad.rules.spec import ANY, FLOAT, Spec

# The pixels that each mode reads along an axis, counted from the one before the point.
_TAPS = {"nearest": [0], "bilinear": [0, 1], "bicubic": [-1, 0, 1, 2]}


def grid_sample(
    x: Variable[F, S, Dev],
    grid: Variable[F, Any, Dev],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Variable[F, S, Dev]:
    """(N, C, H, W) at the points (N, OH, OW, 2), or (N, C, D, H, W) at (N, OD, OH, OW, 3).

    A point is (x, y) or (x, y, z), from -1 to 1: across the width first. Those ends are the outer
    edges of the end pixels, or with `align_corners` their centres. `mode` is "bilinear", "nearest"
    or, for images, "bicubic". Beyond the edges lie "zeros", the "border" or a "reflection".
    """
    check(rules.grid_sample, x, grid, mode, padding_mode, align_corners)
    return narrowed(
        GridSample(mode, padding_mode, bool(align_corners))(widened(x), widened(grid)), x
    )


@composite
def affine_grid(
    theta: Variable[F, D3, Dev], size: Sequence[int], align_corners: bool | None = None
) -> Variable[F, Any, Dev]:
    """A grid for `grid_sample`: `theta @ (p, 1)` at each point p of a result of shape `size`.

    `theta` is (N, 2, 3) for images, and (N, 3, 4) for volumes.
    """
    shape = sizes_of(check(rules.affine_grid, theta, size, align_corners))
    wide, axes = widened(theta), shape[-1]
    columns = [
        with_shape(narrow(wide, 2, i, 1), (shape[0], *[1] * axes, axes)) for i in range(axes + 1)
    ]
    grid = columns.pop()
    for column, count in zip(reversed(columns), shape[1:-1], strict=True):
        span = max(count - 1 if align_corners else count, 1)
        centres = (2 * np.arange(count) - (count - 1)) / span
        axes -= 1
        grid = _MOVED.apply(grid, column, constant(centres.reshape(count, *[1] * (axes + 1)), wide))
    return narrowed(grid, theta)


class GridSample(FusedOp):
    name = "grid_sample"

    def __init__(self, mode: str, padding_mode: str, align_corners: bool) -> None:
        self.mode, self.padding_mode, self.align_corners = mode, padding_mode, align_corners

    def rule(self, x: Spec, grid: Spec) -> Spec:
        return x.with_shape((*x.shape[:2], *grid.shape[1:-1]))

    def fused(self, backend: Backend, x: Array, grid: Array) -> Fused | None:
        return backend.grid_sample(x, grid, self.mode, self.padding_mode, self.align_corners)

    def composed(self, x: Variable, grid: Variable) -> Variable:
        """One gather of the pixels around all points, and their weighted sum."""
        (batch, channels, *sizes), axes = x.shape, x.ndim - 2
        output, taps = grid.shape[1:-1], len(_TAPS[self.mode])
        points = math.prod(output)
        grid = with_shape(grid, (batch, *[1] * axes, points, axes))
        where, weights = zip(
            *(self._neighbours(grid, *one) for one in enumerate(sizes)), strict=True
        )
        index = where[0]
        for size, positions in zip(sizes[1:], where[1:], strict=True):
            index = _MOVED.apply(positions, index, size + 1)
        # Each axis gets one more pixel, a zero, which stands for all that lies outside.
        last, larger = x.permute(0, *range(2, x.ndim), 1), [size + 1 for size in sizes]
        padded = Embed([(0, n, 1) for n in last.shape], (batch, *larger, channels))(last)
        pixels = with_shape(padded, (batch, math.prod(larger), channels))
        found = gather(pixels, with_shape(index, (batch, taps**axes * points, 1)), 1)
        found = with_shape(found, (batch, *[taps] * axes, points, channels))
        y = _PRODUCT.apply(found, functools.reduce(_PRODUCT.apply, weights))
        y = with_shape(y, (batch, taps**axes, points, channels)).sum(axis=1)
        return with_shape(y, (batch, *output, channels)).permute(0, axes + 1, *range(1, axes + 1))

    def _neighbours(self, grid: Variable, axis: int, size: int) -> tuple[Variable, Variable]:
        """The positions and the weights of the taps, which lie along axis `axis + 1`."""
        axes, taps = grid.shape[-1], np.array(_TAPS[self.mode])
        offsets = constant(taps.reshape(-1, *[1] * (axes + 1 - axis)), grid)
        low = 0.0 if self.align_corners else -0.5  # Where -1 lies, in pixels.
        span = size - 1 - 2 * low
        place_of, position_of, weight_of = _formulas(self.mode, self.padding_mode)
        edges = (size, low, max(span, 1.0))
        place = place_of.apply(narrow(grid, grid.ndim - 1, axes - 1 - axis, 1), span / 2, *edges)
        positions = converted(position_of.apply(place.detach(), offsets, *edges), "i64")
        return positions, weight_of.apply(place, offsets)


_MOVED = Pointwise("grid_sample", ANY, lambda start, step, count: start + step * count)
_PRODUCT = Pointwise("grid_sample", FLOAT, lambda a, b: a * b)


@functools.cache
def _formulas(mode: str, padding_mode: str) -> tuple[Pointwise, Pointwise, Pointwise]:
    """A coordinate's place in pixels, the position of a tap beside that place, and its weight."""

    def inside(place: Term, size: Term, low: Term, span: Term) -> Term:
        if padding_mode == "reflection":
            rest = abs(place - low) % (2 * span)
            place = low + f.where(rest < span, rest, 2 * span - rest)
        return place if padding_mode == "zeros" else _clipped(place, 0, size - 1)

    def place_of(coordinate: Term, scale: Term, size: Term, low: Term, span: Term) -> Term:
        place = (coordinate + 1) * scale + low
        if mode != "bicubic":  # Bicubic pads each pixel that it reads, and not the point.
            place = inside(place, size, low, span)
        # Further out nothing changes, and an infinity would make the weights NaN.
        return place if padding_mode == "reflection" else _clipped(place, -3, size + 2)

    def position_of(place: Term, offset: Term, size: Term, low: Term, span: Term) -> Term:
        position = (f.rint if mode == "nearest" else f.floor)(place) + offset
        if mode == "bicubic":
            position = inside(position, size, low, span)
        return f.where((position >= 0) & (position < size), position, size)

    def weight_of(place: Term, offset: Term) -> Term:
        past = place - f.floor(place)
        gap = f.where(offset > 0, offset - past, past - offset)
        if mode != "bicubic":
            return 1 - gap if mode == "bilinear" else 1 + 0 * f.floor(gap)
        near, far = (1.25 * gap - 2.25) * gap * gap + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4)
        return f.where(abs(offset - 0.5) < 1, near, far)

    a, b, c = (Pointwise("grid_sample", FLOAT, one) for one in (place_of, position_of, weight_of))
    return a, b, c


def _clipped(place: Term, low: float, high: Term) -> Term:
    """As in PyTorch, a place on a limit has no gradient. A NaN stays."""
    return f.where(place <= low, low, f.where(place >= high, high, place))
