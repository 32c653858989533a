"""Broadcasting and summing, each the gradient of the other, and reshaping. All are unchecked."""

from typedgrad.core.function import Op
from typedgrad.core.modes import mode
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
        self.x_shape = x._array.layout.shape
        return _reshaped(x, self.shape)

    def backward(self, gy: Variable) -> Variable:
        return with_shape(gy, self.x_shape)


def with_shape(x: Variable, shape: tuple[int, ...]) -> Variable:
    if x._array.layout.shape == shape:
        return x
    return Reshape(shape)(x) if x._requires_grad and mode.recording else _reshaped(x, shape)


def _reshaped(x: Variable, shape: tuple[int, ...]) -> Variable:
    result = x._array.reshaped(shape)
    if result is None:
        result = backend_for(x).reshape(x._array, shape)
        result.storage.bounds = x._array.storage.bounds
    return Variable(result)


def stretch(x: Variable, shape: tuple[int, ...]) -> Variable:
    return x if x._array.layout.shape == shape else Broadcast(shape)(x)


def sum_to(x: Variable, shape: tuple[int, ...]) -> Variable:
    """The sum over the axes along which `shape` broadcasts to the shape of `x`."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple([axis for axis, size in enumerate(x.shape) if size != padded[axis]])
    return with_shape(Sum(axes)(x) if axes else x, shape)
