"""Dataclasses, named tuples, enums and namespaces."""

import ast
import functools
from collections.abc import Callable, Mapping, Sequence

from typedgrad.infer.engine import attributes, calls, flow, iteration, operators
from typedgrad.infer.engine.classes import annotated_fields
from typedgrad.infer.engine.constants import NotConstant, new_dict, to_host
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import FROZEN, escape, is_definition, unseen_call
from typedgrad.infer.engine.joins import join
from typedgrad.infer.engine.models import (
    CONSTRUCT,
    DICT,
    INT,
    STR,
    TUPLE,
    attribute,
    built_in,
    fail,
    method,
    model,
)
from typedgrad.infer.engine.values import (
    MISSING,
    Class,
    EnumInt,
    EnumStr,
    Instance,
    Marker,
    Member,
    Native,
    Record,
    Series,
    Spread,
    Unknown,
    Value,
    guess,
    is_constant,
    record,
)
from typedgrad.infer.python.copying import deep_copy

FIELDS = Marker("FIELDS")  # The key of a dataclass's fields, each an instance of _FIELD.
_MEMBERS = Marker("MEMBERS")
_FIELD = built_in("dataclasses.Field", is_partial=True)
NAMESPACE = built_in("types.SimpleNamespace")


@method(NAMESPACE, "__init__", takes_choices=True, takes_spread=True)
def _namespace(run: Execution, owner: Instance, /, **named: Value) -> None:
    for name, value in named.items():
        flow.store(run, owner, name, value)
    if calls.ANY_KEYWORDS in named:
        escape(run, owner)


@method(NAMESPACE, "__contains__")
def _has(run: Execution, owner: Instance, name: Value) -> Value:
    return operators.compare(run, "in", name, attributes.namespace_of(run, owner))


def _bound(
    run: Execution,
    names: Sequence[str],
    by_position: int,
    args: Sequence[Value],
    named: Mapping[str, Value],
) -> dict[str, Value] | None:
    """The fields that a constructor's call gives, or None if it does not fit."""
    if calls.ANY_KEYWORDS in named or Spread in map(type, args):
        escape(run, *args, *named.values())
        return {name: run.unknown("the fields' values are not known") for name in names}
    given = dict(zip(names[:by_position], args, strict=False))
    fits = len(args) <= by_position and named.keys() <= set(names) - given.keys()
    return {**given, **named} if fits else None


@model("dataclasses.field")
def _field(run: Execution, **options: Value) -> Instance:
    made = run.new(_FIELD)
    made.fields.update({"init": True, "kw_only": False, FROZEN: True}, **options)
    return made


@model("dataclasses.dataclass")
def _dataclass(run: Execution, cls: Value = MISSING, /, **options: Value) -> Value:
    if cls is MISSING:
        return Native("dataclass", functools.partial(_dataclass, **options))
    if type(cls) is not Class:
        return cls
    inherited = (x for base in cls.mro[:0:-1] for x in base.fields.get(FIELDS, ()))
    fields = {field.fields["name"]: field for field in inherited}
    by_keyword = options.get("kw_only") is True
    for name, annotation in annotated_fields(cls):
        written, default = ast.unparse(annotation), attributes.inherited(run, cls.mro, name)
        by_keyword |= written.endswith("KW_ONLY")
        if "ClassVar" in written or written.endswith("KW_ONLY"):
            continue
        is_field = type(default) is Instance and default.cls is _FIELD
        field = fields[name] = default if is_field else _field(run)
        if is_field:
            flow.store(run, cls, name, field.fields.get("default", MISSING))
        elif default is not MISSING:
            field.fields["default"] = default
        field.fields.update(name=name, is_stored="InitVar" not in written)
        field.fields["kw_only"] |= by_keyword
    made: dict[object, Value] = {FIELDS: tuple(fields.values()), "__match_args__": tuple(fields)}
    if options.get("init") is not False:
        start = functools.partial(_initialise, made[FIELDS], options.get("frozen") is True)
        made["__init__"] = Native("__init__", start, takes_choices=True, takes_spread=True)
    if options.get("eq") is not False:
        made["__eq__"] = Native("__eq__", lambda run, a, b: a is b or guess())
    for key, value in made.items():
        if key not in cls.fields:
            run.heap.set(cls, key, value)
    return cls


def taken_fields(cls: Class) -> list[Instance]:
    """Those that the constructor of a dataclass takes."""
    fields = next((one.fields[FIELDS] for one in cls.mro if FIELDS in one.fields), ())
    return [x for x in fields if type(x) is Instance and x.fields["init"] is not False]


