"""`tg.formula`: what a formula for `tg.elementwise` is written with, beside Python's operators."""

from collections.abc import Callable

from typedgrad.backends import formula as _terms
from typedgrad.backends.formula import Term

_Operand = Term | float
_OfOne = Callable[[_Operand], Term]
_OfTwo = Callable[[_Operand, _Operand], Term]

exp: _OfOne = _terms.exp
expm1: _OfOne = _terms.expm1
exp2: _OfOne = _terms.exp2
log: _OfOne = _terms.log
log1p: _OfOne = _terms.log1p
log2: _OfOne = _terms.log2
log10: _OfOne = _terms.log10
sqrt: _OfOne = _terms.sqrt
sin: _OfOne = _terms.sin
cos: _OfOne = _terms.cos
tan: _OfOne = _terms.tan
tanh: _OfOne = _terms.tanh
erf: _OfOne = _terms.erf
floor: _OfOne = _terms.floor
ceil: _OfOne = _terms.ceil
rint: _OfOne = _terms.rint
arctan2: _OfTwo = _terms.arctan2
maximum: _OfTwo = _terms.maximum
minimum: _OfTwo = _terms.minimum
equal: _OfTwo = _terms.equal
not_equal: _OfTwo = _terms.not_equal
where: Callable[[Term, _Operand, _Operand], Term] = _terms.where

__all__ = [
    "Term", "arctan2", "ceil", "cos", "equal", "erf", "exp", "exp2", "expm1", "floor", "log",
    "log1p", "log2", "log10", "maximum", "minimum", "not_equal", "rint", "sin", "sqrt", "tan",
    "tanh", "where",
]  # fmt: skip
