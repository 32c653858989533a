"""The norms as layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic

from typedgrad.annotations.ranks import D0, D1, D4, D5, DN
from typedgrad.annotations.typevars import DEFAULT_CPU, DEFAULT_F32, FloatOrF32, OrCPU, i64
from typedgrad.backends.devices import Device
from typedgrad.backends.formula import ADD
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import B, H, Lead, S, W
from typedgrad.dims import D as Depth
from typedgrad.nn import init
from typedgrad.nn.layer import C, Config, D, Dev, F, Layer, LayerRule, OrNone, blank, check_options
from typedgrad.nn.parameter import Buffer, Parameter
from typedgrad.ops import normalization as ops
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.creation import ones, zeros
from typedgrad.rules import normalization as rules


class _Norm(Layer):
    weight: Parameter | OrNone
    bias: Parameter | OrNone

    def _build(
        self, shape: tuple[int, ...], eps: float, affine: bool, device: Device, dtype: Any
    ) -> None:
        self.eps = eps
        self.weight = init.ones_(blank(shape, device, dtype)) if affine else None
        self.bias = blank(shape, device, dtype) if affine else None

    def reset_parameters(self) -> None:
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                parameter.assign(value)


class _ChannelNorm(_Norm, Generic[C, Dev, F]):
    weight: Parameter[F, D1[C], Dev] | OrNone
    bias: Parameter[F, D1[C], Dev] | OrNone


class _BatchNorm(_ChannelNorm[C, Dev, F]):
    num_features: C
    momentum: float | None
    running_mean: Buffer[F, D1[C], Dev] | OrNone
    running_var: Buffer[F, D1[C], Dev] | OrNone
    num_batches_tracked: Buffer[i64, D0, Dev] | OrNone

    def _build_tracking(self, rule: LayerRule) -> None:
        self._rule, given = rule, rule.given
        self.num_features, self.momentum = given.num_features, given.momentum
        self.affine: bool = given.affine
        self.track_running_stats: bool = given.track_running_stats
        shape, tracking = (self.num_features,), self.track_running_stats
        device, dtype = given.device, given.dtype
        self._build(shape, given.eps, self.affine, device, dtype)
        self.running_mean = Buffer(zeros(shape, dtype, device=device)) if tracking else None
        self.running_var = Buffer(ones(shape, dtype, device=device)) if tracking else None
        self.num_batches_tracked = Buffer(zeros((), i64, device=device)) if tracking else None

    def reset_running_stats(self) -> None:
        if self.running_mean is not None:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _normalise(self, x: Variable) -> Variable:
        check(self._rule.forward, x)
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        if mean is not None and not self.training:
            return ops.batch_norm(x, mean, variance, self.weight, self.bias, False, eps=self.eps)
        if mean is None or not self.track_running_stats:
            return ops.batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
        vectors = (mean, variance, self.weight, self.bias)
        check(rules.batch_norm, x, *vectors, True, self.momentum or 0, self.eps)
        backend_for(count).elementwise(ADD, (count.raw, 1), "i64", (count.raw,))
        share = 1 / narrowed(count, widened(mean)) if self.momentum is None else self.momentum
        return ops.normalise_batch(x, *vectors, share, self.eps)


class BatchNorm1d(_BatchNorm[C, Dev, F], Generic[C, Dev, F, Config]):
    """As `BatchNorm2d`, for (N, C) or (N, C, L)."""

    def __init__(
        self: BatchNorm1d[C, OrCPU, FloatOrF32],
        num_features: C,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build_tracking(check_options(rules.BatchNorm1d, locals()))

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return self._normalise(x)


class BatchNorm2d(_BatchNorm[C, Dev, F], Generic[C, Dev, F, Config]):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, for each channel of (N, C, H, W).

    Training uses the batch's statistics and tracks them for `eval()`. A `momentum` of None tracks
    their plain mean over all batches.
    """

    def __init__(
        self: BatchNorm2d[C, OrCPU, FloatOrF32],
        num_features: C,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build_tracking(check_options(rules.BatchNorm2d, locals()))

    def forward(self, x: Variable[F, D4[B, C, H, W], Dev]) -> Variable[F, D4[B, C, H, W], Dev]:
        return self._normalise(x)


class BatchNorm3d(_BatchNorm[C, Dev, F], Generic[C, Dev, F, Config]):
    """As `BatchNorm3d`, for (N, C, D, H, W)."""

    def __init__(
        self: BatchNorm3d[C, OrCPU, FloatOrF32],
        num_features: C,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build_tracking(check_options(rules.BatchNorm3d, locals()))

    def forward(
        self, x: Variable[F, D5[B, C, Depth, H, W], Dev]
    ) -> Variable[F, D5[B, C, Depth, H, W], Dev]:
        return self._normalise(x)


class GroupNorm(_ChannelNorm[C, Dev, F], Generic[C, Dev, F, Config]):
    """Normalises each of `num_groups` groups of channels, in each item of (N, C, ...)."""

    num_channels: C

    def __init__(
        self: GroupNorm[C, OrCPU, FloatOrF32],
        num_groups: int,
        num_channels: C,
        eps: float = 1e-5,
        affine: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._rule = check_options(rules.GroupNorm, locals())
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine
        self._build((num_channels,), eps, affine, device, dtype)

    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        check(self._rule.forward, x)
        return ops.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class InstanceNorm2d(_ChannelNorm[C, Dev, F], Generic[C, Dev, F, Config]):
    """Normalises each channel of each image of (N, C, H, W). It tracks no statistics."""

    num_features: C

    def __init__(
        self: InstanceNorm2d[C, OrCPU, FloatOrF32],
        num_features: C,
        eps: float = 1e-5,
        *,
        affine: bool = False,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._rule = check_options(rules.InstanceNorm2d, locals())
        self.num_features, self.affine = num_features, affine
        self._build((num_features,), eps, affine, device, dtype)

    def forward(self, x: Variable[F, D4[B, C, H, W], Dev]) -> Variable[F, D4[B, C, H, W], Dev]:
        check(self._rule.forward, x)
        return ops.group_norm(x, x.shape[1] or 1, self.weight, self.bias, self.eps)


class InstanceNorm3d(_ChannelNorm[C, Dev, F], Generic[C, Dev, F, Config]):
    """As `InstanceNorm2d`, for (N, C, D, H, W)."""

    num_features: C

    def __init__(
        self: InstanceNorm3d[C, OrCPU, FloatOrF32],
        num_features: C,
        eps: float = 1e-5,
        *,
        affine: bool = False,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._rule = check_options(rules.InstanceNorm3d, locals())
        self.num_features, self.affine = num_features, affine
        self._build((num_features,), eps, affine, device, dtype)

    def forward(
        self, x: Variable[F, D5[B, C, Depth, H, W], Dev]
    ) -> Variable[F, D5[B, C, Depth, H, W], Dev]:
        check(self._rule.forward, x)
        return ops.group_norm(x, x.shape[1] or 1, self.weight, self.bias, self.eps)


class LayerNorm(_Norm, Generic[D, Dev, F, Config]):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes of (..., D)."""

    weight: Parameter[F, Any, Dev] | OrNone
    bias: Parameter[F, Any, Dev] | OrNone

    def __init__(
        self: LayerNorm[D, OrCPU, FloatOrF32],
        normalized_shape: D | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        rule = check_options(rules.LayerNorm, locals())
        self.normalized_shape, self.elementwise_affine = sizes_of(rule.weight), elementwise_affine
        self._build(self.normalized_shape, eps, elementwise_affine, device, dtype)
        if not bias:
            self.bias = None

    def forward(self, x: Variable[F, DN[*Lead, D], Dev]) -> Variable[F, DN[*Lead, D], Dev]:
        return ops.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Layer, Generic[D, Dev, F, Config]):
    """`x / sqrt(mean(x**2) + eps) * weight`, over the last axes of (..., D)."""

    weight: Parameter[F, Any, Dev] | OrNone

    def __init__(
        self: RMSNorm[D, OrCPU, FloatOrF32],
        normalized_shape: D | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        rule = check_options(rules.RMSNorm, locals())
        self.normalized_shape, self.elementwise_affine = sizes_of(rule.weight), elementwise_affine
        self.eps = eps
        self.weight = blank(self.normalized_shape, device, dtype) if elementwise_affine else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)

    def forward(self, x: Variable[F, DN[*Lead, D], Dev]) -> Variable[F, DN[*Lead, D], Dev]:
        return ops.rms_norm(x, self.normalized_shape, self.weight, self.eps)
