"""Linear systems, inverses and determinants."""

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, overload

from typing_extensions import TypeVar

from typedgrad.annotations.ranks import D2
from typedgrad.annotations.typevars import Axes
from typedgrad.backends.array import Array
from typedgrad.backends.matrices import diagonal
from typedgrad.core.check import check, sizes_of
from typedgrad.core.graph import Edges, Gradients, Node, revived
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.arithmetic import where
from typedgrad.ops.conversion import narrowed, widened
from typedgrad.ops.products import MatMul
from typedgrad.ops.shape import Permute, tril, triu
from typedgrad.ops.support.broadcasting import stretch, with_shape
from typedgrad.ops.support.matrices import Call, OfMatrices, eye_like, stacked, unstacked
from typedgrad.rules import linalg as rules
from typedgrad.rules.spec import Spec

_Each = TypeVar("_Each", default=Variable)
# The second derivative of a singular matrix's determinant takes a copy of it for each row.
_MOST_ROWS_COPIED = 64


class SlogdetResult(NamedTuple, Generic[_Each]):
    sign: _Each
    logabsdet: _Each


class Solve(OfMatrices):
    def __init__(self, call: Call) -> None:
        self.call, self.name = call, call.name

    def rule(self, a: Spec, b: Spec) -> Spec:
        return b

    def factor(self, a: Array, b: Array) -> Array:
        x, pivots = a.backend.solve(a, b)
        complaint = "needs invertible matrices, but {} is singular, or too nearly so"
        self.call.need(pivots, lambda pivots: pivots != 0, complaint)
        return x

    def saves(self, arrays: list[Any], output: Array, needs: Edges) -> Sequence[Any]:
        return arrays[0], needs[0] and output

    def backward(self, node: Node, needs: Edges, gx: Variable) -> Gradients:
        gb = self.transposed()(revived(node.saved[0], node.edges[0]).mT, gx)
        if not needs[0]:
            return None, gb
        x, (_, down, across) = node.attach(node.saved[1]), node.saved[0].strides
        if abs(down) < abs(across):  # Laid out as `a` is, it adds to other gradients faster.
            return self.transposed().read_part(MatMul(flip_b=True)(x, -gb)).mT, gb
        return self.read_part(MatMul(flip_b=True)(-gb, x)), gb

    def transposed(self) -> "Solve":
        return self

    def read_part(self, a: Variable) -> Variable:
        return a


class SolveTriangular(Solve):
    def __init__(self, call: Call, upper: bool, unit: bool = False) -> None:
        super().__init__(call)
        self.upper, self.unit = upper, unit

    def factor(self, a: Array, b: Array) -> Array:
        if not self.unit:
            complaint = "needs invertible matrices, but {} is singular: its diagonal has a 0"
            self.call.need(diagonal(a), lambda pivots: pivots != 0, complaint)
        return a.backend.solve_triangular(a, b, self.upper, self.unit)

    def transposed(self) -> Solve:
        return SolveTriangular(self.call, not self.upper, self.unit)

    def read_part(self, a: Variable) -> Variable:
        return triu(a, int(self.unit)) if self.upper else tril(a, -int(self.unit))


class Inverse(Solve):
    """Takes the identity as its second input. Its gradient needs no second solve."""

    def saves(self, arrays: list[Any], output: Array, needs: Edges) -> Sequence[Any]:
        return (output,)

    def backward(self, node: Node, needs: Edges, gx: Variable) -> Gradients:
        x = node.attach(node.saved[0])
        return MatMul(flip_b=True)(MatMul(flip_a=True)(x, -gx), x), None


def _solved(op: Solve, a: Variable, b: Variable, shape: tuple[int, ...]) -> Variable:
    """Batch axes along which `a` is broadcast become more columns, so it is factored only once."""
    columns = (*shape, 1) if b.ndim == 1 else shape
    b = stretch(with_shape(widened(b), (*b.shape, 1) if b.ndim == 1 else b.shape), columns)
    rank = len(columns) - 2
    own = (1,) * (rank + 2 - a.ndim) + a.shape[:-2]
    shared = [axis for axis in range(rank) if own[axis] != columns[axis]]
    order = [*(axis for axis in range(rank + 1) if axis not in shared), *shared, rank + 1]
    b = Permute(order)(b) if shared else b
    count = math.prod(columns[axis] for axis in (*shared, -1))
    x = with_shape(op(stacked(a), with_shape(b, (math.prod(own), a.shape[-1], count))), b.shape)
    x = Permute([*map(order.index, range(rank + 2))])(x) if shared else x
    return with_shape(narrowed(x, a), shape)


@overload
def solve(a: Variable[F, D2, Dev], b: Variable[F, S, Dev]) -> Variable[F, S, Dev]: ...
@overload
def solve(a: Variable[F, Any, Dev], b: Variable[F, Any, Dev]) -> Variable[F, Any, Dev]: ...
def solve(a: Variable, b: Variable) -> Variable:
    """The `x` with `a @ x == b`. Only a `b` of rank 1 is a vector, and batch axes broadcast."""
    shape = sizes_of(check(rules.solve, a, b))
    return _solved(Solve(Call("solve", a.shape[:-2])), a, b, shape)


def _on_either_side(a: Spec, b: Spec, left: bool) -> Spec:
    return rules.solve_triangular(a, b, left=left)


