"""Separates arguments or results into their Variables and a form that can be a key."""

import dataclasses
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


def identify(value: object) -> object:
    """A key that changes when a name is bound to another number, string or object."""
    return repr(value) if isinstance(value, int | float | str) else _Same(value)


def flatten(value: Any, found: list[Variable], varies: Callable[[Variable], bool]) -> Form:
    """The form of `value`. The Variables that vary from call to call are appended to `found`."""
    if isinstance(value, Variable):
        if not varies(value):
            return ("same", _Same(value))
        found.append(value)
        return ("variable", value._array.layout.spec, value._requires_grad)
    kind = type(value)
    if isinstance(value, tuple | list):
        return ("sequence", kind, *[flatten(item, found, varies) for item in value])
    if isinstance(value, dict):
        return ("dict", kind, *[(key, flatten(item, found, varies)) for key, item in value.items()])
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not callable(value):
        names = [field.name for field in dataclasses.fields(value)]
        return ("fields", kind, *[(n, flatten(getattr(value, n), found, varies)) for n in names])
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, while NaN equals nothing.
    return ("float", kind, value.hex()) if isinstance(value, float) else ("value", kind, value)


def fill(form: Form, variables: Iterator[Variable]) -> Any:
    tag, kind, *parts = form
    match tag:
        case "variable":
            return next(variables)
        case "sequence":
            items = [fill(part, variables) for part in parts]
            return kind(*items) if hasattr(kind, "_fields") else kind(items)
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
