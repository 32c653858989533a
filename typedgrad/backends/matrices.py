"""Factors of matrices and solutions of systems, composed from a backend's primitives.

Matrices come as (batch, rows, columns), in f32 or f64, and are not empty. Each function takes a few
kernels for each row, on the whole batch at once, and never waits for a value.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from typedgrad.backends.array import Array
from typedgrad.backends.formula import Formula, Term, equal, exp, log, sqrt, where
from typedgrad.rules.dtypes import DTYPES

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend


def _sign(parity: Term, negatives: Term, logs: Term) -> Term:
    """Of a determinant, from the count of its negative pivots and the sum of their logarithms."""
    sign = where(equal(negatives % 2, 0), parity, -parity)
    return where(logs > -math.inf, sign, exp(logs))  # Or else 0, or NaN.


def _eliminated(
    x: Term, first: Term, top: Term, top_first: Term, row: Term, chosen: Term, *pivot_row: Term
) -> Term:
    """An element below the top row, once that has changed places with the pivot's row."""
    pivot, above = pivot_row
    moved = equal(row, chosen)
    factor = where(equal(pivot, 0), 0, where(moved, top_first, first) / pivot)
    return where(moved, top, x) - factor * above


def _reflection(head: Term, tail: Term, unit: Term) -> tuple[Term, Term, Term]:
    """LAPACK's, for a column whose squares below `head` sum to `tail` units squared.

    Gives the new head, the reflection's strength, and what scales the rest to its normal.
    """
    length = unit * sqrt(head / unit * (head / unit) + tail)
    new, is_done = where(head < 0, length, -length), equal(tail, 0)
    strength = where(is_done, 0, (new - head) / new)
    return where(is_done, head, new), strength, where(is_done, 1, head - new)


_ABS = Formula("abs", lambda x: abs(x))
_SUBTRACT = Formula("subtract", lambda a, b: a - b)
_MULTIPLY = Formula("multiply", lambda a, b: a * b)
_DIVIDE = Formula("divide", lambda a, b: a / b)
_NEGATIVE = Formula("negative", lambda x: -x)
_COLUMN = Formula("cholesky", lambda a, done, top, top_done: (a - done) / sqrt(top - top_done))
_ELIMINATE = Formula("eliminate", _eliminated, 8)
_AFTER_SWAP = Formula("swap_sign", lambda sign, chosen: where(equal(chosen, 0), sign, -sign))
_NEGATIVE_AND_LOG = Formula("slogdet", lambda x: (where(x < 0, 1, 0), log(abs(x))))
_SIGN = Formula("slogdet_sign", _sign)
_FROM_LOG = Formula("det", lambda sign, logs: sign * exp(logs))
_TERM = Formula("term", lambda a, unit, x: abs(a) / unit * x)
_UNLESS = Formula("swamped", lambda pivot, terms, b, eps: where(2 * eps * terms > b, 0, pivot))
_EYE = Formula("eye", lambda row, column: where(equal(row, column), 1, 0))
_SQUARE_BELOW = Formula(
    "squares", lambda x, unit, row: where((row > 0) & (unit > 0), x / unit * (x / unit), 0)
)
_REFLECTION = Formula("reflection", _reflection)
_NORMAL = Formula("normal", lambda x, scale, row: where(row > 0, x / scale, 1))
_REFLECT = Formula("reflect", lambda x, strength, normal, along: x - strength * normal * along)


def diagonal(a: Array) -> Array:
    """A view, (batch, n), of the diagonals of square matrices."""
    return a.view(a.shape[:2], (a.strides[0], a.strides[1] + a.strides[2]))


def identity(backend: Backend, batch: int, rows: int, columns: int, dtype: str) -> Array:
    """A view of one matrix."""
    grid = (_row_numbers(backend, rows), backend.arange(columns))
    return backend.elementwise(_EYE, grid, dtype)[0].broadcast_to((batch, rows, columns))


