"""Finds the Python state that a call reads or sets, and puts a watch on each piece.

As each function starts, the paths in its code are followed from its arguments and its global and
enclosing names. An object is old if a path led to it from an old one, and those that the jitted
function is given are old. Only old objects are watched, since each call makes the others anew.
"""

from __future__ import annotations

import functools
import gc
import io
import random
import sys
import weakref
from collections import deque, namedtuple
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from typedgrad.backends.devices import Device
from typedgrad.core.variable import Variable
from typedgrad.jit.uses import WHOLE, Use, Uses, uses_in
from typedgrad.jit.watches import ABSENT, Watches

_PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None), object, Variable})
_VALUES = (Variable, Device, np.generic, np.dtype)
_MUTABLE = (list, dict, set, deque, bytearray, MappingProxyType)
_CONTAINERS = (*_MUTABLE, tuple, frozenset)
_ADDING = {"append", "appendleft", "extend", "add"}
_ARRAY_FORMAT = {"shape", "dtype", "ndim", "size"}
# Descriptors that only fetch a stored value: of slots, and of named tuples.
_FIELDS = (MemberDescriptorType, type(vars(namedtuple("_", "x"))["x"]))
_MODE = "_training"  # The recorder has it, since a replay also sets it.
_NOT_STATE = ("typedgrad", "builtins", "typing", "abc")
_GENERATORS: dict[type, Callable[[Any], object]] = {
    random.Random: lambda source: hash(source.getstate()),
    np.random.RandomState: lambda source: hash(_flat(source.get_state(legacy=False))),
    np.random.Generator: lambda source: hash(_flat(source.bit_generator.state)),
}