def _initialise(
    fields: Sequence[Instance],
    is_frozen: bool,
    run: Execution,
    owner: Instance,
    /,
    *args: Value,
    **named: Value,
) -> None:
    taken = sorted(
        (x.fields for x in fields if x.fields["init"] is not False), key=lambda x: x["kw_only"]
    )
    by_position = sum(not field["kw_only"] for field in taken)
    given = _bound(run, [field["name"] for field in taken], by_position, args, named)
    if given is None:
        escape(run, owner, fail(run, TypeError), *args, *named.values())
        return
    passed_on = []
    for field in (one.fields for one in fields):
        value = given.get(field["name"], field.get("default", MISSING))
        if value is MISSING and "default_factory" in field:
            value = calls.call(run, field["default_factory"], ())
        if value is MISSING and field["init"] is not False:
            value = fail(run, TypeError)
        if not field["is_stored"]:
            passed_on.append(value)
        elif value is not MISSING and is_frozen:
            flow.store(run, owner, field["name"], value)
        elif value is not MISSING:
            attributes.put(run, owner, field["name"], value)
    if is_frozen:
        run.heap.set(owner, FROZEN, True)
    if (finish := attributes.special(run, owner, "__post_init__")) is not MISSING:
        calls.call(run, finish, passed_on)


def _stored(run: Execution, owner: Value) -> list[Instance] | None:
    cls = owner if type(owner) is Class else attributes.class_of(owner)
    fields = MISSING if cls is None else attributes.inherited(run, cls.mro, FIELDS)
    return [x for x in fields if x.fields["is_stored"]] if type(fields) is tuple else None


@model("dataclasses.replace", takes_spread=True)
def _replace(run: Execution, owner: Value, /, **changes: Value) -> Value:
    if type(owner) is not Instance or (fields := _stored(run, owner)) is None:
        return unseen_call(run, None, owner, *changes.values())
    names = [field.fields["name"] for field in fields if field.fields["init"] is not False]
    kept = {name: attributes.get(run, owner, name) for name in names}
    return calls.call(run, owner.cls, (), kept | changes)


@model("dataclasses.fields")
def _fields(run: Execution, owner: Value) -> Value:
    fields = _stored(run, owner)
    return Unknown() if fields is None else tuple(fields)


@model("dataclasses.is_dataclass")
def _is_dataclass(run: Execution, value: Value) -> Value:
    return guess() if type(value) is Unknown else _stored(run, value) is not None


def _as_plain(make: Callable[..., Value], run: Execution, owner: Value) -> Value:
    if (fields := _stored(run, owner)) is None or len(run.stack) > 50:
        return deep_copy(run, owner)
    values = {x.fields["name"]: attributes.get(run, owner, x.fields["name"]) for x in fields}
    return make(run, {name: _as_plain(make, run, value) for name, value in values.items()})


model("dataclasses.asdict")(functools.partial(_as_plain, new_dict))
model("dataclasses.astuple")(functools.partial(_as_plain, lambda run, x: tuple(x.values())))

_NAMED_TUPLE = built_in("typing.NamedTuple", TUPLE)


def _name_items(cls: Class, names: Sequence[str], defaults: Mapping[str, Value]) -> Class:
    def picker(position: int) -> Member:
        return Member("property", Native("item", lambda run, items: items[position]))

    cls.fields.update({name: picker(position) for position, name in enumerate(names)})
    cls.fields.update({"_fields": tuple(names), "__match_args__": tuple(names), FIELDS: defaults})
    return cls


def named_tuple(name: str, names: Sequence[str], defaults: Sequence[Value] = ()) -> Class:
    last = dict(zip(reversed(names), reversed(defaults), strict=False))
    return _name_items(Class(name, _NAMED_TUPLE.mro), names, last)


@method(_NAMED_TUPLE, "__init_subclass__")
def _define_named_tuple(run: Execution, cls: Class) -> None:
    if not any("_fields" in base.fields for base in cls.mro):
        names = [name for name, _ in annotated_fields(cls)]
        _name_items(cls, names, {x: cls.fields[x] for x in names if x in cls.fields})


@model("collections.namedtuple")
def _namedtuple(run: Execution, name: Value, names: Value, defaults: Value = ()) -> Value:
    try:
        names = to_host(run, names)
    except NotConstant:
        return Unknown()
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    return named_tuple(str(name), names, iteration.series_of(run, defaults or ()).items)


