"""The Cholesky, QR, eigenvalue and singular value decompositions."""

from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

import numpy as np
from typing_extensions import TypeVar

from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.matrices import diagonal
from typedgrad.context import context
from typedgrad.core.check import check
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.joining import concat, pad
from typedgrad.ops.shape import triu
from typedgrad.ops.solving import SolveTriangular
from typedgrad.ops.support.matrices import (
    Call,
    OfMatrices,
    eye_like,
    lower_half,
    or_zeros,
    stacked,
    symmetric,
    unstacked,
)
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.rules import linalg as rules
from typedgrad.rules.spec import FLOAT, Spec

_First = TypeVar("_First", default=Variable)
_Second = TypeVar("_Second", default=Variable)
_Third = TypeVar("_Third", default=Variable)
_NOT_FINITE = "needs finite matrices, but {} holds inf or NaN"


class QRResult(NamedTuple, Generic[_First, _Second]):
    Q: _First
    R: _Second


class EighResult(NamedTuple, Generic[_First, _Second]):
    eigenvalues: _First
    eigenvectors: _Second


class SVDResult(NamedTuple, Generic[_First, _Second, _Third]):
    U: _First
    S: _Second
    Vh: _Third


class Cholesky(OfMatrices):
    name = "cholesky"
    rule = staticmethod(rules.of_square)

    def __init__(self, batch: tuple[int, ...]) -> None:
        self.call = Call(self.name, batch)

    def factor(self, a: Array) -> Array:
        factor = a.backend.cholesky(a)
        complaint = (
            "needs positive definite matrices, but {} is not, or holds inf or NaN; if rounding is "
            "the cause, add a little to the diagonal, or use f64"
        )
        self.call.need(diagonal(factor), lambda roots: (roots > 0) & (roots < np.inf), complaint)
        return factor

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        upper = node.attach(node.saved[0]).mT.flatten().reshape(gy.shape)  # One copy serves both.
        solve = SolveTriangular(self.call, upper=True)
        inner = lower_half(_lower_product(upper, gy))
        return (symmetric(solve(upper, solve(upper, inner.mT).mT)),)