class Reads:
    def __init__(self) -> None:
        self.watches = Watches()
        self.items_watched = 0  # In containers and arrays, which each replay must go through.
        self._spent = Watches()  # What the call must not use up, but others may.
        self._old: dict[int, tuple[object, str]] = {}  # By id, each with a name for messages.
        self._done: set[tuple[object, ...]] = set()
        self._classes: dict[type, dict[str, Any]] = {}
        self._lengths: dict[int, int] = {}  # Of the containers that were only added to so far.
        self._waiting: list[tuple[Any, Use, Uses]] = []

    def changed(self) -> str | None:
        """After the call: something that it changed, and would find changed the next time."""
        return self.watches.changed() or self._spent.changed()

    def given(self, value: object, label: str) -> None:
        """The function itself, or one of its arguments."""
        self._age(value, label)
        if callable(value):
            self._waiting.append((value, WHOLE, _NO_CODE))
            self._follow()

    def is_old(self, value: object) -> bool:
        return id(value) in self._old

    def entered(self, frame: FrameType, with_globals: bool) -> None:
        code, values = frame.f_code, frame.f_locals
        uses = uses_in(code)
        found = [
            (x, use) for name, use in uses.names.items() if not _is_leaf(x := values.get(name))
        ]
        if code.co_argcount and not _is_leaf(owner := values.get(code.co_varnames[0])):
            self._method(owner, code.co_name)
        self._waiting += [(value, use, uses) for value, use in found]
        if with_globals and self._is_first((uses, id(scope := frame.f_globals))):
            for name, use in uses.globals.items():
                if name in scope or name not in frame.f_builtins:
                    read = partial(scope.get, name, ABSENT)
                    self._waiting.append((self._place((id(scope), name), name, read), use, uses))
            for name in uses.imported_from(scope.get("__package__") or ""):
                read = partial(sys.modules.get, name, ABSENT)
                module = self._place((id(sys.modules), name), f"the import of {name}", read)
                self._waiting.append((module, WHOLE, uses))
        self._follow()

    def returned(self, value: object, caller: CodeType) -> None:
        if not _is_leaf(value):
            self._waiting.append((value, WHOLE, uses_in(caller)))
            self._follow()

    def computed(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        """Watch the result of a function of an old object. It is a list of names and values."""
        if self.is_old(owner := arguments[0]):
            label = f"the layers and weights of {type(owner).__name__}"
            key = (function, id(owner), *arguments[1:])
            if self._is_first(key):
                found = function(*arguments)
                flat = [part for pair in found for part in pair]
                self.watches.add(label, partial(_gives, partial(function, *arguments), flat), True)
                for name, value in found:
                    self._age(value, name)

    def _follow(self) -> None:
        waiting = self._waiting
        seen: dict[tuple[int, Use], object] = {}  # It holds them, so that no id is used twice.
        while waiting:
            value, use, uses = waiting.pop()
            if not _is_leaf(value) and (id(value), use) not in seen:
                seen[id(value), use] = value
                if use is WHOLE:
                    self._open(value, uses)
                else:
                    self._apply(value, use, uses)

    def _apply(self, value: Any, use: Use, uses: Uses) -> None:
        is_loose, whole = use is uses.loose, use.whole
        if use.attributes and not _is_library(value):
            own, inherited = _attributes_of(value), self._inherited(value)
            for name, inner in use.attributes.items():
                is_there = name in own or name in inherited
                # Most loose names are meant for other values.
                if is_there or not is_loose or inner.may_be_absent or uses.catches:
                    whole |= self._attribute(value, name, inner, uses)
        if not isinstance(value, (*_CONTAINERS, np.ndarray)):
            whole |= bool(use.items)  # What its `__getitem__` returns is followed then.
        elif use.length:
            self._place_in(value, ("length",), partial(len, value))
            self._check_additions(value)
        for key, inner in use.items.items():
            if (type(value) in (list, tuple, deque) and type(key) is int) or _is_dict(value):
                self._check_additions(value)
                item = self._place_in(value, ("item", key), partial(_item, value, key))
                self._waiting.append((item, inner, uses))
            else:
                whole = True
        if use.any_attribute:
            self._all_attributes(value, uses)
        if whole and not is_loose:
            self._open(value, uses)

    def _inherited(self, owner: object) -> dict[str, Any]:
        """The attributes of its class and that one's bases, or its own if it is a class."""
        kind = owner if isinstance(owner, type) else type(owner)
        if kind not in self._classes:
            self._classes[kind] = {}
            for base in reversed(kind.__mro__):
                self._classes[kind].update(vars(base))
        return self._classes[kind]

    def _attribute(self, owner: Any, name: str, use: Use, uses: Uses) -> bool:
        """Follow `owner.name`. True if that is a method in C, which may read all of `owner`."""
        if name in (_MODE, "__dict__"):
            return False
        kind = owner if isinstance(owner, type) else type(owner)
        own, on_class = _attributes_of(owner), self._inherited(owner).get(name, ABSENT)
        if name == "__class__":
            self._age(kind, kind.__name__)
            self._waiting.append((kind, use, uses))
            return False
        if isinstance(owner, np.ndarray):
            if name in _ARRAY_FORMAT:
                self._place_in(owner, name, partial(getattr, owner, name))
            return name not in _ARRAY_FORMAT and on_class is not ABSENT
        if isinstance(owner, _CONTAINERS) and name in _ADDING:
            if self.is_old(owner):
                self._lengths.setdefault(id(owner), len(owner))
            return False
        is_descriptor = hasattr(type(on_class), "__get__") and not isinstance(on_class, _FIELDS)
        is_own = name in own and not isinstance(on_class, property)
        if is_own or (on_class is not ABSENT and not is_descriptor):
            if not (is_own or self.is_old(owner) or isinstance(on_class, _FIELDS)):
                self._age(owner := kind, kind.__name__)  # A new object may be of an old class.
            found = self._place_in(owner, name, partial(getattr, owner, name, ABSENT))
        else:
            # Nothing that the class would compute is called: its code is followed when it runs.
            if own is not _NO_ATTRIBUTES:
                self._place_in(owner, name, partial(own.get, name, ABSENT))
            found = getattr(on_class, "fget", getattr(on_class, "__func__", on_class))
            if not _is_library(kind):
                self._age(kind, kind.__name__)
                self._place_in(kind, name, partial(getattr, kind, name, ABSENT))
                self._age(found, name)
            if not isinstance(found, FunctionType):
                return True
        self._waiting.append((found, use, uses))
        return False

    def _all_attributes(self, owner: Any, uses: Uses) -> None:
        if _is_library(owner):
            return
        own = _attributes_of(owner)
        self._place_in(owner, "number of attributes", lambda: len(own) - (_MODE in own))
        kind = owner if isinstance(owner, type) else type(owner)
        classes = [vars(base) for base in kind.__mro__ if not _is_library(base)]
        for name in [name for names in (own, *classes) for name in names]:
            if isinstance(name, str) and not name.startswith(("__", "_abc_")):
                self._attribute(owner, name, WHOLE, uses)

    def _method(self, owner: Any, name: str) -> None:
        """Python calls special methods, and `super()` those of bases, with no path to them."""
        if _is_library(kind := type(owner)) or not self._is_first(("method", kind, name)):
            return
        for base in kind.__mro__:
            if name in self._inherited(base) and not _is_library(base):
                self._attribute(base, name, WHOLE, _NO_CODE)

    def _open(self, value: Any, uses: Uses) -> None:
        """Follow a value that is used whole."""
        old = self._old.get(id(value))
        if old and not self._is_first((id(value), uses)):
            return
        if old or type(value) not in (tuple, list, dict):
            self._waiting.append((value, uses.loose, uses))
        label = old[1] if old and self._is_first((id(value),)) else None
        if label is not None:
            self._watch_contents(value, label)
        for part in _parts(value):
            if _is_leaf(part):
                continue
            if label is not None:
                self._age(part, label)
            # An optimizer's groups hold the rate, which stays live, so they are watched by key.
            by_key = isinstance(part, dict) and _is_typedgrads(part) and not uses.takes_any_key
            self._waiting.append((part, uses.loose if by_key else WHOLE, uses))

    def _is_first(self, task: tuple[object, ...]) -> bool:
        if task in self._done:
            return False
        self._done.add(task)
        return True

    def _watch_contents(self, value: Any, label: str) -> None:
        if isinstance(value, _MUTABLE):
            self.watches.add_contents(label, value)
            self.items_watched += len(value)
            self._check_additions(value)
        elif isinstance(value, np.ndarray):
            self.watches.add_array(label, value)
            self.items_watched += value.nbytes // 32
        elif isinstance(value, FunctionType) and not _is_library(value):
            if value.__globals__.get("__name__") in sys.stdlib_module_names:
                return  # Such a wrapper encloses only its own bookkeeping, and what it wraps.
            code = value.__code__
            uses = uses_in(code)
            for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                found = self._place((id(cell),), name, partial(_contents, cell))
                self._waiting.append((found, uses.names.get(name, _UNUSED), uses))
            for default in (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()):
                self._age(default, f"a default of {label}")
        elif isinstance(value, ContextVar):
            self._place((id(value),), label, partial(value.get, ABSENT))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            if not hasattr(value, "__dict__"):  # Its place cannot be seen, so it counts as moved.
                self._spent.add(f"the iterator {label}", object, None)
        elif not isinstance(value, random.SystemRandom):
            for kind, state_of in _GENERATORS.items():
                if isinstance(value, kind):
                    name = f"the random generator of {label}"
                    self._spent.add(name, partial(state_of, value), state_of(value))

    def _check_additions(self, container: Any) -> None:
        """A call may add to a log, which replays do not repeat, but not to one that it reads."""
        if (length := self._lengths.pop(id(container), None)) is not None:
            self._spent.add(self._old[id(container)][1], partial(len, container), length)

    def _place_in(self, owner: object, key: object, read: Callable[[], object]) -> object:
        if id(owner) not in self._old or ("place", id(owner), key) in self._done:
            return read()
        if not isinstance(key, str):
            return self._place((id(owner), key), self._old[id(owner)][1], read)
        title = owner.__name__ if isinstance(owner, type | ModuleType) else type(owner).__name__
        return self._place((id(owner), key), f"{title}.{key}", read)

    def _place(self, key: tuple[object, ...], label: str, read: Callable[[], object]) -> object:
        value = read()
        if self._is_first(("place", *key)):
            self.watches.add(label, read, value)
            self._age(value, label)
        return value

    def _age(self, value: object, label: str) -> None:
        if not _is_leaf(value):
            self._old.setdefault(id(value), (value, label))


_UNUSED = Use()
_NO_CODE = uses_in((lambda: None).__code__)
_NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})


