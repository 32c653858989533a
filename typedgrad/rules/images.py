"""Rules of the ops that rearrange pixels or sample between them, and of their layers."""

from collections.abc import Sequence

from typedgrad.rules.derived import layer_of
from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.registry import rule
from typedgrad.rules.sizes import (
    Size,
    Symbolic,
    best_known,
    differ,
    indivisible,
    product,
    show_shape,
)
from typedgrad.rules.spec import (
    FLOAT,
    Spec,
    need_choice,
    need_dtype,
    need_min_rank,
    need_rank,
    need_whole,
)
from typedgrad.rules.weights import beside, same_shape
from typedgrad.rules.windows import Flag, Sizes, Sliding, need_batch_of_signals, per_axis, slide


@rule
def pixel_shuffle(x: Spec, upscale_factor: Size) -> Spec:
    need_whole("upscale_factor", upscale_factor, 1)
    need_min_rank(x, 3)
    (*lead, channels, height, width), area = x.shape, upscale_factor * upscale_factor
    if indivisible(channels, area):
        raise ShapeError(
            f"has upscale_factor={upscale_factor}, so it takes a multiple of {area} channels, "
            f"but the input {x} has {channels}"
        )
    return x.with_shape((*lead, channels // area, height * upscale_factor, width * upscale_factor))


@rule
def pixel_unshuffle(x: Spec, downscale_factor: Size) -> Spec:
    need_whole("downscale_factor", downscale_factor, 1)
    need_min_rank(x, 3)
    (*lead, channels, height, width), factor = x.shape, downscale_factor
    if indivisible(height, factor) or indivisible(width, factor):
        raise ShapeError(
            f"has downscale_factor={factor}, which does not divide both the height and the width "
            f"of the input {x}; crop or pad it"
        )
    return x.with_shape((*lead, channels * factor * factor, height // factor, width // factor))


def blocks(x: Spec, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Sliding:
    kernel, gaps = per_axis("kernel_size", kernel_size, 2), per_axis("dilation", dilation, 2)
    steps, pads = per_axis("stride", stride, 2), per_axis("padding", padding, 2, 0)
    need_batch_of_signals(x, 2)
    return slide(x, kernel, steps, pads, gaps)


@rule
def unfold(
    x: Spec, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Spec:
    sliding = blocks(x, kernel_size, dilation, padding, stride)
    batch, channels, *counts = sliding.result.shape
    return x.with_shape((batch, channels * product(sliding.kernel), product(counts)))


@rule
def fold(
    x: Spec,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Spec:
    size = per_axis("output_size", output_size, 2)
    _, area, count = unfold(
        Spec(None, (1, 1, *size), None), kernel_size, dilation, padding, stride
    ).shape
    need_dtype(x, FLOAT)
    need_rank(x, 3, axes="(batch, channels * kernel's area, blocks)")
    if indivisible(x.shape[1], area) or differ(x.shape[2], count):
        raise ShapeError(
            f"takes (batch, channels * {area}, {count}) for output_size={show_shape(size)}, "
            f"but the input is {x}; give it the options that unfold got"
        )
    return x.with_shape((x.shape[0], x.shape[1] // area, *size))


@rule
def grid_sample(
    x: Spec,
    grid: Spec,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: Flag | None = None,
) -> Spec:
    if not isinstance(mode, Symbolic):
        need_choice("mode", mode, ("bilinear", "nearest", "bicubic"))
    if not isinstance(padding_mode, Symbolic):
        need_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    need_dtype(x, FLOAT)
    need_rank(x, 4, 5, axes="(batch, channels, height, width) or with a depth before the height")
    x, axes = beside(x, grid, "grid", same_dtype=True), x.rank - 2
    if mode == "bicubic" and axes == 3:
        raise OptionError(f"takes mode='bicubic' only for images, but the input is {x}")
    if grid.rank != x.rank or differ(grid.shape[-1], axes):
        wanted = "(batch, height, width, 2)" if axes == 2 else "(batch, depth, height, width, 3)"
        order = ", ".join(map(str, (0, *range(2, x.rank), 1)))
        is_second = grid.rank == x.rank and grid.shape[1] == axes
        fix = f"; if its coordinates are on axis 1, use .permute({order})" if is_second else ""
        raise ShapeError(f"takes a grid of {wanted} for the input {x}, but got {grid}{fix}")
    if differ(x.shape[0], grid.shape[0]):
        fix = "; to share one grid, use .broadcast_to(shape)" if grid.shape[0] == 1 else ""
        raise ShapeError(f"takes a grid for each item of the input {x}, but got {grid}{fix}")
    if 0 in x.shape[2:]:
        raise ShapeError(f"needs at least one element in each channel, but the input is {x}")
    return x.with_shape((best_known(x.shape[0], grid.shape[0]), x.shape[1], *grid.shape[1:-1]))


@rule
def affine_grid(theta: Spec, size: Sequence[Size], align_corners: Flag | None = None) -> Spec:
    need_dtype(theta, FLOAT, "theta")
    if isinstance(size, int) or len(size) not in (4, 5):
        raise ShapeError(f"takes size as the shape of images or of volumes, but got size={size}")
    batch, _, *sizes = per_axis("size", size, len(size), 0)
    wanted = (batch, len(sizes), len(sizes) + 1)
    if not same_shape(theta.shape, wanted):
        raise ShapeError(
            f"takes theta of shape {show_shape(wanted)} for size={show_shape(tuple(size))}, "
            f"but got {theta}"
        )
    return theta.with_shape((best_known(theta.shape[0], batch), *sizes, len(sizes)))


PixelShuffle = layer_of("PixelShuffle", pixel_shuffle)
PixelUnshuffle = layer_of("PixelUnshuffle", pixel_unshuffle)
Unfold = layer_of("Unfold", unfold)
Fold = layer_of("Fold", fold)
