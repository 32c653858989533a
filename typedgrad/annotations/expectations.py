"""What an annotation expects of a value: the Variables in it, through unions and containers.

The rest of an annotation is not checked here; `@tg.checked` gives it to beartype.
"""

import collections.abc
import dataclasses
import sys
from collections.abc import Collection, Iterable
from typing import Any, Protocol, TypeVar, get_args, get_origin

import numpy as np

from typedgrad.annotations import hints
from typedgrad.annotations.hints import VariableBase
from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import NUMPY_TYPES, is_bfloat16
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import DTypeError, MismatchError, ShapeError
from typedgrad.rules.matching import RESULT, Bindings, Place
from typedgrad.rules.patterns import (
    Pattern,
    Run,
    device_variable,
    dtype_variable,
    family,
    parse_axes,
)
from typedgrad.rules.sizes import named

_SEQUENCES = (list, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection)
_MAPPINGS = (dict, collections.abc.Mapping, collections.abc.MutableMapping, collections.OrderedDict)
_CONTAINERS = (tuple, list, dict)
_NAME_VALUES = (int, np.integer, Device, type, np.dtype)  # The plain values that bind a name.
_DTYPE_NAMES = {scalar: name for name, scalar in NUMPY_TYPES.items()}


class Expectation(Protocol):
    def applies_to(self, value: object) -> bool:
        """Whether the value is of the right kind, ignoring sizes. A union chooses by this."""

    def check(self, value: Any, bindings: Bindings, place: Place) -> None: ...


@dataclasses.dataclass
class AVariable:
    base: type[VariableBase]
    pattern: Pattern

    def applies_to(self, value: object) -> bool:
        return isinstance(value, VariableBase)

    def check(self, value: object, bindings: Bindings, place: Place) -> None:
        if not isinstance(value, self.base):
            fix = "; use tg.variable(array)" if isinstance(value, np.ndarray) else ""
            raise DTypeError(f"{place} as a {self.base.__name__}, but {_describe(value)}{fix}")
        bindings.match(self.pattern, value.raw.layout.spec, place)


@dataclasses.dataclass
class Name:
    """A type variable that a plain argument binds: `n_in: In`, `device: Dev`, `dtype: type[F]`."""

    name: str

    def applies_to(self, value: object) -> bool:
        return isinstance(value, (*_NAME_VALUES, tuple))

    def check(self, value: object, bindings: Bindings, place: Place) -> None:
        if isinstance(value, Device):
            bindings.match_device(device_variable(self.name), value.label, place)
        elif isinstance(value, int | np.integer):
            bindings.match_size(named(self.name), int(value), place)
        elif isinstance(value, type | np.dtype):
            scalar = value.type if isinstance(value, np.dtype) else value
            dtype = "bf16" if is_bfloat16(scalar) else _DTYPE_NAMES.get(scalar)
            bindings.match_dtype(dtype_variable(self.name), dtype, place)
        elif isinstance(value, tuple) and all(type(size) is int for size in value):
            bindings.match_shape((Run(self.name),), value, place)


@dataclasses.dataclass
class Items:
    """A tuple with an expectation for each item."""

    items: list[Expectation | None]

    def applies_to(self, value: object) -> bool:
        return isinstance(value, tuple | list) and len(value) == len(self.items)

    def check(self, value: Any, bindings: Bindings, place: Place) -> None:
        wanted = f"{place} as a tuple of {len(self.items)}"
        if not isinstance(value, tuple | list):
            raise DTypeError(f"{wanted}, but {_describe(value)}")
        if len(value) != len(self.items):
            raise ShapeError(f"{wanted}, but it has {len(value)} items")
        for index, (expected, item) in enumerate(zip(self.items, value, strict=True)):
            if expected is not None:
                expected.check(item, bindings, _inside(place, index))


@dataclasses.dataclass
class Each:
    """A list, a tuple or a dict of like items. An iterator is left unread."""

    item: Expectation

    def applies_to(self, value: object) -> bool:
        return isinstance(value, _CONTAINERS)

    def check(self, value: object, bindings: Bindings, place: Place) -> None:
        if isinstance(value, _CONTAINERS):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self.item.check(item, bindings, _inside(place, key))


