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
from typedgrad.backends.contract import Backend, Operand
from typedgrad.backends.formula import Formula, Term, TermLike
from typedgrad.backends.fused import Fused

_BLOCK = 1 << 22  # Differences that are held at once.
ROOT = Formula("cdist", lambda total: f.sqrt(total))
_SIZES = Formula("cdist", lambda a, b: abs(a - b))
_SQUARES = Formula("cdist", lambda a, b: (a - b) * (a - b))
_DIFFERS = Formula("cdist", lambda a, b: f.where(f.equal(a, b), 0, 1))
# Scaled by the largest, the powers neither overflow nor vanish.
_POWERS = Formula("cdist", lambda size, top, p: f.where(f.equal(size, top), 1, size / top) ** p)
_ROOT_P = Formula("cdist", lambda total, top, p: top * total ** (1 / p))
_TIES = Formula("cdist_grad", lambda a, b, y: f.where(f.equal(abs(a - b), y), 1, 0))
_SHARE = Formula("cdist_grad", lambda gy, ties: gy / f.maximum(ties, 1))


def _gradient_formula(slope: Callable[[Term, Term, Term], TermLike]) -> Formula:
    """`slope(size, y, p)` is that of the distance `y` in the size of one difference."""

    def gradient(a: Term, b: Term, y: Term, gy: Term, p: Term) -> Term:
        is_flat = f.equal(a, b) | f.equal(y, 0) | f.equal(gy, 0)
        return f.where(is_flat, 0, f.where(a < b, -gy, gy) * slope(abs(a - b), y, p))

    return Formula("cdist_grad", gradient)


_GRADIENT_P = _gradient_formula(lambda size, y, p: (size / y) ** (p - 1))
_GRADIENTS = {
    0: _gradient_formula(lambda size, y, p: 0),
    1: _gradient_formula(lambda size, y, p: 1),
    2: _gradient_formula(lambda size, y, p: size / y),
    math.inf: _gradient_formula(lambda size, y, p: f.equal(size, y)),
}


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
    y = backend.empty((*a.shape[:2], b.shape[1]), a.dtype)
    for span, own, others in _blocks(backend, a, b):
        backend.initialise(_with_new_axis(y, 1).narrow(2, *span), _norms(backend, own, others, p))
    return y


def _norms(backend: Backend, a: Array, b: Array, p: float) -> Array:
    """Those of `a - b` along axis 1."""

    def run(formula: Formula, *operands: Operand) -> Array:
        return backend.elementwise(formula, operands, a.dtype)[0]

    def total(parts: Array) -> Array:
        return backend.reduce("sum", parts, (1,))

    if p == 2:
        return run(ROOT, total(run(_SQUARES, a, b)))
    if p in (0, 1):
        return total(run(_SIZES if p else _DIFFERS, a, b))
    sizes = run(_SIZES, a, b)
    top = backend.reduce("max", sizes, (1,))
    return top if p == math.inf else run(_ROOT_P, total(run(_POWERS, sizes, top, p)), top, p)


def _gradient(backend: Backend, p: float, a: Array, b: Array, y: Array, gy: Array) -> Array:
    gradient = _GRADIENTS.get(p, _GRADIENT_P)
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
