"""Losses that compare an input with a target of the same shape, element by element."""

import math
from typing import Any

from typedgrad.backends import formula as f
from typedgrad.backends.formula import Term
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import narrowed
from typedgrad.ops.support.exponentials import logistic
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.value_checks import need_between
from typedgrad.rules import losses as rules
from typedgrad.rules.spec import FLOAT


def _huber(x: Term, target: Term, delta: Term, scale: Term) -> Term:
    gap = abs(x - target)
    return scale * f.where(
        gap < delta, 0.5 * (x - target) * (x - target), delta * (gap - delta / 2)
    )


def _floored_logs(p: Term) -> tuple[Term, Term]:
    return f.maximum(f.log(p), -100), f.maximum(f.log1p(-p), -100)


def _binary(p: Term, target: Term) -> Term:
    log_yes, log_no = _floored_logs(p)
    return (target - 1) * log_no - target * log_yes


def _softplus(x: Term) -> Term:
    return f.where(x > 0, x + f.log1p(f.exp(-x)), f.log1p(f.exp(x)))


def _times(share: Term, cost: Term) -> Term:
    """What has no share costs nothing, even if its cost is infinite."""
    return f.where(f.equal(share, 0) & f.equal(abs(cost), math.inf), 0, share * cost)


WEIGHED = Pointwise("a loss", FLOAT, lambda cost, share: _times(share, cost))
_SQUARED = Pointwise(
    "mse_loss",
    FLOAT,
    lambda x, target: (x - target) * (x - target),
    lambda gy, y, x, target: 2 * gy * (x - target),
    lambda gy, y, x, target: 2 * gy * (target - x),
)
_ABSOLUTE = Pointwise("l1_loss", FLOAT, lambda x, target: abs(x - target))
_HUBER = Pointwise("huber_loss", FLOAT, _huber)
_BINARY = Pointwise(
    "binary_cross_entropy",
    FLOAT,
    _binary,
    lambda gy, y, p, target: gy * (p - target) / f.maximum(p * (1 - p), 1e-12),
)
_LOGISTIC = Pointwise(
    "binary_cross_entropy_with_logits",
    FLOAT,
    lambda x, t, boost: _times(1 - t, _softplus(x)) + _times(boost * t, _softplus(-x)),
    lambda gy, y, x, t, boost: gy * ((1 - t) * logistic(x) - boost * t * logistic(-x)),
)
_DIVERGENCE = Pointwise(
    "kl_div",
    FLOAT,
    lambda x, target: f.where(f.equal(target, 0), 0, target * (f.log(target) - x)),
)
_LOG_DIVERGENCE = Pointwise(
    "kl_div",
    FLOAT,
    lambda x, target: f.where(f.equal(target, -math.inf), 0, f.exp(target) * (target - x)),
)


def mse_loss(
    x: Variable[F, S, Dev], target: Variable[F, S, Dev], *, reduction: str = "mean"
) -> Variable[F, Any, Dev]:
    """`(x - target) ** 2`. As in every loss, `reduction` is "mean", "sum" or "none"."""
    check(rules.paired_loss, x, target, reduction, name="mse_loss")
    return reduced(_SQUARED.widely(x, target), reduction, x)


def l1_loss(
    x: Variable[F, S, Dev], target: Variable[F, S, Dev], *, reduction: str = "mean"
) -> Variable[F, Any, Dev]:
    """`abs(x - target)`."""
    check(rules.paired_loss, x, target, reduction, name="l1_loss")
    return reduced(_ABSOLUTE.widely(x, target), reduction, x)


def huber_loss(
    x: Variable[F, S, Dev], target: Variable[F, S, Dev], reduction: str = "mean", delta: float = 1.0
) -> Variable[F, Any, Dev]:
    """Half the squared error up to `delta`, and from there a line with the slope `delta`."""
    check(rules.huber_loss, x, target, reduction, delta)
    return reduced(_HUBER.widely(x, target, float(delta), 1.0), reduction, x)


def smooth_l1_loss(
    x: Variable[F, S, Dev],
    target: Variable[F, S, Dev],
    *,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Variable[F, Any, Dev]:
    """`huber_loss` with `delta=beta`, divided by `beta`."""
    check(rules.smooth_l1_loss, x, target, reduction, beta)
    if beta == 0:
        return l1_loss(x, target, reduction=reduction)
    return reduced(_HUBER.widely(x, target, float(beta), 1 / float(beta)), reduction, x)


def binary_cross_entropy(
    x: Variable[F, S, Dev],
    target: Variable[F, S, Dev],
    weight: Variable[F, Any, Dev] | None = None,
    *,
    reduction: str = "mean",
) -> Variable[F, Any, Dev]:
    """`-target * log(x) - (1 - target) * log(1 - x)` for probabilities. Logs stop at -100."""
    check(rules.binary_loss, x, target, weight, reduction, name="binary_cross_entropy")
    need_between(x, 0, 1, "probabilities as its input", "binary_cross_entropy")
    need_between(target, 0, 1, "probabilities as its target", "binary_cross_entropy")
    losses = _BINARY.widely(x, target)
    return reduced(losses if weight is None else WEIGHED.apply(losses, weight), reduction, x)


def binary_cross_entropy_with_logits(
    x: Variable[F, S, Dev],
    target: Variable[F, S, Dev],
    weight: Variable[F, Any, Dev] | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Variable[F, Any, Dev] | None = None,
) -> Variable[F, Any, Dev]:
    """`binary_cross_entropy` of `sigmoid(x)`. `pos_weight` multiplies the term of the target 1."""
    name = "binary_cross_entropy_with_logits"
    check(rules.binary_loss, x, target, weight, reduction, pos_weight, name=name)
    losses = _LOGISTIC.widely(x, target, 1.0 if pos_weight is None else pos_weight)
    return reduced(losses if weight is None else WEIGHED.apply(losses, weight), reduction, x)


def kl_div(
    x: Variable[F, S, Dev],
    target: Variable[F, S, Dev],
    *,
    reduction: str = "mean",
    log_target: bool = False,
) -> Variable[F, Any, Dev]:
    """`target * (log(target) - x)` for log-probabilities `x`.

    The reduction "batchmean" divides the sum by the batch size, which gives the KL divergence.
    """
    check(rules.kl_div, x, target, reduction)
    losses = (_LOG_DIVERGENCE if log_target else _DIVERGENCE).widely(x, target)
    if reduction == "batchmean":
        return narrowed(losses.sum() / math.prod(x.shape[:1]), x)
    return reduced(losses, reduction, x)


def reduced(losses: Variable, reduction: str, like: Variable) -> Variable:
    if reduction != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return narrowed(losses, like)
