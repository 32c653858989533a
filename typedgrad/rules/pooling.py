"""Rules of pools and of resizing, and of their layers."""

import math
from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.registry import layer, rule, rule_for
from typedgrad.rules.sizes import UNKNOWN, Shape, Size, Symbolic, less, show_shape
from typedgrad.rules.spec import FLOAT, Spec, need_choice, need_dtype, need_rank, need_whole
from typedgrad.rules.windows import (
    Flag,
    Sizes,
    Sliding,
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


def pool(
    axes: int,
    x: Spec,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: Flag,
    divisor_override: Size | None = None,
) -> Sliding:
    options = _pool_options(axes, kernel_size, stride, padding, dilation, divisor_override)
    _need_pixels(x, axes)
    return slide(x, *options, ceil_mode)


@rule
def max_pool1d(
    x: Spec,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: Flag = False,
) -> Spec:
    return pool(1, x, kernel_size, stride, padding, dilation, ceil_mode).result


@rule
def max_pool2d(
    x: Spec,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: Flag = False,
) -> Spec:
    return pool(2, x, kernel_size, stride, padding, dilation, ceil_mode).result


@rule
def avg_pool1d(
    x: Spec,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: Flag = False,
) -> Spec:
    return pool(1, x, kernel_size, stride, padding, 1, ceil_mode).result


@rule
def avg_pool2d(
    x: Spec,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: Flag = False,
    divisor_override: Size | None = None,
) -> Spec:
    return pool(2, x, kernel_size, stride, padding, 1, ceil_mode, divisor_override).result


@rule_for("adaptive_avg_pool1d", "adaptive_max_pool1d")
def adaptive_pool1d(x: Spec, output_size: OutputSizes) -> Spec:
    return _adaptive_pool(1, x, output_size)


@rule_for("adaptive_avg_pool2d", "adaptive_max_pool2d")
def adaptive_pool2d(x: Spec, output_size: OutputSizes) -> Spec:
    return _adaptive_pool(2, x, output_size)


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


class _MaxPool:
    axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: Flag = False,
    ) -> None:
        self.options = _pool_options(self.axes, kernel_size, stride, padding, dilation, None)
        self.ceil_mode = ceil_mode

    def forward(self, x: Spec) -> Spec:
        return pool(self.axes, x, *self.options, self.ceil_mode).result


@layer
class MaxPool1d(_MaxPool):
    axes = 1


@layer
class MaxPool2d(_MaxPool):
    axes = 2


@layer
class AvgPool1d(_MaxPool):
    axes = 1

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: Flag = False,
        count_include_pad: Flag = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1, ceil_mode)


@layer
class AvgPool2d(_MaxPool):
    axes = 2

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: Flag = False,
        count_include_pad: Flag = True,
        divisor_override: Size | None = None,
    ) -> None:
        self.options = _pool_options(2, kernel_size, stride, padding, 1, divisor_override)
        self.ceil_mode = ceil_mode


class _AdaptivePool:
    axes: ClassVar[int]

    def __init__(self, output_size: OutputSizes) -> None:
        _output_sizes(output_size, (UNKNOWN,) * self.axes)
        self.output_size = output_size

    def forward(self, x: Spec) -> Spec:
        return _adaptive_pool(self.axes, x, self.output_size)


@layer
class AdaptiveAvgPool1d(_AdaptivePool):
    axes = 1


@layer
class AdaptiveAvgPool2d(_AdaptivePool):
    axes = 2


@layer
class AdaptiveMaxPool1d(_AdaptivePool):
    axes = 1


@layer
class AdaptiveMaxPool2d(_AdaptivePool):
    axes = 2


@layer
class Upsample:
    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: Flag | None = None,
    ) -> None:
        self.options = (size, scale_factor, mode, align_corners)
        _need_resize_options(*self.options)

    def forward(self, x: Spec) -> Spec:
        return interpolate(x, *self.options)


def _pool_options(
    axes: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    divisor_override: Size | None,
) -> tuple[Shape, Shape, Shape, Shape]:
    kernel = per_axis("kernel_size", kernel_size, axes)
    pads = per_axis("padding", padding, axes, 0)
    if any(less(size // 2, pad) for size, pad in zip(kernel, pads, strict=True)):
        raise ShapeError(
            f"needs padding of at most half of kernel_size={kernel_size}, but got padding={padding}"
        )
    if divisor_override is not None:
        need_whole("divisor_override", divisor_override, 1)
    steps = kernel if stride is None else per_axis("stride", stride, axes)
    return kernel, steps, pads, per_axis("dilation", dilation, axes)


def _adaptive_pool(axes: int, x: Spec, output_size: OutputSizes) -> Spec:
    _need_pixels(x, axes)
    return x.with_shape((*x.shape[:2], *_output_sizes(output_size, x.shape[2:])))


def _output_sizes(output_size: OutputSizes, sizes: Shape) -> Shape:
    """None keeps a size."""
    if not isinstance(output_size, Sequence):
        return per_axis("output_size", output_size, len(sizes))
    listed = tuple(1 if size is None else size for size in output_size)
    per_axis("output_size", listed, len(sizes))
    return tuple(
        own if size is None else size for own, size in zip(sizes, output_size, strict=True)
    )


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
