"""Rules of convolutions, and of their layers."""

from typing import ClassVar

from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.registry import layer, rule
from typedgrad.rules.sizes import Shape, Size, Symbolic, differ, indivisible, less, show_shape
from typedgrad.rules.spec import Spec, match_weights, need_choice, need_rank, need_whole
from typedgrad.rules.weights import need_one_each, weight_spec
from typedgrad.rules.windows import (
    Sizes,
    Sliding,
    channels_hint,
    extents,
    need_batch_of_signals,
    per_axis,
    slide,
)

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def convolution(
    axes: int,
    x: Spec,
    weight: Spec,
    bias: Spec | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: Size,
) -> Sliding:
    x, kernel = _operands(axes, x, weight, bias, groups, transposed=False)
    need_one_each("bias", bias, weight.shape[0], "output channel")
    steps, gaps = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    pads = _padding(padding, kernel, steps, gaps)
    x_out = x.with_shape((x.shape[0], weight.shape[0], *x.shape[2:]))
    if padding == "same":
        return Sliding(x_out, kernel, steps, pads, gaps)
    sizes = slide(x, kernel, steps, pads, gaps).result.shape[2:]
    return Sliding(x.with_shape((*x_out.shape[:2], *sizes)), kernel, steps, pads, gaps)


def transposed_convolution(
    axes: int,
    x: Spec,
    weight: Spec,
    bias: Spec | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: Size,
    dilation: Sizes,
) -> Sliding:
    x, kernel = _operands(axes, x, weight, bias, groups, transposed=True)
    need_one_each("bias", bias, weight.shape[1] * groups, "output channel")
    steps, pads, extras, gaps = _transposed_options(axes, stride, padding, output_padding, dilation)
    sizes = tuple(
        (size - 1) * step - 2 * pad + extent + extra
        for size, step, pad, extent, extra in zip(
            x.shape[2:], steps, pads, extents(kernel, gaps), extras, strict=True
        )
    )
    if any(less(size, 1) for size in sizes):
        raise ShapeError(
            f"has padding={padding}, which leaves an output of {show_shape(sizes)} "
            f"from the input {x}; use less padding"
        )
    result = x.with_shape((x.shape[0], weight.shape[1] * groups, *sizes))
    return Sliding(result, kernel, steps, pads, gaps)


@rule
def conv1d(
    x: Spec,
    weight: Spec,
    bias: Spec | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: Size = 1,
) -> Spec:
    return convolution(1, x, weight, bias, stride, padding, dilation, groups).result


@rule
def conv2d(
    x: Spec,
    weight: Spec,
    bias: Spec | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: Size = 1,
) -> Spec:
    return convolution(2, x, weight, bias, stride, padding, dilation, groups).result


@rule
def conv_transpose1d(
    x: Spec,
    weight: Spec,
    bias: Spec | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: Size = 1,
    dilation: Sizes = 1,
) -> Spec:
    options = (stride, padding, output_padding, groups, dilation)
    return transposed_convolution(1, x, weight, bias, *options).result


@rule
def conv_transpose2d(
    x: Spec,
    weight: Spec,
    bias: Spec | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: Size = 1,
    dilation: Sizes = 1,
) -> Spec:
    options = (stride, padding, output_padding, groups, dilation)
    return transposed_convolution(2, x, weight, bias, *options).result


