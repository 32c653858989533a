"""Rules of distances, similarities and closeness."""

from typedgrad.rules.elementwise import Operand, elementwise, predicate
from typedgrad.rules.errors import ShapeError
from typedgrad.rules.indexing import broadcast_freely
from typedgrad.rules.reductions import reduced
from typedgrad.rules.registry import rule
from typedgrad.rules.sizes import Symbolic, differ
from typedgrad.rules.spec import (
    ANY,
    FLOAT,
    Spec,
    common_device,
    common_dtype,
    find_axis,
    need_dtype,
)
from typedgrad.rules.weights import need_non_negative


@rule
def cdist(x1: Spec, x2: Spec, p: float | Symbolic = 2.0) -> Spec:
    device, dtype = common_device(x1, x2), common_dtype(x1, x2)
    need_dtype(x1.with_dtype(dtype), FLOAT)
    need_non_negative("p", p)
    for x in (x1, x2):
        if x.rank < 2:
            fix = "; use [:, None] for points on a line, or [None] for one point" if x.rank else ""
            raise ShapeError(f"takes (..., points, features), but {x} has rank {x.rank}{fix}")
    if differ(x1.shape[-1], x2.shape[-1]):
        raise ShapeError(
            f"needs points with equally many features, but {x1} has {x1.shape[-1]} "
            f"and {x2} has {x2.shape[-1]}"
        )
    batch = broadcast_freely([x1.shape[:-2], x2.shape[:-2]], "the batch axes")
    return Spec(dtype, (*batch, x1.shape[-2], x2.shape[-2]), device)


@rule
def cosine_similarity(x1: Spec, x2: Spec, axis: int = 1, eps: float | Symbolic = 1e-8) -> Spec:
    need_non_negative("eps", eps)
    both = elementwise(FLOAT, x1, x2)
    return reduced(both, find_axis(both, axis), keepdims=False)


@rule
def isclose(
    a: Operand, b: Operand, rtol: float | Symbolic = 1e-5, atol: float | Symbolic = 1e-8
) -> Spec:
    need_non_negative("rtol", rtol)
    need_non_negative("atol", atol)
    return predicate(ANY, a, b)


@rule
def allclose(
    a: Operand, b: Operand, rtol: float | Symbolic = 1e-5, atol: float | Symbolic = 1e-8
) -> None:
    """It gives a Python bool."""
    isclose(a, b, rtol, atol)
