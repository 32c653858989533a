"""Rules of pools over 1, 2 and 3 axes and of resizing, and of their layers."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from typedgrad.rules.derived import layer_of
from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.registry import rule
from typedgrad.rules.sizes import UNKNOWN, Shape, Size, Symbolic, less, show_shape
from typedgrad.rules.spec import FLOAT, Spec, need_choice, need_dtype, need_rank, need_whole
from typedgrad.rules.windows import (
    Flag,
    Sizes,
    Sliding,
    family,
    need_batch_of_signals,
    per_axis,
    slide,
)

OutputSizes: TypeAlias = Size | Sequence[Size | None]
Factors: TypeAlias = float | Symbolic | Sequence[float | Symbolic]

# The number of spatial axes that each mode of `interpolate` takes; None for any.
_MODES = {
    "nearest": None,
    "nearest-exact": None,
    "linear": 1,
    "bilinear": 2,
    "bicubic": 2,
    "trilinear": 3,
}


def max_pool(
    axes: int,
    x: Spec,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: Flag = False,
) -> Sliding:
    kernel = per_axis("kernel_size", kernel_size, axes)
    pads = per_axis("padding", padding, axes, 0)
    if any(less(size // 2, pad) for size, pad in zip(kernel, pads, strict=True)):
        raise ShapeError(
            f"needs padding of at most half of kernel_size={kernel_size}, but got padding={padding}"
        )
    steps = kernel if stride is None else per_axis("stride", stride, axes)
    gaps = per_axis("dilation", dilation, axes)
    _need_pixels(x, axes)
    return slide(x, kernel, steps, pads, gaps, ceil_mode)


def avg_pool(
    axes: int,
    x: Spec,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: Flag = False,
    count_include_pad: Flag = True,
    divisor_override: Size | None = None,
) -> Sliding:
    if divisor_override is not None:
        need_whole("divisor_override", divisor_override, 1)
    return max_pool(axes, x, kernel_size, stride, padding, 1, ceil_mode)


def adaptive_pool(axes: int, x: Spec, output_size: OutputSizes) -> Spec:
    """None keeps a size."""
    wanted = (
        output_size
        if isinstance(output_size, Sequence)
        else per_axis("output_size", output_size, axes)
    )
    per_axis("output_size", tuple(1 if size is None else size for size in wanted), axes)
    _need_pixels(x, axes)
    sizes = (own if size is None else size for own, size in zip(x.shape[2:], wanted, strict=True))
    return x.with_shape((*x.shape[:2], *sizes))


@rule
def interpolate(
    x: Spec,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: Flag | None = None,
) -> Spec:
    _need_resize_options(size, scale_factor, mode, align_corners)
    need_dtype(x, FLOAT)
    axes = _MODES.get(mode)
    ranks = (3, 4, 5) if axes is None else (axes + 2,)
    need_rank(x, *ranks, axes="(batch, channels, ...)" + (f" for mode={mode!r}" if axes else ""))
    _need_not_empty(x)
    if isinstance(scale_factor, Symbolic) and size is not None:
        sizes: Shape = (UNKNOWN,) * (x.rank - 2)
    elif scale_factor is None:
        assert size is not None
        sizes = per_axis("size", size, x.rank - 2)
    else:
        sizes = tuple(map(_scaled, x.shape[2:], factors_of(scale_factor, x.rank - 2)))
    if any(less(count, 1) for count in sizes):
        raise ShapeError(
            f"has scale_factor={scale_factor}, which leaves {show_shape(sizes)} of the input {x}"
        )
    return x.with_shape((*x.shape[:2], *sizes))


def factors_of(scale_factor: Factors, axes: int) -> tuple[float | Symbolic, ...]:
    if not isinstance(scale_factor, Sequence):
        return (scale_factor,) * axes
    if len(scale_factor) != axes:
        raise OptionError(
            f"takes scale_factor as one number or a tuple of {axes}, "
            f"but got scale_factor={scale_factor}"
        )
    return tuple(scale_factor)


MaxPool1d, MaxPool2d, MaxPool3d = family(max_pool, "max_pool", "MaxPool")
AvgPool1d, AvgPool2d, AvgPool3d = family(avg_pool, "avg_pool", "AvgPool")
AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d = family(
    adaptive_pool, "adaptive_avg_pool", "AdaptiveAvgPool"
)
AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d = family(
    adaptive_pool, "adaptive_max_pool", "AdaptiveMaxPool"
)
Upsample = layer_of("Upsample", interpolate)


def _need_pixels(x: Spec, axes: int) -> None:
    need_dtype(x, FLOAT)
    need_batch_of_signals(x, axes)
    _need_not_empty(x)


def _need_not_empty(x: Spec) -> None:
    if 0 in x.shape[2:]:
        raise ShapeError(f"needs at least one element in each channel, but the input is {x}")


def _need_resize_options(
    size: Sizes | None, scale_factor: Factors | None, mode: str, align_corners: Flag | None
) -> None:
    either_unknown = UNKNOWN in (size, scale_factor)
    if (size is None) == (scale_factor is None) and not either_unknown:
        raise OptionError(f"takes either size or scale_factor, but got {size=} and {scale_factor=}")
    if size is not None:
        per_axis("size", size, len(size) if isinstance(size, Sequence) else 1)
    for factor in scale_factor if isinstance(scale_factor, Sequence) else (scale_factor,):
        if isinstance(factor, int | float) and not 0 < factor < math.inf:
            raise OptionError(f"needs scale_factor above 0, but got scale_factor={scale_factor}")
    if isinstance(mode, Symbolic):
        return
    if need_choice("mode", mode, _MODES).startswith("nearest") and align_corners is True:
        raise OptionError(f"takes align_corners=True only to interpolate, but got mode={mode!r}")


def _scaled(size: Size, factor: float | Symbolic) -> Size:
    if isinstance(factor, Symbolic):
        return size * factor
    if isinstance(size, int):
        return math.floor(size * factor)
    above, below = float(factor).as_integer_ratio()
    return size * above // below if below <= 64 else UNKNOWN
