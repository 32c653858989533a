"""Elementwise activations, as in PyTorch. Each stays finite wherever its true value is."""

import math
from typing import Any, Literal

from typedgrad.annotations.typevars import Num
from typedgrad.backends import formula as f
from typedgrad.backends.formula import Term
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.joining import Split
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.exponentials import decay, logistic
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import elementwise as rules
from typedgrad.rules.spec import FLOAT, NUMBER

_relu = Pointwise(
    "relu", NUMBER, lambda x: f.maximum(x, 0), lambda gy, y, x: f.where(y <= 0, 0, gy)
)


def relu(x: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]:
    """`max(x, 0)`."""
    return _relu(x)


_relu6 = Pointwise(
    "relu6",
    NUMBER,
    lambda x: f.minimum(f.maximum(x, 0), 6),
    lambda gy, y, x: f.where((y <= 0) | (y >= 6), 0, gy),
)


def relu6(x: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]:
    """`min(max(x, 0), 6)`."""
    return _relu6(x)


_leaky_relu = Pointwise("leaky_relu", FLOAT, lambda x, slope: f.where(x > 0, x, x * slope))


def leaky_relu(x: Variable[F, S, Dev], negative_slope: float = 0.01) -> Variable[F, S, Dev]:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return _leaky_relu(x, negative_slope)


_prelu = Pointwise("prelu", FLOAT, lambda x, slope: f.where(x > 0, x, x * slope))


def prelu(x: Variable[F, S, Dev], weight: Variable[F, Any, Dev]) -> Variable[F, S, Dev]:
    """`leaky_relu` with learned slopes: one for all, or one for each channel, on axis 1."""
    check(rules.prelu, x, weight)
    shape = () if weight.size == 1 else (weight.size, *[1] * (x.ndim - 2))
    return _prelu.apply(x, with_shape(weight, shape))


_elu = Pointwise("elu", FLOAT, lambda x, alpha: f.where(x <= 0, alpha * f.expm1(x), x))


def elu(x: Variable[F, S, Dev], alpha: float = 1.0) -> Variable[F, S, Dev]:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _elu(x, alpha)


# Faster than `logistic`, and as good where it is not differentiated: an overflow gives 0.
_sigmoid = Pointwise(
    "sigmoid", FLOAT, lambda x: 1 / (1 + f.exp(-x)), lambda gy, y, x: gy * (y * (1 - y))
)


def sigmoid(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`1 / (1 + exp(-x))`."""
    return _sigmoid(x)


def _silu_gradient(gy: Term, y: Term, x: Term) -> Term:
    gate = logistic(x)
    return gy * (gate * (1 + x * (1 - gate)))


_silu = Pointwise("silu", FLOAT, lambda x: x / (1 + f.exp(-x)), _silu_gradient)


def silu(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`x * sigmoid(x)`, also called swish."""
    return _silu(x)


def _hard_gate(x: Term) -> Term:
    return f.where(x <= -3, 0, f.where(x >= 3, 1, (x + 3) / 6))


_hardsigmoid = Pointwise("hardsigmoid", FLOAT, _hard_gate)


def hardsigmoid(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`relu6(x + 3) / 6`."""
    return _hardsigmoid(x)


_hardswish = Pointwise(
    "hardswish",
    FLOAT,
    lambda x: f.where(x <= -3, 0, x * _hard_gate(x)),
    lambda gy, y, x: f.where(x <= -3, 0, f.where(x >= 3, gy, gy * (x / 3 + 0.5))),
)


def hardswish(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`x * hardsigmoid(x)`."""
    return _hardswish(x)


_logsigmoid = Pointwise(
    "logsigmoid",
    FLOAT,
    lambda x: f.minimum(x, 0) - f.log1p(decay(x)),
    lambda gy, y, x: gy * logistic(-x),
)


def logsigmoid(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`log(sigmoid(x))`, exact also far from 0."""
    return _logsigmoid(x)


def _mish_parts(x: Term) -> tuple[Term, Term, Term]:
    """`x` within the range where the gate changes, the gate `tanh(softplus(x))`, and its slope."""
    near = f.where(x > 20, 20, f.where(x < -800, -800, x))
    rise = f.exp(near)
    top = rise * (rise + 2)
    return near, top / (top + 2), 4 * rise / (top + 2) * ((rise + 1) / (top + 2))


def _mish_formula(x: Term) -> Term:
    near, gate, _ = _mish_parts(x)
    return f.maximum(x, near) * gate


def _mish_gradient(gy: Term, y: Term, x: Term) -> Term:
    near, gate, slope = _mish_parts(x)
    return gy * (gate + near * slope)


_mish = Pointwise("mish", FLOAT, _mish_formula, _mish_gradient)


def mish(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`x * tanh(softplus(x))`."""
    return _mish(x)


_glu = Pointwise(
    "glu",
    FLOAT,
    lambda a, b: a / (1 + f.exp(-b)),
    lambda gy, y, a, b: gy * logistic(b),
    lambda gy, y, a, b: gy * a * (logistic(b) * logistic(-b)),
)


def glu(x: Variable[F, S, Dev], axis: int = -1) -> Variable[F, S, Dev]:
    """`a * sigmoid(b)`, where `a` and `b` are the first and the second half of an axis."""
    half = sizes_of(check(rules.glu, x, axis))[axis]
    return _glu.apply(*Split(axis % x.ndim, (half, half))(x))


def _softplus_formula(x: Term, beta: Term, threshold: Term) -> Term:
    z = x * beta
    return f.where(z > threshold, x, (f.maximum(z, 0) + f.log1p(decay(z))) / beta)


_softplus = Pointwise(
    "softplus",
    FLOAT,
    _softplus_formula,
    lambda gy, y, x, beta, threshold: f.where(x * beta > threshold, gy, gy * logistic(x * beta)),
)


def softplus(
    x: Variable[F, S, Dev], beta: float = 1.0, threshold: float = 20.0
) -> Variable[F, S, Dev]:
    """`log(1 + exp(beta * x)) / beta`, and just `x` where `beta * x` is above the threshold."""
    return _softplus(x, beta, threshold)


def _normal_cdf(x: Term) -> Term:
    return 0.5 * (1 + f.erf(x * math.sqrt(0.5)))


def _gelu_gradient(gy: Term, y: Term, x: Term) -> Term:
    return gy * (_normal_cdf(x) + x * (f.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))))


def _tanh_gelu_formula(x: Term) -> Term:
    # The tanh is 1 long before 20, and the cube of a much larger input would overflow.
    near = f.where(x > 20, 20, f.where(x < -20, -20, x))
    return x * (0.5 + 0.5 * f.tanh(math.sqrt(2 / math.pi) * (near + 0.044715 * near * near * near)))


_gelu = {
    "none": Pointwise("gelu", FLOAT, lambda x: x * _normal_cdf(x), _gelu_gradient),
    "tanh": Pointwise("gelu", FLOAT, _tanh_gelu_formula),
}


def gelu(
    x: Variable[F, S, Dev], approximate: Literal["none", "tanh"] = "none"
) -> Variable[F, S, Dev]:
    """`x` times the normal distribution function of `x`, exact or approximated with tanh."""
    check(rules.gelu, x, approximate)
    return _gelu[approximate].apply(x)
