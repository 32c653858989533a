"""Max, average and adaptive pooling."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.annotations.ranks import D3, D4
from typedgrad.backends import formula as f
from typedgrad.backends.fused import Blend
from typedgrad.backends.windows import Window
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F
from typedgrad.ops.convolution import IntOrInts
from typedgrad.ops.indexing import gather
from typedgrad.ops.order import Positions
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.windows import Unfold, as_image, constant, like_input, taps, window_of
from typedgrad.rules import pooling as rules
from typedgrad.rules.spec import FLOAT

OutputSize: TypeAlias = int | Sequence[int | None]

_SHARE = Pointwise("adaptive_avg_pool", FLOAT, lambda x, share: f.where(share, x * share, 0))


def max_pool1d(
    x: Variable[F, D3, Dev],
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
) -> Variable[F, D3, Dev]:
    """As `max_pool2d`, for (N, C, L)."""
    options = (kernel_size, stride, padding, dilation, ceil_mode)
    sliding = check(rules.pool, 1, x, *options, name="max_pool1d")
    return like_input(_max_pool(as_image(x), window_of(x.shape, sliding)), x)


def max_pool2d(
    x: Variable[F, D4, Dev],
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
) -> Variable[F, D4, Dev]:
    """The maximum of each window of (N, C, H, W). The stride is by default the kernel's size.

    With `ceil_mode`, a last window that hangs over the edge counts too.
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode)
    sliding = check(rules.pool, 2, x, *options, name="max_pool2d")
    return _max_pool(x, window_of(x.shape, sliding))


