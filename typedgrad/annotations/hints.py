"""What `Variable[...]` and `D2[...]` are at run time.

Each `Variable[...]` is a generic alias (`Hint`) of a class that is made for it (`HintClass`). The
class implements `isinstance`, which is all that beartype needs. The alias lets Python find the type
variables in it, and substitute them.
"""

import functools
import os
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ForwardRef, Literal, TypeVar, TypeVarTuple, get_args, get_origin

import numpy as np

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.devices import CPU, CUDA, Device, OpenCL
from typedgrad.backends.dtypes import is_under
from typedgrad.rules import patterns
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.matching import Bindings, Place
from typedgrad.rules.patterns import ANY_SHAPE, DeviceVariable, DTypePattern, Pattern, Run
from typedgrad.rules.sizes import UNKNOWN, Shape, Size, named, names_in, parse_size, substitute
from typedgrad.rules.spec import ANY, DTypeVariable, Kind, as_tuple

VERDICTS_KEPT = 1024
_EXAMPLE = "Variable[f32, D2[B, 784], CPU]"


class AnnotationError(TypeError):
    """An annotation is malformed."""


class VariableBase:
    """All that annotations need to know of `Variable`, which is defined above them."""

    __slots__ = ()
    raw: Array


def guards_are_on() -> bool:
    return os.environ.get("TYPEDGRAD_GUARDS") != "0"


def is_union(hint: object) -> bool:
    return get_origin(hint) in (typing.Union, types.UnionType)


def is_starred(hint: object) -> bool:
    if isinstance(hint, types.GenericAlias):
        return hint.__unpacked__
    return getattr(get_origin(hint), "_name", "") == "Unpack"  # Of typing or typing_extensions.


def unaliased(hint: Any) -> Any:
    """What a `type` statement or an `Annotated` stands for."""
    while True:
        alias = get_origin(hint) or hint
        if alias is typing.Annotated:
            hint = hint.__origin__
        elif type(alias).__name__ != "TypeAliasType":  # Of typing, or of typing_extensions.
            return hint
        elif alias is hint or not getattr(alias.__value__, "__parameters__", ()):
            hint = alias.__value__
        else:
            given = assign_arguments(alias.__type_params__, get_args(hint))
            inner = alias.__value__.__parameters__
            hint = alias.__value__[tuple(x for p in inner for x in given.get(p.__name__, [Any]))]


def assign_arguments(parameters: Sequence[Any], arguments: Sequence[Any]) -> dict[str, list[Any]]:
    """The type arguments that go to each parameter: one, or any number for a `TypeVarTuple`."""
    left, given = list(arguments), {}
    for position, parameter in enumerate(parameters):
        count = 1
        if isinstance(parameter, TypeVarTuple):
            count = max(len(left) - len(parameters[position + 1 :]), 0)
        elif not left and getattr(parameter, "has_default", bool)():
            left = [parameter.__default__]
        if len(left) < count:
            break
        given[parameter.__name__], left = left[:count], left[count:]
    if left or len(given) < len(parameters):
        names = ", ".join(parameter.__name__ for parameter in parameters) or "nothing"
        raise AnnotationError(f"this alias takes arguments for {names}, but got {len(arguments)}")
    return given


def _parameters_in(hints: Iterable[Any]) -> tuple[Any, ...]:
    def found() -> Iterator[Any]:
        for hint in hints:
            if isinstance(hint, TypeVar | TypeVarTuple):
                yield hint
            elif not isinstance(hint, type):
                yield from getattr(hint, "__parameters__", ())

    return tuple(dict.fromkeys(found()))


