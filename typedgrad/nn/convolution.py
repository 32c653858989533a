"""Convolutions as layers."""

from __future__ import annotations

import math
from typing import Any, Generic

from typedgrad.annotations.ranks import D1, D3, D4
from typedgrad.annotations.typevars import DEFAULT_CPU, DEFAULT_F32, FloatOrF32, OrCPU
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import B
from typedgrad.nn.layer import (
    Config,
    Dev,
    F,
    In,
    Layer,
    LayerRule,
    OrNone,
    Out,
    blank,
    check_options,
    fill_uniformly,
)
from typedgrad.nn.parameter import Parameter
from typedgrad.ops import convolution as ops
from typedgrad.ops.convolution import IntOrInts, Padding
from typedgrad.ops.support.windows import padded_from_inside
from typedgrad.rules import convolution as rules


class _Convolution(Layer, Generic[In, Out, Dev, F]):
    in_channels: In
    out_channels: Out
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...] | Any  # Or "same" or "valid".
    dilation: tuple[int, ...]
    groups: int
    bias: Parameter[F, D1[Out], Dev] | OrNone
    weight: Parameter

    def _build(self, rule: LayerRule) -> None:
        self._rule, device, dtype = rule, rule.given.device, rule.given.dtype
        self.in_channels, self.out_channels = rule.in_channels, rule.out_channels
        self.kernel_size, self.stride = rule.weight.shape[2:], rule.stride
        self.padding, self.dilation, self.groups = rule.padding, rule.dilation, rule.groups
        self.weight = blank(sizes_of(rule.weight), device, dtype)
        self.bias = blank((self.out_channels,), device, dtype) if rule.given.bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniformly(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def _padded(self, x: Variable, mode: str) -> tuple[Variable, Padding]:
        """The input, and the padding that is left for the convolution to do."""
        if mode == "zeros":
            return x, self.padding
        margins = check(self._rule.margins, x, name=type(self).__name__)
        return padded_from_inside(x, margins, mode), 0


class Conv1d(_Convolution[In, Out, Dev, F], Generic[In, Out, Dev, F, Config]):
    """`tg.conv1d`, from (N, In, L) to (N, Out, L')."""

    weight: Parameter[F, D3[Out, Any, Any], Dev]

    def __init__(
        self: Conv1d[In, Out, OrCPU, FloatOrF32],
        in_channels: In,
        out_channels: Out,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: Padding = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build(check_options(rules.Conv1d, locals()))
        self.padding_mode = padding_mode

    def forward(self, x: Variable[F, D3[B, In, Any], Dev]) -> Variable[F, D3[B, Out, Any], Dev]:
        x, padding = self._padded(x, self.padding_mode)
        return ops.conv1d(
            x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class Conv2d(_Convolution[In, Out, Dev, F], Generic[In, Out, Dev, F, Config]):
    """`tg.conv2d`, from (N, In, H, W) to (N, Out, H', W').

    H' is `(H + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `padding_mode` is
    "zeros", "reflect", "replicate" or "circular".
    """

    weight: Parameter[F, D4[Out, Any, Any, Any], Dev]

    def __init__(
        self: Conv2d[In, Out, OrCPU, FloatOrF32],
        in_channels: In,
        out_channels: Out,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: Padding = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build(check_options(rules.Conv2d, locals()))
        self.padding_mode = padding_mode

    def forward(
        self, x: Variable[F, D4[B, In, Any, Any], Dev]
    ) -> Variable[F, D4[B, Out, Any, Any], Dev]:
        x, padding = self._padded(x, self.padding_mode)
        return ops.conv2d(
            x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class ConvTranspose1d(_Convolution[In, Out, Dev, F], Generic[In, Out, Dev, F, Config]):
    """`tg.conv_transpose1d`, from (N, In, L) to (N, Out, L')."""

    weight: Parameter[F, D3[In, Any, Any], Dev]

    def __init__(
        self: ConvTranspose1d[In, Out, OrCPU, FloatOrF32],
        in_channels: In,
        out_channels: Out,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        output_padding: IntOrInts = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntOrInts = 1,
        *,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build(check_options(rules.ConvTranspose1d, locals()))
        self.output_padding = tuple(map(int, self._rule.output_padding))

    def forward(self, x: Variable[F, D3[B, In, Any], Dev]) -> Variable[F, D3[B, Out, Any], Dev]:
        options = (self.stride, self.padding, self.output_padding, self.groups, self.dilation)
        return ops.conv_transpose1d(x, self.weight, self.bias, *options)


class ConvTranspose2d(_Convolution[In, Out, Dev, F], Generic[In, Out, Dev, F, Config]):
    """`tg.conv_transpose2d`, from (N, In, H, W) to (N, Out, H', W').

    H' is `(H - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.
    """

    weight: Parameter[F, D4[In, Any, Any, Any], Dev]

    def __init__(
        self: ConvTranspose2d[In, Out, OrCPU, FloatOrF32],
        in_channels: In,
        out_channels: Out,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        output_padding: IntOrInts = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: IntOrInts = 1,
        *,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build(check_options(rules.ConvTranspose2d, locals()))
        self.output_padding = tuple(map(int, self._rule.output_padding))

    def forward(
        self, x: Variable[F, D4[B, In, Any, Any], Dev]
    ) -> Variable[F, D4[B, Out, Any, Any], Dev]:
        options = (self.stride, self.padding, self.output_padding, self.groups, self.dilation)
        return ops.conv_transpose2d(x, self.weight, self.bias, *options)
