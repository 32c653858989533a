"""Finds the Python state that a call reads or sets, and puts a watch on each piece.

As each function starts, the paths in its code are followed from its arguments and its global and
enclosing names. An object is old if a path led to it from an old one, and those that the jitted
function is given are old. Only old objects are watched, since each call makes the others anew.
"""

from __future__ import annotations

import io
import math
import operator
import random
import sys
from collections import defaultdict, deque, namedtuple
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from types import (
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any, TypeAlias

import numpy as np

from typedgrad.jit.counters import Counter, Counters
from typedgrad.jit.listings import Listing
from typedgrad.jit.objects import (
    ADDING,
    CONTAINERS,
    MUTABLE,
    NO_ATTRIBUTES,
    attribute_setter,
    attributes_of,
    contents_of,
    is_dict,
    is_leaf,
    is_library,
    is_typedgrads,
    item_reader,
    item_setter,
    parts_of,
)
from typedgrad.jit.uses import WHOLE, Use, Uses, uses_in
from typedgrad.jit.watches import ABSENT, Watches

_Read: TypeAlias = Callable[[], object]
_Write: TypeAlias = Callable[[int], object] | None

_GETTERS = (operator.attrgetter, operator.methodcaller)  # They take attributes by name, in C.
_ARRAY_FORMAT = {"shape", "dtype", "ndim", "size"}
# Descriptors that only fetch a stored value: of slots, and of named tuples.
_FIELDS = (MemberDescriptorType, type(vars(namedtuple("_", "x"))["x"]))
_MODE = "_training"  # The recorder has it, since a replay also sets it.
_GENERATORS: dict[type, Callable[[Any], object]] = {
    random.Random: lambda source: hash(source.getstate()),
    np.random.RandomState: lambda source: hash(_flat(source.get_state(legacy=False))),
    np.random.Generator: lambda source: hash(_flat(source.bit_generator.state)),
}


class Reads:
    def __init__(self) -> None:
        self.watches = Watches()
        self.counters = Counters()
        self.live_items: list[tuple[dict[str, Any], str]] = []  # Those that live steps set.
        self.items_watched = 0  # In containers and arrays, which each replay must go through.
        self._spent = Watches()  # Iterators, which the recorded call must not advance.
        self._old: dict[int, tuple[object, str]] = {}  # By id, each with a name for messages.
        self._done: set[tuple[object, ...]] = set()
        self._classes: dict[type, dict[str, Any]] = {}
        self._lengths: dict[int, int] = {}  # Of the containers that were only added to so far.
        self._waiting: list[tuple[Any, Use, Uses]] = []
        # For each function, the old objects that it used whole.
        self._at_hand: defaultdict[Uses, list[object]] = defaultdict(list)
        self._with_getter: set[Uses] = set()
        # And the rest of each path that went through code, as `.scale` does in `layers[1].scale`
        # or after a property. It is applied to every value that the function gets whole.
        self._rests: defaultdict[Uses, dict[Use, None]] = defaultdict(dict)

    def changed(self) -> str | None:
        """After the call: something that it changed, and would find changed the next time."""
        return (
            self.watches.changed()
            or self._spent.changed()
            or self._live_item_read()
            or self.counters.misused(self.watches)
        )

    def _live_item_read(self) -> str | None:
        """A replay would go on with the old value, though this time the step may have kept it."""
        for table, key in self.live_items:
            value = table[key]
            dict.__setitem__(table, key, math.nan)
            try:
                if label := self.watches.changed():
                    return label
            finally:
                dict.__setitem__(table, key, value)
        return None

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
        found = [(x, use) for name, use in uses.names.items() if not is_leaf(x := values.get(name))]
        if code.co_argcount and not is_leaf(owner := values.get(code.co_varnames[0])):
            self._method(owner, code.co_name)
        self._waiting += [(value, use, uses) for value, use in found]
        if with_globals and self._is_first((uses, id(scope := frame.f_globals))):
            for name, use in uses.globals.items():
                if name in scope or name not in frame.f_builtins:
                    read = partial(scope.get, name, ABSENT)
                    write = partial(operator.setitem, scope, name) if use.only_counts() else None
                    value = self._place((id(scope), name), name, read, write)
                    self._waiting.append((value, use, uses))
            for name in uses.imported_from(scope.get("__package__") or ""):
                read = partial(sys.modules.get, name, ABSENT)
                module = self._place((id(sys.modules), name), f"the import of {name}", read)
                self._waiting.append((module, WHOLE, uses))
        self._follow()

    def returned(self, value: object, caller: CodeType) -> None:
        if not is_leaf(value):
            self._waiting.append((value, WHOLE, uses_in(caller)))
            self._follow()

    def computed(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        """Watch the result of a function of an old object. It is a list of names and values."""
        if self.is_old(owner := arguments[0]):
            label = f"the layers and weights of {type(owner).__name__}"
            key = (function, id(owner), *arguments[1:])
            if self._is_first(key):
                listing = Listing(function, arguments)
                self.watches.add(label, listing.holds, True)
                for name, value in listing.found:
                    self._age(value, name)

    def _follow(self) -> None:
        waiting = self._waiting
        seen: dict[object, object] = {}  # It holds them, so that no id is used twice.
        while waiting:
            value, use, uses = waiting.pop()
            task = id(value), use, uses, len(self._rests[uses])
            if not is_leaf(value) and task not in seen:
                seen[task] = value
                if use is WHOLE:
                    self._open(value, uses)
                else:
                    self._apply(value, use, uses)

    def _apply(self, value: Any, use: Use, uses: Uses) -> None:
        is_loose = use is uses.loose
        whole = use.whole or use.added_to
        if use.attributes and not is_library(value):
            own, inherited = attributes_of(value), self._inherited(value)
            for name, inner in use.attributes.items():
                is_there = name in own or name in inherited
                # Most attribute names with no known owner belong to other values.
                if is_there or not is_loose or inner.may_be_absent or uses.catches:
                    whole |= self._attribute(value, name, inner, uses)
        if not isinstance(value, (*CONTAINERS, np.ndarray)):
            whole |= bool(use.items)  # What its `__getitem__` returns is followed then.
        elif use.length:
            self._place_in(value, ("length",), partial(len, value))
            self._check_additions(value)
        for key, inner in use.items.items():
            if (type(value) in (list, tuple, deque) and type(key) is int) or is_dict(value):
                self._check_additions(value)
                write = item_setter(value, key) if inner.only_counts() else None
                item = self._place_in(value, ("item", key), item_reader(value, key), write)
                self._waiting.append((item, inner, uses))
            else:
                self._keep_rest(inner, uses)
                whole = True
        if use.any_attribute:
            self._all_attributes(value, uses)
        if whole and not is_loose:
            self._open(value, uses)

    def _keep_rest(self, use: Use, uses: Uses) -> None:
        if use.attributes or use.items or use.any_attribute:
            self._rests[uses][use] = None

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
        own, on_class = attributes_of(owner), self._inherited(owner).get(name, ABSENT)
        if name == "__class__":
            self._age(kind, kind.__name__)
            self._waiting.append((kind, use, uses))
            return False
        if isinstance(owner, np.ndarray):
            if name in _ARRAY_FORMAT:
                self._place_in(owner, name, partial(getattr, owner, name))
            return name not in _ARRAY_FORMAT and on_class is not ABSENT
        if isinstance(owner, CONTAINERS) and name in ADDING:
            if self.is_old(owner):
                self._lengths.setdefault(id(owner), len(owner))
            return False
        is_descriptor = hasattr(type(on_class), "__get__") and not isinstance(on_class, _FIELDS)
        is_own = name in own and not isinstance(on_class, property)
        if is_own or (on_class is not ABSENT and not is_descriptor):
            if not (is_own or self.is_old(owner) or isinstance(on_class, _FIELDS)):
                self._age(owner := kind, kind.__name__)  # A new object may be of an old class.
            read = partial(getattr, owner, name, ABSENT)
            write = attribute_setter(owner, name, on_class) if use.only_counts() else None
            found = self._place_in(owner, name, read, write)
        else:
            # Nothing that the class would compute is called: its code is followed when it runs.
            if own is not NO_ATTRIBUTES:
                self._place_in(owner, name, partial(own.get, name, ABSENT))
            self._keep_rest(use, uses)
            found = getattr(on_class, "fget", getattr(on_class, "__func__", on_class))
            if not is_library(kind):
                self._age(kind, kind.__name__)
                self._place_in(kind, name, partial(getattr, kind, name, ABSENT))
                self._age(found, name)
            if not isinstance(found, FunctionType):
                return True
        self._waiting.append((found, use, uses))
        return False

    def _all_attributes(self, owner: Any, uses: Uses) -> None:
        if is_library(owner):
            return
        own = attributes_of(owner)
        self._place_in(owner, "number of attributes", lambda: len(own) - (_MODE in own))
        kind = owner if isinstance(owner, type) else type(owner)
        classes = [vars(base) for base in kind.__mro__ if not is_library(base)]
        for name in [name for names in (own, *classes) for name in names]:
            if isinstance(name, str) and not name.startswith(("__", "_abc_")):
                self._attribute(owner, name, WHOLE, uses)

    def _method(self, owner: Any, name: str) -> None:
        """Python calls special methods, and `super()` those of bases, with no path to them."""
        if is_library(kind := type(owner)) or not self._is_first(("method", kind, name)):
            return
        for base in kind.__mro__:
            if name in self._inherited(base) and not is_library(base):
                self._attribute(base, name, WHOLE, _NO_CODE)

    def _open(self, value: Any, uses: Uses) -> None:
        """Follow a value that is used whole."""
        old, rests = self._old.get(id(value)), self._rests[uses]
        if old and not self._is_first((id(value), uses, len(rests))):
            return
        if old or type(value) not in (tuple, list, dict):
            self._waiting += [(value, use, uses) for use in (uses.loose, *rests)]
        if old:
            self._at_hand[uses].append(value)
            if isinstance(value, _GETTERS):
                self._with_getter.add(uses)
            while uses in self._with_getter and self._at_hand[uses]:
                self._all_attributes(self._at_hand[uses].pop(), uses)
        label = old[1] if old and self._is_first((id(value),)) else None
        if label is not None:
            self._watch_contents(value, label)
        for part in parts_of(value):
            if is_leaf(part):
                continue
            if label is not None:
                self._age(part, label)
            # An optimizer's groups hold the rate, which stays live, so they are watched by key.
            by_key = isinstance(part, dict) and is_typedgrads(part) and not uses.takes_any_key
            self._waiting.append((part, uses.loose if by_key else WHOLE, uses))

    def _is_first(self, task: tuple[object, ...]) -> bool:
        if task in self._done:
            return False
        self._done.add(task)
        return True

    def _watch_contents(self, value: Any, label: str) -> None:
        if isinstance(value, MUTABLE):
            self.watches.add_contents(label, value)
            self.items_watched += len(value)
            self._check_additions(value)
        elif isinstance(value, np.ndarray):
            self.watches.add_array(label, value)
            self.items_watched += value.nbytes // 32
        elif isinstance(value, FunctionType) and not is_library(value):
            if value.__globals__.get("__name__") in sys.stdlib_module_names:
                return  # Such a wrapper encloses only its own bookkeeping, and what it wraps.
            code = value.__code__
            uses = uses_in(code)
            for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                use = uses.names.get(name, _UNUSED)
                write = partial(setattr, cell, "cell_contents") if use.only_counts() else None
                found = self._place((id(cell),), name, partial(contents_of, cell), write)
                self._waiting.append((found, use, uses))
            for default in (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()):
                self._age(default, f"a default of {label}")
        elif isinstance(value, ContextVar):
            self._place((id(value),), label, partial(value.get, ABSENT))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            # An iterator's position cannot be read, so assume that it has advanced.
            if not hasattr(value, "__dict__"):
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

    def _place_in(self, owner: object, key: object, read: _Read, write: _Write = None) -> object:
        if id(owner) not in self._old or (not write and ("place", id(owner), key) in self._done):
            return read()
        if not isinstance(key, str):
            return self._place((id(owner), key), self._old[id(owner)][1], read, write)
        title = owner.__name__ if isinstance(owner, type | ModuleType) else type(owner).__name__
        return self._place((id(owner), key), f"{title}.{key}", read, write)

    def _place(
        self, key: tuple[object, ...], label: str, read: _Read, write: _Write = None
    ) -> object:
        """Watch one name, attribute or item. With `write`, the code at hand only adds to it."""
        value = read()
        if write is not None and type(value) is int:
            if self._is_first(("counter", *key)):
                self.counters.add(Counter(label, read, write))
        elif self._is_first(("place", *key)):
            self.watches.add(label, read, value)
            self._age(value, label)
        return value

    def _age(self, value: object, label: str) -> None:
        if not is_leaf(value):
            self._old.setdefault(id(value), (value, label))


_UNUSED = Use()
_NO_CODE = uses_in((lambda: None).__code__)


def _flat(state: object) -> object:
    if isinstance(state, dict):
        return tuple(map(_flat, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state
