"""PyTorch's initialisers. Each fills a Variable in place, records nothing, and returns it."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from typedgrad.annotations.typevars import f32, f64
from typedgrad.backends import formula as f
from typedgrad.backends.formula import Term
from typedgrad.context import real_work
from typedgrad.core.check import check
from typedgrad.core.unloaded import is_skipping
from typedgrad.core.variable import Variable
from typedgrad.ops.creation import eye, variable
from typedgrad.ops.random import is_coarse, rand, rand_like, randn, randn_like, uniform_between
from typedgrad.ops.support.float_ranges import held_range, largest
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import initializers as rules
from typedgrad.rules.dtypes import HALVES
from typedgrad.rules.spec import FLOAT

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_",
    "ones_", "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_",
    "zeros_",
]  # fmt: skip

_Filled = TypeVar("_Filled", bound=Variable)
# Where `trunc_normal_` keeps less of the distribution than this, `erf` tells too few values apart,
# and it samples by rejection instead.
_TINY_MASS = 1e-3
_PROPOSALS = 8  # Over 90% are accepted there, so all of them fail for one value in 10**8.


def constant_(x: _Filled, val: float) -> _Filled:
    x.assign(val)
    return x


def zeros_(x: _Filled) -> _Filled:
    return constant_(x, 0)


def ones_(x: _Filled) -> _Filled:
    return constant_(x, 1)


def eye_(x: _Filled) -> _Filled:
    check(rules.eye_, x)
    x.assign(eye(x.shape[0], x.shape[1], dtype=x.dtype, device=x.device))
    return x


def uniform_(x: _Filled, a: float = 0.0, b: float = 1.0) -> _Filled:
    check(rules.uniform_, x, a, b)
    a, b, dtype = float(a), float(b), x.raw.dtype
    held = held_range(a, b, dtype, "uniform_")
    # Scaling in the dtype itself rounds twice, which shows in halves and far from 0, and it may
    # overflow.
    is_fine = dtype not in HALVES and (a <= 0 <= b or not is_coarse(held, b - a))
    if is_fine and b - a <= largest(dtype):
        x.assign((rand_like(x) * (b - a) + a).clip(held.least, held.greatest))
    else:
        x.assign(Variable(uniform_between(a, b, x.shape, dtype, x.device, "uniform_")))
    return x


def normal_(x: _Filled, mean: float = 0.0, std: float = 1.0) -> _Filled:
    check(rules.normal_, x, std)
    x.assign(randn_like(x) * std + mean)
    return x


def trunc_normal_(
    x: _Filled, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> _Filled:
    """A normal distribution, cut to the values from `a` to `b`."""
    check(rules.trunc_normal_, x, std, a, b)
    dtype, width = x.raw.dtype, std * math.sqrt(2)
    ends = (min(max(float(limit), -largest(dtype)), largest(dtype)) for limit in (a, b))
    held = held_range(next(ends), next(ends), dtype, "trunc_normal_", closed=True)
    low, high = (math.erf((limit - mean) / width) for limit in (a, b))

    def draw() -> Variable:
        return rand(x.shape, dtype=f64 if x.dtype is f64 else f32, device=x.device)

    if high - low > 2 * _TINY_MASS:
        values = _INVERSE_ERF.apply(draw() * (high - low) + low) * width + mean
    else:
        near, scale = (a, std) if abs(a - mean) <= abs(b - mean) else (b, -std)
        values = _sliver(draw, (near - mean) / scale, (b - a) / std) * scale + near
    x.assign(values.clip(held.least, held.greatest).astype(x.dtype))
    return x


def xavier_uniform_(x: _Filled, gain: float = 1.0) -> _Filled:
    """Uniform, with the variance `gain**2 * 2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(x, gain, "xavier_uniform_")
    return uniform_(x, -bound, bound)


def xavier_normal_(x: _Filled, gain: float = 1.0) -> _Filled:
    """Normal, with the variance `gain**2 * 2 / (fan_in + fan_out)`."""
    return normal_(x, 0.0, _xavier_std(x, gain, "xavier_normal_"))


def kaiming_uniform_(
    x: _Filled, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> _Filled:
    """Uniform, with the variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    bound = math.sqrt(3) * _kaiming_std(x, a, mode, nonlinearity, "kaiming_uniform_")
    return uniform_(x, -bound, bound)


def kaiming_normal_(
    x: _Filled, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> _Filled:
    """Normal, with the variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    return normal_(x, 0.0, _kaiming_std(x, a, mode, nonlinearity, "kaiming_normal_"))


def orthogonal_(x: _Filled, gain: float = 1.0) -> _Filled:
    """Orthonormal rows, or columns if those are fewer, with all axes but the first as one."""
    check(rules.scaled_init, x, name="orthogonal_")
    if x.size and not is_skipping():
        _fill_orthogonally(x, gain)
    return x


@real_work
def _fill_orthogonally(x: Variable, gain: float) -> None:
    rows, columns = x.shape[0], x.size // x.shape[0]
    q, r = np.linalg.qr(randn((max(rows, columns), min(rows, columns)), dtype=f64).numpy())
    q = q * np.copysign(gain, gain * np.diagonal(r))  # Else LAPACK's signs would bias it.
    values = (q.T if rows < columns else q).reshape(x.shape)
    x.assign(variable(values, dtype=x.dtype, device=x.device))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight that keeps the variance through an activation."""
    check(rules.calculate_gain, nonlinearity)
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return rules.GAINS[nonlinearity]


def _fans(x: Variable) -> dict[str, int]:
    area = math.prod(x.shape[2:])
    return {"fan_in": x.shape[1] * area or 1, "fan_out": x.shape[0] * area or 1}


def _xavier_std(x: Variable, gain: float, name: str) -> float:
    check(rules.scaled_init, x, name=name)
    return abs(gain) * math.sqrt(2 / sum(_fans(x).values()))


def _kaiming_std(x: Variable, a: float, mode: str, nonlinearity: str, name: str) -> float:
    check(rules.scaled_init, x, mode, nonlinearity, name=name)
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(x)[mode])


def _sliver(draw: Callable[[], Variable], start: float, length: float) -> Variable:
    """How far standard normal values lie beyond `start`, given that it is at most `length`."""
    rate = start if abs(start) > 1e-6 else 1e-6
    reach = math.expm1(-rate * length)
    distances = _PROPOSE.apply(draw(), rate, reach)
    for _ in range(_PROPOSALS - 1):
        distances = _ACCEPT.apply(distances, _PROPOSE.apply(draw(), rate, reach), draw())
    return distances


# The density exp(-(start + t)**2 / 2) is an exponential one, thinned out by exp(-t**2 / 2).
_PROPOSE = Pointwise("trunc_normal_", FLOAT, lambda u, rate, reach: -f.log1p(u * reach) / rate)
_ACCEPT = Pointwise(
    "trunc_normal_", FLOAT, lambda old, t, u: f.where(u < f.exp(-t * t / 2), t, old)
)


def _inverse_erf(y: Term) -> Term:
    """Winitzki's estimate, good to 0.2%, and two steps of Newton's method."""
    y = f.maximum(f.minimum(y, 1 - 2**-23), 2**-23 - 1)
    log = f.log((1 - y) * (1 + y))
    middle = 2 / (math.pi * 0.147) + log / 2
    x = f.sqrt(f.maximum(f.sqrt(middle * middle - log / 0.147) - middle, 0))
    x = f.where(y < 0, -x, x)
    for _ in range(2):
        x = x - (f.erf(x) - y) * f.exp(x * x) * (math.sqrt(math.pi) / 2)
    return x


_INVERSE_ERF = Pointwise("trunc_normal_", FLOAT, _inverse_erf)
