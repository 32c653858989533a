"""Convolutions. The op and its two gradients are each other's gradients, so all orders exist."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from typedgrad.annotations.ranks import D1, D3, D4
from typedgrad.backends.windows import Window
from typedgrad.core.check import check
from typedgrad.core.function import Op
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import Dev, F
from typedgrad.ops.broadcasting import Sum, with_shape
from typedgrad.ops.windows import as_image, like_input, window_of
from typedgrad.rules import convolution as rules

IntOrInts: TypeAlias = int | Sequence[int]
Padding: TypeAlias = IntOrInts | str


class _Bilinear(Op):
    """An op that is linear in each of two operands, so each one's gradient reads only the other."""

    a: Variable
    b: Variable

    def __init__(self, window: Window) -> None:
        self.window = window

    def __str__(self) -> str:
        return "a convolution"

    def keep(self, a: Variable, b: Variable) -> None:
        if b._requires_grad:
            self.a = a
        if a._requires_grad:
            self.b = b


class Convolve(_Bilinear):
    def forward(self, x: Variable, weight: Variable, bias: Variable | None = None) -> Variable:
        self.keep(x, weight)
        offsets = None if bias is None else bias._array
        return Variable(backend_for(x).conv2d(x._array, weight._array, offsets, self.window))

    def backward(self, gy: Variable) -> tuple[Variable | None, ...]:
        needs_x, needs_weight, needs_bias = self.needs_grad
        return (
            DataGradient(self.window)(gy, self.b) if needs_x else None,
            FilterGradient(self.window)(gy, self.a) if needs_weight else None,
            with_shape(Sum((0, 2, 3))(gy), gy.shape[1:2]) if needs_bias else None,
        )


class DataGradient(_Bilinear):
    def forward(self, gy: Variable, weight: Variable) -> Variable:
        self.keep(gy, weight)
        return Variable(backend_for(gy).conv2d_data_grad(gy._array, weight._array, self.window))

    def backward(self, ggx: Variable) -> tuple[Variable | None, ...]:
        needs_gy, needs_weight = self.needs_grad
        return (
            Convolve(self.window)(ggx, self.b, None) if needs_gy else None,
            FilterGradient(self.window)(self.a, ggx) if needs_weight else None,
        )


class FilterGradient(_Bilinear):
    def forward(self, gy: Variable, x: Variable) -> Variable:
        self.keep(gy, x)
        return Variable(backend_for(gy).conv2d_filter_grad(gy._array, x._array, self.window))

    def backward(self, ggw: Variable) -> tuple[Variable | None, ...]:
        needs_gy, needs_x = self.needs_grad
        return (
            Convolve(self.window)(self.b, ggw, None) if needs_gy else None,
            DataGradient(self.window)(self.a, ggw) if needs_x else None,
        )


def conv1d(
    x: Variable[F, D3, Dev],
    weight: Variable[F, D3, Dev],
    bias: Variable[F, D1, Dev] | None = None,
    stride: IntOrInts = 1,
    padding: Padding = 0,
    dilation: IntOrInts = 1,
    groups: int = 1,
) -> Variable[F, D3, Dev]:
    """As `conv2d`, for (N, C, L) and a weight (Out, C // groups, K)."""
    options = (stride, padding, dilation, groups)
    sliding = check(rules.convolution, 1, x, weight, bias, *options, name="conv1d")
    window = window_of(x.shape, sliding, groups)
    return like_input(Convolve(window)(as_image(x), as_image(weight), bias), x)


def conv2d(
    x: Variable[F, D4, Dev],
    weight: Variable[F, D4, Dev],
    bias: Variable[F, D1, Dev] | None = None,
    stride: IntOrInts = 1,
    padding: Padding = 0,
    dilation: IntOrInts = 1,
    groups: int = 1,
) -> Variable[F, D4, Dev]:
    """The cross-correlation of (N, C, H, W) with a weight (Out, C // groups, KH, KW).

    `padding` is a number, a pair, "valid", or "same", which keeps H and W and needs a stride of 1.
    """
    options = (stride, padding, dilation, groups)
    sliding = check(rules.convolution, 2, x, weight, bias, *options, name="conv2d")
    return Convolve(window_of(x.shape, sliding, groups))(x, weight, bias)


def conv_transpose1d(
    x: Variable[F, D3, Dev],
    weight: Variable[F, D3, Dev],
    bias: Variable[F, D1, Dev] | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
) -> Variable[F, D3, Dev]:
    """As `conv_transpose2d`, for (N, C, L) and a weight (C, Out // groups, K)."""
    return _transposed(1, x, weight, bias, (stride, padding, output_padding, groups, dilation))


def conv_transpose2d(
    x: Variable[F, D4, Dev],
    weight: Variable[F, D4, Dev],
    bias: Variable[F, D1, Dev] | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
) -> Variable[F, D4, Dev]:
    """The adjoint of `conv2d`, for (N, C, H, W) and a weight (C, Out // groups, KH, KW).

    H becomes `(H - 1) * stride - 2 * padding + dilation * (KH - 1) + output_padding + 1`.
    """
    return _transposed(2, x, weight, bias, (stride, padding, output_padding, groups, dilation))


def _transposed(
    axes: int, x: Variable, weight: Variable, bias: Variable | None, options: tuple[Any, ...]
) -> Variable:
    name = f"conv_transpose{axes}d"
    sliding = check(rules.transposed_convolution, axes, x, weight, bias, *options, name=name)
    window = window_of(x.shape, sliding, groups=options[3])
    window = window._replace(input=window.output, output=window.input)
    y = DataGradient(window)(as_image(x), as_image(weight))
    return like_input(y if bias is None else y + with_shape(bias, (bias.size, 1, 1)), x)
