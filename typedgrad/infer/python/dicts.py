"""Dicts. Each entry is a field of its own, so `vars(x)` is a dict over the fields of `x`."""

import functools
from collections.abc import Callable
from typing import Any

from typedgrad.infer.engine import attributes, calls, flow, iteration, operators
from typedgrad.infer.engine.constants import NotConstant, as_key, new_dict, new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, is_forgotten, load
from typedgrad.infer.engine.joins import join
from typedgrad.infer.engine.models import DICT, ENTRIES, built_in, fail, is_a, method
from typedgrad.infer.engine.values import (
    MISSING,
    Choice,
    Class,
    Instance,
    Marker,
    Member,
    Native,
    Object,
    Series,
    Unknown,
    Value,
    alternatives,
    guess,
)

built_in("collections.OrderedDict", DICT, is_partial=True)
DEFAULT_DICT = built_in("collections.defaultdict", DICT)
_VIEW = built_in("dict view", is_partial=True)
_COLUMN = Marker("COLUMN")


def _start_empty(run: Execution, made: Instance) -> None:
    made.fields[ENTRIES] = Object(run.assumed)


DICT.fields[calls.NEW] = Native("new", _start_empty)


def _table(run: Execution, mapping: Value) -> Object:
    table: Object = flow.certain(run, mapping).fields[ENTRIES]
    return table


def entries(run: Execution, mapping: Value, with_values: bool = True) -> Series:
    """Its (key, value) pairs. Only for use under `flow.retrying`."""
    table = _table(run, mapping)
    if is_forgotten(run, table):
        return Series((), (Unknown(), run.unknown("the entries of this dict are not known")))
    pairs, doubtful = [], []
    for key in run.heap.keys(table):
        if isinstance(key, Marker):
            continue
        value = load(run, table, key) if with_values or type(table.fields[key]) is Choice else None
        sides = alternatives(value)
        if any(side is MISSING for side in sides):
            doubtful += [(key, side) for side in sides if side is not MISSING]
        else:
            pairs.append((key, value))
    return Series(tuple(pairs), join(run, *doubtful))


def _look_up(run: Execution, mapping: Value, key: Value, absent: Callable[[], Value]) -> Value:
    table = _table(run, mapping)
    try:
        found = load(run, table, as_key(run, key))
    except NotConstant:
        run.guesses += 1
        pairs = entries(run, mapping)
        values = [pair[1] for pair in pairs.items] + ([] if pairs.is_exact else [Unknown()])
        return flow.either(run, lambda: join(run, *values), absent) if values else absent()
    if found is MISSING or any(side is MISSING for side in alternatives(found)):
        return flow.split(run, found, lambda side: absent() if side is MISSING else side)
    return found


@method(DICT, "__getitem__")
def _item(run: Execution, mapping: Instance, key: Value) -> Value:
    def absent() -> Value:
        if (maker := attributes.special(run, mapping, "__missing__")) is not MISSING:
            return calls.call(run, maker, [key])
        if type(key) is Unknown:  # The program relies on it being there.
            raise flow.Jump(flow.RAISE, run.unknown("the key may be missing"))
        return fail(run, KeyError)

    return _look_up(run, mapping, key, absent)


@method(DICT, "get")
def _get(run: Execution, mapping: Instance, key: Value, default: Value = None) -> Value:
    if is_forgotten(run, _table(run, mapping)):
        escape(run, default)
    return _look_up(run, mapping, key, lambda: default)


@method(DICT, "__setitem__", "__delitem__", takes_choices=True)
def _set_item(run: Execution, mapping: Instance, key: Value, value: Value = MISSING) -> None:
    table = _table(run, mapping)
    try:
        flow.store(run, table, as_key(run, key), value)
    except NotConstant:
        escape(run, table, key, value)


@method(DICT, "pop")
def _pop(run: Execution, mapping: Instance, key: Value, default: Value = MISSING) -> Value:
    found = _item(run, mapping, key) if default is MISSING else _get(run, mapping, key, default)
    _set_item(run, mapping, key)
    return found


@method(DICT, "setdefault")
def _set_default(run: Execution, mapping: Instance, key: Value, default: Value = None) -> Value:
    _set_item(run, mapping, key, found := _get(run, mapping, key, default))
    return found


@method(DICT, "__contains__")
def _contains(run: Execution, mapping: Instance, key: Value) -> Value:
    table = _table(run, mapping)
    try:
        if not is_forgotten(run, table):
            sides = [x is not MISSING for x in alternatives(load(run, table, as_key(run, key)))]
            if len(set(sides)) == 1:
                return sides[0]
            return flow.split(run, load(run, table, key), lambda side: side is not MISSING)
    except NotConstant:
        return operators.is_among(run, key, mapping)
    return guess()


