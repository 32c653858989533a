"""Convolutions as layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Generic

from typedgrad.annotations.ranks import D1, D3, D4, D5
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


class _Filters(Layer, Generic[In, Out, Dev, F]):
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
        options = vars(rule.given).keys() - {"bias", "device", "dtype"}
        for name in sorted(options):
            setattr(self, name, getattr(rule, name))  # The rule has spelled them out for each axis.
        self.weight = blank(sizes_of(rule.weight), device, dtype)
        self.bias = blank((self.out_channels,), device, dtype) if rule.given.bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniformly(math.prod(self.weight.shape[1:]), self.weight, self.bias)


class _Convolution(_Filters[In, Out, Dev, F]):
    padding_mode: str

    def _apply_to(self, function: Callable[..., Variable], x: Variable) -> Variable:
        padding = self.padding
        if self.padding_mode != "zeros":
            margins = check(self._rule.margins, x, name=type(self).__name__)
            x, padding = padded_from_inside(x, margins, self.padding_mode), 0
        return function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _Transposed(_Filters[In, Out, Dev, F]):
    output_padding: tuple[int, ...]

    def _apply_to(self, function: Callable[..., Variable], x: Variable) -> Variable:
        options = (self.stride, self.padding, self.output_padding, self.groups, self.dilation)
        return function(x, self.weight, self.bias, *options)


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

    def forward(self, x: Variable[F, D3[B, In, Any], Dev]) -> Variable[F, D3[B, Out, Any], Dev]:
        return self._apply_to(ops.conv1d, x)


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

    def forward(
        self, x: Variable[F, D4[B, In, Any, Any], Dev]
    ) -> Variable[F, D4[B, Out, Any, Any], Dev]:
        return self._apply_to(ops.conv2d, x)


class Conv3d(_Convolution[In, Out, Dev, F], Generic[In, Out, Dev, F, Config]):
    """`tg.conv3d`, from (N, In, D, H, W) to (N, Out, D', H', W')."""

    weight: Parameter[F, D5[Out, Any, Any, Any, Any], Dev]

    def __init__(
        self: Conv3d[In, Out, OrCPU, FloatOrF32],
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
        self._build(check_options(rules.Conv3d, locals()))

    def forward(
        self, x: Variable[F, D5[B, In, Any, Any, Any], Dev]
    ) -> Variable[F, D5[B, Out, Any, Any, Any], Dev]:
        return self._apply_to(ops.conv3d, x)


class ConvTranspose1d(_Transposed[In, Out, Dev, F], Generic[In, Out, Dev, F, Config]):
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

    def forward(self, x: Variable[F, D3[B, In, Any], Dev]) -> Variable[F, D3[B, Out, Any], Dev]:
        return self._apply_to(ops.conv_transpose1d, x)


class ConvTranspose2d(_Transposed[In, Out, Dev, F], Generic[In, Out, Dev, F, Config]):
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

    def forward(
        self, x: Variable[F, D4[B, In, Any, Any], Dev]
    ) -> Variable[F, D4[B, Out, Any, Any], Dev]:
        return self._apply_to(ops.conv_transpose2d, x)


class ConvTranspose3d(_Transposed[In, Out, Dev, F], Generic[In, Out, Dev, F, Config]):
    """`tg.conv_transpose3d`, from (N, In, D, H, W) to (N, Out, D', H', W')."""

    weight: Parameter[F, D5[In, Any, Any, Any, Any], Dev]

    def __init__(
        self: ConvTranspose3d[In, Out, OrCPU, FloatOrF32],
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
        self._build(check_options(rules.ConvTranspose3d, locals()))

    def forward(
        self, x: Variable[F, D5[B, In, Any, Any, Any], Dev]
    ) -> Variable[F, D5[B, Out, Any, Any, Any], Dev]:
        return self._apply_to(ops.conv_transpose3d, x)
