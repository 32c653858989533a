"""The tensor type. Its operators and most of its methods are ops: see `typedgrad.ops.methods`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Generic, cast, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from typedgrad.annotations.hints import VariableBase, variable_hint
from typedgrad.backends.array import Array, Layout
from typedgrad.backends.contract import Backend
from typedgrad.backends.devices import CPU, Device, backend_of
from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.context import context
from typedgrad.core.modes import remember, toggled
from typedgrad.core.pytorch_hints import is_calling
from typedgrad.dims import I
from typedgrad.rules import values as rules
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.pytorch_hints import FOR_CALLING_SIZE

if TYPE_CHECKING:
    from typedgrad.core.graph import Node
    from typedgrad.core.hooks import Hook
    from typedgrad.ops.methods import Methods
else:

    class Methods:
        __slots__ = ()


_DT = TypeVar("_DT", bound=np.generic, default=Any)
_Shape = TypeVar("_Shape", default=Any)
_Dev = TypeVar("_Dev", bound=Device, default=Any)


class Variable(Methods, VariableBase, Generic[_DT, _Shape, _Dev]):
    """An array on a device, typed `Variable[dtype, ndim, Device]`, that can have a gradient.

    Make one with `tg.variable(data)`, `tg.zeros(shape)` and the like.
    """

    __slots__ = (
        "__weakref__", "_grad", "_index", "_indexed", "_node", "_registered_hooks",
        "_requires_grad", "raw",
    )  # fmt: skip
    _indexed: bool  # Set only on the views that `x[index]` gives, for a warning of `assign`.

    def __init__(self, array: Array) -> None:
        if type(array) is not Array:
            raise TypeError("Variable is only a type; make one with tg.variable(data)")
        self.raw = array  # The backend's array. For the package alone: no promise covers it.
        self._requires_grad = False
        self._node: Node | None = None  # The op that made it.
        self._index = 0  # Which output of that op it is.
        self._grad: Variable | None = None
        self._registered_hooks: tuple[Hook, ...] = ()  # Of a leaf. Others are on the node.

    if not TYPE_CHECKING:
        __class_getitem__ = classmethod(variable_hint)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.raw.layout.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        # To answer PyTorch's `x.size(0)` with advice, yet give a plain int, it checks the caller.
        if is_calling(sys._getframe(1)):
            raise TypeError(f"size cannot be called: {FOR_CALLING_SIZE}")
        return self.raw.layout.size

    @property
    def dtype(self) -> type[_DT]:
        return cast("type[_DT]", NUMPY_TYPES[self.raw.layout.dtype])

    @property
    def device(self) -> _Dev:
        return cast("_Dev", self.raw.layout.device)

    @property
    def requires_grad(self) -> bool:
        """Whether a backward pass reaches it. Set it to False to freeze a parameter."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if self._node is not None and not wanted:
            raise RuntimeError("only a Variable that no op made can be frozen; use detach()")
        if wanted:
            self._check("requires_grad", rules.need_differentiable)
        remember(self, "_requires_grad")
        if self._requires_grad != bool(wanted):
            toggled.toggle(self.raw.storage)
        self._requires_grad = bool(wanted)

    @property
    def grad(self) -> Variable[_DT, _Shape, _Dev] | None:
        """The sum of the gradients from backward passes. For results, see `retain_grad`."""
        gradient = gradient_of(self)
        if type(gradient) is Borrowed:
            self.grad = Variable(backend_for(gradient).copy(gradient.raw))
        return self._grad

    @grad.setter
    def grad(self, gradient: Variable[_DT, _Shape, _Dev] | None) -> None:
        if gradient is not None:
            self._check("grad", rules.need_alike, gradient.raw.layout.spec, "a gradient")
        remember(self, "_grad")
        self._grad = gradient

    def detach(self) -> Variable[_DT, _Shape, _Dev]:
        """The same storage, cut off from the graph."""
        return Variable(self.raw)

    @overload
    def numpy(self: Variable[_DT, Any, CPU]) -> NDArray[_DT]: ...
    @overload
    def numpy(self: Variable[_DT, Any, Device]) -> NDArray[_DT]: ...
    def numpy(self) -> NDArray[_DT]:
        """A read-only view of the values, which must be on the CPU."""
        if type(self.raw.layout.device) is not CPU:
            self._check("numpy", rules.numpy)
        values = to_host(self).view()
        values.setflags(write=False)
        return values

    @overload
    def item(self: Variable[np.bool_]) -> bool: ...
    @overload
    def item(self: Variable[I]) -> int: ...
    @overload
    def item(self) -> float: ...
    def item(self) -> float:
        """The one element, from any device: a float, an int or a bool, as the dtype is."""
        if self.raw.layout.size != 1:
            self._check("item", rules.item)
        return cast(float, to_host(self).item())

    def _check(self, subject: str, rule: Any, *others: object) -> None:
        try:
            rule(self.raw.layout.spec, *others)
        except MismatchError as error:
            error.subject = subject
            raise


class Borrowed(Variable):
    """A gradient whose memory a jitted function will overwrite, so `.grad` gives a copy."""

    __slots__ = ()


def gradient_of(x: Variable) -> Variable | None:
    """`x.grad`, for code that uses it at once and does not keep it."""
    for observer in context.observers:
        observer.reads(x, "_grad")
    return x._grad


def backend_for(x: Variable) -> Backend:
    return backend_of(x.raw.layout.device)


def zeros_for(layout: Layout) -> Variable:
    return Variable(backend_of(layout.device).full(layout.shape, 0, layout.dtype))


def to_host(x: Variable) -> NDArray[Any]:
    """The values of `x` from any device. The caller must not write to them."""
    context.host_reads += 1
    return x.raw.backend.download(x.raw)
