"""Lets the host work out pure operations on constants, short of those that would take long."""

import operator
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from typedgrad.infer.engine import flow
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, load
from typedgrad.infer.engine.models import DICT, ENTRIES, ITEMS, LIST, fail, is_a
from typedgrad.infer.engine.sequences import LONGEST
from typedgrad.infer.engine.values import (
    Class,
    Instance,
    Object,
    Series,
    Tensor,
    Unknown,
    Value,
    guess,
    is_constant,
    kind_of,
)

_MOST_BITS = 4096
_LONGEST_TEXT = 100_000
_WIDE_FORMAT = re.compile(r"[:%][^}]{0,8}\d{5}")
# A large number makes these slow, or their results large.
_GROWING = {"factorial", "comb", "perm", "center", "ljust", "rjust", "zfill", "expandtabs", "round"}


class NotConstant(Exception):
    pass


def new_list(run: Execution, items: Sequence[Value] | Series, cls: Class = LIST) -> Instance:
    made = run.new(cls)
    made.fields[ITEMS] = items if isinstance(items, Series) else Series(tuple(items))
    return made


def new_dict(run: Execution, entries: Mapping[Any, Value], cls: Class = DICT) -> Instance:
    made = run.new(cls)
    made.fields[ENTRIES] = table = Object(run.assumed)
    table.fields.update(entries)
    return made


def to_host(run: Execution, value: Value) -> Any:
    """A constant, or a list of them, as the host's own. Raises NotConstant for anything else."""
    value = flow.certain(run, value)
    if is_constant(value):
        return value
    if isinstance(value, tuple):
        return tuple(to_host(run, item) for item in value)
    if is_a(value, LIST):
        series = flow.certain(run, load(run, value, ITEMS))
        if type(series) is Series and series.is_exact:
            return [to_host(run, item) for item in series.items]
    raise NotConstant


def from_host(run: Execution, value: Any, on_dict: Callable[[Value], Value] | None = None) -> Value:
    if isinstance(value, list | tuple | dict) and len(value) > LONGEST:
        return run.unknown("this is too long to follow")
    if isinstance(value, dict):
        made = new_dict(run, {key: from_host(run, item, on_dict) for key, item in value.items()})
        return made if on_dict is None else on_dict(made)
    if isinstance(value, list | tuple):
        items = tuple(from_host(run, item, on_dict) for item in value)
        return items if isinstance(value, tuple) else new_list(run, items)
    is_large = (isinstance(value, str | bytes) and len(value) > _LONGEST_TEXT) or (
        isinstance(value, int) and value.bit_length() > _MOST_BITS
    )
    return value if is_constant(value) and not is_large else Unknown(kind_of(value))


def host_call(
    run: Execution,
    function: Callable[..., Any],
    args: Sequence[Value],
    kwargs: Mapping[str, Value] | None = None,
    kind: type | None = None,
) -> Value:
    """`function` changes nothing. `kind` is that of its result, for when that is unknown."""
    try:
        given = [to_host(run, value) for value in args]
        named = {name: to_host(run, value) for name, value in (kwargs or {}).items()}
    except NotConstant:
        unknown = run.unknown("this depends on a value that is not known", kind)
        unknown.is_guess = all(getattr(value, "is_guess", True) for value in args)
        return unknown
    if _is_too_large(function, given):
        return run.unknown("this is too large to work out", kind)
    try:
        with warnings.catch_warnings(action="ignore"):
            return from_host(run, function(*given, **named))
    except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
        return fail(run, type(error))


def _is_too_large(function: Callable[..., Any], args: Sequence[Any]) -> bool:
    numbers = [abs(value) for value in args if isinstance(value, int)]
    name = getattr(function, "__name__", "")
    if function in (operator.pow, pow, operator.lshift):
        return len(numbers) > 1 and numbers[0].bit_length() * numbers[1] > 2 * _MOST_BITS
    if function is operator.mul:
        lengths = [len(value) for value in args if isinstance(value, str | bytes | tuple | list)]
        return bool(lengths and numbers) and lengths[0] * numbers[0] > LONGEST
    if name in ("format", "mod"):
        texts = [*args, getattr(function, "__self__", "")]
        return any(isinstance(x, str) and _WIDE_FORMAT.search(f":{x}") for x in texts)
    if any(isinstance(value, range) and value[LONGEST:] for value in args):
        return True
    return name in _GROWING and any(number > 1000 for number in numbers)


def as_text(run: Execution, value: Value, spec: Value = "", convert: Any = None) -> Value:
    """What `format` gives. Only that of plain constants is worked out."""
    value = flow.decided(run, value)
    if isinstance(value, int | float | str | PurePath | None) and isinstance(spec, str):
        return host_call(run, format, [convert(value) if convert else value, spec], kind=str)
    return guess(str)


def as_key(run: Execution, value: Value) -> Any:
    """`value` as the key of a dict. Raises NotConstant if it may equal one that it is not."""
    value = flow.certain(run, value)
    if isinstance(value, tuple):
        return tuple(as_key(run, item) for item in value)
    if type(value) is Instance:
        compares = any("__eq__" in cls.fields for cls in value.cls.mro)
        if compares or value.twins:
            raise NotConstant
    elif type(value) in (Unknown, Tensor, slice):
        escape(run, value)
        raise NotConstant
    return value