def avg_pool1d(
    x: Variable[F, D3, Dev],
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Variable[F, D3, Dev]:
    """As `avg_pool2d`, for (N, C, L)."""
    sliding = check(rules.pool, 1, x, kernel_size, stride, padding, 1, ceil_mode, name="avg_pool1d")
    return like_input(_avg_pool(as_image(x), window_of(x.shape, sliding), count_include_pad), x)


def avg_pool2d(
    x: Variable[F, D4, Dev],
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Variable[F, D4, Dev]:
    """The mean of each window of (N, C, H, W). Padding counts as zeros, if it counts."""
    options = (kernel_size, stride, padding, 1, ceil_mode, divisor_override)
    window = window_of(x.shape, check(rules.pool, 2, x, *options, name="avg_pool2d"))
    if divisor_override is None:
        return _avg_pool(x, window, count_include_pad)
    return _window_means(x, window) * (window.kernel[0] * window.kernel[1] / divisor_override)


def adaptive_avg_pool1d(x: Variable[F, D3, Dev], output_size: OutputSize) -> Variable[F, D3, Dev]:
    """As `adaptive_avg_pool2d`, for (N, C, L)."""
    y = check(rules.adaptive_pool1d, x, output_size, name="adaptive_avg_pool1d")
    return like_input(_adaptive_avg(as_image(x), (1, sizes_of(y)[2])), x)


def adaptive_avg_pool2d(x: Variable[F, D4, Dev], output_size: OutputSize) -> Variable[F, D4, Dev]:
    """The means of (N, C, H, W) over a grid of `output_size` cells. None keeps a size."""
    y = check(rules.adaptive_pool2d, x, output_size, name="adaptive_avg_pool2d")
    return _adaptive_avg(x, sizes_of(y)[2:])


def adaptive_max_pool1d(x: Variable[F, D3, Dev], output_size: OutputSize) -> Variable[F, D3, Dev]:
    """As `adaptive_max_pool2d`, for (N, C, L)."""
    y = check(rules.adaptive_pool1d, x, output_size, name="adaptive_max_pool1d")
    return like_input(_adaptive_max(as_image(x), (1, sizes_of(y)[2])), x)


def adaptive_max_pool2d(x: Variable[F, D4, Dev], output_size: OutputSize) -> Variable[F, D4, Dev]:
    """The maxima of (N, C, H, W) over a grid of `output_size` cells. None keeps a size."""
    y = check(rules.adaptive_pool2d, x, output_size, name="adaptive_max_pool2d")
    return _adaptive_max(x, sizes_of(y)[2:])


def _pool(name: str, x: Variable, window: Window, composed: Callable[..., Variable]) -> Variable:
    return FusedOp(
        name,
        lambda backend, x: getattr(backend, name)(x, window),
        composed,
        rule=lambda x: x.with_shape((*x.shape[:2], *window.output)),
    )(x)


def _max_pool(x: Variable, window: Window) -> Variable:
    def composed(x: Variable) -> Variable:
        patches = Unfold(window, -np.inf)(x)
        area = window.kernel[0] * window.kernel[1]
        return _first_maximum(with_shape(patches, (*patches.shape[:4], area)), 4)

    return _pool("max_pool2d", x, window, composed)


def _first_maximum(x: Variable, axis: int) -> Variable:
    """Unlike `max`, it gives the whole gradient to the first of equal elements."""
    first = gather(x, Positions("max", axis)(x), axis)
    return with_shape(first, x.shape[:axis] + x.shape[axis + 1 :])


def _window_means(x: Variable, window: Window) -> Variable:
    return _pool("avg_pool2d", x, window, lambda x: Unfold(window)(x).mean(axis=(4, 5)))


def _avg_pool(x: Variable, window: Window, count_include_pad: bool) -> Variable:
    shares = []  # For each axis, how much of each window counts.
    for size, count, kernel, stride, padding in zip(*window[:5], strict=True):
        margin = padding if count_include_pad else 0
        starts = np.arange(count) * stride - padding
        shares.append((np.minimum(starts + kernel, size + margin) - starts.clip(-margin)) / kernel)
    means = _window_means(x, window)
    share = np.outer(*shares)
    return means if share.min() == 1 else means / constant(share, x)


def _tiling(x: Variable, sizes: tuple[int, ...]) -> Window | None:
    """The plain pool with these output sizes, if there is one."""
    (height, width), (rows, columns) = x.shape[2:], sizes
    if height % rows or width % columns:
        return None
    cell = (height // rows, width // columns)
    return Window((height, width), (rows, columns), cell, cell, (0, 0))


def _cells(size: int, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The positions (count, widest) in each cell, the last one repeated, and each one's share."""
    starts = np.arange(count)[:, None] * size // count
    ends = -(-np.arange(1, count + 1)[:, None] * size // count)
    positions = starts + np.arange((ends - starts).max())
    return np.minimum(positions, ends - 1), (positions < ends) / (ends - starts)


@functools.lru_cache(maxsize=256)
def _cell_means(size: int, count: int) -> Blend:
    positions, shares = _cells(size, count)
    return Blend(np.where(shares, positions, -1), shares)


def _adaptive_avg(x: Variable, sizes: tuple[int, ...]) -> Variable:
    if sizes == (1, 1):
        return x.mean(axis=(2, 3), keepdims=True)
    if (window := _tiling(x, sizes)) is not None:
        return _window_means(x, window)
    blends = list(map(_cell_means, x.shape[2:], sizes))

    def composed(x: Variable) -> Variable:
        x = x.permute(0, 2, 3, 1)  # Then each step moves whole rows.
        for axis, count in zip((1, 2), sizes, strict=True):
            positions, shares = _cells(x.shape[axis], count)
            shares = shares.reshape(*shares.shape, *[1] * (3 - axis))
            x = _SHARE.apply(taps(x, positions, axis), constant(shares, x)).sum(axis=axis + 1)
        return x.permute(0, 3, 1, 2)

    name = "adaptive_avg_pool"
    return FusedOp(name, lambda backend, x: backend.resample(x, *blends), composed)(x)


def _adaptive_max(x: Variable, sizes: tuple[int, ...]) -> Variable:
    if (window := _tiling(x, sizes)) is not None:
        return _max_pool(x, window)
    for axis in (3, 2):  # Along each row first, so that the first maximum in reading order wins.
        positions, _ = _cells(x.shape[axis], sizes[axis - 2])
        x = _first_maximum(taps(x, positions, axis), axis + 1)
    return x