@method(DICT, "__init__", "update", takes_spread=True)
def update(run: Execution, mapping: Instance, other: Value = (), /, **named: Value) -> None:
    if calls.ANY_KEYWORDS in named:
        return escape(run, _table(run, mapping), other, *named.values())
    if is_a(other, DICT):
        table = _table(run, other)
        if is_forgotten(run, table):
            return escape(run, _table(run, mapping), *named.values())
        pairs = Series(tuple(x for x in run.heap.items(table) if not isinstance(x[0], Marker)))
        if any(type(value) is Choice for _, value in pairs.items):
            pairs = entries(run, other)
    else:
        pairs = iteration.series_of(run, other)
    if not pairs.is_exact:
        return escape(run, _table(run, mapping), pairs, *named.values())
    for pair in (*pairs.items, *named.items()):
        flow.retrying(run, functools.partial(_add_pair, run, mapping, pair))


def _add_pair(run: Execution, mapping: Instance, pair: Value) -> None:
    _set_item(run, mapping, *iteration.unpacked(run, pair, 2))


@method(DEFAULT_DICT, "__init__")
def _default_dict(run: Execution, mapping: Instance, factory: Value, other: Value = ()) -> None:
    mapping.fields["default_factory"] = factory
    update(run, mapping, other)


@method(DEFAULT_DICT, "__missing__")
def _made_on_demand(run: Execution, mapping: Instance, key: Value) -> Value:
    value = calls.call(run, load(run, mapping, "default_factory"), ())
    _set_item(run, mapping, key, value)
    return value


@method(DICT, "copy")
def _copy(run: Execution, mapping: Instance) -> Instance:
    update(run, made := new_dict(run, {}), mapping)
    return made


@method(DICT, "__or__")
def _union(run: Execution, mapping: Instance, other: Value) -> Instance:
    return _update_in_place(run, _copy(run, mapping), other)


@method(DICT, "__ior__")
def _update_in_place(run: Execution, mapping: Instance, other: Value) -> Instance:
    update(run, mapping, other)
    return mapping


@method(DICT, "clear")
def _clear(run: Execution, mapping: Instance) -> None:
    table = _table(run, mapping)
    for key in run.heap.keys(table):
        if not isinstance(key, Marker):
            flow.store(run, table, key, MISSING)


@method(DICT, "popitem", "move_to_end")
def _reordered(run: Execution, mapping: Instance, *args: Value, **kwargs: Value) -> Value:
    escape(run, mapping)
    return Unknown()


def _column(pairs: Series, column: int) -> Series:
    more = (
        MISSING
        if pairs.is_exact
        else pairs.more[column]
        if type(pairs.more) is tuple
        else Unknown()
    )
    return Series(tuple(pair[column] for pair in pairs.items), more)


def _view(column: int | None, run: Execution, mapping: Instance) -> Value:
    made = run.new(_VIEW)
    made.fields.update({"mapping": mapping, _COLUMN: column})
    return made


for _name, _position in (("keys", 0), ("values", 1), ("items", None)):
    method(DICT, _name)(functools.partial(_view, _position))


def _viewed(run: Execution, view: Instance) -> Series:
    pairs = entries(run, view.fields["mapping"], with_values=view.fields[_COLUMN] != 0)
    return pairs if view.fields[_COLUMN] is None else _column(pairs, view.fields[_COLUMN])


method(_VIEW, "__iter__")(lambda run, view: iteration.iterator(run, _viewed(run, view)))
method(_VIEW, "__len__")(lambda run, view: _viewed(run, view).count)
method(_VIEW, "__contains__")(lambda run, view, item: operators.is_among(run, item, view))


@method(DICT, "__iter__")
def _iterate(run: Execution, mapping: Instance) -> Value:
    return iteration.iterator(run, _column(entries(run, mapping, with_values=False), 0))


@method(DICT, "__len__")
def _length(run: Execution, mapping: Instance) -> Value:
    return entries(run, mapping, with_values=False).count


@method(DICT, "__eq__")
def _equal(run: Execution, mapping: Instance, other: Value) -> Value:
    return guess()


def _from_keys(run: Execution, cls: Class, keys: Value, value: Any = None) -> Value:
    series = iteration.series_of(run, keys)
    more = MISSING if series.is_exact else (series.more, value)
    return calls.call(run, cls, [new_list(run, Series([(x, value) for x in series.items], more))])


DICT.fields["fromkeys"] = Member("classmethod", Native("fromkeys", _from_keys))
