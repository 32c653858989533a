"""Blocks of pixels as channels, and back."""

import math

from typedgrad.annotations.ranks import D3, D4
from typedgrad.annotations.typevars import DT
from typedgrad.context import composite
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.convolution import IntOrInts
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.pointwise import CONVERT
from typedgrad.ops.support.windows import Fold, Unfold, window_of
from typedgrad.rules import images as rules


def pixel_shuffle(x: Variable[DT, S, Dev], upscale_factor: int) -> Variable[DT, S, Dev]:
    """From (..., C * r * r, H, W) to (..., C, H * r, W * r): channels become blocks of pixels."""
    shape = sizes_of(check(rules.pixel_shuffle, x, upscale_factor))
    r, (height, width) = int(upscale_factor), x.shape[-2:]
    split = with_shape(x, (math.prod(shape[:-3]), shape[-3], r, r, height, width))
    return _apart(_from_channels_last(split.permute(0, 4, 2, 5, 3, 1), shape), x)


def pixel_unshuffle(x: Variable[DT, S, Dev], downscale_factor: int) -> Variable[DT, S, Dev]:
    """The inverse of `pixel_shuffle`: from (..., C, H * r, W * r) to (..., C * r * r, H, W)."""
    shape = sizes_of(check(rules.pixel_unshuffle, x, downscale_factor))
    r, (height, width) = int(downscale_factor), shape[-2:]
    split = with_shape(x, (math.prod(shape[:-3]), x.shape[-3], height, r, width, r))
    return _apart(_from_channels_last(split.permute(0, 2, 4, 1, 3, 5), shape), x)


@composite
def unfold(
    x: Variable[DT, D4, Dev],
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: IntOrInts = 0,
    stride: IntOrInts = 1,
) -> Variable[DT, D3, Dev]:
    """Each window of (N, C, H, W) as a column of (N, C * KH * KW, windows). Padding is zeros."""
    options = (kernel_size, dilation, padding, stride)
    shape = sizes_of(check(rules.unfold, x, *options))
    windows = Unfold(window_of(x.shape, check(rules.blocks, x, *options)))(x)
    return _apart(with_shape(windows.permute(0, 1, 4, 5, 2, 3), shape), windows)


@composite
def fold(
    x: Variable[F, D3, Dev],
    output_size: IntOrInts,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: IntOrInts = 0,
    stride: IntOrInts = 1,
) -> Variable[F, D4, Dev]:
    """The adjoint of `unfold`: (N, C, *output_size), with the sum where windows overlap."""
    options = (kernel_size, dilation, padding, stride)
    images = check(rules.fold, x, output_size, *options)
    shape = sizes_of(images)
    window = window_of(shape, check(rules.blocks, images, *options))
    windows = with_shape(x, (*shape[:2], *window.kernel, *window.output))
    return Fold(window)(windows.permute(0, 1, 4, 5, 2, 3))


def _from_channels_last(x: Variable, shape: tuple[int, ...]) -> Variable:
    """The images of this shape, which stay in the order that convolutions like."""
    images = with_shape(x, (x.shape[0], *shape[-2:], shape[-3]))
    return with_shape(images.permute(0, 3, 1, 2), shape)


def _apart(y: Variable, x: Variable) -> Variable:
    """`y` in memory of its own. At some sizes it would be a view, and `assign` would show that."""
    return CONVERT.apply(y) if y.raw.storage is x.raw.storage else y
