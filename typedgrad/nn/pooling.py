"""Pools and resizing as layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic

from typedgrad.annotations.ranks import D3, D4, D5
from typedgrad.core.variable import Variable
from typedgrad.dims import B, C, Dev, F
from typedgrad.nn.layer import Config, Layer, check_options
from typedgrad.ops import pooling as ops
from typedgrad.ops.convolution import IntOrInts
from typedgrad.ops.pooling import OutputSize
from typedgrad.ops.resizing import interpolate
from typedgrad.rules import pooling as rules


class _MaxPool(Layer):
    _rule: ClassVar[type]

    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        check_options(self._rule, locals())
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def _apply_to(self, function: Callable[..., Variable], x: Variable) -> Variable:
        options = (self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
        return function(x, *options)


class _AvgPool(Layer):
    _rule: ClassVar[type]

    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: IntOrInts = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        check_options(self._rule, locals())
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def _apply_to(self, function: Callable[..., Variable], x: Variable) -> Variable:
        options = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        divisor = vars(self).get("divisor_override")  # An AvgPool1d in an old pickle has none.
        return function(x, *options, self.count_include_pad, divisor)


class _AdaptivePool(Layer):
    _rule: ClassVar[type]

    def __init__(self, output_size: OutputSize) -> None:
        check_options(self._rule, locals())
        self.output_size = output_size


class MaxPool1d(_MaxPool, Generic[Config]):
    """`tg.max_pool1d`, from (N, C, L) to (N, C, L')."""

    _rule = rules.MaxPool1d

    def forward(self, x: Variable[F, D3[B, C, Any], Dev]) -> Variable[F, D3[B, C, Any], Dev]:
        return self._apply_to(ops.max_pool1d, x)


class MaxPool2d(_MaxPool, Generic[Config]):
    """`tg.max_pool2d`, from (N, C, H, W) to (N, C, H', W')."""

    _rule = rules.MaxPool2d

    def forward(
        self, x: Variable[F, D4[B, C, Any, Any], Dev]
    ) -> Variable[F, D4[B, C, Any, Any], Dev]:
        return self._apply_to(ops.max_pool2d, x)


class MaxPool3d(_MaxPool, Generic[Config]):
    """`tg.max_pool3d`, from (N, C, D, H, W) to (N, C, D', H', W')."""

    _rule = rules.MaxPool3d

    def forward(
        self, x: Variable[F, D5[B, C, Any, Any, Any], Dev]
    ) -> Variable[F, D5[B, C, Any, Any, Any], Dev]:
        return self._apply_to(ops.max_pool3d, x)


class AvgPool1d(_AvgPool, Generic[Config]):
    """`tg.avg_pool1d`, from (N, C, L) to (N, C, L')."""

    _rule = rules.AvgPool1d

    def forward(self, x: Variable[F, D3[B, C, Any], Dev]) -> Variable[F, D3[B, C, Any], Dev]:
        return self._apply_to(ops.avg_pool1d, x)


class AvgPool2d(_AvgPool, Generic[Config]):
    """`tg.avg_pool2d`, from (N, C, H, W) to (N, C, H', W')."""

    _rule = rules.AvgPool2d

    def forward(
        self, x: Variable[F, D4[B, C, Any, Any], Dev]
    ) -> Variable[F, D4[B, C, Any, Any], Dev]:
        return self._apply_to(ops.avg_pool2d, x)


class AvgPool3d(_AvgPool, Generic[Config]):
    """`tg.avg_pool3d`, from (N, C, D, H, W) to (N, C, D', H', W')."""

    _rule = rules.AvgPool3d

    def forward(
        self, x: Variable[F, D5[B, C, Any, Any, Any], Dev]
    ) -> Variable[F, D5[B, C, Any, Any, Any], Dev]:
        return self._apply_to(ops.avg_pool3d, x)


class AdaptiveAvgPool1d(_AdaptivePool, Generic[Config]):
    """`tg.adaptive_avg_pool1d`, from (N, C, L) to (N, C, output_size)."""

    _rule = rules.AdaptiveAvgPool1d

    def forward(self, x: Variable[F, D3[B, C, Any], Dev]) -> Variable[F, D3[B, C, Any], Dev]:
        return ops.adaptive_avg_pool1d(x, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool, Generic[Config]):
    """`tg.adaptive_avg_pool2d`, from (N, C, H, W) to (N, C, *output_size)."""

    _rule = rules.AdaptiveAvgPool2d

    def forward(
        self, x: Variable[F, D4[B, C, Any, Any], Dev]
    ) -> Variable[F, D4[B, C, Any, Any], Dev]:
        return ops.adaptive_avg_pool2d(x, self.output_size)


class AdaptiveAvgPool3d(_AdaptivePool, Generic[Config]):
    """`tg.adaptive_avg_pool3d`, from (N, C, D, H, W) to (N, C, *output_size)."""

    _rule = rules.AdaptiveAvgPool3d

    def forward(
        self, x: Variable[F, D5[B, C, Any, Any, Any], Dev]
    ) -> Variable[F, D5[B, C, Any, Any, Any], Dev]:
        return ops.adaptive_avg_pool3d(x, self.output_size)


class AdaptiveMaxPool1d(_AdaptivePool, Generic[Config]):
    """`tg.adaptive_max_pool1d`, from (N, C, L) to (N, C, output_size)."""

    _rule = rules.AdaptiveMaxPool1d

    def forward(self, x: Variable[F, D3[B, C, Any], Dev]) -> Variable[F, D3[B, C, Any], Dev]:
        return ops.adaptive_max_pool1d(x, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePool, Generic[Config]):
    """`tg.adaptive_max_pool2d`, from (N, C, H, W) to (N, C, *output_size)."""

    _rule = rules.AdaptiveMaxPool2d

    def forward(
        self, x: Variable[F, D4[B, C, Any, Any], Dev]
    ) -> Variable[F, D4[B, C, Any, Any], Dev]:
        return ops.adaptive_max_pool2d(x, self.output_size)


class AdaptiveMaxPool3d(_AdaptivePool, Generic[Config]):
    """`tg.adaptive_max_pool3d`, from (N, C, D, H, W) to (N, C, *output_size)."""

    _rule = rules.AdaptiveMaxPool3d

    def forward(
        self, x: Variable[F, D5[B, C, Any, Any, Any], Dev]
    ) -> Variable[F, D5[B, C, Any, Any, Any], Dev]:
        return ops.adaptive_max_pool3d(x, self.output_size)


class Upsample(Layer, Generic[Config]):
    """`tg.interpolate`, from (N, C, ...) to (N, C, ...) with other sizes."""

    def __init__(
        self,
        size: IntOrInts | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        check_options(rules.Upsample, locals())
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, x: Variable[F, Any, Dev]) -> Variable[F, Any, Dev]:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)
