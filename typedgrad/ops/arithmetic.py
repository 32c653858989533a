"""Elementwise ops of two or three operands. Any of them but one may be a Python scalar."""

import math
from typing import Any, TypeAlias, overload

from typedgrad.annotations.typevars import DT, Num, bool_, f32, i64
from typedgrad.backends import formula as f
from typedgrad.backends.formula import Term
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, S
from typedgrad.ops.support import signatures
from typedgrad.ops.support.exponentials import decay, logistic
from typedgrad.ops.support.pointwise import Pointwise, plain
from typedgrad.ops.support.signatures import typed_as
from typedgrad.ops.support.value_checks import check_extremes
from typedgrad.rules import elementwise as rules
from typedgrad.rules.errors import OptionError
from typedgrad.rules.spec import ANY, BITS, FLOAT, INTEGER, NUMBER

Operand: TypeAlias = Variable | float

_add = Pointwise("add", NUMBER, lambda a, b: a + b)
_subtract = Pointwise("subtract", NUMBER, lambda a, b: a - b)
_multiply = Pointwise("multiply", NUMBER, lambda a, b: a * b)
_divide = Pointwise("divide", FLOAT, lambda a, b: a / b)


@typed_as(signatures.arithmetic)
def add(a: Operand, b: Operand) -> Variable:
    """`a + b`."""
    return _add(a, b)


@typed_as(signatures.arithmetic)
def subtract(a: Operand, b: Operand) -> Variable:
    """`a - b`."""
    return _subtract(a, b)


@typed_as(signatures.arithmetic)
def multiply(a: Operand, b: Operand) -> Variable:
    """`a * b`."""
    return _multiply(a, b)


@typed_as(signatures.float_binary)
def divide(a: Operand, b: Operand) -> Variable:
    """`a / b`, of floats."""
    return _divide(a, b)


