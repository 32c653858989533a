"""What the type parameters of a generic class stand for in one instance.

`Net(OpenCL())` binds the `Dev` of `Net(Generic[Dev])`, and its methods are then held to that,
until a layer inside it is replaced: a new head may well give another `Out`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, get_args, get_origin

from typedgrad.annotations import evaluation, hints
from typedgrad.annotations.expectations import expectation
from typedgrad.backends.devices import Device
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.matching import Bindings, Place
from typedgrad.rules.spec import ANY, FLOAT

# An entry is (which table of `Bindings`, name, value). A frozenset caches its hash, and pickles.
Names: TypeAlias = frozenset[tuple[str, str, Any]]
NO_NAMES: Names = frozenset()
_TABLES = ("sizes", "runs", "dtypes", "devices")
_PREFIX = "_type_arguments_of_"
_PARTS = "_parts_as_built"
_CONSTRUCTOR = Place("takes", "the constructor")


def parameters_of(cls: type) -> tuple[Any, ...]:
    """The class's own type parameters, even before `Generic.__init_subclass__` has listed them."""
    own = vars(cls)
    found = (getattr(base, "__parameters__", ()) for base in own.get("__orig_bases__", ()))
    return own.get("__parameters__") or tuple(dict.fromkeys(p for some in found for p in some))


def attribute_for(cls: type) -> str:
    """Where an instance keeps its `Names`. Each class in a hierarchy has names of its own."""
    return _PREFIX + cls.__qualname__


def remember_parts(instance: object) -> None:
    """Note which layers a module has now, as those that its `Names` describe."""
    if describe := getattr(type(instance), "_describe_parts", None):
        vars(instance)[_PARTS] = describe(instance)


def before_replacing_part(instance: object) -> None:
    """A module from an old pickle has `Names`, but no note of its layers yet."""
    state = vars(instance)
    if _PARTS not in state and any(name.startswith(_PREFIX) for name in state):
        remember_parts(instance)


def forget_if_rebuilt(instance: Any, cls: type) -> bool:
    """Drop the instance's `Names` if its layers have changed since, and tell whether it did."""
    state = getattr(instance, "__dict__", {})
    if _PARTS not in state or not state.get(attribute_for(cls)):
        return False
    if state[_PARTS] <= instance._describe_parts():  # A subclass may have added attributes.
        return False
    state[attribute_for(cls)] = NO_NAMES
    return True


def convert_names(made: Any, original: Any, dtype: str | None, device: Device | None) -> None:
    """Bind the names of a converted copy to its new dtype and device."""
    state = vars(made)
    is_current = _PARTS not in state or state[_PARTS] <= original._describe_parts()

    def converted(table: str, value: Any) -> Any:
        if table == "dtypes" and value in FLOAT.dtypes:
            return dtype or value
        return device.label if table == "devices" and device else value

    for attribute in [name for name in state if name.startswith(_PREFIX)]:
        names = state[attribute] if is_current else NO_NAMES
        state[attribute] = frozenset((table, name, converted(table, x)) for table, name, x in names)
        remember_parts(made)


def to_names(bindings: Bindings, cls: type) -> Names:
    own = {parameter.__name__ for parameter in parameters_of(cls)}
    entries = ((table, *entry) for table in _TABLES for entry in getattr(bindings, table).items())
    return frozenset((table, str(name), value) for table, name, value in entries if name in own)


def to_bindings(names: Names) -> Bindings:
    bindings = Bindings()
    for table, name, value in names:
        getattr(bindings, table)[name] = value
        bindings.sources[name] = _CONSTRUCTOR.role
    return bindings


def bind_leniently(bindings: Bindings, cls: type, hint: Any, value: object) -> None:
    """Learn what one argument or field tells of the names of `cls`, and never raise."""
    origin = get_origin(hint)
    if isinstance(origin, type) and parameters_of(origin) and isinstance(value, origin):
        # A generic object, such as `config: Config[V, D]`, hands its own names on.
        theirs = (parameter.__name__ for parameter in parameters_of(origin))
        renamed = dict(zip(theirs, get_args(hint), strict=False))
        for table, name, bound in names_of(value, origin):
            if isinstance(renamed.get(name), TypeVar):
                getattr(bindings, table).setdefault(renamed[name].__name__, bound)
    elif expected := expectation(hint, [parameter.__name__ for parameter in parameters_of(cls)]):
        with contextlib.suppress(MismatchError):
            expected.check(value, bindings, _CONSTRUCTOR)


def names_of(instance: object, cls: type) -> Names:
    """The names that its constructor bound, or else those that its fields and bases imply."""
    state = getattr(instance, "__dict__", {})
    known: Names | None = state.get(attribute_for(cls))
    if known is not None:
        return known
    bindings = Bindings()
    for name, hint in _fields(cls).items():
        bind_leniently(bindings, cls, hint, getattr(instance, name, None))
    for base in vars(cls).get("__orig_bases__", ()):  # It may have inherited its constructor.
        bind_leniently(bindings, cls, base, instance)
    return to_names(bindings, cls) | written_names(instance, cls)


@functools.lru_cache(maxsize=256)
def _fields(cls: type) -> Mapping[str, Any]:
    return evaluation.evaluated(cls, {}) if hasattr(cls, "__dataclass_fields__") else {}


def written_names(instance: object, cls: type) -> Names:
    """The names that are fixed by a base class such as `MLP[Literal[784], Literal[10], CPU]`."""
    bases = (base for one in type(instance).__mro__ for base in vars(one).get("__orig_bases__", ()))
    written = next((base for base in bases if get_origin(base) is cls), None)
    if written is None or cls in (Generic, Protocol):
        return NO_NAMES
    given = hints.assign_arguments(parameters_of(cls), get_args(written))
    return frozenset(
        (table, name, value)
        for name, arguments in given.items()
        for table, value in _concrete(arguments)
    )


def _concrete(arguments: list[Any]) -> Iterator[tuple[str, Any]]:
    readers: dict[str, Callable[[Any], Any]] = {
        "sizes": hints.read_size,
        "dtypes": hints.read_dtype,
    }
    for table, read in readers.items() if len(arguments) == 1 else ():
        with contextlib.suppress(hints.AnnotationError):
            value = read(arguments[0])
            if type(value) is int or (type(value) is str and value in ANY.dtypes):
                yield table, value
