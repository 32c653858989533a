"""Runs a function and then puts back all that it could reach. It stands in where there is no fork.

Only what is known to be restorable is left within the function's reach. Anything else, such as a
generator or an open file, is hidden meanwhile, and a use of it ends the run as `Inconclusive`.
"""

import argparse
import collections
import contextlib
import copy
import enum
import functools
import gc
import inspect
import io
import logging
import operator
import pathlib
import random
import re
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.devices import Device
from typedgrad.core.dry.isolation import Inconclusive, outward_effect
from typedgrad.core.variable import Variable

_Result = TypeVar("_Result")

LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "typedgrad"})
_LARGE_BYTES = 64 << 20  # Larger arrays are made read-only, and not copied.
_TUPLE_FIELD = type(vars(collections.namedtuple("_Tuple", "field"))["field"])
# These hold nothing that a later result depends on, or the dry run itself restores them.
_INERT = (
    int, float, complex, str, bytes, range, slice, type(None), type(...), np.generic, np.dtype,
    np.ufunc, enum.Enum, re.Pattern, pathlib.PurePath, logging.Logger, type(threading.Lock()),
    type(threading.RLock()), types.GetSetDescriptorType, types.MemberDescriptorType,
    types.CodeType, types.GenericAlias, types.UnionType, inspect.Signature, inspect.Parameter,
    _TUPLE_FIELD, Variable, Array, Layout, Device,
)  # fmt: skip
_IMMUTABLE = (
    tuple, frozenset, types.MethodType, types.BuiltinMethodType, functools.partial, property,
)  # fmt: skip
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_PLAIN_CLASSES = frozenset({
    object, dict, list, set, collections.deque, collections.Counter, collections.OrderedDict,
    collections.defaultdict, types.SimpleNamespace, functools.cached_property,
    *argparse.Namespace.__mro__,
})  # fmt: skip
# What Python itself keeps in a class.
_FIXED = frozenset(
    {
        "_abc_impl",
        "__annotations__",
        "__dataclass_fields__",
        "__dataclass_params__",
        "__orig_bases__",
        "__parameters__",
    }
)
_IMMUTABLE_TYPE = 1 << 8  # CPython's flag on most classes that are written in C.
_CACHE = type(functools.cache(id))


class _Stopped(BaseException):
    """No `except Exception` of the user's catches it."""


class _Hidden:
    """Takes the place of an object that could not be restored."""

    def __init__(self, kind: type) -> None:
        object.__setattr__(self, "kind", kind)

    def _stop(self, *args: object, **options: object) -> NoReturn:
        kind = object.__getattribute__(self, "kind").__name__
        raise _Stopped(f"it uses a {kind}, whose state cannot be put back on this system")

    __getattribute__ = __setattr__ = __call__ = __iter__ = __next__ = __enter__ = _stop
    __getitem__ = __setitem__ = __len__ = _stop


