"""Runs an op's rule on its real arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import numpy as np

from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import dtype_name
from typedgrad.core.variable import Variable
from typedgrad.rules.errors import DeviceError, DTypeError, MismatchError, OptionError
from typedgrad.rules.spec import Kind, Spec

_Result = TypeVar("_Result")
_PLAIN = {int, float, bool, str, type(None)}


def check(rule: Callable[..., _Result], *arguments: object, name: str = "") -> _Result:
    """The rule's answer, or its error with the op's name, which is by default the rule's."""
    try:
        translated: list[Any] = []
        for x in arguments:  # Every op comes here, so the usual arguments cost no call.
            if type(x) in _PLAIN:
                translated.append(x)
            elif isinstance(x, Variable):
                translated.append(x.raw.layout.spec)
            elif type(x) is tuple and _PLAIN.issuperset(map(type, x)):
                translated.append(x)
            else:
                translated.append(translate(x))
        try:
            return _remembered(rule, *translated)  # type: ignore[return-value]
        except MismatchError:
            raise
        except (AttributeError, TypeError) as error:
            if _is_hashable(translated):
                got = ", ".join(type(x).__name__ for x in arguments)
                raise DTypeError(
                    f"cannot take arguments of the types ({got}); "
                    "make Variables with tg.variable(data)"
                ) from error
        return rule(*translated)
    except MismatchError as error:
        error.subject = error.subject or name or rule.__name__
        raise


def translate(value: object) -> Any:
    """An argument as rules see it."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Variable):
        return value.raw.layout.spec
    if isinstance(value, Spec | Kind):
        return value
    if isinstance(value, tuple | list | range):
        return tuple(map(translate, value))
    if isinstance(value, Device):
        return value.label
    if isinstance(value, type) and issubclass(value, Device):
        raise DeviceError(f"takes a device, but got its class; write {value.__name__}()")
    if isinstance(value, type | np.dtype):
        return dtype_name(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        raise DTypeError("takes Variables, but got a NumPy array; use tg.variable(array)")
    return value


def sizes_of(spec: Spec) -> tuple[int, ...]:
    """The shape in a rule's answer, which at run time is all numbers."""
    return spec.shape  # type: ignore[return-value]


@functools.lru_cache(maxsize=8192, typed=True)
def _remembered(rule: Callable[..., object], *arguments: object) -> object:
    for position, name in _flags_of(rule):
        if position < len(arguments) and isinstance(arguments[position], Spec | str):
            raise OptionError(f"takes True or False as {name}; name the arguments, as in device=")
    return rule(*arguments)


@functools.cache
def _flags_of(rule: Callable[..., object]) -> list[tuple[int, str]]:
    """The position and name of each bool option, where a misplaced device would count as True."""
    parameters = enumerate(inspect.signature(rule).parameters.values())
    return [
        (position, one.name)
        for position, one in parameters
        if isinstance(one.default, bool)
        and one.kind is one.POSITIONAL_OR_KEYWORD
        and str not in get_args(one.annotation)  # Its rule checks the names that it takes.
    ]


def _is_hashable(values: list[Any]) -> bool:
    try:
        hash(tuple(values))
    except TypeError:
        return False
    return True
