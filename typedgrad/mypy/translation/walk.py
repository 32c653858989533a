"""Ways to look through a mypy type."""

from collections.abc import Callable

from mypy.nodes import TypeInfo
from mypy.types import (
    AnyType,
    CallableType,
    Instance,
    LiteralType,
    NoneType,
    Overloaded,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypedDictType,
    TypeOfAny,
    TypeType,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    flatten_nested_unions,
    get_proper_type,
)

from typedgrad.mypy import paths

ANY_TYPE = AnyType(TypeOfAny.special_form)
_LEAVES = frozenset({AnyType, LiteralType, NoneType, TypeVarType})
_LENIENCY = AnyType(TypeOfAny.implementation_artifact)


def derives(t: Type | None, base: str) -> bool:
    t = get_proper_type(t)
    return type(t) is Instance and t.type.has_base(base)


def is_variable(t: Type | None) -> bool:
    t = get_proper_type(t)
    return type(t) is Instance and t.type.has_base(paths.VARIABLE)


def is_size_variable(t: Type) -> bool:
    t = get_proper_type(t)
    bound = get_proper_type(t.upper_bound) if isinstance(t, TypeVarType) else None
    return isinstance(bound, Instance) and bound.type.fullname == "builtins.int"


def is_slot_variable(t: Type) -> bool:
    """Whether it is a type variable for a device or a dtype."""
    t = get_proper_type(t)
    return isinstance(t, TypeVarType) and (
        stands_for(t, paths.DEVICE) or stands_for(t, "numpy.generic")
    )


def stands_for(t: TypeVarType, base: str) -> bool:
    """Whether all that a type variable may be derives from `base`."""
    options = t.values or alternatives(t.upper_bound)
    return all(derives(option, base) for option in options)


def alternatives(t: Type) -> list[ProperType]:
    """The members of a union, or else the type alone."""
    t = get_proper_type(t)
    if not isinstance(t, UnionType):
        return [t]
    return [get_proper_type(item) for item in flatten_nested_unions(t.items)]


def definite(t: Type) -> list[ProperType]:
    """The alternatives other than Any and None."""
    return [item for item in alternatives(t) if not isinstance(item, AnyType | NoneType)]


def or_any(t: Type) -> Type:
    """`t | Any`, which fits every other such type, and still says `t` to the plugin."""
    return t if isinstance(get_proper_type(t), AnyType) else UnionType([t, _LENIENCY])


def is_leniency(t: Type) -> bool:
    """Whether it is the Any that `or_any` adds, as opposed to a value of unknown type."""
    t = get_proper_type(t)
    return isinstance(t, AnyType) and (t.source_any or t).type_of_any == _LENIENCY.type_of_any


def is_number(t: Type) -> bool:
    """Whether it is a size that the plugin follows, as opposed to a plain int."""
    options = alternatives(t)
    return (
        is_size_variable(t)
        or derives(t, paths.SIZE)
        or (any(map(is_leniency, options)) and any(isinstance(o, LiteralType) for o in options))
    )


def parts(t: Type, into_variables: bool = True) -> list[ProperType]:
    """The type and all inside it, except what is inside a recursive alias."""
    found: list[ProperType] = []
    waiting = [t]
    for item in waiting:
        if type(item) is Instance:  # Most are, so this comes first.
            found.append(item)
            if into_variables or item.type.fullname not in paths.VARIABLE_CLASSES:
                waiting += item.args
            continue
        if type(item) is TypeAliasType:
            if item.alias is not None and not item.is_recursive:
                waiting.append(get_proper_type(item))
            continue
        part = get_proper_type(item)
        found.append(part)
        if type(part) in _LEAVES:
            continue
        if isinstance(part, (UnionType, TupleType, Overloaded)):
            waiting += part.items
        elif type(part) is CallableType:
            waiting += [*part.arg_types, part.ret_type]
        elif type(part) is TypedDictType:
            waiting += part.items.values()
        elif type(part) is TypeType:
            waiting.append(part.item)
        elif type(part) is UnpackType:
            waiting.append(part.type)
    return found


def mentions_variable(t: Type | None) -> bool:
    return t is not None and any(map(is_variable, parts(t, into_variables=False)))


def carries_sizes(t: Type) -> bool:
    """Whether the plugin may have put something into the type."""
    return any(
        is_number(part) or is_variable(part)
        or (isinstance(part, Instance) and part.args and part.type.has_base(paths.MODULE))
        for part in parts(t, into_variables=False)
    )  # fmt: skip


def has_sizes(cls: TypeInfo) -> bool:
    """Whether a class is generic in sizes or a device, or is a built-in layer."""
    return any(
        paths.in_library(variable.fullname)
        or is_size_variable(variable)
        or (isinstance(variable, TypeVarType) and stands_for(variable, paths.DEVICE))
        for variable in cls.defn.type_vars
    )


def type_variables(t: Type) -> list[TypeVarLikeType]:
    return [part for part in parts(t) if isinstance(part, TypeVarType | TypeVarTupleType)]


def rewrite(t: Type, change: Callable[[ProperType], Type | None]) -> Type:
    """`t` with each outermost part replaced for which `change` has an answer."""
    if type(t) is TypeAliasType and t.is_recursive:
        return t.copy_modified(args=[rewrite(arg, change) for arg in t.args])
    t = get_proper_type(t)
    if (changed := change(t)) is not None:
        return changed
    if type(t) in _LEAVES:
        return t

    def each(types: list[Type] | tuple[Type, ...]) -> list[Type]:
        return [rewrite(item, change) for item in types]

    if isinstance(t, Instance):
        return t.copy_modified(args=each(t.args)) if t.args else t
    if isinstance(t, UnionType):
        return UnionType.make_union(list(dict.fromkeys(flatten_nested_unions(each(t.items)))))
    if isinstance(t, TupleType | TypedDictType):
        fallback = t.partial_fallback if isinstance(t, TupleType) else t.fallback
        fallback = fallback.copy_modified(args=each(fallback.args))
        if isinstance(t, TupleType):
            return t.copy_modified(items=each(t.items), fallback=fallback)
        return t.copy_modified(item_types=each([*t.items.values()]), fallback=fallback)
    if isinstance(t, CallableType):
        return t.copy_modified(arg_types=each(t.arg_types), ret_type=rewrite(t.ret_type, change))
    if isinstance(t, TypeType):
        return TypeType.make_normalized(rewrite(t.item, change))
    if isinstance(t, UnpackType):
        return UnpackType(rewrite(t.type, change))
    return t


def erased(t: TypeVarLikeType) -> Type:
    """What stands for a type variable about which nothing is known."""
    if isinstance(t, TypeVarTupleType):
        return t.tuple_fallback.copy_modified(args=[ANY_TYPE])
    return ANY_TYPE
