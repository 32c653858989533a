"""The distances between two sets of points, and their gradients, on any backend.

They are summed from differences. The usual `|a|**2 + |b|**2 - 2 * a @ b` is faster, but loses all
digits of the distance between near points. The differences are made for a few points at a time, and
made again for the gradient, so that the memory of (points, points, features) is never needed.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.formula import Formula, Term
from typedgrad.backends.fused import Fused

_BLOCK = 1 << 22  # Differences that are held at once.
ROOT = Formula("cdist", lambda total: f.sqrt(total))
_ROOT_P = Formula("cdist", lambda total, p: total ** (1 / p))
_SHARE = Formula("cdist_grad", lambda gy, ties: gy / f.maximum(ties, 1))
_TIES = Formula("cdist_grad", lambda a, b, y: f.where(f.equal(abs(a - b), y), 1, 0))


def _sign(d: Term) -> Term:
    return (d > 0) - (d < 0)


# For each p that has formulas of its own: what a difference `d` adds to the total, and the slope of
# the distance `y` in it. The last entry serves every other p.
_NORMS: dict[float | None, tuple[Callable[..., Term], Callable[..., Term]]] = {
    0: (lambda d, p: f.where(f.equal(d, 0), 0, 1), lambda d, y, p: f.as_term(0)),
    1: (lambda d, p: abs(d), lambda d, y, p: _sign(d)),
    2: (lambda d, p: d * d, lambda d, y, p: d / y),
    math.inf: (lambda d, p: abs(d), lambda d, y, p: _sign(d) * f.equal(abs(d), y)),
    None: (lambda d, p: abs(d) ** p, lambda d, y, p: _sign(d) * (abs(d) / y) ** (p - 1)),
}


@functools.cache
def _formulas(norm: float | None) -> tuple[Formula, Formula]:
    added, slope = _NORMS[norm]

    def gradient(a: Term, b: Term, y: Term, gy: Term, p: Term) -> Term:
        is_flat = f.equal(a, b) | f.equal(y, 0) | f.equal(gy, 0)
        return f.where(is_flat, 0, gy * slope(a - b, y, p))

    return Formula("cdist", lambda a, b, p: added(a - b, p)), Formula("cdist_grad", gradient)


def in_blocks(backend: Backend, a: Array, b: Array, p: float) -> Fused:
    """As `FusedKernels.distances`."""
    y = _measure(backend, a, b, p)
    return with_gradients(a, b, y, functools.partial(_gradient, backend, p))


def with_gradients(a: Array, b: Array, y: Array, gradient: Callable[..., Array]) -> Fused:
    """`gradient(a, b, y, gy)` gives that of `a`. With the two exchanged, it gives that of `b`."""

    def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
        (gy,) = grads
        assert gy is not None
        return [
            gradient(a, b, y, gy) if needed[0] else None,
            gradient(b, a, y.swapaxes(1, 2), gy.swapaxes(1, 2)) if needed[1] else None,
        ]

    return Fused((y,), backward, (y,))


def _with_new_axis(x: Array, axis: int) -> Array:
    return x.view((*x.shape[:axis], 1, *x.shape[axis:]), (*x.strides[:axis], 0, *x.strides[axis:]))


def _blocks(backend: Backend, a: Array, b: Array) -> Iterator[tuple[tuple[int, int], Array, Array]]:
    """The start and count of some points of `a`, and views of those and of `b` that broadcast to
    (batch, features, points of a, points of b)."""
    own = _with_new_axis(a.swapaxes(1, 2), 3)
    others = _with_new_axis(backend.contiguous(b.swapaxes(1, 2)), 2)
    step = max(_BLOCK // b.size, 1)
    for start in range(0, a.shape[1], step):
        span = start, min(step, a.shape[1] - start)
        yield span, own.narrow(2, *span), others


def _measure(backend: Backend, a: Array, b: Array, p: float) -> Array:
    added, _ = _formulas(p if p in _NORMS else None)
    y = backend.empty((*a.shape[:2], b.shape[1]), a.dtype)
    for span, own, others in _blocks(backend, a, b):
        (parts,) = backend.elementwise(added, (own, others, p), a.dtype)
        total = backend.reduce("max" if p == math.inf else "sum", parts, (1,))
        if p == 2 or p not in _NORMS:
            root, operands = (ROOT, [total]) if p == 2 else (_ROOT_P, [total, p])
            (total,) = backend.elementwise(root, operands, a.dtype)
        backend.initialise(_with_new_axis(y, 1).narrow(2, *span), total)
    return y


def _gradient(backend: Backend, p: float, a: Array, b: Array, y: Array, gy: Array) -> Array:
    _, gradient = _formulas(p if p in _NORMS else None)
    ga = backend.empty(a.shape, a.dtype)
    for span, own, others in _blocks(backend, a, b):
        distances, upstream = (_with_new_axis(x, 1).narrow(2, *span) for x in (y, gy))
        if p == math.inf:  # Features that tie share the gradient, as in `max`.
            (ties,) = backend.elementwise(_TIES, (own, others, distances), a.dtype)
            shares = (upstream, backend.reduce("sum", ties, (1,)))
            (upstream,) = backend.elementwise(_SHARE, shares, a.dtype)
        (parts,) = backend.elementwise(gradient, (own, others, distances, upstream, p), a.dtype)
        target = _with_new_axis(ga.swapaxes(1, 2), 3).narrow(2, *span)
        backend.initialise(target, backend.reduce("sum", parts, (3,)))
    return ga
