"""Separates arguments or results into their Variables and a form that can be a key."""

import dataclasses
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from typedgrad.core.variable import Variable

# A tag, and what it takes to build the value again.
Form: TypeAlias = tuple[Any, ...]


class _Same:
    """A value in a key, by its identity."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def flatten(value: Any, found: list[Variable], varies: Callable[[Variable], bool]) -> Form:
    """The form of `value`. The Variables that vary from call to call are appended to `found`."""
    if isinstance(value, Variable):
        if not varies(value):
            return ("same", _Same(value))
        found.append(value)
        return ("variable", value.raw.layout.spec, value._requires_grad)
    kind = type(value)
    if isinstance(value, tuple | list):
        return ("sequence", kind, *[flatten(item, found, varies) for item in value])
    if isinstance(value, dict):
        return ("dict", kind, *[(key, flatten(item, found, varies)) for key, item in value.items()])
    if _has_fields(value):
        names = [field.name for field in dataclasses.fields(value)]
        return ("fields", kind, *[(n, flatten(getattr(value, n), found, varies)) for n in names])
    if type(value).__hash__ is None and hasattr(value, "__dict__"):  # A Namespace, say.
        return ("same", _Same(value))
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, while NaN equals nothing.
    return ("float", kind, value.hex()) if isinstance(value, float) else ("value", kind, value)


def fill(form: Form, variables: Iterator[Variable]) -> Any:
    tag, kind, *parts = form
    match tag:
        case "variable":
            return next(variables)
        case "sequence":
            return sequence(kind, [fill(part, variables) for part in parts])
        case "dict":
            return kind({key: fill(part, variables) for key, part in parts})
        case "fields":
            made = object.__new__(kind)
            for name, part in parts:
                object.__setattr__(made, name, fill(part, variables))
            return made
        case "float":
            return kind(float.fromhex(parts[0]))
    return kind.value if tag == "same" else parts[0]


def sequence(kind: Any, items: list[Any]) -> Any:
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def parts_of(value: Any) -> dict[Any, Any] | None:
    """What `flatten` finds inside `value`, by position, key or field. None for a leaf."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    if _has_fields(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _has_fields(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type) and not callable(value)


def varies(x: Variable) -> bool:
    """A parameter, a buffer or a leaf with a gradient is state, and counts by its identity."""
    return type(x) is Variable and (x._node is not None or not x._requires_grad)


def outline(form: Form) -> object:
    """What is left of a form without its sizes and plain values."""
    match form:
        case ("variable", spec, _):
            return spec.dtype, len(spec.shape)
        case ("sequence", _, *parts):
            return tuple(map(outline, parts))
        case ("dict" | "fields", _, *parts):
            return tuple((key, outline(part)) for key, part in parts)
    return form[0]


def difference(old: Form, new: Form) -> str:
    """The first place where two forms differ, in words."""
    if old[:2] == new[:2] and len(old) == len(new) and old[0] in ("sequence", "dict", "fields"):
        for a, b in zip(old[2:], new[2:], strict=True):
            if a != b:
                return difference(a, b) if old[0] == "sequence" else difference(a[1], b[1])
    return f"{_describe(old)} to {_describe(new)}"


def _describe(form: Form) -> str:
    match form:
        case ("variable", spec, _):
            return f"{spec.dtype} {spec.shape}"
        case ("same", _):
            return "another object"
        case ("sequence" | "dict" | "fields", kind, *parts):
            return f"a {kind.__name__} of {len(parts)}"
    return reprlib.repr(fill(form, iter(())))
