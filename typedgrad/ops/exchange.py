"""Variables to and from other libraries, and through pickle and deepcopy."""

import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array, Storage
from typedgrad.backends.devices import CPU, CUDA, Device, OpenCL, backend_of
from typedgrad.core.unloaded import copy_of
from typedgrad.core.variable import Variable, backend_for, to_host
from typedgrad.ops.conversion import uploaded
from typedgrad.rules.errors import DeviceError

# DLPack's numbers for the kinds of device.
_DLPACK_KINDS: dict[type[Device], int] = {CPU: 1, CUDA: 2, OpenCL: 4}
_PINNED, _MANAGED = 3, 13  # Host memory that CUDA has locked, and memory that CUDA migrates.
_TAKEN_BY = {number: cls for cls, number in _DLPACK_KINDS.items()} | {_PINNED: CPU, _MANAGED: CUDA}
# Storage whose memory came from another library; and all that another library may write to.
imported: weakref.WeakSet[Storage] = weakref.WeakSet()
shared: weakref.WeakSet[Storage] = weakref.WeakSet()


def as_array(x: Variable, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    return np.array(x.numpy(), dtype, copy=copy)


def dlpack_device(x: Variable) -> tuple[int, int]:
    return _DLPACK_KINDS[type(x.device)], x.device.index


def to_dlpack(x: Variable, **options: Any) -> object:
    array, backend = x.raw, backend_for(x)
    backwards = any(stride < 0 for stride in array.strides)  # PyTorch cannot take these.
    if backwards and options.get("copy") is False:
        raise BufferError("a reversed view cannot be exported without a copy")
    if backwards or options.get("copy"):
        array = backend.copy(array)
        options.pop("copy", None)  # CuPy refuses to make one.
    array.storage.bounds = None
    shared.add(array.storage)
    return backend.to_dlpack(array).__dlpack__(**options)


def from_dlpack(data: Any) -> Variable:
    """A Variable on the memory of another library's array, such as NumPy's or PyTorch's.

    An array that is read-only or has gaps is copied. A backward pass cannot see what the other
    library writes.
    """
    if not hasattr(data, "__dlpack_device__"):
        raise TypeError(f"from_dlpack takes an array with __dlpack__, not {type(data).__name__}")
    kind, index = data.__dlpack_device__()
    cls = _TAKEN_BY.get(int(kind))
    if cls is None:
        raise DeviceError(
            f"cannot take an array on DLPack's device type {int(kind)}", "from_dlpack"
        )
    array = backend_of(cls(0 if cls is CPU else int(index))).from_dlpack(data)
    imported.add(array.storage)
    shared.add(array.storage)
    return Variable(array)


def _rebuilt(cls: type[Variable], array: Array, requires_grad: bool) -> Variable:
    made = cls.__new__(cls)
    Variable.__init__(made, array)
    made._requires_grad = requires_grad
    return made


def unpickle(
    cls: type[Variable], values: NDArray[Any], device: Device, requires_grad: bool
) -> Variable:
    """Stored pickles name this function, so it keeps its place and its parameters."""
    return _rebuilt(cls, uploaded(values, device), requires_grad)


def reduce(x: Variable) -> tuple[Any, ...]:
    return unpickle, (type(x), np.array(to_host(x), order="C"), x.device, x.requires_grad)


class Converting(dict[int, Any]):
    """A memo for `copy.deepcopy`, with which the array of each Variable is copied by `convert`."""

    # Every Variable that has been copied in this way, by its `id`.
    originals: ClassVar[weakref.WeakValueDictionary[int, Variable]] = weakref.WeakValueDictionary()

    def __init__(self, convert: Callable[[Array], Array]) -> None:
        self.convert = convert


def deepcopy(x: Variable, memo: dict[int, object]) -> Variable:
    """A copy on the same device, with the gradient but without the graph."""
    convert: Callable[[Array], Array] = copy_of
    if isinstance(memo, Converting):
        convert, memo.originals[id(x)] = memo.convert, x
    made = _rebuilt(type(x), convert(x.raw), x.requires_grad)
    made._grad = None if x._grad is None else deepcopy(x._grad, memo)
    return made