def solve_triangular(backend: Backend, a: Array, b: Array, upper: bool, unit: bool) -> Array:
    def substitute(start: int, stop: int) -> None:
        own, middle = slice(start, stop), (start + stop) // 2
        if stop - start == 1:
            if not unit:
                _update(backend, _DIVIDE, _part(x, own), _part(a, own, own))
            return
        halves = slice(start, middle), slice(middle, stop)
        first, second = reversed(halves) if upper else halves
        substitute(first.start, first.stop)
        known = backend.matmul(_part(a, second, first), _part(x, first))
        _update(backend, _SUBTRACT, _part(x, second), known)
        substitute(second.start, second.stop)

    x = backend.initialise(backend.empty(b.shape, b.dtype), b)
    with backend.filling(x):
        substitute(0, a.shape[1])
    return x


def cholesky(backend: Backend, a: Array) -> Array:
    factor = backend.full(a.shape, 0, a.dtype)
    with backend.filling(factor):
        for j in range(a.shape[1]):
            below, before = slice(j, None), slice(j)
            row = _part(factor, j, before).swapaxes(1, 2)
            column, done = _part(a, below, j), backend.matmul(_part(factor, below, before), row)
            operands = (column, done, _part(column, 0), _part(done, 0))
            backend.elementwise(_COLUMN, operands, a.dtype, (_part(factor, below, j),))
    return factor


def solve(backend: Backend, a: Array, b: Array) -> tuple[Array, Array]:
    upper, reduced, _ = _eliminate(backend, a, b)
    x = backend.solve_triangular(upper, reduced, True, False)
    return x, unless_swamped(backend, diagonal(upper), a, b, x, a.dtype)


def unless_swamped(
    backend: Backend, pivots: Array, a: Array, b: Array, x: Array, computed_in: str
) -> Array:
    """`pivots`, with zeros where `x` is so large that the rounding in `a @ x` swamps `b`.

    That shows the singular matrices whose last pivot rounding has kept from 0. Each row counts in
    units of its largest element, so that a matrix which is only badly scaled passes.
    """

    def largest(values: Array, axis: int) -> Array:
        return backend.reduce("max", backend.elementwise(_ABS, (values,), a.dtype)[0], (axis,))

    units = largest(a, 2)
    operands = (a, units, largest(x, 2).swapaxes(1, 2))
    terms = backend.reduce("sum", backend.elementwise(_TERM, operands, a.dtype)[0], (2,))
    (wanted,) = backend.elementwise(_DIVIDE, (largest(b, 2), units), a.dtype)
    sizes = (backend.reshape(largest(one, 1), (a.shape[0], 1)) for one in (terms, wanted))
    return backend.elementwise(_UNLESS, (pivots, *sizes, DTYPES[computed_in].epsilon), a.dtype)[0]


def slogdet(backend: Backend, a: Array) -> tuple[Array, Array]:
    upper, _, parity = _eliminate(backend, a, a.narrow(2, 0, 0))
    terms = backend.elementwise(_NEGATIVE_AND_LOG, (diagonal(upper),), a.dtype)
    negatives, logs, parity = (
        backend.reshape(x, a.shape[:1])
        for x in (*(backend.reduce("sum", term, (1,)) for term in terms), parity)
    )
    return backend.elementwise(_SIGN, (parity, negatives, logs), a.dtype)[0], logs


def det(backend: Backend, a: Array) -> Array:
    return backend.elementwise(_FROM_LOG, backend.slogdet(a), a.dtype)[0]


def adjugate(backend: Backend, a: Array) -> Array:
    """That of the triangular factor grows by a row and a column at a time, and divides nothing."""
    batch, size, _ = a.shape
    upper, steps, minor = _eliminate(backend, a, identity(backend, batch, size, size, a.dtype))
    result = backend.full(a.shape, 0, a.dtype)
    with backend.filling(result):
        for j in range(size):
            so_far, pivot = _part(result, slice(j), slice(j)), _part(upper, j, j)
            column = backend.matmul(so_far, _part(upper, slice(j), j))
            backend.elementwise(_NEGATIVE, (column,), a.dtype, (_part(result, slice(j), j),))
            _update(backend, _MULTIPLY, so_far, pivot)
            backend.write(_part(result, j, j), minor)
            (minor,) = backend.elementwise(_MULTIPLY, (minor, pivot), a.dtype)
    return backend.matmul(result, steps)