def _allowed(
    hint: Any, names: Iterable[str], base: type, is_under: Callable[[str, type], bool]
) -> set[str]:
    """Those of the `names` that fit `hint`, which is a class, a union or a type variable."""
    hint = unaliased(hint)
    if isinstance(hint, TypeVar):
        options = hint.__constraints__ or [hint.__bound__ or Any]
    elif is_union(hint):
        options = get_args(hint)
    else:
        cls = get_origin(hint) or hint
        if cls is Any or cls is object or isinstance(cls, ForwardRef):
            return set(names)
        is_class = isinstance(cls, type) and issubclass(cls, base)
        return {name for name in names if is_class and is_under(name, cls)}
    return {name for option in options for name in _allowed(option, names, base, is_under)}


def takes_bfloat16(hint: Any) -> bool:
    return bool(_allowed(hint, ["bf16"], np.generic, is_under))


def read_dtype(hint: Any) -> DTypePattern:
    dtypes = _allowed(hint, DTYPES, np.generic, is_under)
    if not dtypes:
        raise AnnotationError(
            f"{_show(hint)} is not a dtype; write one of {', '.join(DTYPES)}, Any or a "
            f"TypeVar first, as in {_EXAMPLE}"
        )
    if isinstance(hint, TypeVar):
        return patterns.dtype_variable(hint.__name__, dtypes)
    return patterns.family(dtypes)


def read_device(hint: Any) -> str | None:
    classes = {"CPU": CPU, "OpenCL": OpenCL, "CUDA": CUDA}
    kinds = _allowed(hint, classes, Device, lambda name, cls: issubclass(classes[name], cls))
    if not kinds:
        raise AnnotationError(
            f"{_show(hint)} is not a device type; write CPU, OpenCL, CUDA, Device or a TypeVar "
            f"last, without parentheses, as in {_EXAMPLE}"
        )
    if isinstance(hint, TypeVar):
        return patterns.device_variable(hint.__name__, kinds)
    if len(kinds) == 2:
        return patterns.device_variable(" | ".join(sorted(kinds)), kinds)
    return kinds.pop() if len(kinds) == 1 else None


def read_shape(hint: Any) -> Shape:
    hint = unaliased(hint)
    if get_origin(hint) is Literal and len(get_args(hint)) == 1:
        hint = get_args(hint)[0]
    if isinstance(hint, ShapeHint):
        return hint.axes
    if type(hint) is int and 0 <= hint <= 64:
        return (UNKNOWN,) * hint
    if isinstance(hint, TypeVar) and hint.__bound__ is not int:
        return (Run(hint.__name__),)
    if hint in (Any, tuple) or is_union(hint) or get_origin(hint) is Literal:
        return ANY_SHAPE
    if get_origin(hint) is tuple:
        return ANY_SHAPE if ... in get_args(hint) else read_axes(get_args(hint))
    other = '; or, with jaxtyping, Float32[Variable, "batch 784"]' if type(hint) is str else ""
    raise AnnotationError(
        f"{_show(hint)} is not a shape; write D0 to D6, DN or a rank second, "
        f"as in {_EXAMPLE}{other}"
    )


def read_axes(hints: Iterable[Any]) -> Shape:
    axes: list[Size] = []
    for hint in hints:
        if is_starred(hint):
            inner = hint if isinstance(hint, types.GenericAlias) else get_args(hint)[0]
            axes += [Run(inner.__name__)] if isinstance(inner, TypeVarTuple) else read_shape(inner)
        else:
            axes.append(read_size(hint))
    if sum(isinstance(axis, Run) for axis in axes) > 1:
        raise AnnotationError("a shape takes one run of axes at most, as in DN[*Lead, 512]")
    return tuple(axes)


