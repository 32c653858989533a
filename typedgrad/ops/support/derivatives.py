"""Symbolic derivatives of formulas, so that an elementwise op has gradients of every order."""

import functools
import math
from collections.abc import Callable

from typedgrad.backends import formula as f
from typedgrad.backends.formula import Term, TermLike

_Slope = Callable[..., TermLike]


def sign(x: Term) -> Term:
    return (x > 0) - (x < 0)


def _share(change: Term, mine: Term, other: Term) -> Term:
    """What the larger of two gets of a change: all of it, or half in a tie."""
    return f.where(mine < other, 0, f.where(f.equal(mine, other), change / 2, change))


def _over_square(top: Term, a: Term, b: Term) -> Term:
    """`top / (a * a + b * b)`, scaled so that no square overflows or vanishes. 0 at the origin."""
    scale = f.maximum(abs(a), abs(b))
    a, b = a / scale, b / scale
    is_flat = f.equal(scale, 0) | f.equal(scale, math.inf)
    return f.where(is_flat, 0, top / scale / (a * a + b * b) / scale)


# For each argument of a primitive: the change of its result `y` for a change `d` of that argument.
# Primitives that are not listed are constant between their jumps.
_SLOPES: dict[str, tuple[_Slope, ...]] = {
    "add": (lambda d, y, a, b: d, lambda d, y, a, b: d),
    "subtract": (lambda d, y, a, b: d, lambda d, y, a, b: -d),
    "multiply": (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    "divide": (lambda d, y, a, b: d / b, lambda d, y, a, b: -d * (a / b / b)),
    "remainder": (lambda d, y, a, b: d, lambda d, y, a, b: -d * (a // b)),
    "power": (
        lambda d, y, a, b: f.where(f.equal(b, 0), 0, d * (b * a ** (b - 1))),
        lambda d, y, a, b: d * f.where(f.equal(a, 0) & (b >= 0), 0, y * f.log(a)),
    ),
    "maximum": (lambda d, y, a, b: _share(d, a, b), lambda d, y, a, b: _share(d, b, a)),
    "minimum": (lambda d, y, a, b: _share(d, b, a), lambda d, y, a, b: _share(d, a, b)),
    "negative": (lambda d, y, x: -d,),
    "abs": (lambda d, y, x: d * sign(x),),
    "exp": (lambda d, y, x: d * y,),
    "expm1": (lambda d, y, x: d * f.exp(x),),
    "log": (lambda d, y, x: d / x,),
    "log1p": (lambda d, y, x: d / (1 + x),),
    "exp2": (lambda d, y, x: d * (y * math.log(2)),),
    "log2": (lambda d, y, x: d / x * (1 / math.log(2)),),
    "log10": (lambda d, y, x: d / x * (1 / math.log(10)),),
    "sqrt": (lambda d, y, x: d / (2 * y),),
    "sin": (lambda d, y, x: d * f.cos(x),),
    "cos": (lambda d, y, x: -d * f.sin(x),),
    "tan": (lambda d, y, x: d * (1 + y * y),),
    "arctan2": (
        lambda d, y, a, b: d * _over_square(b, a, b),
        lambda d, y, a, b: -d * _over_square(a, a, b),
    ),
    "tanh": (lambda d, y, x: d * (1 - y * y),),
    "erf": (lambda d, y, x: d * 1.1283791670955126 * f.exp(-x * x),),  # 2 / sqrt(pi)
}


def tangent(root: Term, operand: Term, change: Term) -> Term | None:
    """The change of `root` for a `change` of one operand; None where it is always zero.

    Working forwards lets `where` choose between changes, so an infinity in the branch that is not
    taken makes no NaN.
    """

    @functools.cache
    def visit(term: Term) -> Term | None:
        if term is operand:
            return change
        changes = [visit(arg) for arg in term.args]
        if term.op == "where" and changes[1:] != [None, None]:
            return f.where(term.args[0], *(0 if d is None else d for d in changes[1:]))
        parts = [
            f.as_term(slope(d, term, *term.args))
            for slope, d in zip(_SLOPES.get(term.op, ()), changes, strict=False)
            if d is not None
        ]
        return sum(parts[1:], parts[0]) if parts else None

    return visit(root)


def zero_where_unused(gradient: Term, gy: Term) -> Term:
    """`gradient`, but 0 where `gy` is 0 and meets an infinity or a NaN from the forward pass.

    Such a value has been masked out, and must not spoil the gradient of a loss that ignores it. A
    pole at finite values, as of `sqrt` at 0, still gives NaN: there 0 times infinity is not known.
    """

    @functools.cache
    def factors(term: Term) -> frozenset[Term]:
        if term.op in ("multiply", "divide"):
            return frozenset(operands_in(term) - {gy})
        return frozenset().union(*map(factors, term.args))

    zeros = [x * 0 for x in sorted(factors(gradient), key=lambda x: x.value)]
    if not zeros:
        return gradient
    is_masked = f.equal(gy, 0) & f.not_equal(sum(zeros[1:], zeros[0]), 0)
    return f.where(is_masked, 0, gradient)


def replace(root: Term, replacements: dict[Term, Term]) -> Term:
    @functools.cache
    def visit(term: Term) -> Term:
        if term in replacements or not term.args:
            return replacements.get(term, term)
        return Term(term.op, *map(visit, term.args))

    return visit(root)


def operands_in(root: Term) -> set[Term]:
    @functools.cache
    def visit(term: Term) -> frozenset[Term]:
        own = frozenset({term} if term.op == "operand" else ())
        return own.union(*map(visit, term.args))

    return set(visit(root))
