"""Elementwise formulas: written once as Python arithmetic on terms, and run by every backend.

A formula computes in one working dtype. Its operands, arrays or scalars, are converted to that
dtype, and so is each result, except that of a comparison or of logic on comparisons: it is bool_.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import NoReturn, TypeAlias


class Term:
    """A node of a formula: an operand, a constant, or a primitive applied to other terms."""

    __slots__ = ("args", "op", "value")

    def __init__(self, op: str, *args: TermLike, value: float = 0) -> None:
        self.op = op
        self.args: tuple[Term, ...] = tuple(as_term(arg) for arg in args)
        self.value = value  # An operand's position, or a constant's value.

    def __add__(self, other: TermLike) -> Term:
        return Term("add", self, other)

    def __radd__(self, other: float) -> Term:
        return Term("add", other, self)

    def __sub__(self, other: TermLike) -> Term:
        return Term("subtract", self, other)

    def __rsub__(self, other: float) -> Term:
        return Term("subtract", other, self)

    def __mul__(self, other: TermLike) -> Term:
        return Term("multiply", self, other)

    def __rmul__(self, other: float) -> Term:
        return Term("multiply", other, self)

    def __truediv__(self, other: TermLike) -> Term:
        return Term("divide", self, other)

    def __rtruediv__(self, other: float) -> Term:
        return Term("divide", other, self)

    def __floordiv__(self, other: TermLike) -> Term:
        return Term("floor_divide", self, other)

    def __rfloordiv__(self, other: float) -> Term:
        return Term("floor_divide", other, self)

    def __mod__(self, other: TermLike) -> Term:
        return Term("remainder", self, other)

    def __rmod__(self, other: float) -> Term:
        return Term("remainder", other, self)

    def __pow__(self, other: TermLike) -> Term:
        return Term("power", self, other)

    def __rpow__(self, other: float) -> Term:
        return Term("power", other, self)

    def __pos__(self) -> Term:
        return self

    def __neg__(self) -> Term:
        return Term("negative", self)

    def __abs__(self) -> Term:
        return Term("abs", self)

    def __lt__(self, other: TermLike) -> Term:
        return Term("less", self, other)

    def __le__(self, other: TermLike) -> Term:
        return Term("less_equal", self, other)

    def __gt__(self, other: TermLike) -> Term:
        return Term("less", other, self)

    def __ge__(self, other: TermLike) -> Term:
        return Term("less_equal", other, self)

    def __and__(self, other: TermLike) -> Term:
        return Term("bitwise_and", self, other)

    def __or__(self, other: TermLike) -> Term:
        return Term("bitwise_or", self, other)

    def __xor__(self, other: TermLike) -> Term:
        return Term("bitwise_xor", self, other)

    def __lshift__(self, other: TermLike) -> Term:
        return Term("left_shift", self, other)

    def __rshift__(self, other: TermLike) -> Term:
        return Term("right_shift", self, other)

    def __invert__(self) -> Term:
        return Term("invert", self)

    def __eq__(self, other: object) -> bool:
        # Terms are keys by identity, so `if x == 0` or `if x == y` would always be False.
        if isinstance(other, numbers.Real | Term) and other is not self:
            raise TypeError("a formula cannot use == or !=; use tg.formula.equal or not_equal")
        return self is other

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula cannot branch on a term; use where(condition, a, b)")


TermLike: TypeAlias = Term | float


def as_term(value: TermLike) -> Term:
    return value if isinstance(value, Term) else Term("constant", value=value)


def _primitive(op: str) -> Callable[..., Term]:
    return lambda *args: Term(op, *args)


equal, not_equal, where = map(_primitive, ("equal", "not_equal", "where"))
maximum, minimum = map(_primitive, ("maximum", "minimum"))  # NaN wins, as in NumPy.
exp, expm1, log, log1p, sqrt = map(_primitive, ("exp", "expm1", "log", "log1p", "sqrt"))
exp2, log2, log10, arctan2 = map(_primitive, ("exp2", "log2", "log10", "arctan2"))
sin, cos, tan, tanh, erf = map(_primitive, ("sin", "cos", "tan", "tanh", "erf"))
floor, ceil, rint = map(_primitive, ("floor", "ceil", "rint"))


class Formula:
    """One or several results of the same operands: `Formula("axpy", lambda a, x, y: a * x + y)`.

    Kernels are cached by a formula's identity, so make each formula once.
    """

    def __init__(
        self,
        name: str,
        write: Callable[..., TermLike | tuple[TermLike, ...]],
        arity: int | None = None,
    ) -> None:
        self.name = name
        self.arity = write.__code__.co_argcount if arity is None else arity
        self.operands = [Term("operand", value=position) for position in range(self.arity)]
        written = write(*self.operands)
        self.results = tuple(map(as_term, written if isinstance(written, tuple) else (written,)))


COPY = Formula("copy", lambda x: x)
ADD = Formula("add", lambda a, b: a + b)
