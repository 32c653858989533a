"""Looks into the program's objects without running their code."""

import array
import functools
import gc
import itertools
import operator
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from contextvars import ContextVar
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from typedgrad.backends.devices import Device
from typedgrad.core.variable import Variable
from typedgrad.jit.watches import ABSENT

_PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None), object, Variable})
_VALUES = (Variable, Device, np.generic, np.dtype)
MUTABLE = (list, dict, set, deque, bytearray, array.array, MappingProxyType)
CONTAINERS = (*MUTABLE, tuple, frozenset)
ADDING = {"append", "appendleft", "extend", "add"}
_NOT_STATE = ("typedgrad", "builtins", "typing", "abc")
NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})


def is_leaf(value: object) -> bool:
    kind = type(value)
    if kind is FunctionType:
        return is_library(value) and not vars(value)  # A wrapper has `__wrapped__` there.
    return kind in _PLAIN or isinstance(value, _VALUES)


def is_library(value: object) -> bool:
    """Whether it is a Python module, a class or a function that is no part of the program."""
    if isinstance(value, FunctionType):
        name = value.__globals__.get("__name__")  # Its `__module__` may be of what it wraps.
    elif isinstance(value, type):
        name = value.__module__
    else:
        name = value.__name__ if isinstance(value, ModuleType) else None
    return isinstance(name, str) and name.partition(".")[0] in _NOT_STATE


def is_typedgrads(value: object) -> bool:
    return type(value).__module__.startswith("typedgrad.")


def is_dict(value: object) -> bool:
    return isinstance(value, dict) and type(value).__getitem__ is dict.__getitem__


def attributes_of(owner: object) -> Mapping[str, Any]:
    if isinstance(owner, type):
        return NO_ATTRIBUTES
    try:
        own: Mapping[str, Any] = type(owner).__getattribute__(owner, "__dict__")
    except AttributeError:
        return NO_ATTRIBUTES
    return own


def parts_of(value: Any) -> list[object]:
    """What C code gets from a value, with no Python code to show it."""
    if isinstance(value, dict | MappingProxyType):
        return [*value, *value.values()]
    if isinstance(value, CONTAINERS):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, value.keywords]
    if isinstance(value, ContextVar):
        return [value.get(None)]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype == object else []
    if isinstance(value, Iterator | MappingView):  # As `reversed(layers)` and `named.values()`.
        is_in_c = attributes_of(value) is NO_ATTRIBUTES and not isinstance(value, GeneratorType)
        return gc.get_referents(value) if is_in_c else []
    if not callable(value) or isinstance(value, type):
        return []
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, BuiltinMethodType):
        return [] if value.__name__ in ADDING else [value.__self__]
    if isinstance(value, functools._lru_cache_wrapper):  # Its results, as of `get_model()`.
        held = gc.get_referents(value)
        return [x for one in held for x in (one.values() if type(one) is dict else [one])]
    return [attributes_of(value).get("__wrapped__")]


def item_reader(container: Any, key: object) -> Callable[[], object]:
    """Each replay calls it, so where it can be it is no Python function."""
    if isinstance(container, dict):
        return partial(dict.get, container, key, ABSENT)
    if isinstance(container, tuple):
        return itertools.repeat(_item_of(container, key)).__next__
    return partial(_item_of, container, key)


def _item_of(container: Any, key: object) -> object:
    return container[key] if key in range(-len(container), len(container)) else ABSENT


def item_setter(container: Any, key: object) -> Callable[[int], object] | None:
    if isinstance(container, dict):
        return partial(dict.__setitem__, container, key)
    return None if isinstance(container, tuple) else partial(operator.setitem, container, key)


def attribute_setter(owner: Any, name: str, on_class: object) -> Callable[[int], object] | None:
    """What stores an attribute without running the program's code, if anything does."""
    if isinstance(on_class, MemberDescriptorType):
        return partial(on_class.__set__, owner)
    if isinstance(owner, type):
        return partial(type.__setattr__, owner, name) if name in vars(owner) else None
    own = attributes_of(owner)
    is_plain = name in own and not hasattr(type(on_class), "__set__")
    return item_setter(own, name) if is_plain else None


def contents_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The name is not bound yet.
        return ABSENT