def read_size(hint: Any) -> Size:
    hint = unaliased(hint)
    if get_origin(hint) is Literal:
        if len(get_args(hint)) > 1:
            return UNKNOWN
        (hint,) = get_args(hint)
    if isinstance(hint, str | ForwardRef):
        try:
            hint = parse_size(hint if isinstance(hint, str) else hint.__forward_arg__)
        except ValueError as error:
            raise AnnotationError(str(error)) from None
        if not isinstance(hint, int):
            return typing.cast(Size, hint)
    if isinstance(hint, int | np.integer) and not isinstance(hint, bool) and hint >= 0:
        return int(hint)
    bound = (hint.__bound__ or int) if isinstance(hint, TypeVar) else hint
    bound = getattr(bound, "__supertype__", bound)
    if isinstance(bound, type) and bound is not Any:
        is_size = issubclass(bound, int)
    else:
        is_size = bound is Any or isinstance(hint, TypeVar) or is_union(hint)
    if is_size:
        return named(hint.__name__) if isinstance(hint, TypeVar) else UNKNOWN
    raise AnnotationError(
        f"{_show(hint)} is not a size; write a whole number, a TypeVar such as B, quoted "
        'arithmetic such as "H // 2", Any for an unknown size, or *Lead inside DN'
    )


def _substituted(axes: Shape, given: dict[str, list[Any]]) -> Shape:
    result: list[Size] = []
    for axis in axes:
        if not isinstance(axis, Run):
            values = {n: read_size(*given[n]) if n in given else named(n) for n in names_in(axis)}
            result.append(substitute(axis, values))
        elif axis.name not in given:
            result.append(axis)
        else:  # `_given` marks a TypeVarTuple with a second key, "*name".
            starred = f"*{axis.name}" in given
            result += read_axes(given[axis.name]) if starred else read_shape(*given[axis.name])
    return tuple(result)


def _given(parameters: Sequence[Any], arguments: Any) -> dict[str, list[Any]]:
    given = assign_arguments(parameters, as_tuple(arguments))
    return given | {f"*{p.__name__}": [] for p in parameters if isinstance(p, TypeVarTuple)}


def _show(hint: object) -> str:
    return hint.__name__ if isinstance(hint, type | TypeVar | TypeVarTuple) else repr(hint)


class ShapeHint:
    """A shape in an annotation, such as `D2[B, 784]`."""

    def __init__(self, axes: Shape, parameters: tuple[Any, ...] = ()) -> None:
        self.axes = axes
        self.__parameters__ = parameters

    def __getitem__(self, arguments: Any) -> "ShapeHint":
        axes = _substituted(self.axes, _given(self.__parameters__, arguments))
        return ShapeHint(axes, _parameters_in(as_tuple(arguments)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeHint) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.axes)

    def __or__(self, other: object) -> Any:
        return typing.Union[self, other]  # noqa: UP007

    __ror__ = __or__
    __iter__ = None

    def __repr__(self) -> str:
        name = f"D{len(self.axes)}" if patterns.find_run(self.axes) is None else "DN"
        if all(axis is UNKNOWN or axis == Run() for axis in self.axes) and name != "DN":
            return name
        sizes = ("Any" if axis is UNKNOWN else str(axis) for axis in self.axes)
        return name if self.axes == ANY_SHAPE else f"{name}[{', '.join(sizes)}]"


class _Rank(ShapeHint):
    """`D0` to `D6`, and `DN`, which take their sizes in brackets."""

    def __getitem__(self, arguments: Any) -> ShapeHint:
        axes = read_axes(as_tuple(arguments))
        if self.axes != ANY_SHAPE:
            if patterns.find_run(axes) is not None:
                raise AnnotationError(f"{self} has a fixed rank; write DN[*Lead, 512] for any")
            if len(axes) != len(self.axes):
                raise AnnotationError(
                    f"{self} takes {len(self.axes)} sizes, but got {len(axes)}; write one for each "
                    "axis, with Any for an unknown size, as in D2[Any, 784]"
                )
        return ShapeHint(axes, _parameters_in(as_tuple(arguments)))


D0, D1, D2, D3, D4, D5, D6 = (_Rank((UNKNOWN,) * rank) for rank in range(7))
DN = _Rank(ANY_SHAPE)


