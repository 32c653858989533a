"""Matrix products."""

import math
from typing import Any, overload

from typedgrad.annotations.ranks import D1, D2
from typedgrad.annotations.typevars import Num
from typedgrad.backends.array import Array
from typedgrad.core.check import check, sizes_of
from typedgrad.core.function import Op
from typedgrad.core.modes import mode
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import Dev, F, S
from typedgrad.ops.broadcasting import stretch, sum_to, with_shape
from typedgrad.rules import products as rules


class MatMul(Op):
    """Of equal batch axes. Either operand may be transposed first, which costs no op."""

    def __init__(self, flip_a: bool = False, flip_b: bool = False) -> None:
        self.flips = (flip_a, flip_b)

    def forward(self, a: Variable, b: Variable) -> Variable:
        # Each gradient reads only the other operand.
        self.a, self.b = (a if b._requires_grad else None), (b if a._requires_grad else None)
        left = a._array.swapaxes(-1, -2) if self.flips[0] else a._array
        right = b._array.swapaxes(-1, -2) if self.flips[1] else b._array
        return Variable(backend_for(a).matmul(left, right))

    def backward(self, gy: Variable) -> tuple[Variable | None, Variable | None]:
        (flip_a, flip_b), a, b = self.flips, self.a, self.b
        ga = gb = None
        if self.needs_grad[0] and b is not None:
            ga = MatMul(flip_b, True)(b, gy) if flip_a else MatMul(False, not flip_b)(gy, b)
        if self.needs_grad[1] and a is not None:
            gb = MatMul(True, flip_a)(gy, a) if flip_b else MatMul(not flip_a, False)(a, gy)
        return ga, gb


class Linear(Op):
    def forward(self, x: Variable, weight: Variable, bias: Variable | None) -> Variable:
        self.x = x if weight._requires_grad else None
        self.weight = weight if x._requires_grad else None
        added = None if bias is None else bias._array
        return Variable(backend_for(x).linear(x._array, weight._array, added))

    def backward(self, gy: Variable) -> tuple[Variable | None, Variable | None, Variable | None]:
        x, weight, needs = self.x, self.weight, self.needs_grad
        if not mode.recording:  # Every training step comes here, so it calls the kernels itself.
            backend, g = backend_for(gy), gy._array
            gb = (
                backend.reshape(backend.reduce("sum", g, (0,)), g.layout.shape[1:])
                if needs[2]
                else None
            )
            gw = backend.matmul(g.swapaxes(0, 1), x._array) if needs[1] and x is not None else None
            gx = backend.matmul(g, weight._array) if needs[0] and weight is not None else None
            return _wrapped(gx), _wrapped(gw), _wrapped(gb)
        return (
            MatMul()(gy, weight) if needs[0] and weight is not None else None,
            MatMul(flip_a=True)(gy, x) if needs[1] and x is not None else None,
            sum_to(gy, gy.shape[1:]) if needs[2] else None,
        )


def _wrapped(array: Array | None) -> Variable | None:
    return None if array is None else Variable(array)


def _rows(x: Variable) -> Variable:
    return with_shape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


@overload
def matmul(a: Variable[Num, S, Dev], b: Variable[Num, D2, Dev]) -> Variable[Num, S, Dev]: ...
@overload
def matmul(a: Variable[Num, Any, Dev], b: Variable[Num, Any, Dev]) -> Variable[Num, Any, Dev]: ...
def matmul(a: Variable, b: Variable) -> Variable:
    """`a @ b`, with NumPy's rules for vectors and for batch axes."""
    shape = sizes_of(check(rules.matmul, a, b))
    right = with_shape(b, (b.size, 1)) if b.ndim == 1 else b
    if right.ndim == 2:
        return with_shape(MatMul()(_rows(a), right), shape)
    left = with_shape(a, (1, a.size)) if a.ndim == 1 else a
    batch = shape[: max(left.ndim, right.ndim) - 2]
    left, right = (stretch(x, (*batch, *x.shape[-2:])) for x in (left, right))
    return with_shape(MatMul()(left, right), shape)


def linear(
    x: Variable[F, S, Dev], weight: Variable[F, D2, Dev], bias: Variable[F, D1, Dev] | None = None
) -> Variable[F, S, Dev]:
    """`x @ weight.T + bias`, from (..., In) to (..., Out), with a weight of (Out, In)."""
    shape = sizes_of(check(rules.linear, x, weight, bias))
    if len(shape) == 2:
        return Linear()(x, weight, bias)
    return with_shape(Linear()(_rows(x), weight, bias), shape)
