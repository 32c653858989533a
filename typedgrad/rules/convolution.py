"""Rules of convolutions over 1, 2 and 3 axes, and of their layers."""

from collections.abc import Callable
from typing import Any, ClassVar

from typedgrad.rules.derived import LayerOf
from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.sizes import (
    UNKNOWN,
    Shape,
    Size,
    Symbolic,
    differ,
    indivisible,
    less,
    show_shape,
)
from typedgrad.rules.spec import Spec, match_weights, need_choice, need_rank, need_whole
from typedgrad.rules.weights import need_one_each, weight_spec
from typedgrad.rules.windows import (
    Sizes,
    Sliding,
    channels_hint,
    extents,
    family,
    need_batch_of_signals,
    per_axis,
    slide,
)

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def convolution(
    axes: int,
    x: Spec,
    weight: Spec,
    bias: Spec | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: Size = 1,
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
    bias: Spec | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: Size = 1,
    dilation: Sizes = 1,
) -> Sliding:
    x, kernel = _operands(axes, x, weight, bias, groups, transposed=True)
    need_one_each("bias", bias, weight.shape[1] * groups, "output channel")
    steps, gaps = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    extras = per_axis("output_padding", output_padding, axes, 0)
    for extra, step, gap in zip(extras, steps, gaps, strict=True):
        if less(step, extra + 1) and less(gap, extra + 1):
            raise ShapeError(
                f"needs output_padding below stride or dilation, but got "
                f"output_padding={output_padding} with stride={stride} and dilation={dilation}"
            )
    pads = per_axis("padding", padding, axes, 0)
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


class _Weighted(LayerOf):
    axes: ClassVar[int]
    general: ClassVar[Callable[..., Sliding]]
    groups: Size
    padding: Any

    def _make_weight(
        self, first: Size, second: Size, kernel_size: Sizes, device: str | None, dtype: str | None
    ) -> None:
        """From the channels of its first two axes. This checks and spells out the options too."""
        self.kernel_size = kernel = per_axis("kernel_size", kernel_size, self.axes)
        self.weight = weight_spec((first, second // self.groups, *kernel), device, dtype)
        self._ungrouped = self.weight.with_size(1, second)
        x = Spec(None, (UNKNOWN,) * (self.axes + 2), None)
        sliding = type(self).general(self.axes, x, self._ungrouped, **self.options(groups=1))
        self.stride, self.dilation = sliding.stride, sliding.dilation
        self.padding = self.padding if isinstance(self.padding, str) else sliding.padding

    def forward(self, x: Spec) -> Spec:
        # One group of all the channels gives the same shape, and keeps them known under mypy.
        return type(self).function(x, self._ungrouped, **self.options(groups=1))


class _Convolution(_Weighted):
    general = convolution

    def build(
        self,
        in_channels: Size,
        out_channels: Size,
        kernel_size: Sizes,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        self.in_channels, self.padding_mode = in_channels, padding_mode
        if not isinstance(padding_mode, Symbolic):
            need_choice("padding_mode", padding_mode, PADDING_MODES)
        _need_groups(self.groups, in_channels, out_channels)
        self._make_weight(out_channels, in_channels, kernel_size, device, dtype)

    def forward(self, x: Spec) -> Spec:
        y = super().forward(x)
        if self.padding_mode in PADDING_MODES[1:]:
            self.margins(x)
        return y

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


class _TransposedConvolution(_Weighted):
    general = transposed_convolution
    output_padding: Sizes

    def build(
        self,
        in_channels: Size,
        out_channels: Size,
        kernel_size: Sizes,
        *,
        bias: bool = True,
        dilation: Sizes = 1,  # After `bias`, as in PyTorch's layer.
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        _need_groups(self.groups, in_channels, out_channels)
        self._make_weight(in_channels, out_channels, kernel_size, device, dtype)
        self.output_padding = per_axis("output_padding", self.output_padding, self.axes, 0)


Conv1d, Conv2d, Conv3d = family(convolution, "conv", "Conv", _Convolution)
ConvTranspose1d, ConvTranspose2d, ConvTranspose3d = family(
    transposed_convolution, "conv_transpose", "ConvTranspose", _TransposedConvolution
)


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


def _need_groups(groups: Size, in_channels: Size, out_channels: Size) -> None:
    need_whole("groups", groups, 1)
    for name, count in (("in_channels", in_channels), ("out_channels", out_channels)):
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