class HintClass(type):
    """The class behind a `Variable[...]`: its instances are the Variables that fit it."""

    base: type
    pattern: Pattern
    parameters: tuple[Any, ...]
    fitting: set[Layout]  # A cache of the layouts that are known to fit.

    def __instancecheck__(cls, x: Any) -> bool:
        if isinstance(x, cls.base) and x.raw.layout in cls.fitting:  # type: ignore[attr-defined]
            return True
        return not cls.__instancecheck_str__(x)

    def __instancecheck_str__(cls, x: Any) -> str:
        """Why `x` does not fit, for beartype's message."""
        if not isinstance(x, cls.base):
            return f"it is a {type(x).__name__}, not a {cls.base.__name__}"
        layout, bindings = typing.cast(Any, x).raw.layout, Bindings()
        try:
            bindings.match(cls.pattern, layout.spec, Place("the annotation takes", "a Variable"))
            bindings.settle()
        except MismatchError as error:
            return str(error) if guards_are_on() else ""
        if len(cls.fitting) >= VERDICTS_KEPT:
            cls.fitting.clear()
        cls.fitting.add(layout)
        return ""

    def __getitem__(cls, arguments: Any) -> "Hint":
        given = _given(cls.parameters, arguments)
        dtype, shape, device = cls.pattern
        if isinstance(dtype, DTypeVariable):
            dtype = read_dtype(*given[dtype])
        if isinstance(device, DeviceVariable) and device in given:
            device = read_device(*given[device])
        pattern = Pattern(dtype, _substituted(shape, given), device)
        return _hint(cls.base, pattern, _parameters_in(as_tuple(arguments)))


class Hint(types.GenericAlias):
    """A `Variable[...]`. Its origin is a `HintClass`, and its arguments are its type variables."""

    def __getitem__(self, arguments: Any) -> Any:
        return typing.cast(HintClass, self.__origin__)[arguments]

    def __instancecheck__(self, x: object) -> bool:
        return isinstance(x, typing.cast(HintClass, self.__origin__))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.base(*args, **kwargs)

    def __mro_entries__(self, bases: Iterable[object]) -> tuple[type, ...]:
        return (self.base,)

    def __repr__(self) -> str:
        return str(self.__name__)


_names: set[str] = set()


@functools.cache
def _hint(base: type, pattern: Pattern, parameters: tuple[Any, ...]) -> Hint:
    dtype = pattern.dtype
    if isinstance(dtype, Kind):
        dtype = " | ".join(name for name in sorted(ANY.dtypes) if name in dtype.dtypes)
    name = (
        f"{base.__name__}[{dtype or 'Any'}, {ShapeHint(pattern.shape)}, {pattern.device or 'Any'}]"
    )
    while name in _names:  # beartype tells hints apart by their names.
        name += "'"
    _names.add(name)
    members = {"base": base, "pattern": pattern, "parameters": parameters, "fitting": set()}
    arguments = [next(iter(p)) if isinstance(p, TypeVarTuple) else p for p in parameters]
    return Hint(HintClass(name, (), {**members, "__module__": "typedgrad"}), tuple(arguments))


def variable_hint(cls: type, slots: Any) -> Hint:
    """`cls[slots]`, for Variable or a subclass."""
    try:
        return _read_cached(cls, *as_tuple(slots))
    except TypeError:  # Malformed or unhashable: read it without the cache, for the real error.
        pass
    return _read(cls, *as_tuple(slots))


def _read(cls: type, *slots: Any) -> Hint:
    if not 1 <= len(slots) <= 3:
        raise AnnotationError(
            f"{cls.__name__} takes a dtype, a shape and a device, but got {len(slots)} arguments; "
            f"put sizes inside the shape, as in {_EXAMPLE}"
        )
    dtype, shape, device = (*slots, Any, Any)[:3]
    pattern = Pattern(read_dtype(dtype), read_shape(shape), read_device(device))
    return _hint(cls, pattern, _parameters_in(slots))


_read_cached = functools.lru_cache(maxsize=4096, typed=True)(_read)
