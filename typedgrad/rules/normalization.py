"""Rules of the norms, and of their layers."""

from collections.abc import Sequence
from typing import ClassVar

from typedgrad.rules.errors import OptionError, ShapeError
from typedgrad.rules.registry import layer, rule
from typedgrad.rules.sizes import (
    UNKNOWN,
    Shape,
    Size,
    Symbolic,
    best_known,
    differ,
    indivisible,
    product,
    show_shape,
)
from typedgrad.rules.spec import (
    Spec,
    match_weights,
    need_min_rank,
    need_probability,
    need_rank,
    need_whole,
)
from typedgrad.rules.weights import need_features, need_non_negative, same_shape, weight_spec
from typedgrad.rules.windows import Flag, Sizes, channels_hint, need_batch_of_signals, per_axis


@rule
def batch_norm(
    x: Spec,
    running_mean: Spec | None,
    running_var: Spec | None,
    weight: Spec | None = None,
    bias: Spec | None = None,
    training: Flag = False,
    momentum: float | Symbolic = 0.1,
    eps: float | Symbolic = 1e-5,
) -> Spec:
    need_probability("momentum", momentum)
    need_non_negative("eps", eps)
    x = _per_channel(
        x, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if (running_mean is None) != (running_var is None):
        raise OptionError("takes both running_mean and running_var, or neither")
    if training is False and running_mean is None:
        raise OptionError("needs running_mean and running_var, or training=True")
    if training is True and product((x.shape[0], *x.shape[2:])) == 1:
        raise ShapeError(
            f"needs more than one value for each channel in training, but the input is {x}; "
            "to predict, call .eval(), and to train, use a larger batch (drop_last=True)"
        )
    return x


@rule
def group_norm(
    x: Spec,
    num_groups: Size,
    weight: Spec | None = None,
    bias: Spec | None = None,
    eps: float | Symbolic = 1e-5,
) -> Spec:
    need_non_negative("eps", eps)
    x = _per_channel(x, weight=weight, bias=bias)
    _need_groups(num_groups, x.shape[1], f"the {x.shape[1]} channels of the input {x}")
    return x


@rule
def layer_norm(
    x: Spec,
    normalized_shape: Sizes,
    weight: Spec | None = None,
    bias: Spec | None = None,
    eps: float | Symbolic | None = 1e-5,
) -> Spec:
    need_non_negative("eps", eps)
    x = match_weights(x, weight, bias)
    if normalized_shape is UNKNOWN:  # It may be a number or a tuple.
        return x
    shape = _normalized(normalized_shape)
    for name, vector in (("weight", weight), ("bias", bias)):
        if vector is not None and not same_shape(vector.shape, shape):
            raise ShapeError(f"takes {name} of shape {show_shape(shape)}, but got {vector}")
    if x.rank and len(shape) == 1:
        need_features(x, shape[0])
    lead, last = x.shape[: -len(shape)], x.shape[-len(shape) :]
    if not same_shape(last, shape):
        raise ShapeError(f"takes an input whose last axes are {show_shape(shape)}, but got {x}")
    return x.with_shape((*lead, *map(best_known, last, shape)))


@rule
def rms_norm(
    x: Spec,
    normalized_shape: Sizes,
    weight: Spec | None = None,
    eps: float | Symbolic | None = None,
) -> Spec:
    return layer_norm(x, normalized_shape, weight, None, eps)


class _ChannelNorm:
    """What the layers with a weight for each channel share."""

    ranks: ClassVar[tuple[int, ...]]
    weight: Spec

    def _build(
        self, name: str, channels: Size, stateful: bool, device: str | None, dtype: str | None
    ) -> None:
        need_whole(name, channels)
        self.weight = weight_spec((channels,), device, dtype)
        if not stateful:  # Without weights, a layer is on no device.
            self.weight = Spec(None, (channels,), None)

    def forward(self, x: Spec) -> Spec:
        if len(self.ranks) == 1:
            need_batch_of_signals(x, self.ranks[0] - 2, self.weight.shape[0])
        elif self.ranks:
            need_rank(x, *self.ranks, axes="(batch, channels) or (batch, channels, length)")
        return _per_channel(x, weight=self.weight)


class _BatchNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: Size,
        eps: float | Symbolic = 1e-5,
        momentum: float | Symbolic | None = 0.1,
        affine: Flag = True,
        track_running_stats: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_non_negative("eps", eps)
        if momentum is not None:
            need_probability("momentum", momentum)
        stateful = affine is True or track_running_stats is True
        self._build("num_features", num_features, stateful, device, dtype)


@layer
class BatchNorm1d(_BatchNorm):
    ranks = (2, 3)


@layer
class BatchNorm2d(_BatchNorm):
    ranks = (4,)


@layer
class BatchNorm3d(_BatchNorm):
    ranks = (5,)


@layer
class InstanceNorm2d(_ChannelNorm):
    ranks: ClassVar[tuple[int, ...]] = (4,)

    def __init__(
        self,
        num_features: Size,
        eps: float | Symbolic = 1e-5,
        affine: Flag = False,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_non_negative("eps", eps)
        self._build("num_features", num_features, affine is True, device, dtype)


@layer
class InstanceNorm3d(InstanceNorm2d):
    ranks = (5,)


@layer
class GroupNorm(_ChannelNorm):
    ranks = ()

    def __init__(
        self,
        num_groups: Size,
        num_channels: Size,
        eps: float | Symbolic = 1e-5,
        affine: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_non_negative("eps", eps)
        self._build("num_channels", num_channels, affine is True, device, dtype)
        _need_groups(num_groups, num_channels, f"num_channels={num_channels}")


@layer
class LayerNorm:
    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | Symbolic | None = 1e-5,
        elementwise_affine: Flag = True,
        bias: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_non_negative("eps", eps)
        self.normalized_shape = normalized_shape
        self.weight = weight_spec(_normalized(normalized_shape), device, dtype)
        self.affine = elementwise_affine is True

    def forward(self, x: Spec) -> Spec:
        return layer_norm(x, self.normalized_shape, self.weight if self.affine else None)


@layer
class RMSNorm(LayerNorm):
    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | Symbolic | None = None,
        elementwise_affine: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, False, device, dtype)


def _per_channel(x: Spec, **vectors: Spec | None) -> Spec:
    """`x`, checked against weights and statistics with a value for each channel."""
    x = match_weights(x, *vectors.values())
    need_min_rank(x, 2)
    channels = x.shape[1]
    for name, vector in vectors.items():
        if vector is None:
            continue
        need_rank(vector, 1, role=name)
        (count,) = vector.shape
        if differ(channels, count):
            raise ShapeError(
                f"takes {count} channels, but the input {x} has {x.shape[1]}"
                f"{channels_hint(x, count)}"
            )
        channels = best_known(channels, count)
    return x.with_shape((x.shape[0], channels, *x.shape[2:]))


def _need_groups(num_groups: Size, channels: Size, described: str) -> None:
    need_whole("num_groups", num_groups, 1)
    if indivisible(channels, num_groups):
        raise ShapeError(f"has num_groups={num_groups}, which does not divide {described}")


def _normalized(normalized_shape: Sizes) -> Shape:
    axes = len(normalized_shape) if isinstance(normalized_shape, Sequence) else 1
    return per_axis("normalized_shape", normalized_shape, max(axes, 1), 0)
