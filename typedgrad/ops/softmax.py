"""Softmax and its logarithm."""

from typedgrad.backends import formula as f
from typedgrad.context import composite
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.reductions import Extreme
from typedgrad.ops.shape import swapped
from typedgrad.ops.support.broadcasting import Sum
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import layers as rules
from typedgrad.rules.spec import FLOAT

_SHIFTED_EXP = Pointwise("softmax", FLOAT, lambda x, peak: f.exp(x - peak))
_LOG_SHARE = Pointwise("log_softmax", FLOAT, lambda x, peak, log_total: x - peak - log_total)
_LOG = Pointwise("log_softmax", FLOAT, lambda x: f.log(x))


def softmax(x: Variable[F, S, Dev], axis: int = -1) -> Variable[F, S, Dev]:
    """`exp(x) / sum(exp(x))` along an axis."""
    check(rules.softmax, x, axis)
    return _along(x, axis % x.ndim, log=False)


def log_softmax(x: Variable[F, S, Dev], axis: int = -1) -> Variable[F, S, Dev]:
    """`x - log(sum(exp(x)))` along an axis."""
    check(rules.softmax, x, axis, name="log_softmax")
    return _along(x, axis % x.ndim, log=True)


@composite
def _along(x: Variable, axis: int, log: bool) -> Variable:
    last = len(x.raw.layout.shape) - 1
    if axis != last:
        return swapped(_along(swapped(x, axis, last), last, log), axis, last)
    return FusedOp(
        "log_softmax" if log else "softmax",
        lambda backend, x: backend.softmax(x, log) if x.size else None,
        lambda x: _composed(x, log),
    )(x)


def _composed(x: Variable, log: bool) -> Variable:
    if x.size == 0:
        return x * 1
    wide, last = widened(x), (x.ndim - 1,)
    # The result does not depend on the shift, so no gradient needs to follow it.
    peak = Extreme("max", last)(wide.detach())
    powers = _SHIFTED_EXP.apply(wide, peak)
    total = Sum(last)(powers)
    return narrowed(_LOG_SHARE.apply(wide, peak, _LOG.apply(total)) if log else powers / total, x)