def _lower_product(upper: Variable, x: Variable) -> Variable:
    """The lower triangle of `upper @ x`. In bands of rows, it takes a quarter of the work."""
    size, bands = x.shape[1], []
    height = max(size // 8, 128)
    if size <= height:
        return upper @ x
    for top in range(0, size, height):
        bottom = min(top + height, size)
        band = upper[:, top:bottom, top:] @ x[:, top:, :bottom]
        bands.append(pad(band, [(0, 0), (0, 0), (0, size - bottom)]))
    return concat(bands, 1)


def cholesky(a: Variable[F, S, Dev], *, upper: bool = False) -> Variable[F, S, Dev]:
    """The lower triangular `L` with `L @ L.mT == a`, or with `upper` its transpose.

    Only that triangle of `a` is read. The gradient is symmetric, as in PyTorch.
    """
    check(rules.of_square, a, name="cholesky")
    factor = unstacked(Cholesky(a.shape[:-2])(stacked(a.mT if upper else a)), a)
    return factor.mT if upper else factor


def _outputs(node: Node, gradients: Sequence[Variable | None]) -> list[Variable]:
    """The outputs of a node that has saved them, and then their gradients, with zeros for none."""
    return [*node.attach_floats(node.saved), *or_zeros(node, gradients)]


def _leading(q: Variable, gq: Variable, count: int) -> tuple[Variable, Variable]:
    """The first columns of a square orthogonal factor, and the gradient that moves them.

    The other columns are any basis of what is left, so they are taken to turn no more than they
    must. That is exact for a loss which is the same in each such basis.
    """
    if q.shape[2] == count:
        return q, gq
    first = q[..., :count]
    return first, gq[..., :count] - q[..., count:] @ (gq[..., count:].mT @ first)


class QR(OfMatrices):
    name = "qr"

    def __init__(self, batch: tuple[int, ...], mode: str) -> None:
        self.batch, self.mode = batch, mode

    def rule(self, a: Spec) -> Any:
        return rules.qr(a, self.mode)

    def factor(self, a: Array) -> tuple[Array, Array]:
        return a.backend.qr(a, a.shape[1] if self.mode == "complete" else min(a.shape[1:]))

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        q, r, gq, gr = _outputs(node, gradients)
        rank = min(r.shape[1:])
        (q, gq), r, gr = _leading(q, gq, rank), r[:, :rank], gr[:, :rank]
        is_wide = r.shape[2] > rank
        if is_wide:  # The square part of `a` decides Q, and the rest of R is Q.mT times the rest.
            gq, rest = gq + q @ (r[..., rank:] @ gr[..., rank:].mT), q @ gr[..., rank:]
            r, gr = r[..., :rank], gr[..., :rank]
        inner = lower_half(r @ triu(gr).mT - gq.mT @ q)
        moved = gq + q @ (inner + inner.mT)
        solve = SolveTriangular(Call("the gradient of qr", self.batch), upper=True)
        ga = solve(r, moved.mT).mT
        return (concat([ga, rest], 2) if is_wide else ga,)


@overload
def qr(
    a: Variable[F, S, Dev], mode: Literal["reduced", "complete"] = "reduced"
) -> QRResult[Variable[F, S, Dev], Variable[F, S, Dev]]: ...
@overload
def qr(a: Variable[F, S, Dev], mode: Literal["r"]) -> Variable[F, S, Dev]: ...
def qr(a: Variable, mode: str = "reduced") -> QRResult[Variable, Variable] | Variable:
    """`Q` with orthonormal columns and an upper triangular `R`, with `Q @ R == a`.

    For (M, N) and K = min(M, N) they are (M, K) and (K, N). The mode "complete" gives (M, M) and
    (M, N), and "r" gives `R` alone. The gradient needs the first K columns to be independent.
    """
    check(rules.qr, a, mode)
    factors = QR(a.shape[:-2], "reduced" if mode == "r" else mode)(stacked(a))
    q, r = (unstacked(y, a) for y in factors)
    return r if mode == "r" else QRResult(q, r)


_gap = Pointwise("gap", FLOAT, lambda a, b: a - b)
_square_gap = Pointwise("gap", FLOAT, lambda a, b: (a - b) * (a + b))
# Equal values have no unique vectors. That harms no loss which leaves those vectors out.
_over = Pointwise(
    "divide", FLOAT, lambda x, gap, used: x / f.where(f.equal(gap, 0) & f.equal(used, 0), 1, gap)
)


def _turning(change: Variable, gap: Variable, *inner: Variable) -> Variable:
    """`change / gap` off the diagonal. `inner` is 0 for pairs of vectors that the loss ignores."""
    used = sum((abs(x.detach()) for x in inner[1:]), abs(inner[0].detach()))
    return _over.apply(change, gap + eye_like(gap), used + used.mT)


class Eigh(OfMatrices):
    name = "eigh"
    rule = staticmethod(rules.eigh)

    def __init__(self, batch: tuple[int, ...], upper: bool) -> None:
        self.call, self.upper = Call(self.name, batch), upper

    def factor(self, a: Array) -> tuple[Array, ...]:
        values, vectors = a.backend.eigh(a, self.upper)
        self.call.need(values, lambda values: ~np.isnan(values), _NOT_FINITE)
        return values, vectors

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        values, v, gvalues, gv = _outputs(node, gradients)
        left = v * gvalues[:, None]
        if gradients[1] is not None:
            inner, gap = v.mT @ gv, _gap.apply(values[:, None], values[..., None])
            left = left + v @ _turning(0.5 * (inner - inner.mT), gap, inner)
        return (symmetric(left @ v.mT),)


def eigh(
    a: Variable[F, S, Dev], UPLO: Literal["L", "U"] = "L"
) -> EighResult[Variable[F, Any, Dev], Variable[F, S, Dev]]:
    """The ascending eigenvalues of symmetric matrices, and the eigenvectors as columns. CPU only.

    Only the lower triangle is read, or for "U" the upper. The gradient is symmetric, as in PyTorch.
    """
    check(rules.eigh, a, UPLO)
    values, vectors = Eigh(a.shape[:-2], UPLO.upper() == "U")(stacked(a))
    return EighResult(unstacked(values, a), unstacked(vectors, a))


class SVD(OfMatrices):
    """Without `vectors` it gives the values alone, and has no gradient."""

    name = "svd"

    def __init__(self, batch: tuple[int, ...], full: bool, vectors: bool) -> None:
        self.call, self.full, self.vectors = Call(self.name, batch), full, vectors

    def rule(self, a: Spec) -> Any:
        return rules.svd(a, self.full, self.vectors)

    def factor(self, a: Array) -> tuple[Array, ...] | Array:
        factors = a.backend.svd(a, self.full, self.vectors)
        values = factors[self.vectors]
        self.call.need(values, lambda values: ~np.isnan(values), _NOT_FINITE)
        return factors if self.vectors else values

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        u, s, vh, gu, gs, gvh = _outputs(node, gradients)
        rank, across, down = s.shape[1], s[:, None], s[..., None]
        if gradients[0] is None and gradients[2] is None:
            return ((u[..., :rank] * gs[:, None]) @ vh[:, :rank],)
        (u, gu), (v, gv) = _leading(u, gu, rank), _leading(vh.mT, gvh.mT, rank)
        in_u, in_v = u.mT @ gu, v.mT @ gv
        change = (in_u - in_u.mT) * across + down * (in_v - in_v.mT)
        left = u * gs[:, None] + u @ _turning(change, _square_gap.apply(across, down), in_u, in_v)

        def outward(gradient: Variable, inside: Variable) -> Variable:
            """What turns the vectors of the longer side out of the space that they span."""
            used = abs(gradient.detach()).sum(1, keepdims=True)
            return _over.apply(gradient - inside, across, used)

        if u.shape[1] > rank:
            left = left + outward(gu, u @ in_u)
        ga = left @ v.mT
        return (ga + u @ outward(gv, v @ in_v).mT if v.shape[1] > rank else ga,)


@overload
def svd(
    a: Variable[F, S, Dev], full_matrices: bool = True, compute_uv: Literal[True] = True
) -> SVDResult[Variable[F, S, Dev], Variable[F, Any, Dev], Variable[F, S, Dev]]: ...
@overload
def svd(
    a: Variable[F, S, Dev], full_matrices: bool = True, *, compute_uv: Literal[False]
) -> Variable[F, Any, Dev]: ...
@overload
def svd(
    a: Variable[F, S, Dev], full_matrices: bool, compute_uv: Literal[False]
) -> Variable[F, Any, Dev]: ...
def svd(
    a: Variable, full_matrices: bool = True, compute_uv: bool = True
) -> SVDResult[Variable, Variable, Variable] | Variable:
    """`U`, the descending singular values `S`, and `Vh`; or without `compute_uv`, `S`. CPU only.

    For (M, N) and K = min(M, N) they are (M, M), (K,) and (N, N). Without `full_matrices` they are
    (M, K), (K,) and (K, N), and `(U * S) @ Vh == a`.
    """
    check(rules.svd, a, full_matrices, compute_uv)
    vectors = bool(compute_uv) or (a.requires_grad and context.recording)
    factors = SVD(a.shape[:-2], bool(full_matrices and compute_uv), vectors)(stacked(a))
    if compute_uv:
        return SVDResult(*(unstacked(y, a) for y in factors))
    return unstacked(factors[1] if vectors else factors, a)