@method(_NAMED_TUPLE, CONSTRUCT, takes_choices=True, takes_spread=True)
def _new_record(run: Execution, cls: Class, /, *args: Value, **named: Value) -> Value:
    holder = next((one for one in cls.mro if "_fields" in one.fields), None)
    if holder is None:
        return unseen_call(run, None, *args, *named.values())
    names = holder.fields["_fields"]
    given = holder.fields[FIELDS] | (_bound(run, names, len(names), args, named) or {})
    if len(given) < len(names):
        escape(run, *args, *named.values())
        return fail(run, TypeError)
    return record(cls, [given[name] for name in names])


@method(_NAMED_TUPLE, "_asdict")
def _record_as_dict(run: Execution, items: Record) -> Value:
    return new_dict(run, dict(zip(attributes.get(run, items, "_fields"), items, strict=False)))


@method(_NAMED_TUPLE, "_replace")
def _record_with(run: Execution, items: Record, /, **changes: Value) -> Value:
    pairs = zip(attributes.get(run, items, "_fields"), items, strict=False)
    return record(items.cls, [changes.get(name, item) for name, item in pairs])


_NAMED_TUPLE.fields["_make"] = Member(
    "classmethod",
    Native(
        "_make",
        lambda run, cls, items: calls.call(run, cls, [Spread(iteration.series_of(run, items))]),
    ),
)
built_in("typing.TypedDict", DICT)

ENUM = built_in("enum.Enum")
built_in("enum.IntEnum", INT, ENUM)
_STR_ENUM = built_in("enum.StrEnum", STR, ENUM)
_AUTO = Marker("auto")
model("enum.auto")(lambda run: _AUTO)


@method(ENUM, "__init_subclass__")
def _define_enum(run: Execution, cls: Class) -> None:
    if {"__new__", "_generate_next_value_", "_missing_"} & cls.fields.keys():
        return escape(run, cls)
    members: dict[Value, Value] = {}  # By value, as two names for one value are one member.
    last = 0
    for name, value in run.heap.items(cls):
        if (
            type(name) is not str
            or name[0] == "_"
            or (is_definition(value) and type(value) is not Class)
        ):
            continue
        if value is _AUTO:
            value = name.lower() if _STR_ENUM in cls.mro else last + 1
        last = value if isinstance(value, int) else last
        key = value if is_constant(value) and not isinstance(value, slice) else object()
        if key not in members:
            members[key] = _member(run, cls, name, value)
        run.heap.set(cls, name, members[key])
    run.heap.set(cls, _MEMBERS, tuple(members.values()))
    run.heap.set(cls, CONSTRUCT, Native(cls.name, _member_by_value))


def _member(run: Execution, cls: Class, name: str, value: Value) -> Value:
    if INT in cls.mro or STR in cls.mro:
        if not isinstance(value, int if INT in cls.mro else str):
            return Unknown()
        mixed = EnumInt(value) if isinstance(value, int) else EnumStr(value)
        mixed.cls, mixed.name = cls, name
        return mixed
    made = run.new(cls)
    made.fields.update({"_name_": name, "_value_": value, FROZEN: True})
    start = attributes.special(run, made, "__init__")
    calls.call(run, start, value if type(value) is tuple else [value])
    return made


@attribute(ENUM, "name")
def _name(run: Execution, member: Value) -> Value:
    return member.fields["_name_"] if type(member) is Instance else member.name


@attribute(ENUM, "value")
def _value(run: Execution, member: Value) -> Value:
    if type(member) is Instance:
        return member.fields["_value_"]
    return int(member) if type(member) is EnumInt else "".join(member)


def _member_by_value(run: Execution, cls: Class, value: Value) -> Value:
    members = [member for member in cls.fields[_MEMBERS] if type(member) is not Unknown]
    if any(value is member for member in members):
        return value
    each = [operators.compare(run, "eq", _value(run, member), value) for member in members]
    possible = [member for member, answer in zip(members, each, strict=True) if answer is not False]
    return join(run, *possible) if possible else fail(run, ValueError)


def _members(run: Execution, cls: Class) -> Value:
    members = attributes.inherited(run, cls.mro, _MEMBERS)
    known = type(members) is tuple
    return iteration.iterator(run, Series(members) if known else Series((), Unknown()))


def _member_by_name(run: Execution, cls: Class, name: Value) -> Value:
    if isinstance(name, str):
        return attributes.get(run, cls, name)
    return join(run, *iteration.series_of(run, cls).items, Unknown())


ENUM.fields["__class_iter__"] = Member("classmethod", Native("members", _members))
ENUM.fields["__class_getitem__"] = Member("classmethod", Native("member", _member_by_name))
