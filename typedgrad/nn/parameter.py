"""The Variables that a module owns."""

from typing import TYPE_CHECKING, Any, Generic

import numpy as np
from typing_extensions import TypeVar

from typedgrad.backends.array import Array
from typedgrad.backends.devices import Device
from typedgrad.context import context
from typedgrad.core.unloaded import is_skipping, is_unloaded, unloaded
from typedgrad.core.variable import Variable, backend_for
from typedgrad.rules.values import need_differentiable

_DT = TypeVar("_DT", bound=np.generic, default=Any)
_Shape = TypeVar("_Shape", default=Any)
_Dev = TypeVar("_Dev", bound=Device, default=Any)


class Buffer(Variable[_DT, _Shape, _Dev], Generic[_DT, _Shape, _Dev]):
    """A copy of `value` that a module saves, but does not train."""

    __slots__ = ()

    def __init__(self, value: Variable[_DT, _Shape, _Dev]) -> None:
        super().__init__(_own_copy(value))


class Parameter(Variable[_DT, _Shape, _Dev], Generic[_DT, _Shape, _Dev]):
    """A copy of `value` that a module trains and saves."""

    __slots__ = ()

    def __init__(self, value: Variable[_DT, _Shape, _Dev], requires_grad: bool = True) -> None:
        super().__init__(_own_copy(value, has_values=not is_skipping()))
        if requires_grad:
            self._check("Parameter", need_differentiable)
            self._requires_grad = True

    if not TYPE_CHECKING:

        def __isub__(self, other):
            # `p -= lr * p.grad` would only rebind the name, and silently train nothing.
            if not context.recording:
                raise TypeError("-= and the like change no Parameter; write p.assign(p - ...)")
            return NotImplemented

        __iadd__ = __imul__ = __itruediv__ = __isub__


def _own_copy(value: Variable, has_values: bool = True) -> Array:
    if not isinstance(value, Variable):
        raise TypeError(f"expected a Variable, not {type(value).__name__}; use tg.variable(data)")
    if not has_values or is_unloaded(value.raw):
        return unloaded(value.raw.layout)
    backend = backend_for(value)
    return backend.write(backend.empty(value.shape, value.raw.dtype), value.raw)
