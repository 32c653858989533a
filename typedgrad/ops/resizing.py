"""Resizing signals and images, one axis at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.broadcasting import stretch, with_shape
from typedgrad.ops.convolution import IntOrInts
from typedgrad.ops.pointwise import Pointwise
from typedgrad.ops.precision import narrowed, widened
from typedgrad.ops.windows import constant, taps
from typedgrad.rules import pooling as rules
from typedgrad.rules.spec import FLOAT

_BLENDS = {
    2: Pointwise("interpolate", FLOAT, lambda a, b, s, t: a * s + b * t),
    4: Pointwise(
        "interpolate", FLOAT, lambda a, b, c, d, s, t, u, v: a * s + b * t + c * u + d * v
    ),
}


def interpolate(
    x: Variable[F, S, Dev],
    size: IntOrInts | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Variable[F, S, Dev]:
    """Resize the axes of (N, C, ...) after the first two, to `size` or by `scale_factor`.

    `mode` is "nearest" or "nearest-exact", or else "linear", "bilinear", "bicubic" or "trilinear"
    as the rank is. With `align_corners`, the first and last elements stay as they are.
    """
    sizes = sizes_of(check(rules.interpolate, x, size, scale_factor, mode, align_corners))[2:]
    # How far apart the new elements lie, counted in old ones.
    steps = np.divide(x.shape[2:], sizes)
    if scale_factor is not None:
        steps = 1 / np.broadcast_to(scale_factor, steps.shape)
    # With channels last, each step moves whole rows, and convolutions get the order they like.
    y: Variable = x.permute(0, *range(2, x.ndim), 1)
    if mode.startswith("nearest"):
        y = _nearest(y, sizes, steps, 0.5 if mode == "nearest-exact" else 0)
    else:
        y = widened(y)
        for axis in range(len(sizes), 0, -1):
            count, step = sizes[axis - 1], steps[axis - 1]
            y = _blended(y, axis, count, step, mode == "bicubic", bool(align_corners))
    return narrowed(y, x).permute(0, x.ndim - 1, *range(1, x.ndim - 1))


def _nearest(x: Variable, sizes: tuple[int, ...], steps: NDArray[Any], centre: float) -> Variable:
    sources = [
        # PyTorch rounds these products to f32, which decides the ties.
        np.minimum(((np.arange(count, dtype="f4") + centre) * np.float32(step)) // 1, old - 1)
        for old, count, step in zip(x.shape[1:], sizes, steps, strict=False)
    ]
    repeats = [(old, count // old) for old, count in zip(x.shape[1:], sizes, strict=False)]
    pairs = zip(sources, repeats, strict=True)
    if all(np.array_equal(source, np.arange(old).repeat(times)) for source, (old, times) in pairs):
        batch, channels = x.shape[0], x.shape[-1]
        spaced = with_shape(x, (batch, *(n for old, _ in repeats for n in (old, 1)), channels))
        repeated = stretch(spaced, (batch, *(n for pair in repeats for n in pair), channels))
        return with_shape(repeated, (batch, *sizes, channels))
    for axis, source in enumerate(sources, 1):
        x = taps(x, source, axis)
    return x


def _blended(
    x: Variable, axis: int, count: int, step: float, cubic: bool, align_corners: bool
) -> Variable:
    size = x.shape[axis]
    if count == size and not cubic:
        return x
    if align_corners:
        places = np.arange(count) * ((size - 1) / max(count - 1, 1))
    else:
        places = ((np.arange(count) + 0.5) * step - 0.5).clip(-1 if cubic else 0)
    neighbours = np.floor(places) + np.array([-1, 0, 1, 2] if cubic else [0, 1])[:, None]
    gaps = abs(neighbours - places)
    weights = _keys_kernel(gaps) if cubic else 1 - gaps
    weights = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    values = [taps(x, positions, axis) for positions in neighbours.clip(0, size - 1)]
    return _BLENDS[len(values)].apply(*values, *(constant(weight, x) for weight in weights))


def _keys_kernel(gap: NDArray[Any], a: float = -0.75) -> NDArray[Any]:
    """The weight of an element at a distance of up to 2, in cubic convolution."""
    near = ((a + 2) * gap - (a + 3)) * gap * gap + 1
    far = a * (((gap - 5) * gap + 8) * gap - 4)
    return np.asarray(np.where(gap <= 1, near, far))
