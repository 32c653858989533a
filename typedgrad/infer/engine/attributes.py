"""Reads and writes attributes, by Python's rules for instances, classes and descriptors."""

import functools
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from typedgrad.infer.engine import calls, flow, handlers, models
from typedgrad.infer.engine.constants import from_host, host_call
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, is_forgotten, load
from typedgrad.infer.engine.models import ENTRIES, fail
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Choice,
    Class,
    Device,
    DType,
    EnumInt,
    EnumStr,
    Function,
    Instance,
    Member,
    Native,
    Object,
    Record,
    Scope,
    Super,
    Tensor,
    Traced,
    Unknown,
    Value,
    alternatives,
    harmless,
    is_constant,
)
from typedgrad.rules.meanings import Axis

_CLASSES = {
    int: models.INT, Traced: models.INT, bool: models.BOOL, float: models.FLOAT, str: models.STR,
    Axis: models.INT,
    tuple: models.TUPLE, range: models.RANGE, slice: models.SLICE, type(None): models.NONE,
    DType: models.DTYPE,
    Class: models.TYPE, Function: models.FUNCTION, Native: models.FUNCTION, Bound: models.FUNCTION,
}  # fmt: skip


def class_of(value: Value) -> Class | None:
    """None if it is not known."""
    if type(value) in (Instance, Record, EnumInt, EnumStr):
        cls: Class = value.cls
        return cls
    if type(value) is Tensor:
        return models.TENSOR_CLASSES[value.kind]
    if type(value) is Unknown:
        return None if value.kind is None else _CLASSES[value.kind]
    if type(value) is Device:
        return models.DEVICES[value.name.partition("(")[0]]
    return models.PATH if isinstance(value, PurePath) else _CLASSES.get(type(value), models.OTHER)


def inherited(run: Execution, classes: Sequence[Class], name: Any) -> Value:
    """The member that the first of `classes` to have one has, or MISSING."""
    for cls in classes:
        # Only those of the user's can be forgotten, and their reads are worth watching.
        member = load(run, cls, name) if cls.source else cls.fields.get(name, MISSING)
        if member is not MISSING and (name in cls.fields or not str(name).startswith("__")):
            return member
    return MISSING


def special(run: Execution, value: Value, name: str) -> Value:
    """The method that an operator or a builtin calls, bound to `value`, or MISSING."""
    cls = class_of(value)
    member = MISSING if cls is None else inherited(run, cls.mro, name)
    return member if member is MISSING else _bind(run, member, value, cls)


def get(run: Execution, value: Value, name: str) -> Value:
    found = find(run, value, name)
    if found is MISSING or (type(found) is Choice and _may_be_missing(found)):
        return flow.split(run, found, lambda x: fail(run, AttributeError) if x is MISSING else x)
    return found


def _may_be_missing(value: Choice) -> bool:
    return any(side is MISSING for side in alternatives(value))


def find(run: Execution, value: Value, name: str) -> Value:
    """The attribute, or MISSING, or a Choice of those."""
    kind = type(value)
    if kind is Instance:
        return _of_instance(run, value, name)
    if kind is Choice:
        return flow.split(run, value, lambda side: find(run, side, name))
    if kind is Unknown and value.kind is None:
        return part_of(run, value, name)
    if kind is Scope:
        found = load(run, value, name)
        return found if found is not MISSING else run.unknown(f"{name} is not found in its module")
    if kind is Super:
        return _of_super(run, value, name)
    if kind is Class:
        return _of_class(run, value, name)
    if kind is Function and name == "__name__":
        return value.name
    if kind is Function and (found := load(run, value, name)) is not MISSING:
        return found
    if kind is Member and name in ("setter", "deleter"):
        return Bound(Native(name, _with_setter if name == "setter" else _unchanged), value)
    cls = class_of(value)
    assert cls is not None
    if name == "__class__":
        return cls
    if (member := inherited(run, cls.mro, name)) is not MISSING:
        return _bind(run, member, value, cls)
    if is_constant(value) and cls.is_partial and hasattr(value, name) and name[0] != "_":
        found = getattr(value, name)
        return Native(name, functools.partial(_on_constants, found)) if callable(found) else (
            from_host(run, found)
        )  # fmt: skip
    if kind in (Function, Bound):  # It may lead to what the function holds, as `__self__` does.
        escape(run, value if name.startswith("__") and name != "__name__" else None)
        return _no_model(run, name)
    if not cls.is_partial and not name.startswith("_"):
        return MISSING
    member = harmless()
    member.is_guess = value.is_guess if kind is Unknown else cls is not models.PATH
    return member


def _on_constants(function: Any, run: Execution, /, *args: Value, **kwargs: Value) -> Value:
    return host_call(run, function, args, kwargs)


def _with_setter(run: Execution, member: Member, setter: Value) -> Value:
    return Member(member.kind, member.function, setter)


def _unchanged(run: Execution, member: Member, deleter: Value) -> Value:
    return member


def part_of(run: Execution, whole: Unknown, key: Any) -> Unknown:
    """An attribute or an item of an unknown value."""
    run.guesses += 1
    if whole.parts is not None and key in whole.parts:
        return whole.parts[key]
    part = whole.another(None)
    if whole.parts is not None:
        whole.parts[key], part.parts = part, {}
        part.name_size(str(key))
    return part


