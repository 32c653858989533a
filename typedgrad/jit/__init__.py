"""`tg.jit`: record a function's kernels once, fuse them, plan their memory, and replay them."""

import functools
import inspect
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, overload

from typedgrad.jit.records import Records

_Function = TypeVar("_Function", bound=Callable[..., Any])
_jitted_functions = weakref.WeakKeyDictionary[object, bool]()  # With the `exact` of each.


@overload
def jit(step: _Function, *, exact: bool = False) -> _Function: ...
@overload
def jit(*, exact: bool = False) -> Callable[[_Function], _Function]: ...
def jit(step: _Function | None = None, *, exact: bool = False) -> object:
    """`step`, with its backward pass and optimizer update, replayed without its Python code.

    A call runs as usual and is recorded, unless an earlier one had the same shapes, dtypes, devices
    and plain arguments, and all the Python state that it read is as it was. Learning rates,
    schedules and random draws stay live in a replay. `step` must not read values, and must keep
    state with `assign`. One that would be recorded again and again runs as it is, with a warning.

    A function that only computes its results is also rewritten, which can change their rounding.
    `exact=True` leaves such rewrites out.
    """
    if step is None:
        return functools.partial(jit, exact=exact)
    if not inspect.isfunction(step):
        return _JittedObject(step, exact)
    records = Records(step, exact)

    @functools.wraps(step, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        return records.call(args, kwargs)

    _jitted_functions[jitted] = exact
    return jitted


def unjitted(step: Any) -> Any:
    """What `jit` has wrapped, also as a bound method. Anything else stays as it is."""
    if isinstance(step, MethodType) and (inner := unjitted(step.__func__)) is not step.__func__:
        return MethodType(inner, step.__self__)
    is_jitted = inspect.isfunction(step) and step in _jitted_functions
    return step.__wrapped__ if is_jitted or isinstance(step, _JittedObject) else step


def jitted_like(other: object, step: _Function) -> _Function:
    """`step`, jitted with the options of the jitted function `other`, and with no records yet."""
    return jit(step, exact=_jitted_functions[other])


class _JittedObject:
    """A module, a bound method or the like. Unlike a function, it is copied with what it wraps."""

    __slots__ = ("__dict__", "__weakref__", "_records")

    def __init__(self, step: Callable[..., Any], exact: bool = False) -> None:
        functools.update_wrapper(self, step, updated=())
        self._records = Records(step, exact)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._records.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[object, ...]:
        return _JittedObject, (self._records.step, self._records.exact)