class _Reach:
    """Saves what can be reached from an object, and hides what cannot be saved."""

    def __init__(self, undo: contextlib.ExitStack, hides: bool) -> None:
        self._undo, self._hides = undo, hides
        self._seen: dict[int, tuple[object, object]] = {}  # Each object, and what stands for it.
        self._waiting: list[Any] = []
        # Of a Python module, only the names that some reachable code mentions are followed.
        self._names: set[str] = set()
        self._modules: dict[int, dict[str, Any]] = {}

    def cover(self, root: object) -> None:
        self._stand_in(root)
        while self._waiting:
            while self._waiting:
                self._save(self._waiting.pop())
            for names in list(self._modules.values()):
                self._swap([(k, names[k]) for k in self._names & names.keys()], names.__setitem__)

    def _stand_in(self, x: Any) -> Any:
        if issubclass(type(x), (*_INERT, _Hidden)):
            return x
        if id(x) not in self._seen:
            self._seen[id(x)] = x, x
            made = self._choose(x)
            made = x if type(made) is _Hidden and not self._hides else made
            self._seen[id(x)], self._seen[id(made)] = (x, made), (made, made)
        return self._seen[id(x)][1]

    def _choose(self, x: Any) -> Any:
        kind = type(x)
        if kind in _GENERATORS:
            return copy.deepcopy(x)
        if kind is _CACHE:
            return functools.lru_cache(**x.cache_parameters())(self._stand_in(x.__wrapped__))
        if kind in (staticmethod, classmethod):
            inner = self._stand_in(x.__func__)
            return x if inner is x.__func__ else kind(inner)
        if isinstance(x, _IMMUTABLE):
            parts = gc.get_referents(x)
            return x if all(self._stand_in(part) is part for part in parts) else _Hidden(kind)
        if isinstance(
            x, type | types.ModuleType | types.FunctionType | types.CellType | np.ndarray
        ):
            self._waiting.append(x)
        elif all(map(_is_plain, kind.__mro__)):
            self._waiting.append(x)
            self._stand_in(kind)
        elif kind.__module__ != "typing" and not (callable(x) and kind.__module__ == "numpy"):
            return _Hidden(kind)
        return x

    def _swap(self, items: Iterable[tuple[Any, Any]], put: Callable[[Any, Any], object]) -> None:
        for key, x in list(items):
            if (other := self._stand_in(x)) is not x:
                put(key, other)

    def _save(self, x: Any) -> None:
        if isinstance(x, types.ModuleType):
            self._save_module(vars(x))
        elif isinstance(x, types.FunctionType):
            if _is_users(x):
                self._names.update(_names_in(x.__code__))
                self._save_module(x.__globals__)
            held = {"__defaults__": x.__defaults__, "__kwdefaults__": x.__kwdefaults__}
            self._save_attributes(x, lambda: {name: getattr(x, name) for name in held})
            self._stand_in((*(x.__closure__ or ()), vars(x)))
        elif isinstance(x, type):
            if _is_users(x):
                self._save_attributes(x, lambda: dict(vars(x)))
                self._stand_in(x.__bases__)
        elif isinstance(x, types.CellType):
            self._save_attributes(x, lambda: _filled(x, ["cell_contents"]))
        elif isinstance(x, np.ndarray):
            self._save_array(x)
        else:
            self._save_items(x)
            slots = [
                name for kind in type(x).__mro__ if _is_users(kind)
                for name, member in vars(kind).items()
                if isinstance(member, types.MemberDescriptorType)
            ]  # fmt: skip
            self._save_attributes(x, lambda: _filled(x, slots))
            if type(x).__dictoffset__:
                self._stand_in(vars(x))

    def _save_module(self, names: dict[str, Any]) -> None:
        if (
            id(names) not in self._modules
            and names.get("__name__", "").split(".")[0] not in LIBRARIES
        ):
            self._modules[id(names)] = names
            self._undo.callback(_refill_module, names, dict(names))

    def _save_items(self, x: Any) -> None:
        if isinstance(x, dict):
            self._undo.callback(_refill, x, dict(x))
            self._swap(x.items(), x.__setitem__)
            self._stand_in(tuple(x))
        elif isinstance(x, list | collections.deque):
            self._undo.callback(_refill, x, list(x))
            self._swap(enumerate(x), x.__setitem__)
        elif isinstance(x, set):
            self._undo.callback(_refill, x, set(x))
            self._stand_in(tuple(x))

    def _save_attributes(self, x: Any, read: Callable[[], dict[str, Any]]) -> None:
        base: Any = type if isinstance(x, type) else object
        before = {name: value for name, value in read().items() if name not in _FIXED}

        def restore() -> None:
            now = read()
            for name in now.keys() - before.keys() - _FIXED:
                base.__delattr__(x, name)
            for name, value in before.items():
                if name not in now or now[name] is not value:
                    base.__setattr__(x, name, value)

        self._undo.callback(restore)
        self._swap(before.items(), functools.partial(base.__setattr__, x))

    def _save_array(self, x: Any) -> None:
        if not x.flags.writeable:
            return
        if x.nbytes <= _LARGE_BYTES:
            self._undo.callback(np.copyto, x, x.copy())
        elif self._hides:
            x.setflags(write=False)
            self._undo.callback(x.setflags, write=True)