class _Convolution:
    axes: ClassVar[int]

    def __init__(
        self,
        in_channels: Size,
        out_channels: Size,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: Size = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        _need_groups(groups, in_channels=in_channels, out_channels=out_channels)
        kernel = per_axis("kernel_size", kernel_size, self.axes)
        self.stride = per_axis("stride", stride, self.axes)
        self.dilation = per_axis("dilation", dilation, self.axes)
        pads = _padding(padding, kernel, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else pads
        if not isinstance(padding_mode, Symbolic):
            need_choice("padding_mode", padding_mode, PADDING_MODES)
        self.padding_mode = padding_mode
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.weight = weight_spec((out_channels, in_channels // groups, *kernel), device, dtype)

    def forward(self, x: Spec) -> Spec:
        # One group of all the channels gives the same shape, and keeps them known under mypy.
        filters, _, *kernel = self.weight.shape
        weight = self.weight.with_shape((filters, self.in_channels, *kernel))
        y = convolution(self.axes, x, weight, None, self.stride, self.padding, self.dilation, 1)
        if self.padding_mode in PADDING_MODES[1:]:
            self.margins(x)
        return y.result

    def margins(self, x: Spec) -> tuple[tuple[Size, Size], ...]:
        """How much `padding_mode` copies to the front and to the end of each spatial axis."""
        need_batch_of_signals(x, self.axes, self.in_channels)
        kernel = self.weight.shape[2:]
        fronts = _padding(self.padding, kernel, self.stride, self.dilation)
        ends = fronts
        if self.padding == "same":
            ends = tuple(extent // 2 for extent in extents(kernel, self.dilation))
        for size, pad in zip(x.shape[2:], ends, strict=True):
            if less(size, {"reflect": pad + 1, "circular": pad}.get(self.padding_mode, 1)):
                raise ShapeError(
                    f"cannot pad the input {x} by {pad} with padding_mode={self.padding_mode!r}; "
                    "use less padding or a larger input"
                )
        return tuple(zip(fronts, ends, strict=True))


@layer
class Conv1d(_Convolution):
    axes = 1


@layer
class Conv2d(_Convolution):
    axes = 2


class _TransposedConvolution:
    axes: ClassVar[int]

    def __init__(
        self,
        in_channels: Size,
        out_channels: Size,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: Size = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        _need_groups(groups, in_channels=in_channels, out_channels=out_channels)
        kernel = per_axis("kernel_size", kernel_size, self.axes)
        self.stride, self.padding, self.output_padding, self.dilation = _transposed_options(
            self.axes, stride, padding, output_padding, dilation
        )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.weight = weight_spec((in_channels, out_channels // groups, *kernel), device, dtype)

    def forward(self, x: Spec) -> Spec:
        channels, _, *kernel = self.weight.shape
        weight = self.weight.with_shape((channels, self.out_channels, *kernel))
        options = (self.stride, self.padding, self.output_padding, 1, self.dilation)
        return transposed_convolution(self.axes, x, weight, None, *options).result


@layer
class ConvTranspose1d(_TransposedConvolution):
    axes = 1


@layer
class ConvTranspose2d(_TransposedConvolution):
    axes = 2


def _operands(
    axes: int, x: Spec, weight: Spec, bias: Spec | None, groups: Size, transposed: bool
) -> tuple[Spec, Shape]:
    x = match_weights(x, weight, bias)
    need_rank(weight, axes + 2, role="its weight")
    need_whole("groups", groups, 1)
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    need_batch_of_signals(x, axes, channels)
    if indivisible(weight.shape[0], groups):
        raise ShapeError(
            f"has groups={groups}, which does not divide axis 0 of the weight {weight}"
        )
    kernel = per_axis("kernel_size", weight.shape[2:], axes)
    _need_channels(x, channels)
    return x, kernel


def _need_channels(x: Spec, channels: Size) -> None:
    if differ(x.shape[1], channels):
        raise ShapeError(
            f"takes {channels} channel{'' if channels == 1 else 's'}, but the input {x} has "
            f"{x.shape[1]}{channels_hint(x, channels)}"
        )


def _need_groups(groups: Size, **channels: Size) -> None:
    need_whole("groups", groups, 1)
    for name, count in channels.items():
        need_whole(name, count)
        if indivisible(count, groups):
            raise ShapeError(f"has groups={groups}, which does not divide {name}={count}")


def _padding(padding: Sizes | str, kernel: Shape, stride: Shape, dilation: Shape) -> Shape:
    """The padding in front of each axis. "same" puts an odd element at the far end."""
    if not isinstance(padding, str):
        return per_axis("padding", padding, len(kernel), 0)
    if need_choice("padding", padding, ("same", "valid")) == "valid":
        return (0,) * len(kernel)
    if any(less(1, step) for step in stride):
        raise OptionError(
            f'needs a stride of 1 for padding="same", but got stride={show_shape(stride)}'
        )
    return tuple((extent - 1) // 2 for extent in extents(kernel, dilation))


def _transposed_options(
    axes: int, stride: Sizes, padding: Sizes, output_padding: Sizes, dilation: Sizes
) -> tuple[Shape, Shape, Shape, Shape]:
    steps, gaps = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    extras = per_axis("output_padding", output_padding, axes, 0)
    for extra, step, gap in zip(extras, steps, gaps, strict=True):
        if less(step, extra + 1) and less(gap, extra + 1):
            raise ShapeError(
                f"needs output_padding below stride or dilation, but got "
                f"output_padding={output_padding} with stride={stride} and dilation={dilation}"
            )
    return steps, per_axis("padding", padding, axes, 0), extras, gaps
