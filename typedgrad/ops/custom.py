"""`tg.elementwise`: a user's formula becomes an op like the built-in elementwise ones."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias, overload

from typedgrad import formula as functions
from typedgrad.annotations.evaluation import signature_of
from typedgrad.backends.formula import Term, as_term, where
from typedgrad.backends.program import COMPARISONS, LOGIC
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.support import derivatives
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import custom as rules
from typedgrad.rules.errors import DTypeError
from typedgrad.rules.spec import FLOAT, as_tuple

_Formula: TypeAlias = Callable[..., Term | float]
_Gradient: TypeAlias = Callable[..., Term | float | tuple[Term | float, ...]]

_ARITIES = dict.fromkeys(functions.__all__, 1) | {"where": 3}
_ARITIES |= dict.fromkeys(("arctan2", "maximum", "minimum", "equal", "not_equal"), 2)
_ADVICE = "write it with operators, numbers and the functions of tg.formula"


class ElementwiseOp:
    """What `tg.elementwise` gives. It takes float Variables that broadcast, and numbers."""

    __qualname__: str

    def __init__(self, formula: _Formula, gradient: _Gradient | None) -> None:
        name = getattr(formula, "__name__", "the formula")
        self._arity = _arity_of(formula, name)
        gy, y, *operands = terms = [Term("operand", value=i) for i in range(self._arity + 2)]
        results = _written(formula, operands, name)
        if len(results) != 1:
            raise TypeError(f"{name} must return one term, but returns {len(results)}")
        slopes = _written(gradient, [gy, y, *operands], name) if gradient else ()
        if gradient and len(slopes) != self._arity:
            raise TypeError(
                f"the gradient of {name} must return a term for each of its {self._arity} "
                f"operands, but returns {len(slopes)}"
            )
        gradients = [_as_function(slope, terms) for slope in slopes]
        self._op = Pointwise(name, FLOAT, _as_function(results[0], operands), *gradients)
        self._op._arity = self._arity
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, attribute, getattr(formula, attribute, name))

    @overload
    def __call__(self, x: Variable[F, S, Dev], /) -> Variable[F, S, Dev]: ...
    @overload
    def __call__(self, *operands: Variable[F, Any, Dev] | float) -> Variable[F, Any, Dev]: ...
    def __call__(self, *operands: Variable | float) -> Variable:
        if len(operands) != self._arity:
            check(rules.formula, self._arity, *operands, name=self._op.name)
        return self._op(*operands)

    def __reduce__(self) -> str:
        return self.__qualname__  # It is pickled by name, as a function is.


@overload
def elementwise(formula: _Formula, /, *, gradient: _Gradient | None = None) -> ElementwiseOp: ...
@overload
def elementwise(*, gradient: _Gradient) -> Callable[[_Formula], ElementwiseOp]: ...
def elementwise(
    formula: _Formula | None = None, /, *, gradient: _Gradient | None = None
) -> ElementwiseOp | Callable[[_Formula], ElementwiseOp]:
    """Make an op of a formula of `tg.formula.Term`s. It is one kernel, on every device.

    The formula is called once, here. Its gradients of every order are derived from it, unless
    `gradient(gy, y, *operands)` gives them, one for each operand.
    """
    if formula is None:
        return lambda formula: ElementwiseOp(formula, gradient)
    return ElementwiseOp(formula, gradient)


def _arity_of(formula: _Formula, name: str) -> int:
    parameters = signature_of(formula).parameters.values()
    is_plain = all(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)
    if not parameters or not is_plain:
        raise TypeError(f"{name} must take one or more operands by position, with no defaults")
    return len(parameters)


def _written(write: _Gradient, operands: list[Term], name: str) -> list[Term]:
    """The terms that a user's function returns, once they are known to make a valid kernel."""
    try:
        result = write(*operands)
    except DTypeError as error:
        raise TypeError(f"{name} gets terms, and not Variables; {_ADVICE}") from error
    except TypeError as error:
        if "Term" not in str(error):
            raise
        # Python's and NumPy's own complaints, as of `math.exp(x)` or `np.exp(x)`, name the class.
        raise TypeError(f"{name} gives a term to code that takes none; {_ADVICE}") from error
    roots = [*map(as_term, as_tuple(result))]

    @functools.cache
    def is_condition(term: Term) -> bool:
        conditions = [*map(is_condition, term.args)]
        if term.op == "constant":
            term.value = _number(term.value, name)
        elif len(term.args) != _ARITIES.get(term.op, len(term.args)):
            count = _ARITIES[term.op]
            raise TypeError(f"{name} gives {term.op} {len(term.args)} arguments, and not {count}")
        elif term.op in LOGIC and not all(conditions):
            raise TypeError(f"{name} may use &, |, ^ and ~ only on comparisons, each in brackets")
        return term.op in COMPARISONS or term.op in LOGIC

    return [where(root, 1, 0) if is_condition(root) else root for root in roots]


def _number(value: object, name: str) -> float:
    # Python's == compares terms as objects, and so has left a plain False in the formula.
    if isinstance(value, bool):
        raise TypeError(f"{name} cannot use == or != on terms; use tg.formula.equal or not_equal")
    if not isinstance(value, numbers.Real):
        got = "a Variable; pass that as an operand" if isinstance(value, Variable) else None
        raise TypeError(f"{name} uses {got or f'a {type(value).__name__}; {_ADVICE}'}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _as_function(root: Term, parameters: list[Term]) -> Callable[..., Term]:
    return lambda *given: derivatives.replace(root, dict(zip(parameters, given, strict=True)))