def _is_leaf(value: object) -> bool:
    kind = type(value)
    if kind is FunctionType:
        return _is_library(value) and not vars(value)  # A wrapper has `__wrapped__` there.
    return kind in _PLAIN or isinstance(value, _VALUES)


def _is_library(value: object) -> bool:
    """Whether it is a Python module, a class or a function that is no part of the program."""
    if isinstance(value, FunctionType):
        name = value.__globals__.get("__name__")  # Its `__module__` may be of what it wraps.
    elif isinstance(value, type):
        name = value.__module__
    else:
        name = value.__name__ if isinstance(value, ModuleType) else None
    return isinstance(name, str) and name.partition(".")[0] in _NOT_STATE


def _is_typedgrads(value: object) -> bool:
    return type(value).__module__.startswith("typedgrad.")


def _is_dict(value: object) -> bool:
    return isinstance(value, dict) and type(value).__getitem__ is dict.__getitem__


def _attributes_of(owner: object) -> Mapping[str, Any]:
    if isinstance(owner, type):
        return _NO_ATTRIBUTES
    try:
        own: Mapping[str, Any] = type(owner).__getattribute__(owner, "__dict__")
    except AttributeError:
        return _NO_ATTRIBUTES
    return own


def _parts(value: Any) -> list[object]:
    """What C code gets from a value, with no Python code to show it."""
    if isinstance(value, dict | MappingProxyType):
        return [*value, *value.values()]
    if isinstance(value, _CONTAINERS):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, ContextVar):
        return [value.get(None)]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if not callable(value) or isinstance(value, type):
        return []
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, BuiltinMethodType):
        return [] if value.__name__ in _ADDING else [value.__self__]
    if isinstance(value, functools._lru_cache_wrapper):  # Its results, as of `get_model()`.
        held = gc.get_referents(value)
        return [x for one in held for x in (one.values() if type(one) is dict else [one])]
    return [_attributes_of(value).get("__wrapped__")]


def _item(container: Any, key: object) -> object:
    if isinstance(container, dict):
        return dict.get(container, key, ABSENT)
    return container[key] if key in range(-len(container), len(container)) else ABSENT


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The name is not bound yet.
        return ABSENT


def _gives(function: Callable[[], list[tuple[str, object]]], flat: list[object]) -> bool:
    found = function()
    return [name for name, _ in found] == flat[::2] and all(
        value is old for (_, value), old in zip(found, flat[1::2], strict=True)
    )


def _flat(state: object) -> object:
    if isinstance(state, dict):
        return tuple(map(_flat, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state
