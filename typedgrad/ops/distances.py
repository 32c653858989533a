"""How far apart two Variables are: distances, similarities and closeness."""

import functools
import math
from typing import Any, overload

from typedgrad.annotations.ranks import D1, D2
from typedgrad.annotations.typevars import DT, bool_
from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.distances import in_blocks
from typedgrad.backends.formula import Term
from typedgrad.backends.fused import Fused
from typedgrad.core.check import check, sizes_of
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops import reductions
from typedgrad.ops.arithmetic import Operand, multiply, subtract
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise, plain
from typedgrad.rules import distances as rules
from typedgrad.rules.spec import ANY, FLOAT


def _composed_distances(a: Variable, b: Variable, p: float) -> Variable:
    (batch, rows, features), columns = a.shape, b.shape[1]
    own, others = (batch, rows, 1, features), (batch, 1, columns, features)
    return reductions.norm(subtract(with_shape(a, own), with_shape(b, others)), p, -1)


def _fused_distances(backend: Backend, a: Array, b: Array, p: float) -> Fused | None:
    if not (a.size and b.size):
        return None
    return backend.distances(a, b, p) or in_blocks(backend, a, b, p)


@overload
def cdist(
    x1: Variable[F, S, Dev], x2: Variable[F, S, Dev], p: float = 2.0
) -> Variable[F, S, Dev]: ...
@overload
def cdist(
    x1: Variable[F, Any, Dev], x2: Variable[F, Any, Dev], p: float = 2.0
) -> Variable[F, Any, Dev]: ...
def cdist(x1: Variable, x2: Variable, p: float = 2.0) -> Variable:
    """The `p`-norm distances (..., P, R) between the points (..., P, M) and (..., R, M).

    Near points lose no digits, equal ones have the distance 0, and there the gradient is 0.
    """
    shape = sizes_of(check(rules.cdist, x1, x2, p))
    batch = shape[:-2]
    a, b = (
        with_shape(stretch(widened(x), (*batch, *x.shape[-2:])), (math.prod(batch), *x.shape[-2:]))
        for x in (x1, x2)
    )
    fused = functools.partial(_fused_distances, p=float(p))
    composed = functools.partial(_composed_distances, p=float(p))
    return narrowed(with_shape(FusedOp("cdist", fused, composed, rules.cdist)(a, b), shape), x1)


@overload
def cosine_similarity(
    x1: Variable[F, D2, Dev], x2: Variable[F, D2, Dev], axis: int = 1, eps: float = 1e-8
) -> Variable[F, D1, Dev]: ...
@overload
def cosine_similarity(
    x1: Variable[F, Any, Dev], x2: Variable[F, Any, Dev], axis: int = 1, eps: float = 1e-8
) -> Variable[F, Any, Dev]: ...
def cosine_similarity(x1: Variable, x2: Variable, axis: int = 1, eps: float = 1e-8) -> Variable:
    """`sum(x1 * x2) / (max(norm(x1), eps) * max(norm(x2), eps))` along an axis. They broadcast."""
    rank = check(rules.cosine_similarity, x1, x2, axis, eps).rank + 1
    pair = [with_shape(widened(x), (1,) * (rank - x.ndim) + x.shape) for x in (x1, x2)]
    axis %= rank
    length = next((x.shape[axis] for x in pair if x.shape[axis] != 1), 1)
    vectors = (stretch(x, (*x.shape[:axis], length, *x.shape[axis + 1 :])) for x in pair)
    a, b = (reductions.normalize(x, 2, axis, eps) for x in vectors)
    return narrowed(reductions.sum(multiply(a, b), axis), x1)


def _close_formula(a: Term, b: Term, rtol: Term, atol: Term, equal_nan: Term) -> Term:
    is_near = (abs(a - b) <= atol + rtol * abs(b)) & (abs(b) < math.inf)
    are_nan = f.not_equal(a, a) & f.not_equal(b, b) & f.not_equal(equal_nan, 0)
    return f.equal(a, b) | is_near | are_nan


_isclose = Pointwise("isclose", ANY, _close_formula)


@overload
def isclose(
    a: Variable[DT, S, Dev],
    b: Variable[DT, S, Dev] | float,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Variable[bool_, S, Dev]: ...
@overload
def isclose(
    a: Variable[DT, Any, Dev] | float,
    b: Variable[DT, Any, Dev],
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Variable[bool_, Any, Dev]: ...
def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Variable:
    """Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    check(rules.isclose, a, b, rtol, atol)
    like = next(x.raw.layout for x in (a, b) if isinstance(x, Variable))
    dtype = like.dtype if like.dtype in FLOAT.dtypes else "f64"  # Tolerances are floats.
    return _isclose.run(like.device, dtype, plain((a, b, rtol, atol, int(equal_nan))))


def allclose(
    a: Variable[DT, Any, Dev],
    b: Variable[DT, Any, Dev] | float,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool. A device waits."""
    check(rules.allclose, a, b, rtol, atol)
    return bool(reductions.all(isclose(a, b, rtol, atol, equal_nan)))
