"""Resizing signals, images and volumes, one axis at a time."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends import volumes
from typedgrad.backends.fused import Blend
from typedgrad.context import composite
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.convolution import IntOrInts
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.windows import constant, taps
from typedgrad.rules import pooling as rules
from typedgrad.rules.spec import FLOAT

_BLENDS = {
    2: Pointwise("interpolate", FLOAT, lambda a, b, s, t: a * s + b * t),
    4: Pointwise(
        "interpolate", FLOAT, lambda a, b, c, d, s, t, u, v: a * s + b * t + c * u + d * v
    ),
}


@composite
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
    axes = zip(x.shape[2:], sizes, steps.tolist(), strict=True)
    blends = [_blend(*axis, mode, bool(align_corners)) for axis in axes]

    def composed(x: Variable) -> Variable:
        # With channels last, each step moves whole rows, and convolutions get the order they like.
        y: Variable = x.permute(0, *range(2, x.ndim), 1)
        if mode.startswith("nearest"):
            y = _nearest(y, [blend.positions[:, 0] for blend in blends])
        else:
            y = widened(y)
            for axis in range(len(sizes), 0, -1):
                y = _blended(y, axis, blends[axis - 1])
        return narrowed(y, x).permute(0, x.ndim - 1, *range(1, x.ndim - 1))

    if x.ndim == 3:
        return composed(x)
    return FusedOp(
        "interpolate", lambda backend, x: volumes.resample(backend, x, blends), composed
    )(x)


@functools.lru_cache(maxsize=256)
def _blend(size: int, count: int, step: float, mode: str, align_corners: bool) -> Blend:
    cubic = mode == "bicubic"
    if mode.startswith("nearest"):
        # PyTorch rounds these products to f32, which decides the ties.
        centres = np.arange(count, dtype="f4") + (0.5 if mode == "nearest-exact" else 0)
        sources = np.minimum((centres * np.float32(step)) // 1, size - 1)
        return Blend(sources[:, None], np.ones((count, 1)))
    if count == size and not cubic:
        return Blend(np.arange(size)[:, None], np.ones((size, 1)))
    if align_corners:
        places = np.arange(count) * ((size - 1) / max(count - 1, 1))
    else:
        places = ((np.arange(count) + 0.5) * step - 0.5).clip(-1 if cubic else 0)
    neighbours = np.floor(places)[:, None] + np.array([-1, 0, 1, 2] if cubic else [0, 1])
    gaps = abs(neighbours - places[:, None])
    return Blend(neighbours.clip(0, size - 1), _keys_kernel(gaps) if cubic else 1 - gaps)


def _nearest(x: Variable, sources: Sequence[NDArray[Any]]) -> Variable:
    sizes = [len(source) for source in sources]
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


def _blended(x: Variable, axis: int, blend: Blend) -> Variable:
    if blend.positions.shape[1] == 1:  # The axis keeps its size.
        return x
    weights = blend.weights.T.reshape(*blend.weights.T.shape, *[1] * (x.ndim - 1 - axis))
    values = [taps(x, positions, axis) for positions in blend.positions.T]
    return _BLENDS[len(values)].apply(*values, *(constant(weight, x) for weight in weights))


def _keys_kernel(gap: NDArray[Any], a: float = -0.75) -> NDArray[Any]:
    """The weight of an element at a distance of up to 2, in cubic convolution."""
    near = ((a + 2) * gap - (a + 3)) * gap * gap + 1
    far = a * (((gap - 5) * gap + 8) * gap - 4)
    return np.asarray(np.where(gap <= 1, near, far))