@dataclasses.dataclass
class OneOf:
    options: list[Expectation]
    others: list[Any]  # The options that are not about Variables.

    def applies_to(self, value: object) -> bool:
        return True

    def check(self, value: object, bindings: Bindings, place: Place) -> None:
        candidates = [option for option in self.options if option.applies_to(value)]
        if not candidates and (value is None or self.others != [type(None)]) and self.others:
            return
        for option in candidates if len(candidates) > 1 else ():
            try:
                trial = bindings.copy()
                option.check(value, trial, place)
                trial.settle()
            except MismatchError:
                continue
            return option.check(value, bindings, place)
        (candidates or self.options)[0].check(value, bindings, place)


def _describe(value: object) -> str:
    return "it is None" if value is None else f"it is of the type {type(value).__name__}"


def _inside(place: Place, key: object) -> Place:
    unnamed = place.role.endswith(RESULT.role)
    return Place(
        place.verb, f"item {key!r} of {place.role}" if unnamed else f"{place.role}[{key!r}]"
    )


def as_variable(hint: Any) -> AVariable | None:
    """What `hint` says, if it is Variable or a subclass, in the native spelling or jaxtyping's."""
    origin = get_origin(hint) or hint
    if isinstance(origin, hints.HintClass):
        return AVariable(origin.base, origin.pattern)
    if not isinstance(hint, type):
        return None
    if issubclass(hint, VariableBase):
        return AVariable(hint, Pattern())
    jaxtyping = sys.modules.get("jaxtyping")  # Never imported here: a user's annotation did that.
    if jaxtyping is None or not issubclass(hint, jaxtyping.AbstractArray):
        return None
    return _from_jaxtyping(hint)


def _from_jaxtyping(hint: Any) -> AVariable | None:
    inner = as_variable(hint.array_type)
    if inner is None:
        return None
    dtype = None
    if isinstance(hint.dtypes, tuple | list):
        taken = [name for name, dtype in DTYPES.items() if dtype.numpy_name in hint.dtypes]
        if not taken:
            raise hints.AnnotationError(
                f"{hint.__name__} takes no dtype of typedgrad, which has {', '.join(DTYPES)}"
            )
        dtype = family(taken)
    try:
        axes = parse_axes(hint.dim_str)
    except ValueError as error:
        raise hints.AnnotationError(str(error)) from None
    return AVariable(inner.base, Pattern(dtype or inner.pattern.dtype, axes, inner.pattern.device))


def expectation(hint: Any, names: Collection[str]) -> Expectation | None:
    """None if `hint` says nothing of Variables, or of the type variables called `names`."""
    hint = hints.unaliased(hint)
    origin, arguments = get_origin(hint), get_args(hint)
    if variable := as_variable(hint):
        return variable
    if isinstance(hint, TypeVar):
        return Name(hint.__name__) if hint.__name__ in names else expectation(hint.__bound__, ())
    if origin is type:
        return expectation(arguments[0], names) if isinstance(arguments[0], TypeVar) else None
    if not (hints.is_union(hint) or origin in (tuple, *_SEQUENCES, *_MAPPINGS)):
        return None
    parts = [expectation(argument, names) for argument in arguments]
    if not any(parts):
        return None
    if hints.is_union(hint):
        others = [option for option, part in zip(arguments, parts, strict=True) if part is None]
        return None if {Any, object} & {*others} else OneOf([*filter(None, parts)], others)
    if origin is tuple and arguments[-1] is not ...:
        return None if any(map(hints.is_starred, arguments)) else Items(parts)
    item = parts[-1] if origin in _MAPPINGS else parts[0]
    return item and Each(item)


def variables_in(hint: Any) -> Iterable[AVariable]:
    hint = hints.unaliased(hint)
    if variable := as_variable(hint):
        yield variable
    elif hints.is_union(hint) or get_origin(hint) in (tuple, *_SEQUENCES, *_MAPPINGS):
        for argument in get_args(hint):
            yield from variables_in(argument)


def fingerprint(value: Any, numbers: bool = False) -> object:
    """A cache key with all that an expectation can check of a value."""
    kind = type(value)
    if value is None:
        return None
    if isinstance(value, VariableBase):
        return kind, value.raw.layout
    if kind is tuple or isinstance(value, _CONTAINERS):
        parts: list[object] = [kind]
        for x in value.values() if isinstance(value, dict) else value:
            parts.append(fingerprint(x, numbers))
        return tuple(parts)
    return (kind, value) if numbers and isinstance(value, _NAME_VALUES) else kind
