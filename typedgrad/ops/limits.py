"""The limits of the float dtypes, and values beyond them."""

import math
from typing import Any, NamedTuple

import numpy as np

from typedgrad.annotations.typevars import DT
from typedgrad.backends import formula as f
from typedgrad.backends.dtypes import dtype_name
from typedgrad.backends.formula import Term
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, S
from typedgrad.ops.support.float_ranges import largest
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import elementwise as rules
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import DTypeError
from typedgrad.rules.spec import ANY, FLOAT


class FloatInfo(NamedTuple):
    """What `finfo` gives."""

    bits: int
    eps: float  # From 1 to the next float.
    max: float
    min: float  # The most negative.
    tiny: float  # The least positive one that has all its digits.
    smallest_normal: float  # The same.
    resolution: float  # The power of ten that `eps` rounds up to.


def finfo(dtype: type[np.floating[Any]]) -> FloatInfo:
    """The limits of a float dtype, as Python numbers: `bits`, `eps`, `max`, `min`, `tiny` (also
    `smallest_normal`) and `resolution`."""
    name = dtype_name(dtype)
    if name not in FLOAT.dtypes:
        raise DTypeError(
            f"takes a float dtype, but got {name}; use numpy.iinfo for integers", "finfo"
        )
    eps, most = DTYPES[name].epsilon, largest(name)
    tiny, resolution = 2.0 ** (2 - math.frexp(most)[1]), 10.0 ** math.ceil(math.log10(eps))
    return FloatInfo(8 * DTYPES[name].itemsize, eps, most, -most, tiny, tiny, resolution)


def _replacing(x: Term, nan: Term, posinf: Term, neginf: Term) -> Term:
    finite = f.where(f.equal(x, math.inf), posinf, f.where(f.equal(x, -math.inf), neginf, x))
    return f.where(f.not_equal(x, x), nan, finite)


_nan_to_num = Pointwise("nan_to_num", FLOAT, _replacing)


def nan_to_num(
    x: Variable[DT, S, Dev],
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Variable[DT, S, Dev]:
    """`x` with numbers in place of NaN and the infinities: by default 0 and the dtype's limits.

    What is replaced gets no gradient.
    """
    check(rules.elementwise, ANY, x, name="nan_to_num")
    if x.raw.dtype not in FLOAT.dtypes:
        return x
    most = largest(x.raw.dtype)
    return _nan_to_num(
        x, nan, most if posinf is None else posinf, -most if neginf is None else neginf
    )
