"""Elementwise ops of one operand."""

from typing import Any

from typedgrad.annotations.typevars import Bits, Num, bool_
from typedgrad.backends import formula as f
from typedgrad.backends.formula import Term
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.support import derivatives
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules.spec import ANY, BITS, FLOAT, NUMBER

_neg = Pointwise("neg", NUMBER, lambda x: -x)


def neg(x: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]:
    """`-x`."""
    return _neg(x)


_abs = Pointwise("abs", NUMBER, lambda x: x.__abs__())


def abs(x: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]:
    """The absolute value. Its gradient at 0 is 0."""
    return _abs(x)


_sign = Pointwise("sign", NUMBER, derivatives.sign)


def sign(x: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]:
    """-1, 0 or 1."""
    return _sign(x)


_square = Pointwise("square", NUMBER, lambda x: x * x, lambda gy, y, x: gy * (2 * x))


def square(x: Variable[Num, S, Dev]) -> Variable[Num, S, Dev]:
    """`x * x`."""
    return _square(x)


_reciprocal = Pointwise("reciprocal", FLOAT, lambda x: 1 / x, lambda gy, y, x: -gy * (y * y))


def reciprocal(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`1 / x`."""
    return _reciprocal(x)


_sqrt = Pointwise("sqrt", FLOAT, lambda x: f.sqrt(x))


def sqrt(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The square root."""
    return _sqrt(x)


_rsqrt = Pointwise(
    "rsqrt", FLOAT, lambda x: 1 / f.sqrt(x), lambda gy, y, x: gy * (-0.5 * y * y * y)
)


def rsqrt(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`1 / sqrt(x)`."""
    return _rsqrt(x)


_exp = Pointwise("exp", FLOAT, lambda x: f.exp(x))


def exp(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`e ** x`."""
    return _exp(x)


_expm1 = Pointwise("expm1", FLOAT, lambda x: f.expm1(x))


def expm1(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`exp(x) - 1`, exact also near 0."""
    return _expm1(x)


_exp2 = Pointwise("exp2", FLOAT, lambda x: f.exp2(x))


def exp2(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`2 ** x`."""
    return _exp2(x)


_log = Pointwise("log", FLOAT, lambda x: f.log(x))


def log(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The natural logarithm."""
    return _log(x)


_log1p = Pointwise("log1p", FLOAT, lambda x: f.log1p(x))


def log1p(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """`log(1 + x)`, exact also near 0."""
    return _log1p(x)


_log2 = Pointwise("log2", FLOAT, lambda x: f.log2(x))


def log2(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The logarithm to the base 2."""
    return _log2(x)


_log10 = Pointwise("log10", FLOAT, lambda x: f.log10(x))


def log10(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The logarithm to the base 10."""
    return _log10(x)


_sin = Pointwise("sin", FLOAT, lambda x: f.sin(x))


def sin(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The sine, of radians."""
    return _sin(x)


_cos = Pointwise("cos", FLOAT, lambda x: f.cos(x))


def cos(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The cosine, of radians."""
    return _cos(x)


_tan = Pointwise("tan", FLOAT, lambda x: f.tan(x))


def tan(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The tangent, of radians."""
    return _tan(x)


def _other_leg(x: Term) -> Term:
    """`sqrt(1 - x * x)`, exact also near 1 and -1."""
    return f.sqrt((1 - x) * (1 + x))


_arcsin = Pointwise(
    "arcsin", FLOAT, lambda x: f.arctan2(x, _other_leg(x)), lambda gy, y, x: gy / _other_leg(x)
)


def arcsin(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The angle from -pi / 2 to pi / 2 whose sine is `x`."""
    return _arcsin(x)


_arccos = Pointwise(
    "arccos", FLOAT, lambda x: f.arctan2(_other_leg(x), x), lambda gy, y, x: -gy / _other_leg(x)
)


def arccos(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The angle from 0 to pi whose cosine is `x`."""
    return _arccos(x)


_arctan = Pointwise("arctan", FLOAT, lambda x: f.arctan2(x, 1), lambda gy, y, x: gy / (1 + x * x))


def arctan(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The angle from -pi / 2 to pi / 2 whose tangent is `x`."""
    return _arctan(x)


# Both go by `exp(|x| / 2)`, since `exp(|x|)` overflows before they do.
def _sinh_formula(x: Term) -> Term:
    rise = f.expm1(f.where(x < 0, -x, x) / 2)
    size = rise * (0.5 + 0.5 / (rise + 1)) * (rise + 1 + 1 / (rise + 1))
    return f.where(x < 0, -size, size)


def _cosh_formula(x: Term) -> Term:
    root = f.exp(f.where(x < 0, -x, x) / 2)
    return 0.5 * root * root + 0.5 / (root * root)


_sinh = Pointwise("sinh", FLOAT, _sinh_formula, lambda gy, y, x: gy * _cosh_formula(x))


def sinh(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The hyperbolic sine."""
    return _sinh(x)


_cosh = Pointwise("cosh", FLOAT, _cosh_formula, lambda gy, y, x: gy * _sinh_formula(x))


def cosh(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The hyperbolic cosine."""
    return _cosh(x)


_tanh = Pointwise("tanh", FLOAT, lambda x: f.tanh(x))


def tanh(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The hyperbolic tangent."""
    return _tanh(x)


_erf = Pointwise("erf", FLOAT, lambda x: f.erf(x))


def erf(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The error function."""
    return _erf(x)


_floor = Pointwise("floor", FLOAT, lambda x: f.floor(x))


def floor(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """Round down."""
    return _floor(x)


_ceil = Pointwise("ceil", FLOAT, lambda x: f.ceil(x))


def ceil(x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """Round up."""
    return _ceil(x)


_invert = Pointwise("invert", BITS, lambda x: ~x)


def invert(x: Variable[Bits, S, Dev]) -> Variable[Bits, S, Dev]:
    """`~x`, of bools or integers."""
    return _invert(x)


_logical_not = Pointwise("logical_not", ANY, lambda x: f.equal(x, 0))


def logical_not(x: Variable[Any, S, Dev]) -> Variable[bool_, S, Dev]:
    """Where `x` is zero."""
    return _logical_not(x)


_isnan = Pointwise("isnan", ANY, lambda x: f.not_equal(x, x))


def isnan(x: Variable[Any, S, Dev]) -> Variable[bool_, S, Dev]:
    """Where `x` is NaN."""
    return _isnan(x)


_isinf = Pointwise("isinf", ANY, lambda x: f.equal(x, x) & f.not_equal(x * 0, 0))


def isinf(x: Variable[Any, S, Dev]) -> Variable[bool_, S, Dev]:
    """Where `x` is infinite."""
    return _isinf(x)


_isfinite = Pointwise("isfinite", ANY, lambda x: f.equal(x * 0, 0))


def isfinite(x: Variable[Any, S, Dev]) -> Variable[bool_, S, Dev]:
    """Where `x` is neither infinite nor NaN."""
    return _isfinite(x)


_round = Pointwise("round", FLOAT, lambda x, up, down: f.rint(x * up / down) * down / up)


def round(x: Variable[F, S, Dev], decimals: int = 0) -> Variable[F, S, Dev]:
    """Round to `decimals` places. Halves go to the even neighbour."""
    return _round(x, 10.0 ** max(decimals, 0), 10.0 ** max(-decimals, 0))


negative = neg