_floor_divide = Pointwise("floor_divide", NUMBER, lambda a, b: a // b)
_remainder = Pointwise("remainder", NUMBER, lambda a, b: a % b)


@typed_as(signatures.arithmetic)
def floor_divide(a: Operand, b: Operand) -> Variable:
    """`a // b`, rounded down as in Python. Dividing integers by zero raises."""
    return _without_integer_zero(_floor_divide, a, b)


@typed_as(signatures.arithmetic)
def remainder(a: Operand, b: Operand) -> Variable:
    """`a % b`, with the sign of `b` as in Python. Dividing integers by zero raises."""
    return _without_integer_zero(_remainder, a, b)


def _without_integer_zero(op: Pointwise, a: Operand, b: Operand) -> Variable:
    def refuse(is_zero: float) -> None:
        if is_zero:
            raise ZeroDivisionError(f"{op.name} got an integer divisor of 0")

    y = op(a, b)
    if y.raw.dtype not in FLOAT.dtypes:
        if isinstance(b, Variable):
            check_extremes(_equal(b, 0), refuse, (0, 0))
        else:
            refuse(b == 0)
    return y


_power = Pointwise("pow", NUMBER, lambda a, b: a**b)
# The usual exponents, which are many times faster without the general function.
_powers = {
    2: Pointwise("pow", NUMBER, lambda x, _: x * x, lambda gy, y, x, _: gy * (2 * x)),
    3: Pointwise("pow", NUMBER, lambda x, _: x * x * x, lambda gy, y, x, _: gy * (3 * x * x)),
    -1: Pointwise("pow", NUMBER, lambda x, _: 1 / x, lambda gy, y, x, _: -gy * y * y),
    -2: Pointwise("pow", NUMBER, lambda x, _: 1 / x / x, lambda gy, y, x, _: gy * (-2 * y / x)),
    0.5: Pointwise("pow", NUMBER, lambda x, _: f.sqrt(x)),
    -0.5: Pointwise(
        "pow", NUMBER, lambda x, _: 1 / f.sqrt(x), lambda gy, y, x, _: gy * (-0.5 * y * y * y)
    ),
}


@typed_as(signatures.arithmetic)
def pow(a: Operand, b: Operand) -> Variable:
    """`a ** b`."""
    if not isinstance(b, int | float):
        return _power(a, b)
    if b < 0 and isinstance(a, Variable) and a.raw.dtype not in FLOAT.dtypes:
        _power(a, b)  # The rule's own refusals come first.
        raise OptionError(f"cannot raise integers to the power {b}; use .astype(f32)", "pow")
    return _powers.get(b, _power)(a, b)


power = pow

_arctan2 = Pointwise("arctan2", FLOAT, lambda a, b: f.arctan2(a, b))


@typed_as(signatures.float_binary)
def arctan2(a: Operand, b: Operand) -> Variable:
    """The angle from -pi to pi of the point with y = `a` and x = `b`. At (0, 0) it is flat."""
    return _arctan2(a, b)


def _gap(a: Term, b: Term) -> Term:
    """`a - b`, and 0 for equal infinities."""
    return f.where(f.equal(a, b) & f.equal(abs(a), math.inf), 0, a - b)


_logaddexp = Pointwise(
    "logaddexp",
    FLOAT,
    lambda a, b: f.maximum(a, b) + f.log1p(decay(_gap(a, b))),
    lambda gy, y, a, b: gy * logistic(_gap(a, b)),
    lambda gy, y, a, b: gy * logistic(-_gap(a, b)),
)


@typed_as(signatures.float_binary)
def logaddexp(a: Operand, b: Operand) -> Variable:
    """`log(exp(a) + exp(b))`, without overflow. Equal infinities split the gradient."""
    return _logaddexp(a, b)


_maximum = Pointwise("maximum", ANY, lambda a, b: f.maximum(a, b))
_minimum = Pointwise("minimum", ANY, lambda a, b: f.minimum(a, b))


@typed_as(signatures.binary)
def maximum(a: Operand, b: Operand) -> Variable:
    """The larger of two. A NaN wins, and a tie splits the gradient."""
    return _maximum(a, b)


@typed_as(signatures.binary)
def minimum(a: Operand, b: Operand) -> Variable:
    """The smaller of two. A NaN wins, and a tie splits the gradient."""
    return _minimum(a, b)


_equal = Pointwise("equal", ANY, lambda a, b: f.equal(a, b))
_not_equal = Pointwise("not_equal", ANY, lambda a, b: f.not_equal(a, b))
_less = Pointwise("less", ANY, lambda a, b: a < b)
_less_equal = Pointwise("less_equal", ANY, lambda a, b: a <= b)
_greater = Pointwise("greater", ANY, lambda a, b: a > b)
_greater_equal = Pointwise("greater_equal", ANY, lambda a, b: a >= b)


@typed_as(signatures.comparison)
def equal(a: Operand, b: Operand) -> Variable:
    """`a == b`, element by element."""
    return _equal(a, b)


@typed_as(signatures.comparison)
def not_equal(a: Operand, b: Operand) -> Variable:
    """`a != b`, element by element."""
    return _not_equal(a, b)


@typed_as(signatures.comparison)
def less(a: Operand, b: Operand) -> Variable:
    """`a < b`."""
    return _less(a, b)


@typed_as(signatures.comparison)
def less_equal(a: Operand, b: Operand) -> Variable:
    """`a <= b`."""
    return _less_equal(a, b)


@typed_as(signatures.comparison)
def greater(a: Operand, b: Operand) -> Variable:
    """`a > b`."""
    return _greater(a, b)


@typed_as(signatures.comparison)
def greater_equal(a: Operand, b: Operand) -> Variable:
    """`a >= b`."""
    return _greater_equal(a, b)


_bitwise_and = Pointwise("bitwise_and", BITS, lambda a, b: a & b)
_bitwise_or = Pointwise("bitwise_or", BITS, lambda a, b: a | b)
_bitwise_xor = Pointwise("bitwise_xor", BITS, lambda a, b: a ^ b)


@typed_as(signatures.bitwise)
def bitwise_and(a: Operand, b: Operand) -> Variable:
    """`a & b`, of bools or integers."""
    return _bitwise_and(a, b)


@typed_as(signatures.bitwise)
def bitwise_or(a: Operand, b: Operand) -> Variable:
    """`a | b`, of bools or integers."""
    return _bitwise_or(a, b)


@typed_as(signatures.bitwise)
def bitwise_xor(a: Operand, b: Operand) -> Variable:
    """`a ^ b`, of bools or integers."""
    return _bitwise_xor(a, b)


_left_shift = Pointwise("left_shift", INTEGER, lambda a, b: a << b)
_right_shift = Pointwise("right_shift", INTEGER, lambda a, b: a >> b)


@typed_as(signatures.bitwise)
def left_shift(a: Operand, b: Operand) -> Variable:
    """`a << b`, of integers. A count that is negative, or the width or more, gives 0."""
    return _left_shift(a, b)


@typed_as(signatures.bitwise)
def right_shift(a: Operand, b: Operand) -> Variable:
    """`a >> b`, of integers. A count that is negative, or the width or more, gives 0 or -1."""
    return _right_shift(a, b)


bitwise_left_shift = left_shift
bitwise_right_shift = right_shift

_and = Pointwise("logical_and", ANY, lambda a, b: f.not_equal(a, 0) & f.not_equal(b, 0))
_or = Pointwise("logical_or", ANY, lambda a, b: f.not_equal(a, 0) | f.not_equal(b, 0))
_xor = Pointwise("logical_xor", ANY, lambda a, b: f.not_equal(a, 0) ^ f.not_equal(b, 0))


@typed_as(signatures.comparison)
def logical_and(a: Operand, b: Operand) -> Variable:
    """Where both are other than zero."""
    return _and(a, b)


@typed_as(signatures.comparison)
def logical_or(a: Operand, b: Operand) -> Variable:
    """Where either is other than zero."""
    return _or(a, b)


@typed_as(signatures.comparison)
def logical_xor(a: Operand, b: Operand) -> Variable:
    """Where exactly one is other than zero."""
    return _xor(a, b)


_where = Pointwise("where", ANY, lambda condition, a, b: f.where(condition, a, b))


@overload
def where(
    condition: Variable[bool_, Any, Dev],
    a: Variable[DT, Any, Dev],
    b: Variable[DT, Any, Dev] | float,
) -> Variable[DT, Any, Dev]: ...
@overload
def where(
    condition: Variable[bool_, Any, Dev], a: float, b: Variable[DT, Any, Dev]
) -> Variable[DT, Any, Dev]: ...
@overload
def where(condition: Variable[bool_, S, Dev], a: int, b: int) -> Variable[i64, S, Dev]: ...
@overload
def where(condition: Variable[bool_, S, Dev], a: float, b: float) -> Variable[f32, S, Dev]: ...
def where(condition: Variable, a: Operand, b: Operand) -> Variable:
    """`a` where the condition is true, and `b` elsewhere."""
    dtype = check(rules.where, condition, a, b).dtype
    assert dtype is not None
    return _where.run(condition.device, dtype, plain((condition, a, b)))


def masked_fill(
    x: Variable[DT, S, Dev], mask: Variable[bool_, Any, Dev], value: Variable[DT, Any, Dev] | float
) -> Variable[DT, S, Dev]:
    """`x` with `value` where the mask, which broadcasts to it, is true."""
    check(rules.masked_fill, x, mask, value)
    return _where.run(x.device, x.raw.dtype, plain((mask, value, x)))


# Unlike maximum and minimum, these give the whole gradient to an input that lies on a bound.
_clip_low = Pointwise(
    "clip",
    NUMBER,
    lambda x, low: f.maximum(x, low),
    lambda gy, y, x, low: f.where(x >= low, gy, 0),
    lambda gy, y, x, low: f.where(x < low, gy, 0),
)
_clip_high = Pointwise(
    "clip",
    NUMBER,
    lambda x, high: f.minimum(x, high),
    lambda gy, y, x, high: f.where(x <= high, gy, 0),
    lambda gy, y, x, high: f.where(x > high, gy, 0),
)


def clip(
    x: Variable[Num, S, Dev],
    min: Variable[Num, Any, Dev] | float | None = None,
    max: Variable[Num, Any, Dev] | float | None = None,
) -> Variable[Num, S, Dev]:
    """`x` limited to at least `min` and at most `max`, which broadcast to it."""
    check(rules.clip, x, min, max)
    y: Variable = x if min is None else _clip_low.apply(x, *plain([min]))
    return y if max is None else _clip_high.apply(y, *plain([max]))
