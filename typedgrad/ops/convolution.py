"""Convolutions. The op and its two gradients are each other's gradients, so all orders exist."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from typedgrad.annotations.ranks import D1, D3, D4, D5
from typedgrad.backends.array import Array
from typedgrad.backends.windows import Window
from typedgrad.context import composite
from typedgrad.core.check import check, sizes_of
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F
from typedgrad.ops.products import Bilinear
from typedgrad.ops.support.broadcasting import Sum, with_shape
from typedgrad.ops.support.windows import as_image, like_input, window_of
from typedgrad.rules import convolution as rules
from typedgrad.rules.spec import Spec

IntOrInts: TypeAlias = int | Sequence[int]
Padding: TypeAlias = IntOrInts | str


class _Windowed(Bilinear):
    name = "a convolution"

    def __init__(self, window: Window) -> None:
        self.window = window
        self.is_3d = len(window.kernel) == 3

    def flops(self, arrays: Sequence[Array], output: Array) -> int:
        weight = output if isinstance(self, FilterGradient) else arrays[1]
        return 2 * arrays[0].shape[0] * math.prod(self.window.output) * weight.size


class Convolve(_Windowed):
    def rule(self, x: Spec, weight: Spec, bias: Spec | None) -> Spec:
        return x.with_shape((x.shape[0], weight.shape[0], *self.window.output))

    def kernel(self, x: Array, weight: Array, bias: Array | None) -> Array:
        run = x.backend.conv3d if self.is_3d else x.backend.conv2d
        return run(x, weight, bias, self.window)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        x, weight = node.inputs()
        gb = needs[2] and with_shape(Sum((0, *range(2, gy.ndim)))(gy), gy.shape[1:2])
        gw = needs[1] and FilterGradient(self.window)(gy, x)
        # Last, so that under `tg.jit` the gradient of an activation can end its kernel.
        return needs[0] and DataGradient(self.window)(gy, weight), gw, gb


class DataGradient(_Windowed):
    def rule(self, gy: Spec, weight: Spec) -> Spec:
        channels = sizes_of(weight)[1] * self.window.groups
        return gy.with_shape((gy.shape[0], channels, *self.window.input))

    def kernel(self, gy: Array, weight: Array) -> Array:
        run = gy.backend.conv3d_data_grad if self.is_3d else gy.backend.conv2d_data_grad
        return run(gy, weight, self.window)

    def backward(self, node: Node, needs: Edges, ggx: Variable) -> Gradients:
        gy, weight = node.inputs()
        return (
            needs[0] and Convolve(self.window)(ggx, weight, None),
            needs[1] and FilterGradient(self.window)(gy, ggx),
        )


class FilterGradient(_Windowed):
    def rule(self, gy: Spec, x: Spec) -> Spec:
        channels = sizes_of(x)[1] // self.window.groups
        return gy.with_shape((gy.shape[1], channels, *self.window.kernel))

    def kernel(self, gy: Array, x: Array) -> Array:
        run = gy.backend.conv3d_filter_grad if self.is_3d else gy.backend.conv2d_filter_grad
        return run(gy, x, self.window)

    def backward(self, node: Node, needs: Edges, ggw: Variable) -> Gradients:
        gy, x = node.inputs()
        return (
            needs[0] and Convolve(self.window)(x, ggw, None),
            needs[1] and DataGradient(self.window)(gy, ggw),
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
    return _convolved(1, x, weight, bias, (stride, padding, dilation, groups))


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
    return _convolved(2, x, weight, bias, (stride, padding, dilation, groups))


def conv3d(
    x: Variable[F, D5, Dev],
    weight: Variable[F, D5, Dev],
    bias: Variable[F, D1, Dev] | None = None,
    stride: IntOrInts = 1,
    padding: Padding = 0,
    dilation: IntOrInts = 1,
    groups: int = 1,
) -> Variable[F, D5, Dev]:
    """As `conv2d`, for (N, C, D, H, W) and a weight (Out, C // groups, KD, KH, KW)."""
    return _convolved(3, x, weight, bias, (stride, padding, dilation, groups))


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


def conv_transpose3d(
    x: Variable[F, D5, Dev],
    weight: Variable[F, D5, Dev],
    bias: Variable[F, D1, Dev] | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    output_padding: IntOrInts = 0,
    groups: int = 1,
    dilation: IntOrInts = 1,
) -> Variable[F, D5, Dev]:
    """As `conv_transpose2d`, for (N, C, D, H, W) and a weight (C, Out // groups, KD, KH, KW)."""
    return _transposed(3, x, weight, bias, (stride, padding, output_padding, groups, dilation))


@composite
def _convolved(
    axes: int, x: Variable, weight: Variable, bias: Variable | None, options: tuple[Any, ...]
) -> Variable:
    sliding = check(rules.convolution, axes, x, weight, bias, *options, name=f"conv{axes}d")
    op = Convolve(window_of(x.shape, sliding, groups=options[3]))
    return (
        op(x, weight, bias) if axes > 1 else like_input(op(as_image(x), as_image(weight), bias), x)
    )


@composite
def _transposed(
    axes: int, x: Variable, weight: Variable, bias: Variable | None, options: tuple[Any, ...]
) -> Variable:
    name = f"conv_transpose{axes}d"
    sliding = check(rules.transposed_convolution, axes, x, weight, bias, *options, name=name)
    window = window_of(x.shape, sliding, groups=options[3])
    window = window._replace(input=window.output, output=window.input)
    y = DataGradient(window)(as_image(x), as_image(weight))
    if bias is not None:
        y = y + with_shape(bias, (bias.size, *[1] * (y.ndim - 2)))
    return like_input(y, x)
