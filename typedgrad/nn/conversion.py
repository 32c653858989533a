"""`Module.to`: a deep copy in which each Variable is converted on the way."""

import copy
import dis
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from typedgrad.annotations import type_arguments
from typedgrad.backends.array import Array, layout_of
from typedgrad.backends.devices import Device, backend_of
from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name, kind_of
from typedgrad.core.overflow import warn
from typedgrad.core.unloaded import copy_of, is_unloaded, unloaded
from typedgrad.core.variable import Variable
from typedgrad.nn.loading import warn_of_overflow
from typedgrad.nn.rebinding import rebind_functions
from typedgrad.ops.conversion import Transfer, need_device
from typedgrad.ops.exchange import Converting
from typedgrad.rules import conversion as rules
from typedgrad.rules.errors import DeviceError
from typedgrad.rules.spec import FLOAT

if TYPE_CHECKING:
    from typedgrad.nn.module import Module


def to(module: "Module", device: object, dtype: object, caller: FrameType) -> Any:
    if _is_float_dtype(device):
        raise DeviceError(f"takes a device first; write .to(dtype={dtype_name(device)})", "to")
    place = None if device is None else need_device(device)
    name = None if dtype is None else dtype_name(dtype)
    rules.need_float(name)
    after = (one for one in dis.get_instructions(caller.f_code) if one.offset > caller.f_lasti)
    if next(after).opname == "POP_TOP":
        warn(str(rules.thrown_away(moves=place is not None)))
    return _converted_copy(module, place, name)


def _converted_copy(module: "Module", device: Device | None, dtype: str | None) -> Any:
    from typedgrad.nn.layer import LayerRule  # Late, to avoid a circular import.

    for name, x in module._state().items():
        if dtype is not None and x.raw.dtype in FLOAT.dtypes and not is_unloaded(x.raw):
            warn_of_overflow(x, dtype, f"{name} of {type(module).__name__}")
    memo = Converting(lambda array: _converted(array, device, dtype))
    # What a hook writes its findings to belongs to the caller, so it is not copied.
    for hook in (hook for one in module.modules() for hook in one._registered_hooks):
        memo[id(hook)] = copy.copy(hook)
    made = copy.deepcopy(module, memo)
    copies = [x for x in memo.values() if not isinstance(x, Variable)]
    rebind_functions(memo)
    for one in copies:
        _convert_attributes(getattr(one, "__dict__", {}), device, dtype)
    for rule in copies:
        if isinstance(rule, LayerRule):
            _convert_attributes(vars(rule.given), device, dtype)
            rule.__setstate__(rule.__getstate__())
    for original in module.modules():
        if id(original) in memo:
            type_arguments.convert_names(memo[id(original)], original, dtype, device)
    return made


def _converted(array: Array, device: Device | None, dtype: str | None) -> Array:
    device = device or array.layout.device
    dtype = dtype if dtype is not None and array.dtype in FLOAT.dtypes else array.dtype
    if is_unloaded(array):
        return unloaded(layout_of(device, dtype, array.shape))
    if device is array.layout.device:
        return copy_of(array) if dtype == array.dtype else backend_of(device).copy(array, dtype)
    if dtype != array.dtype:  # This comes first, since the other device may lack the old dtype.
        array = array.backend.copy(array, dtype)
    return Transfer(device).kernel(array)


def _convert_attributes(own: dict[str, Any], device: Device | None, dtype: str | None) -> None:
    """Constructors keep their device and dtype, to make masks and states with them later."""
    for name, value in own.items():
        if device is not None and isinstance(value, Device):
            own[name] = device
        elif dtype is not None and name in rules.DTYPE_ATTRIBUTES and _is_float_dtype(value):
            scalar = NUMPY_TYPES[dtype]
            own[name] = np.dtype(scalar) if isinstance(value, np.dtype) else scalar


def _is_float_dtype(value: Any) -> bool:
    is_type = isinstance(value, type) and issubclass(value, np.generic)
    return (is_type or isinstance(value, np.dtype)) and kind_of(np.dtype(value)) == "f"
