"""Max, average and adaptive pooling, over 1, 2 and 3 axes."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.annotations.ranks import D3, D4, D5
from typedgrad.backends import formula as f
from typedgrad.backends import volumes
from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.fused import Blend, Fused
from typedgrad.backends.windows import Window
from typedgrad.context import composite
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
from typedgrad.rules.spec import FLOAT, Spec

OutputSize: TypeAlias = int | Sequence[int | None]

_SHARE = Pointwise("adaptive_avg_pool", FLOAT, lambda x, share: f.where(share, x * share, 0))


class Pool(FusedOp):
    """The maximum of each window of images or volumes, or its mean with zeros for padding."""

    def __init__(self, window: Window, is_max: bool) -> None:
        self.window, self.is_max = window, is_max
        self.name = f"{'max' if is_max else 'avg'}_pool{len(window.kernel)}d"

    def rule(self, x: Spec) -> Spec:
        return x.with_shape((*x.shape[:2], *self.window.output))

    def fused(self, backend: Backend, x: Array) -> Fused | None:
        kernel = backend.max_pool2d if self.is_max else backend.avg_pool2d
        return kernel(x, self.window) if len(x.shape) == 4 else volumes.pool(kernel, x, self.window)

    def composed(self, x: Variable) -> Variable:
        patches = Unfold(self.window, -np.inf if self.is_max else 0)(x)
        if not self.is_max:
            return patches.mean(axis=tuple(range(x.ndim, patches.ndim)))
        shape = (*patches.shape[: x.ndim], math.prod(self.window.kernel))
        return _first_maximum(with_shape(patches, shape), x.ndim)


def max_pool1d(
    x: Variable[F, D3, Dev],
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
) -> Variable[F, D3, Dev]:
    """As `max_pool2d`, for (N, C, L)."""
    return _max_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode)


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
    return _max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    x: Variable[F, D5, Dev],
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    ceil_mode: bool = False,
) -> Variable[F, D5, Dev]:
    """As `max_pool2d`, for (N, C, D, H, W)."""
    return _max_pool(3, x, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    x: Variable[F, D3, Dev],
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Variable[F, D3, Dev]:
    """As `avg_pool2d`, for (N, C, L)."""
    options = (kernel_size, stride, padding, ceil_mode)
    return _avg_pool(1, x, options, count_include_pad, divisor_override)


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
    options = (kernel_size, stride, padding, ceil_mode)
    return _avg_pool(2, x, options, count_include_pad, divisor_override)


def avg_pool3d(
    x: Variable[F, D5, Dev],
    kernel_size: IntOrInts,
    stride: IntOrInts | None = None,
    padding: IntOrInts = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Variable[F, D5, Dev]:
    """As `avg_pool2d`, for (N, C, D, H, W)."""
    options = (kernel_size, stride, padding, ceil_mode)
    return _avg_pool(3, x, options, count_include_pad, divisor_override)


def adaptive_avg_pool1d(x: Variable[F, D3, Dev], output_size: OutputSize) -> Variable[F, D3, Dev]:
    """As `adaptive_avg_pool2d`, for (N, C, L)."""
    return _adaptive("adaptive_avg_pool", 1, x, output_size)


def adaptive_avg_pool2d(x: Variable[F, D4, Dev], output_size: OutputSize) -> Variable[F, D4, Dev]:
    """The means of (N, C, H, W) over a grid of `output_size` cells. None keeps a size."""
    return _adaptive("adaptive_avg_pool", 2, x, output_size)


def adaptive_avg_pool3d(x: Variable[F, D5, Dev], output_size: OutputSize) -> Variable[F, D5, Dev]:
    """As `adaptive_avg_pool2d`, for (N, C, D, H, W)."""
    return _adaptive("adaptive_avg_pool", 3, x, output_size)


def adaptive_max_pool1d(x: Variable[F, D3, Dev], output_size: OutputSize) -> Variable[F, D3, Dev]:
    """As `adaptive_max_pool2d`, for (N, C, L)."""
    return _adaptive("adaptive_max_pool", 1, x, output_size)


def adaptive_max_pool2d(x: Variable[F, D4, Dev], output_size: OutputSize) -> Variable[F, D4, Dev]:
    """The maxima of (N, C, H, W) over a grid of `output_size` cells. None keeps a size."""
    return _adaptive("adaptive_max_pool", 2, x, output_size)


def adaptive_max_pool3d(x: Variable[F, D5, Dev], output_size: OutputSize) -> Variable[F, D5, Dev]:
    """As `adaptive_max_pool2d`, for (N, C, D, H, W)."""
    return _adaptive("adaptive_max_pool", 3, x, output_size)


@composite
def _max_pool(axes: int, x: Variable, *options: object) -> Variable:
    sliding = check(rules.max_pool, axes, x, *options, name=f"max_pool{axes}d")
    return like_input(Pool(window_of(x.shape, sliding), is_max=True)(as_image(x)), x)


def _first_maximum(x: Variable, axis: int) -> Variable:
    """Unlike `max`, it gives the whole gradient to the first of equal elements."""
    first = gather(x, Positions("max", axis)(x), axis)
    return with_shape(first, x.shape[:axis] + x.shape[axis + 1 :])


@composite
def _avg_pool(
    axes: int, x: Variable, options: tuple[object, ...], counts_padding: bool, divisor: int | None
) -> Variable:
    name = f"avg_pool{axes}d"
    sliding = check(rules.avg_pool, axes, x, *options, counts_padding, divisor, name=name)
    window = window_of(x.shape, sliding)
    means = Pool(window, is_max=False)(as_image(x))
    if divisor is not None:
        return like_input(means * (math.prod(window.kernel) / divisor), x)
    shares = []  # For each axis, how much of each window counts.
    for size, count, kernel, stride, padding in zip(*window[:5], strict=True):
        margin = padding if counts_padding else 0
        starts = np.arange(count) * stride - padding
        shares.append((np.minimum(starts + kernel, size + margin) - starts.clip(-margin)) / kernel)
    if any(share.min() < 1 for share in shares):
        means = means / constant(functools.reduce(np.multiply.outer, shares), x)
    return like_input(means, x)


def _tiling(x: Variable, sizes: tuple[int, ...]) -> Window | None:
    """The plain pool with these output sizes, if there is one."""
    cell, rests = zip(*map(divmod, x.shape[2:], sizes), strict=True)
    zeros, ones = (0,) * len(sizes), (1,) * len(sizes)
    return None if any(rests) else Window(x.shape[2:], sizes, cell, cell, zeros, ones)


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


@composite
def _adaptive(name: str, axes: int, x: Variable, output_size: OutputSize) -> Variable:
    sizes = sizes_of(check(rules.adaptive_pool, axes, x, output_size, name=f"{name}{axes}d"))[2:]
    pool = _cell_maxima if name == "adaptive_max_pool" else _cell_averages
    return like_input(pool(as_image(x), sizes if axes > 1 else (1, *sizes)), x)


def _cell_averages(x: Variable, sizes: tuple[int, ...]) -> Variable:
    if max(sizes) == 1:
        return x.mean(axis=tuple(range(2, x.ndim)), keepdims=True)
    if (window := _tiling(x, sizes)) is not None:
        return Pool(window, is_max=False)(x)
    blends = list(map(_cell_means, x.shape[2:], sizes))

    def composed(x: Variable) -> Variable:
        last = x.ndim - 1
        x = x.permute(0, *range(2, x.ndim), 1)  # Then each step moves whole rows.
        for axis, count in enumerate(sizes, 1):
            positions, shares = _cells(x.shape[axis], count)
            shares = shares.reshape(*shares.shape, *[1] * (last - axis))
            x = _SHARE.apply(taps(x, positions, axis), constant(shares, x)).sum(axis=axis + 1)
        return x.permute(0, last, *range(1, last))

    name = "adaptive_avg_pool"
    return FusedOp(name, lambda backend, x: volumes.resample(backend, x, blends), composed)(x)


def _cell_maxima(x: Variable, sizes: tuple[int, ...]) -> Variable:
    if (window := _tiling(x, sizes)) is not None:
        return Pool(window, is_max=True)(x)
    # Along each row first, so that the first maximum in reading order wins.
    for axis in reversed(range(2, x.ndim)):
        positions, _ = _cells(x.shape[axis], sizes[axis - 2])
        x = _first_maximum(taps(x, positions, axis), axis + 1)
    return x
