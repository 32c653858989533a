"""Broadcasting and summing, each the gradient of the other, and reshaping. All are unchecked."""

import functools

from typedgrad.backends.array import Array
from typedgrad.context import context, observed
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable


class Broadcast(Op):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def kernel(self, x: Array) -> Array:
        return x.broadcast_to(self.shape)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (sum_to(gy, node.input_layout().shape),)


class Sum(Op):
    """Over ascending axes, which stay with size 1."""

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def kernel(self, x: Array) -> Array:
        return x.backend.reduce("sum", x, self.axes)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (stretch(gy, node.input_layout().shape),)


class Reshape(Op):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def kernel(self, x: Array) -> Array:
        return _reshaped(x, self.shape)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (with_shape(gy, node.input_layout().shape),)


def with_shape(x: Variable, shape: tuple[int, ...]) -> Variable:
    if x.raw.layout.shape == shape:
        return x
    if (x._requires_grad and context.recording) or (observed and context.observers):
        return Reshape(shape)(x)
    return Variable(_reshaped(x.raw, shape))  # Nobody needs the op, and most functions reshape.


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    y = x.reshaped(shape)
    if y is None:
        y = x.backend.reshape(x, shape)
        y.storage.bounds = x.storage.bounds
    return y


def stretch(x: Variable, shape: tuple[int, ...]) -> Variable:
    if x.raw.layout.shape == shape:
        return x
    if observed or (x._requires_grad and context.recording):
        return Broadcast(shape)(x)
    return Variable(x.raw.broadcast_to(shape))


def sum_to(x: Variable, shape: tuple[int, ...]) -> Variable:
    """The sum over the axes along which `shape` broadcasts to the shape of `x`."""
    axes = _stretched_axes(shape, x.raw.layout.shape)
    if axes and not (observed or (x._requires_grad and context.recording)):
        return Variable(_reshaped(x.raw.backend.reduce("sum", x.raw, axes), shape))
    return with_shape(Sum(axes)(x) if axes else x, shape)


@functools.lru_cache(maxsize=4096)
def _stretched_axes(before: tuple[int, ...], after: tuple[int, ...]) -> tuple[int, ...]:
    padded = (1,) * (len(after) - len(before)) + before
    return tuple(axis for axis, size in enumerate(after) if size != padded[axis])
