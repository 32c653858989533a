"""Batch, layer, group and RMS norm."""

import math
from collections.abc import Sequence
from typing import Any

from typedgrad.annotations.ranks import D1
from typedgrad.backends import formula as f
from typedgrad.backends.formula import Formula
from typedgrad.context import composite, context
from typedgrad.core.check import check
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.convolution import IntOrInts
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import normalization as rules
from typedgrad.rules.dtypes import DTYPES, HALVES, computed_as
from typedgrad.rules.spec import FLOAT

_SQUARED_GAP = Pointwise("norm", FLOAT, lambda x, mean: (x - mean) * (x - mean))
_GAIN = Pointwise("norm", FLOAT, lambda variance, eps, weight: weight / f.sqrt(variance + eps))
_AFFINE = Pointwise("norm", FLOAT, lambda x, mean, gain, bias: (x - mean) * gain + bias)
_SCALE = Pointwise("rms_norm", FLOAT, lambda x, gain, weight: x * gain * weight)
_TRACK = Formula(
    "track_statistics",
    lambda old_mean, old_variance, mean, variance, momentum, correction: (
        (1 - momentum) * old_mean + momentum * mean,
        (1 - momentum) * old_variance + momentum * (variance * correction),
    ),
)


@composite
def batch_norm(
    x: Variable[F, S, Dev],
    running_mean: Variable[F, D1, Dev] | None,
    running_var: Variable[F, D1, Dev] | None,
    weight: Variable[F, D1, Dev] | None = None,
    bias: Variable[F, D1, Dev] | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Variable[F, S, Dev]:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, for each channel of (N, C, ...).

    In training the statistics are the batch's, and the running ones move towards them in place.
    """
    vectors = (running_mean, running_var, weight, bias)
    check(rules.batch_norm, x, *vectors, bool(training), momentum, eps)
    if training:
        return normalise_batch(x, *vectors, float(momentum), float(eps))
    assert running_mean is not None and running_var is not None
    layout, scale = x.raw.layout, 1.0 if weight is None else weight
    shape = (layout.shape[1], *[1] * (len(layout.shape) - 2))
    if context.recording or weight is None or bias is None or layout.dtype in HALVES:
        gain = with_shape(_GAIN.apply(widened(running_var), float(eps), scale), shape)
        return _AFFINE.apply(x, with_shape(running_mean, shape), gain, _by_channel(bias, x))
    # Inference on one image spends much of its time between kernels, so this calls them itself.
    backend, dtype = backend_for(x), layout.dtype
    operands = (running_var.raw, float(eps), weight.raw)
    (gains,) = backend.elementwise(_GAIN.formula, operands, dtype)
    columns = [backend.reshape(v, shape) for v in (running_mean.raw, gains, bias.raw)]
    return Variable(backend.elementwise(_AFFINE.formula, (x.raw, *columns), dtype)[0])


def normalise_batch(
    x: Variable,
    running_mean: Variable | None,
    running_var: Variable | None,
    weight: Variable | None,
    bias: Variable | None,
    momentum: Variable | float,
    eps: float,
) -> Variable:
    """`batch_norm` in training, unchecked. The momentum may be on the device."""

    def composed(
        x: Variable, weight: Variable | None, bias: Variable | None
    ) -> tuple[Variable, ...]:
        wide = widened(x)
        mean, variance = _moments(wide, (0, *range(2, x.ndim)))
        gain = _GAIN.apply(variance, eps, _by_channel(weight, x, 1.0))
        y = narrowed(_AFFINE.apply(wide, mean, gain, _by_channel(bias, x)), x)
        return y, *(with_shape(moment.detach(), x.shape[1:2]) for moment in (mean, variance))

    if x.size == 0:  # An empty batch has no statistics to track.
        return _AFFINE.apply(x, 0.0, _by_channel(weight, x, 1.0), _by_channel(bias, x))
    y, mean, variance = FusedOp(
        "batch_norm",
        lambda backend, *arrays: backend.batch_norm(*arrays, eps),
        composed,
        rule=lambda x, *_: (x, *[x.with_shape(x.shape[1:2])] * 2),
    )(x, weight, bias)
    if running_mean is not None and running_var is not None:
        count = x.size // x.shape[1]
        running = (running_mean.raw, running_var.raw)
        share = momentum.raw if isinstance(momentum, Variable) else momentum
        operands = (*running, mean.raw, variance.raw, share, count / (count - 1))
        backend_for(x).elementwise(_TRACK, operands, x.raw.dtype, running)
    return y


def layer_norm(
    x: Variable[F, S, Dev],
    normalized_shape: IntOrInts,
    weight: Variable[F, Any, Dev] | None = None,
    bias: Variable[F, Any, Dev] | None = None,
    eps: float = 1e-5,
) -> Variable[F, S, Dev]:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes of this shape."""
    check(rules.layer_norm, x, normalized_shape, weight, bias, eps)
    rows = _as_rows(x, normalized_shape)
    flat = [None if v is None else with_shape(v, rows.shape[1:]) for v in (weight, bias)]
    return with_shape(_normalise_rows(rows, flat[0], flat[1], float(eps)), x.shape)


def group_norm(
    x: Variable[F, S, Dev],
    num_groups: int,
    weight: Variable[F, D1, Dev] | None = None,
    bias: Variable[F, D1, Dev] | None = None,
    eps: float = 1e-5,
) -> Variable[F, S, Dev]:
    """Normalise each group of channels of each item of (N, C, ...), then scale each channel."""
    check(rules.group_norm, x, num_groups, weight, bias, eps)
    groups, eps = int(num_groups), float(eps)

    def composed(x: Variable, weight: Variable | None, bias: Variable | None) -> Variable:
        rows = with_shape(x, (x.shape[0] * groups, math.prod(x.shape[1:]) // groups))
        y = with_shape(_normalise_rows(rows, None, None, eps), x.shape)
        if weight is None and bias is None:
            return y
        return _AFFINE.apply(y, 0.0, _by_channel(weight, x, 1.0), _by_channel(bias, x))

    return FusedOp(
        "group_norm",
        lambda backend, *arrays: backend.group_norm(*arrays, groups, eps),
        composed,
    )(x, weight, bias)


def rms_norm(
    x: Variable[F, S, Dev],
    normalized_shape: IntOrInts,
    weight: Variable[F, Any, Dev] | None = None,
    eps: float | None = None,
) -> Variable[F, S, Dev]:
    """`x / sqrt(mean(x**2) + eps) * weight`, over the last axes of this shape.

    `eps` is by default the machine epsilon of f32, or of f64 for f64.
    """
    check(rules.rms_norm, x, normalized_shape, weight, eps)
    rows = _as_rows(x, normalized_shape)
    offset = DTYPES[computed_as(x.raw.dtype)].epsilon if eps is None else float(eps)

    def composed(rows: Variable, weight: Variable | None) -> Variable:
        wide = widened(rows)
        gain = _GAIN.apply(_SQUARED_GAP.apply(wide, 0.0).mean(axis=1, keepdims=True), offset, 1.0)
        return narrowed(_SCALE.apply(wide, gain, 1.0 if weight is None else weight), rows)

    y = FusedOp(
        "rms_norm",
        lambda backend, *arrays: backend.rms_norm(*arrays, offset),
        composed,
        rule=lambda x, *_: x,
    )(rows, None if weight is None else with_shape(weight, rows.shape[1:]))
    return with_shape(y, x.shape)


@composite
def _normalise_rows(
    x: Variable, weight: Variable | None, bias: Variable | None, eps: float
) -> Variable:
    def composed(x: Variable, weight: Variable | None, bias: Variable | None) -> Variable:
        wide = widened(x)
        mean, variance = _moments(wide, (1,))
        y = _AFFINE.apply(wide, mean, _GAIN.apply(variance, eps, 1.0), 0.0)
        if weight is not None or bias is not None:
            y = _AFFINE.apply(y, 0.0, _by_channel(weight, x, 1.0), _by_channel(bias, x))
        return narrowed(y, x)

    return FusedOp(
        "layer_norm",
        lambda backend, *arrays: backend.layer_norm(*arrays, eps) if x.size else None,
        composed,
        rule=lambda x, *_: x,
    )(x, weight, bias)


def _moments(x: Variable, axes: tuple[int, ...]) -> tuple[Variable, Variable]:
    mean = x.mean(axis=axes, keepdims=True)
    return mean, _SQUARED_GAP.apply(x, mean).mean(axis=axes, keepdims=True)


def _by_channel(vector: Variable | None, x: Variable, absent: float = 0.0) -> Variable | float:
    """(C,) as it broadcasts to (N, C, ...)."""
    return absent if vector is None else with_shape(vector, (vector.size, *[1] * (x.ndim - 2)))


def _as_rows(x: Variable, normalized_shape: IntOrInts) -> Variable:
    axes = len(normalized_shape) if isinstance(normalized_shape, Sequence) else 1
    return with_shape(x, (math.prod(x.shape[:-axes]), math.prod(x.shape[-axes:])))