@overload
def solve_triangular(
    a: Variable[F, D2, Dev],
    b: Variable[F, S, Dev],
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Variable[F, S, Dev]: ...
@overload
def solve_triangular(
    a: Variable[F, Any, Dev],
    b: Variable[F, Any, Dev],
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Variable[F, Any, Dev]: ...
def solve_triangular(
    a: Variable, b: Variable, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Variable:
    """As `solve`, reading one triangle of `a`. Without `left`, it is the `x` with `x @ a == b`.

    With `unitriangular`, the diagonal is taken to be ones.
    """
    shape = sizes_of(check(_on_either_side, a, b, bool(left), name="solve_triangular"))
    op = SolveTriangular(Call("solve_triangular", a.shape[:-2]), bool(upper), bool(unitriangular))
    if left:
        return _solved(op, a, b, shape)
    if b.ndim == 1:
        return _solved(op.transposed(), a.mT, b, shape)
    return _solved(op.transposed(), a.mT, b.mT, (*shape[:-2], shape[-1], shape[-2])).mT


def _inverse(call: Call, a: Variable) -> Variable:
    x: Variable = Inverse(call)(a, eye_like(a))
    return x


def inv(a: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
    """The inverse of each matrix. To multiply by it, `solve` is faster and more accurate."""
    check(rules.of_square, a, name="inv")
    return unstacked(_inverse(Call("inv", a.shape[:-2]), stacked(a)), a)


class _OfSquares(OfMatrices):
    """Saves its input."""

    def __init__(self, batch: tuple[int, ...]) -> None:
        self.batch = batch

    def saves(self, arrays: list[Any], output: Any, needs: Edges) -> Sequence[Any]:
        return arrays


class Det(_OfSquares):
    name = "det"
    rule = staticmethod(rules.det)

    def factor(self, a: Array) -> Array:
        return a.backend.det(a)

    def of_nothing(self, a: Array, shape: Any, position: int) -> Array:
        return a.backend.full(shape, 1, a.dtype)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (gy[:, None, None] * Cofactors(self.batch)(*node.inputs()),)


class Cofactors(_OfSquares):
    """The gradient of the determinant, which a singular matrix has too."""

    rule = staticmethod(rules.of_square)

    def factor(self, a: Array) -> Array:
        return a.backend.adjugate(a).swapaxes(1, 2)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        (a,) = node.inputs()
        batch, size, _ = a.shape
        if size > _MOST_ROWS_COPIED:
            inverse = _inverse(Call("the second derivative of det", self.batch), a).mT
            along = (inverse * gy).sum((1, 2), keepdims=True) * inverse - inverse @ gy.mT @ inverse
            return (Det(self.batch)(a)[:, None, None] * along,)
        # A determinant is linear in each row. So copy i has its row i from gy.
        is_replaced = (eye_like(a) > 0)[..., None]
        copies = where(is_replaced.broadcast_to((batch, size, size, size)), gy[:, None], a[:, None])
        cofactors = self(stacked(copies)).reshape(copies.shape)
        return (where(is_replaced, 0.0, cofactors).sum(1),)


class Slogdet(_OfSquares):
    name = "slogdet"
    rule = staticmethod(rules.slogdet)

    def factor(self, a: Array) -> tuple[Array, Array]:
        return a.backend.slogdet(a)

    def of_nothing(self, a: Array, shape: Any, position: int) -> Array:
        return a.backend.full(shape, 1 - position, a.dtype)

    def saves(self, arrays: list[Any], output: Any, needs: Edges) -> Sequence[Any]:
        return arrays[0], output[0]

    def backward(self, node: Node, needs: Edges, gsign: object, gy: Variable | None) -> Gradients:
        if gy is None:
            return (None,)
        a, gy = revived(node.saved[0], node.edges[0]), gy[:, None, None]
        # A singular matrix is no fault where the loss leaves it out.
        is_left_out = (Variable(node.saved[1])[:, None, None] == 0) & (gy == 0)
        call = Call("the gradient of slogdet", self.batch)
        return (gy * _inverse(call, where(is_left_out, eye_like(a), a)).mT,)


@overload
def det(a: Variable[F, tuple[*Axes, int, int], Dev]) -> Variable[F, tuple[*Axes], Dev]: ...
@overload
def det(a: Variable[F, S, Dev]) -> Variable[F, Any, Dev]: ...
def det(a: Variable) -> Variable:
    """The determinant of each matrix. Its gradient is right at a singular one too."""
    check(rules.det, a)
    return unstacked(Det(a.shape[:-2])(stacked(a)), a)


@overload
def slogdet(
    a: Variable[F, tuple[*Axes, int, int], Dev],
) -> SlogdetResult[Variable[F, tuple[*Axes], Dev]]: ...
@overload
def slogdet(a: Variable[F, S, Dev]) -> SlogdetResult[Variable[F, Any, Dev]]: ...
def slogdet(a: Variable) -> SlogdetResult[Variable]:
    """The sign of each determinant and the log of its size. A singular matrix gives 0 and -inf."""
    check(rules.slogdet, a)
    sign, logs = Slogdet(a.shape[:-2])(stacked(a))
    return SlogdetResult(unstacked(sign, a), unstacked(logs, a))
