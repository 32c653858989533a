"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any, overload

from typedgrad.annotations.ranks import D1, D2
from typedgrad.annotations.typevars import Num
from typedgrad.backends.array import Array
from typedgrad.context import context
from typedgrad.core.check import check, sizes_of
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, F, S
from typedgrad.ops.support.broadcasting import stretch, sum_to, with_shape
from typedgrad.rules import products as rules
from typedgrad.rules.spec import Spec


class Bilinear(Op):
    """An op that is linear in its first two inputs, so each one's gradient reads only the other."""

    def saves(self, arrays: list[Any], output: Array, needs: Edges) -> Sequence[Any]:
        return needs[1] and arrays[0], needs[0] and arrays[1]

    def flops(self, arrays: Sequence[Array], output: Array) -> int:
        return 2 * arrays[0].size * output.shape[-1]


class MatMul(Bilinear):
    """Of equal batch axes. Either operand may be transposed first, which costs no op."""

    def __init__(self, flip_a: bool = False, flip_b: bool = False) -> None:
        self.flip_a, self.flip_b = flip_a, flip_b

    def rule(self, a: Spec, b: Spec) -> Spec:
        return a.with_shape((*a.shape[:-2], a.shape[self.flip_a - 2], b.shape[-1 - self.flip_b]))

    def kernel(self, a: Array, b: Array) -> Array:
        left = a.swapaxes(-1, -2) if self.flip_a else a
        return a.backend.matmul(left, b.swapaxes(-1, -2) if self.flip_b else b)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        flip_a, flip_b, (a, b) = self.flip_a, self.flip_b, node.inputs()
        ga = gb = None
        if needs[0]:
            ga = MatMul(flip_b, True)(b, gy) if flip_a else MatMul(False, not flip_b)(gy, b)
        if needs[1]:
            gb = MatMul(True, flip_a)(gy, a) if flip_b else MatMul(not flip_a, False)(a, gy)
        return ga, gb


class Linear(Bilinear):
    rule = staticmethod(rules.linear)

    def kernel(self, x: Array, weight: Array, bias: Array | None) -> Array:
        return x.backend.linear(x, weight, bias)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        if context.recording or context.observers:
            x, weight = node.inputs()
            for_bias = needs[2] and sum_to(gy, gy.shape[1:])
            for_weight = needs[1] and MatMul(flip_a=True)(gy, x)
            # Last, so that under `tg.jit` the gradient of an activation can end its kernel.
            return needs[0] and MatMul()(gy, weight), for_weight, for_bias
        # Every training step comes here, so it calls the kernels itself.
        (x, weight), g, backend = node.saved, gy.raw, gy.raw.backend
        gb = needs[2] and Variable(backend.reshape(backend.reduce("sum", g, (0,)), g.shape[1:]))
        gw = needs[1] and Variable(backend.matmul(g.swapaxes(0, 1), x))
        return needs[0] and Variable(backend.matmul(g, weight)), gw, gb


_linear = Linear()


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
        return _linear(x, weight, bias)
    return with_shape(_linear(_rows(x), weight, bias), shape)
