"""Rules for reading, writing and differentiating a whole Variable."""

from collections.abc import Sequence

from typedgrad.rules.elementwise import Operand, need_scalar_fits
from typedgrad.rules.errors import DeviceError, DTypeError, ShapeError
from typedgrad.rules.registry import rule
from typedgrad.rules.sizes import differ, product
from typedgrad.rules.spec import FLOAT, Spec, need_dtype, possible_dtypes


def need_alike(x: Spec, other: Spec, role: str) -> None:
    """`other` has the device, the dtype and the shape of `x`."""
    if None not in (x.device, other.device) and x.device != other.device:
        raise DeviceError(
            f"needs {role} on {x.device}, but it is on {other.device}; use .to(device)"
        )
    if None not in (x.dtype, other.dtype) and x.dtype != other.dtype:
        raise DTypeError(
            f"needs {role} as {x.dtype}, but it is {other.dtype}; use .astype({x.dtype})"
        )
    if x.rank != other.rank or any(map(differ, x.shape, other.shape)):
        raise ShapeError(f"needs {role} of shape {x}, but it has the shape {other}")


def need_differentiable(x: Spec) -> None:
    need_dtype(x, FLOAT, "a Variable with a gradient")


def need_mirror(inputs: Sequence[Spec], gradients: Sequence[Spec | None]) -> None:
    """What a Function's `backward` returns mirrors what its `forward` takes."""
    if len(inputs) != len(gradients):
        raise ShapeError(
            f"must return one gradient for each of the {len(inputs)} Variable inputs of forward, "
            f"but returns {len(gradients)}"
        )
    for position, (x, gradient) in enumerate(zip(inputs, gradients, strict=True)):
        if gradient is not None and possible_dtypes(x.dtype) & FLOAT.dtypes:
            need_alike(x, gradient, f"the gradient of input {position}")


def replaced_gradient(gradient: Spec, result: Spec) -> None:
    need_alike(gradient, result, "to return a gradient")


@rule
def backward(x: Spec, gradient: Spec | None = None) -> None:
    need_differentiable(x)
    if gradient is not None:
        need_alike(x, gradient, "its gradient")
    elif x.rank:
        raise ShapeError(
            f"needs a value of rank 0, but it has the shape {x}; "
            "reduce it with .mean() or .sum(), or pass a gradient"
        )


@rule
def grad(y: Spec, inputs: Spec | Sequence[Spec], gradient: Spec | None = None) -> tuple[Spec, ...]:
    backward(y, gradient)
    listed = (inputs,) if isinstance(inputs, Spec) else tuple(inputs)
    for x in listed:
        need_differentiable(x)
    return listed


@rule
def numpy(x: Spec) -> None:
    if x.device not in (None, "CPU"):
        raise DeviceError(f"needs a Variable on CPU, but it is on {x.device}; use .to(CPU())")


@rule
def item(x: Spec) -> None:
    if differ(product(x.shape), 1):
        raise ShapeError(f"needs exactly one element, but the shape is {x}; reduce it first")


@rule
def detach(x: Spec) -> Spec:
    return x


@rule
def assign(x: Spec, value: Operand) -> None:
    if isinstance(value, Spec):
        need_alike(x, value, "its value")
    else:
        need_scalar_fits(value, x.dtype)
