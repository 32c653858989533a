"""Broadcasting and summing, each the gradient of the other, and reshaping. All are unchecked."""

from typedgrad.core.function import Op
from typedgrad.core.variable import Variable, backend_for


class Broadcast(Op):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def forward(self, x: Variable) -> Variable:
        self.x_shape = x.shape
        return Variable(x._array.broadcast_to(self.shape))

    def backward(self, gy: Variable) -> Variable:
        return sum_to(gy, self.x_shape)


class Sum(Op):
    """Over ascending axes, which stay with size 1."""

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def forward(self, x: Variable) -> Variable:
        self.x_shape = x.shape
        return Variable(backend_for(x).reduce("sum", x._array, self.axes))

    def backward(self, gy: Variable) -> Variable:
        return stretch(gy, self.x_shape)


class Reshape(Op):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def forward(self, x: Variable) -> Variable:
        array = x._array
        self.x_shape = array.layout.shape
        result = backend_for(x).reshape(array, self.shape)
        result.storage.bounds = array.storage.bounds
        return Variable(result)

    def backward(self, gy: Variable) -> Variable:
        return with_shape(gy, self.x_shape)


def with_shape(x: Variable, shape: tuple[int, ...]) -> Variable:
    return x if x._array.layout.shape == shape else Reshape(shape)(x)


def stretch(x: Variable, shape: tuple[int, ...]) -> Variable:
    return x if x._array.layout.shape == shape else Broadcast(shape)(x)


def sum_to(x: Variable, shape: tuple[int, ...]) -> Variable:
    """The sum over the axes along which `shape` broadcasts to the shape of `x`."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple([axis for axis, size in enumerate(x.shape) if size != padded[axis]])
    return with_shape(Sum(axes)(x) if axes else x, shape)
