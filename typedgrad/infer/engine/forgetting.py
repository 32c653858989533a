"""Forgets whatever unseen code might change, now or at any later time."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.names import names_in
from typedgrad.infer.engine.sequences import parts_of
from typedgrad.infer.engine.values import (
    EVERY_FIELD,
    LOST,
    MISSING,
    Bound,
    Choice,
    Class,
    Function,
    Instance,
    Marker,
    Member,
    Native,
    Object,
    Record,
    Scope,
    Series,
    Spread,
    Unknown,
    Value,
)

# The key of an object that unseen code cannot change, though it may change what that holds.
FROZEN = Marker("FROZEN")
LIBRARY = Marker("LIBRARY")  # The key of an imported library's dotted name.
_CONFIG_NAME = re.compile(r"[\w.-]+\.(?:json|toml)\b")


def is_forgotten(run: Execution, owner: Object) -> bool:
    return run.heap.get(owner, EVERY_FIELD) is LOST


def is_definition(value: Value) -> bool:
    """Whether it is code, which a forgotten module or class is taken to keep."""
    if isinstance(value, Function | Class | Native | Member | Scope):
        return True
    return type(value) is Instance and LIBRARY in value.fields


def load(run: Execution, owner: Object, key: Any) -> Value:
    """A field, or MISSING. One that is lost is a new Unknown each time."""
    heap = run.heap
    value = heap.get(owner, key)
    while type(value) is Choice and value.test in run.assumed:
        value = value.yes if run.assumed[value.test] else value.no
    if value is LOST or (
        heap.get(owner, EVERY_FIELD) is LOST
        and not (isinstance(owner, Scope | Class) and is_definition(value))
    ):
        unknown = run.unknown("code that cannot be seen may have changed this")
        unknown.is_guess = value is not LOST  # It may as well have left it alone.
        return unknown
    return value


def forget_field(run: Execution, owner: Object, key: Any) -> None:
    old = run.heap.get(owner, key)
    run.heap.set(owner, key, LOST)
    escape(run, old)


def escape(run: Execution, *values: Value) -> None:
    """Hand these to code that cannot be seen. It may keep them, change them and call them."""
    waiting, seen = list(values), set[object]()
    while waiting:
        value = waiting.pop()
        if isinstance(value, Object):
            if value not in seen:
                seen.add(value)
                waiting += _reached_through(run, value)
        elif isinstance(value, tuple) and id(value) not in seen:
            seen.add(id(value))
            waiting += value
            if type(value) is Record:
                waiting += _methods(value.cls)
        elif type(value) is Choice:
            waiting += (value.yes, value.no)
        elif type(value) is Series:
            waiting += (*parts_of(value.items), value.more)
        elif type(value) is Unknown:
            value.parts = None
            if id(value.holds) not in seen:
                seen.add(id(value.holds))
                waiting += value.holds
        elif type(value) is Spread:
            waiting.append(value.series)
        elif isinstance(value, Bound):
            waiting += (value.function, value.receiver)
        elif type(value) is Member:
            waiting += (value.function, value.setter)
        elif isinstance(value, str | PurePath):
            run.findings.files_written.update(_CONFIG_NAME.findall(str(value)[:1000]))
            waiting += _modules_named_in(run, str(value))


def _modules_named_in(run: Execution, text: str) -> list[Scope]:
    """As in `mock.patch("config.WIDTH", 8)`."""
    names = text.split(".")[:-1] if len(text) < 200 else []
    modules = [run.main, *run.modules.fields.values()] if names else []
    return [x for x in modules if type(x) is Scope and x.fields.get("__name__") == names[-1]]


def _reached_through(run: Execution, owner: Object) -> list[Value]:
    if type(owner) is Function:
        return list(_used_by(run, owner))
    if is_forgotten(run, owner) or LIBRARY in owner.fields:
        return []
    if type(owner) is Class and owner.source is None:
        return []
    found = [value for _, value in run.heap.items(owner)]
    if type(owner) is Class:
        found += owner.mro
    elif type(owner) is Instance:
        found += _methods(owner.cls)
    if FROZEN not in owner.fields:
        run.heap.set(owner, EVERY_FIELD, LOST)
    return found + (owner.twins or [])


def _methods(cls: Class) -> list[Value]:
    """All that an instance gives access to, short of rebinding its class's attributes."""
    return [value for one in cls.mro if one.source for value in one.fields.values()]


def _used_by(run: Execution, function: Function) -> Iterator[Value]:
    """What a call of `function` could change."""
    run.escaped.setdefault(function.node, function)
    names = names_in(function.node)
    yield from function.defaults.values()
    if function.owner is not None and names.altered & {"cls", function.owner.name}:
        yield function.owner
    for name in names.mentioned | names.rebound:
        scope: Scope | None = function.scope
        while scope is not None and (scope.is_class or name not in scope.fields):
            scope = scope.parent
        if name in names.rebound:
            scope = scope or function.scope.module
        value = MISSING if scope is None else run.heap.get(scope, name)
        if name in names.rebound and scope is not None:
            run.heap.set(scope, name, LOST)
        if name in names.altered or type(value) not in (Class, Scope):
            yield value
        elif type(value) is Class:
            yield from _methods(value)
        elif type(value) is Scope:
            yield from _members_named(value, names.attributes, set())


def _members_named(module: Scope, names: frozenset[str], seen: set[Scope]) -> Iterator[Value]:
    seen.add(module)
    for name in names:
        value = module.fields.get(name)
        if type(value) is Class:
            yield from _methods(value)
        elif type(value) is not Scope:
            yield value
        elif value not in seen:
            yield from _members_named(value, names, seen)


def unseen_call(run: Execution, callee: Value, *arguments: Value, why: str = "") -> Unknown:
    """The result of a call that cannot be followed."""
    if type(callee) is Unknown and callee.is_harmless:
        result = run.unknown("this call is not followed")
        result.is_harmless, result.is_guess = True, callee.is_guess
        if any(type(value) in (Function, Bound) for value in arguments):
            escape(run, *arguments)
        return result
    run.unseen_calls += 1
    expected = [x for x in (*arguments, *getattr(callee, "holds", ())) if _is_exception(x)]
    if expected:
        # As in `pytest.raises(ShapeError, function)`.
        functions = (getattr(value, "function", value) for value in arguments)
        run.expected_to_raise.update(x.node for x in functions if type(x) is Function)
    escape(run, callee, *arguments)
    result = run.unknown(why or "this call is not followed")
    result.holds = tuple(expected)
    result.is_guess = type(callee) is not Unknown or callee.is_guess
    if type(callee) is Unknown and callee.why:
        result.why = callee.why
    return result


def _is_exception(value: Value) -> bool:
    return type(value) is Class and any(cls.name == "BaseException" for cls in value.mro)