def _of_instance(run: Execution, owner: Instance, name: str) -> Value:
    member = inherited(run, owner.cls.mro, name)
    if member is not MISSING:
        is_code = type(member) in (Function, Native, Member)
        is_property = type(member) is Member and member.kind == "property"
        if is_property or _descriptor(run, member, "__set__") is not MISSING:
            return _bind(run, member, owner, owner.cls)
        if is_code and is_forgotten(run, owner):
            return _bind(run, member, owner, owner.cls)
    if name == "__class__":
        return owner.cls
    if name == "__dict__":
        return namespace_of(run, owner)
    own = load(run, owner, name)
    if own is MISSING:
        return _not_its_own(run, owner, name, member)
    if type(own) is Choice and _may_be_missing(own):
        return flow.split(
            run, own, lambda x: _not_its_own(run, owner, name, member) if x is MISSING else x
        )
    return own


def _not_its_own(run: Execution, owner: Instance, name: str, member: Value) -> Value:
    if member is not MISSING:
        found = _bind(run, member, owner, owner.cls)
        if type(member) is Member and member.kind == "cached_property":
            flow.store(run, owner, name, found)
        return found
    if (fallback := special(run, owner, "__getattr__")) is not MISSING:
        return handlers.otherwise(run, lambda: calls.call(run, fallback, [name]), AttributeError)
    if owner.cls.is_partial:
        return _unmodelled(run, owner, name)
    return MISSING


def _unmodelled(run: Execution, owner: Instance, name: str) -> Value:
    """What has no model may change the object, or call the user's own methods."""
    if models.ITEMS in owner.fields or any(cls.source for cls in owner.cls.mro):
        escape(run, owner)
    return _no_model(run, name)


def _no_model(run: Execution, name: str) -> Unknown:
    unknown = run.unknown(f"{name} has no model")
    unknown.is_guess = True
    return unknown


def namespace_of(run: Execution, owner: Object) -> Instance:
    """A dict whose entries are the attributes, as `vars` gives."""
    view = run.new(models.DICT)
    view.fields[ENTRIES] = owner
    return view


def _of_class(run: Execution, cls: Class, name: str) -> Value:
    if name in ("__name__", "__qualname__"):
        return cls.name
    member = inherited(run, cls.mro, name)
    if member is not MISSING:
        return _bind(run, member, MISSING, cls)
    if name in ("__dict__", "__subclasses__", "__mro__", "__bases__"):
        escape(run, cls)
    return _no_model(run, name) if cls.is_partial or name[0] == "_" else MISSING


def _of_super(run: Execution, proxy: Super, name: str) -> Value:
    receiver = proxy.receiver
    cls = receiver if type(receiver) is Class else class_of(receiver)
    if cls is not None and proxy.function in cls.mro:
        member = inherited(run, cls.mro[cls.mro.index(proxy.function) + 1 :], name)
        if member is not MISSING:
            return _bind(run, member, MISSING if receiver is cls else receiver, cls)
    escape(run, receiver)
    return run.unknown(f"the base class's {name} is not known")


def _bind(run: Execution, member: Value, receiver: Value, cls: Class | None) -> Value:
    """`member` as it is seen from an instance, or from the class if `receiver` is MISSING."""
    kind = type(member)
    if kind is Function or kind is Native:
        return member if receiver is MISSING else Bound(member, receiver)
    if kind is Member:
        if member.kind == "staticmethod":
            return member.function
        if member.kind == "classmethod":
            return Bound(member.function, cls)
        return member if receiver is MISSING else calls.call(run, member.function, [receiver])
    if kind is Choice:
        return flow.split(run, member, lambda side: _bind(run, side, receiver, cls))
    if (getter := _descriptor(run, member, "__get__")) is not MISSING:
        return calls.call(run, getter, [None if receiver is MISSING else receiver, cls])
    if kind is Unknown and member.kind is None and not member.is_harmless:
        escape(run, receiver)  # It may be a method, under a decorator that is not known.
    return member


def _descriptor(run: Execution, member: Value, name: str) -> Value:
    return special(run, member, name) if type(member) is Instance else MISSING


def put(run: Execution, owner: Value, name: str, value: Value) -> None:
    """`owner.name = value`, or `del owner.name` if `value` is MISSING."""
    if type(owner) is Choice:
        flow.split(run, owner, lambda side: put(run, side, name, value))
    elif type(owner) is Instance:
        hook = special(run, owner, "__delattr__" if value is MISSING else "__setattr__")
        calls.call(run, hook, [name] if value is MISSING else [name, value])
    elif isinstance(owner, Object):
        flow.store(run, owner, name, value)
    elif type(owner) is Tensor and owner.kind == "ndarray":
        owner.forget()
    else:
        escape(run, owner, value)


@models.method(models.OBJECT, "__setattr__", "__delattr__", takes_choices=True)
def put_plainly(run: Execution, owner: Value, name: Value, value: Value = MISSING) -> None:
    owner, name = flow.certain(run, owner), flow.certain(run, name)
    if type(owner) is not Instance or type(name) is not str or name in ("__dict__", "__class__"):
        return escape(run, owner, value)
    member = inherited(run, owner.cls.mro, name)
    if type(member) is Member and member.kind == "property":
        if member.setter is None or value is MISSING:
            fail(run, AttributeError)
        else:
            calls.call(run, member.setter, [owner, value])
    elif (setter := _descriptor(run, member, "__set__")) is not MISSING:
        calls.call(run, setter, [owner, value])
    else:
        flow.store(run, owner, name, value)


def call_method(run: Execution, value: Value, name: str, *args: Value) -> Value:
    return calls.call(run, get(run, value, name), args)