def rolled_back(function: Callable[[], _Result], echo: bool = False) -> _Result:
    """As `in_a_copy`, but in this process."""
    if _has_other_user_threads():
        raise Inconclusive("another thread is running, and may share its objects")
    _install_audit_hook()
    printed = io.StringIO()
    try:
        with contextlib.ExitStack() as undo:
            _save_reach(function, undo, hides=True)
            undo.enter_context(contextlib.redirect_stdout(printed))
            _guarded.add(threading.get_ident())
            undo.callback(_guarded.discard, threading.get_ident())
            result = function()
    except _Stopped as reason:
        raise Inconclusive(str(reason)) from None
    except Exception as error:
        if _Hidden.__name__ in str(error) or "read-only" in str(error):
            raise Inconclusive("it changes what cannot be put back on this system") from None
        print(printed.getvalue(), end="")
        raise
    print(printed.getvalue() * echo, end="")
    return result


def rolled_back_where_possible(function: Callable[[], _Result]) -> _Result:
    """For a function that must run to its end: what cannot be put back is left in its reach."""
    with contextlib.ExitStack() as undo:
        if not _has_other_user_threads():  # A rollback would also undo the work of other threads.
            _save_reach(function, undo, hides=False)
        return function()


def _save_reach(function: object, undo: contextlib.ExitStack, hides: bool) -> None:
    undo.callback(random.setstate, random.getstate())
    undo.callback(np.random.set_state, np.random.get_state(legacy=False))
    _Reach(undo, hides).cover(function)


def _has_other_user_threads() -> bool:
    others = (x for thread, x in sys._current_frames().items() if thread != threading.get_ident())
    frames = (frame for top in others for frame, _ in traceback.walk_stack(top))
    return not all(_is_installed(frame.f_code.co_filename) for frame in frames)


_guarded: set[int] = set()  # The threads that may not act outside the process.


@functools.cache
def _install_audit_hook() -> None:
    def audit(event: str, args: tuple[Any, ...]) -> None:
        if _guarded and threading.get_ident() in _guarded:
            reason = outward_effect(event, args)
            if reason and "__pycache__" not in reason:  # An import may write its byte code.
                raise _Stopped(reason)

    sys.addaudithook(audit)


def _is_installed(file: str) -> bool:
    return file.startswith((sys.prefix, sys.base_prefix, "<frozen"))


def _is_users(x: Any) -> bool:
    """Whether a class or a function is from neither Python, NumPy nor typedgrad."""
    home = x.__globals__.get("__name__") if isinstance(x, types.FunctionType) else x.__module__
    return str(home).split(".")[0] not in LIBRARIES


def _is_plain(kind: type) -> bool:
    """Whether a class adds no state to its instances but attributes and items."""
    if kind in _PLAIN_CLASSES or kind.__module__ in (
        "abc",
        "collections.abc",
        "contextlib",
        "typing",
    ):
        return True
    in_c = kind.__flags__ & _IMMUTABLE_TYPE or isinstance(
        vars(kind).get("__new__"), types.BuiltinMethodType
    )
    return not in_c and (_is_users(kind) or kind.__module__.startswith("typedgrad."))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # It may go to `getattr` or `globals()`.
            yield constant


def _filled(x: object, names: Iterable[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        with contextlib.suppress(AttributeError, ValueError):
            found[name] = object.__getattribute__(x, name)
    return found


def _refill_module(names: dict[str, Any], before: dict[str, Any]) -> None:
    """A submodule that was imported meanwhile stays, since no later import would set it again."""
    imported = {
        k: x for k, x in names.items() if sys.modules.get(f"{names['__name__']}.{k}", ...) is x
    }
    _refill(names, before | imported)


def _refill(container: Any, items: Any) -> None:
    """Restore a container's items. Only what changed is written, as a subclass may refuse
    writes."""
    if isinstance(container, dict):
        if len(container) == len(items) and all(map(operator.is_, container, items)):
            items = {key: x for key, x in items.items() if container[key] is not x}
        else:
            container.clear()
        for key, x in items.items():
            container[key] = x
    elif len(container) != len(items) or not all(map(operator.is_, container, items)):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)
