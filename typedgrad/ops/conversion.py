"""Changing a Variable's dtype or its device."""

from typing import Any

from typedgrad.annotations.typevars import DT, NewDev, NewDT
from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device, backend_of
from typedgrad.backends.dtypes import dtype_name
from typedgrad.context import live_step
from typedgrad.core.check import check
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, S
from typedgrad.ops.support.pointwise import CONVERT
from typedgrad.rules import elementwise
from typedgrad.rules.dtypes import HALVES
from typedgrad.rules.errors import DeviceError
from typedgrad.rules.spec import BITS


def astype(x: Variable[Any, S, Dev], dtype: type[NewDT]) -> Variable[NewDT, S, Dev]:
    """`x` in another dtype, or itself if it has that one. Floats become integers toward zero."""
    name = dtype_name(dtype)
    check(elementwise.astype, x, name)
    return converted(x, name)


def converted(x: Variable, dtype: str) -> Variable:
    if x.raw.layout.dtype == dtype:
        return x
    y = CONVERT.run(x.raw.layout.device, dtype, (x,))
    if dtype == "i64" and x.raw.dtype in BITS.dtypes:
        y.raw.storage.bounds = x.raw.storage.bounds
    return y


def widened(x: Variable) -> Variable:
    """In f32 if it is a half, whose sums and squares overflow early."""
    return converted(x, "f32") if x.raw.layout.dtype in HALVES else x


def narrowed(y: Variable, like: Variable) -> Variable:
    return converted(y, like.raw.layout.dtype)


@live_step
def _moved(x: Array, device: Device) -> Array:
    return uploaded(x.backend.download(x), device)


class Transfer(Op):
    def __init__(self, device: Device) -> None:
        self.device = device

    def kernel(self, x: Array) -> Array:
        return _moved(x, self.device)

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (to(gy, node.input_layout().device),)


def to(x: Variable[DT, S, Any], device: NewDev) -> Variable[DT, S, NewDev]:
    """A copy of `x` on a device, or `x` itself if it is there. Gradients flow back across."""
    check(elementwise.to, x, need_device(device))
    return x if x.device is device else Transfer(device)(x)


def need_device(device: object) -> Device:
    if isinstance(device, type) and not issubclass(device, Device):
        raise DeviceError(f"{device.__name__} is not a device; for a dtype, use .astype(dtype)")
    if not isinstance(device, Device):
        raise DeviceError(
            f'{device!r} is not a device; write CPU(), OpenCL(0), CUDA(0) or tg.device("cuda:0")'
        )
    return device


def uploaded(host_values: Any, device: Device) -> Array:
    """A copy of a NumPy array on a device, which knows the range of its integers."""
    array = backend_of(device).upload(host_values)
    if host_values.dtype.kind in "iu" and host_values.size:
        array.storage.bounds = (int(host_values.min()), int(host_values.max()))
    return array