def qr(backend: Backend, a: Array, columns: int) -> tuple[Array, Array]:
    """By Householder's reflections."""
    batch, height, width = a.shape
    r = backend.initialise(backend.empty(a.shape, a.dtype), a)
    q = backend.empty((batch, height, columns), a.dtype)
    backend.initialise(q, identity(backend, batch, height, columns, a.dtype))
    numbers, reflections = _row_numbers(backend, height), []

    def reflect(x: Array, strength: Array, normal: Array) -> None:
        _update(backend, _REFLECT, x, strength, normal, backend.matmul(normal.swapaxes(1, 2), x))

    with backend.filling(r), backend.filling(q):
        for j in range(min(height, width)):
            column, rows = _part(r, slice(j, None), j), _part(numbers, slice(height - j))
            unit = backend.reduce("max", backend.elementwise(_ABS, (column,), a.dtype)[0], (1,))
            (squares,) = backend.elementwise(_SQUARE_BELOW, (column, unit, rows), a.dtype)
            operands = (_part(column, 0), backend.reduce("sum", squares, (1,)), unit)
            head, strength, scale = backend.elementwise(_REFLECTION, operands, a.dtype)
            (normal,) = backend.elementwise(_NORMAL, (column, scale, rows), a.dtype)
            reflect(_part(r, slice(j, None), slice(j + 1, None)), strength, normal)
            backend.write(_part(backend.write(column, 0), 0), head)
            reflections.append((strength, normal))
        for j, reflection in reversed([*enumerate(reflections)]):
            reflect(_part(q, slice(j, None), slice(j, None)), *reflection)
    return q, _part(r, slice(columns))


def _eliminate(backend: Backend, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Gaussian elimination with partial pivoting, which passes over a column of zeros.

    Gives `a` with its factor in the upper triangle, `b` after the same steps, and the sign of the
    exchanges of rows, (batch, 1, 1).
    """
    batch, size, _ = a.shape
    both = backend.empty((batch, size, size + b.shape[2]), a.dtype)
    a = backend.initialise(both.narrow(2, 0, size), a)
    b = backend.initialise(both.narrow(2, size, b.shape[2]), b)
    numbers, parity = _row_numbers(backend, size), backend.full((batch, 1, 1), 1, a.dtype)
    after = slice(1, None)
    with backend.filling(both):
        for j in range(size - 1):
            rest = _part(both, slice(j, None), slice(j, None))
            (sizes,) = backend.elementwise(_ABS, (_part(rest, columns=0),), a.dtype)
            chosen = backend.arg_reduce("max", sizes, 1)
            best = backend.gather(rest, chosen.broadcast_to((batch, 1, rest.shape[2])), 1)
            inside, first = _part(rest, after, after), _part(rest, after, 0)
            top = _part(rest, 0, after), _part(rest, 0, 0)
            swap = _part(numbers, slice(1, size - j)), chosen
            pivot_row = _part(best, 0, 0), _part(best, 0, after)
            _update(backend, _ELIMINATE, inside, first, *top, *swap, *pivot_row)
            backend.write(_part(rest, 0), best)
            (parity,) = backend.elementwise(_AFTER_SWAP, (parity, chosen), a.dtype)
    return a, b, parity


def _part(x: Array, rows: int | slice = slice(None), columns: int | slice = slice(None)) -> Array:
    """A view of each matrix. A single row or column keeps its axis."""
    for axis, index in ((1, rows), (2, columns)):
        span = range(x.shape[axis])[index if isinstance(index, slice) else slice(index, index + 1)]
        x = x.narrow(axis, span.start, len(span))
    return x


def _row_numbers(backend: Backend, count: int) -> Array:
    return backend.reshape(backend.arange(count), (1, count, 1))


def _update(backend: Backend, formula: Formula, x: Array, *others: Array) -> None:
    backend.elementwise(formula, (x, *others), x.dtype, (x,))
