"""Layers that turn blocks of pixels into channels, and back."""

from __future__ import annotations

from typing import Any, Generic

from typedgrad.annotations.ranks import D3, D4
from typedgrad.annotations.typevars import DT
from typedgrad.core.variable import Variable
from typedgrad.dims import B, Dev, F
from typedgrad.nn.layer import Config, Layer, check_options
from typedgrad.ops import blocks as ops
from typedgrad.ops.convolution import IntOrInts
from typedgrad.rules import images as rules


class PixelShuffle(Layer, Generic[Config]):
    """`tg.pixel_shuffle`, from (..., C * r * r, H, W) to (..., C, H * r, W * r)."""

    def __init__(self, upscale_factor: int) -> None:
        check_options(rules.PixelShuffle, locals())
        self.upscale_factor = upscale_factor

    def forward(self, x: Variable[DT, Any, Dev]) -> Variable[DT, Any, Dev]:
        return ops.pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Layer, Generic[Config]):
    """`tg.pixel_unshuffle`, from (..., C, H * r, W * r) to (..., C * r * r, H, W)."""

    def __init__(self, downscale_factor: int) -> None:
        check_options(rules.PixelUnshuffle, locals())
        self.downscale_factor = downscale_factor

    def forward(self, x: Variable[DT, Any, Dev]) -> Variable[DT, Any, Dev]:
        return ops.pixel_unshuffle(x, self.downscale_factor)


class Unfold(Layer, Generic[Config]):
    """`tg.unfold`, from (N, C, H, W) to (N, C * KH * KW, windows)."""

    def __init__(
        self,
        kernel_size: IntOrInts,
        dilation: IntOrInts = 1,
        padding: IntOrInts = 0,
        stride: IntOrInts = 1,
    ) -> None:
        check_options(rules.Unfold, locals())
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(
        self, x: Variable[DT, D4[B, Any, Any, Any], Dev]
    ) -> Variable[DT, D3[B, Any, Any], Dev]:
        return ops.unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Layer, Generic[Config]):
    """`tg.fold`, from (N, C * KH * KW, windows) to (N, C, *output_size)."""

    def __init__(
        self,
        output_size: IntOrInts,
        kernel_size: IntOrInts,
        dilation: IntOrInts = 1,
        padding: IntOrInts = 0,
        stride: IntOrInts = 1,
    ) -> None:
        check_options(rules.Fold, locals())
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(
        self, x: Variable[F, D3[B, Any, Any], Dev]
    ) -> Variable[F, D4[B, Any, Any, Any], Dev]:
        options = (self.kernel_size, self.dilation, self.padding, self.stride)
        return ops.fold(x, self.output_size, *options)
