"""PyTorch's names that typedgrad lacks. Asking for one raises an error that says what to write.

To checkers the names do not exist. The advice is in `rules/pytorch_hints.py`.
"""

import dis
import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, NoReturn, Self

from typedgrad.rules.pytorch_hints import OF_KEYWORDS, find_advice


class _Absent:
    """A descriptor that raises the advice. A `__getattr__` would slow every attribute down."""

    def __init__(self, name: str, advice: str) -> None:
        self.name, self.advice = name, advice

    def __get__(self, instance: object, owner: type) -> Self:
        if instance is None:
            return self
        raise _error(owner.__name__, self.name, self.advice)


class _Unwritable(_Absent):
    def __set__(self, instance: object, value: object) -> NoReturn:
        raise _error(type(instance).__name__, self.name, self.advice)


def _error(owner: str, name: str, advice: str) -> AttributeError:
    # Setting `name` without `obj` stops Python from appending its own "Did you mean".
    return AttributeError(f"{owner} has no {name}: {advice}", name="")


def advise_on_class(cls: type, table: dict[str, str]) -> None:
    """Make each name in `table` raise its advice. An instance with a dict may still set it."""
    kind = _Unwritable if "__slots__" in vars(cls) else _Absent
    for names, advice in table.items():
        for name in names.split():
            setattr(cls, name, kind(name, advice))

    def present(instance: object) -> list[str]:
        owner, names = type(instance), object.__dir__(instance)
        return [name for name in names if not isinstance(getattr(owner, name, None), _Absent)]

    setattr(cls, "__dir__", present)  # noqa: B010


def advising(module: str, table: dict[str, str]) -> Callable[[str], NoReturn]:
    """A `__getattr__` for a Python module."""

    def missing(name: str) -> NoReturn:
        if advice := find_advice(table, name):
            raise _error(module, name, advice)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return missing


def advise_on_keywords(package: dict[str, Any], cls: type) -> None:
    """Make the package's functions that take an axis, and such methods of `cls`, answer `dim=`.

    The ops have already imported one another, so calls between them skip these wrappers.
    """
    for name, function in list(package.items()):
        if isinstance(function, FunctionType) and (table := _keyword_advice(function)):
            package[name] = advised = _with_advice(function, name, table)
            for owner in (cls, sys.modules[function.__module__]):
                if vars(owner).get(name) is function:
                    setattr(owner, name, advised)


def advise_on_constructors(package: dict[str, Any]) -> None:
    """The same for the package's classes, as in `nn.Softmax(dim=1)`."""
    for name, cls in package.items():
        constructor = vars(cls).get("__init__") if isinstance(cls, type) else None
        if isinstance(constructor, FunctionType) and (table := _keyword_advice(constructor)):
            cls.__init__ = _with_advice(constructor, name, table)


def _keyword_advice(function: FunctionType) -> dict[str, str]:
    """The advice that names a keyword of this function."""
    code = inspect.unwrap(function).__code__
    keywords = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    fixes = {f"use {keyword}=" for keyword in keywords}
    return {names: advice for names, advice in OF_KEYWORDS.items() if advice in fixes}


def _with_advice(function: FunctionType, name: str, table: dict[str, str]) -> Callable[..., object]:
    def advised(*args: object, **keywords: object) -> object:
        try:
            return function(*args, **keywords)
        except TypeError:
            found = [f"no {k}=: {advice}" for k in keywords if (advice := find_advice(table, k))]
            if not found:
                raise
        raise TypeError(f"{name} has {'; and '.join(found)}")

    # Tracebacks, profilers and detect_anomaly take an op's name from its code.
    advised.__code__ = advised.__code__.replace(
        co_name=function.__name__, co_qualname=function.__qualname__
    )
    return functools.wraps(function)(advised)


# Python 3.11 has an instruction for loading what it will call. Later ones set a bit of LOAD_ATTR.
_LOAD, _CALL_BIT = (
    (dis.opmap["LOAD_METHOD"], 0) if sys.version_info < (3, 12) else (dis.opmap["LOAD_ATTR"], 1)
)


def is_calling(frame: FrameType) -> bool:
    """Whether the attribute that a frame is loading is followed by a call, as in `x.size(0)`."""
    code, at = frame.f_code.co_code, frame.f_lasti
    return code[at] == _LOAD and code[at + 1] & _CALL_BIT == _CALL_BIT
