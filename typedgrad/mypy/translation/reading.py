"""From mypy's types to the values that rules take.

Under the plugin a Variable is `Variable[Known[f32], Known[tuple[B, Literal[10]]], Known[CPU]]`.
A size is a Literal, a type variable, a `Size[...]` or `int`. Outside a shape it is `size | Any`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import MypyFile, Node, TypeAlias, TypeInfo
from mypy.types import (
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeType,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UninhabitedType,
    UnpackType,
    get_proper_type,
)

from typedgrad.mypy import paths
from typedgrad.mypy.recent import Memory
from typedgrad.mypy.translation import walk
from typedgrad.rules import patterns, spec
from typedgrad.rules.errors import MismatchError, Undecided
from typedgrad.rules.joins import BARE, OPAQUE, Many, dtypes_of, is_size, join_all
from typedgrad.rules.patterns import DTypePattern, OrOne, Pattern, Run
from typedgrad.rules.rank_search import settled
from typedgrad.rules.registry import find_layer
from typedgrad.rules.sizes import (
    UNKNOWN,
    UNKNOWN_FLOAT,
    Label,
    Shape,
    Size,
    named,
    names_in,
    parse_size,
    substitute,
)

OR_ONE = "#"  # The text of a `Size` that stands for jaxtyping's `#b`.
# NumPy's abstract scalar types, the narrowest first.
FAMILIES: dict[str, DTypePattern] = {
    "numpy.floating": spec.FLOAT,
    "numpy.signedinteger": patterns.JAXTYPING_DTYPES["Int"],
    "numpy.integer": spec.INTEGER,
    "numpy.number": spec.NUMBER,
}
_SEQUENCES = ("builtins.list", "builtins.tuple", "builtins.range", "typing.Sequence")
_DTYPE_NAMES: dict[tuple[str, ...], str] = {}

_classes: Memory[TypeInfo] = Memory()
_patterns: Memory[tuple[Pattern, dict[str, TypeVarLikeType]]] = Memory()

parsed = functools.cache(parse_size)


class Reader:
    """Reads the types of one call, and remembers which type variable each name stands for."""

    def __init__(
        self,
        modules: dict[str, MypyFile],
        scope: Node | None = None,
        taken: Callable[[TypeVarLikeType], bool] | None = None,
    ):
        self.modules = modules
        self.scope = scope  # None while annotations are read, when types are still incomplete.
        self.variables: dict[str, TypeVarLikeType] = {}
        self.blurs_options = False  # Whether to read the sizes of a class as unknown.
        self.equal: dict[str, Size] = {}  # What to read some names as.
        self.blurs_names = False  # Whether to read every name as unknown.
        self.blurs_number: Callable[[int], bool] | None = None  # Which numbers to read as unknown.
        self._taken = taken  # Tells which variables must not go by their own name.

    def node(self, fullname: str) -> object:
        module, _, name = fullname.rpartition(".")
        return self.modules[module].names[name].node

    def info(self, fullname: str) -> TypeInfo:
        if (known := _classes.get(fullname)) is not None:
            return known
        node = self.node(fullname)
        assert isinstance(node, TypeInfo)
        return _classes.keep(fullname, node) if self.scope else node

    def dtype_type(self, name: str) -> Instance:
        alias = self.modules[paths.TYPEVARS].names[name].node
        assert isinstance(alias, TypeAlias)
        target = get_proper_type(alias.target)
        assert isinstance(target, Instance)
        return target

    def name(self, variable: TypeVarLikeType) -> str:
        name = variable.name + ("'" if self._taken and self._taken(variable) else "")
        self.variables[name] = variable
        return name

    def value(self, t: Type) -> Any:
        """An argument. One that may be None is read as when it is not."""
        if type(t) is Instance:
            return self._instance(t)
        if isinstance(t, TypeAliasType) and t.is_recursive:  # Such as the type of nested lists.
            return OPAQUE
        options = walk.alternatives(t)
        options = [option for option in options if not walk.is_leniency(option)] or options
        if len(options) == 1:
            return self._value(options[0])
        if any(map(walk.is_variable, options)):
            options = [option for option in options if not isinstance(option, NoneType)]
            # mypy narrows a variable by meeting its types, which leaves some that are impossible.
            options = [option for option in options if not _is_impossible(option)] or options
        return join_all(map(self._value, options))

    def _value(self, t: ProperType) -> Any:
        if isinstance(t, Instance):
            return self._instance(t)
        if isinstance(t, LiteralType):
            if type(t.value) is int:
                return self._number(t.value)
            return UNKNOWN if t.is_enum_literal() else t.value
        if isinstance(t, NoneType):
            return None
        if isinstance(t, TupleType):
            return tuple(map(self._item, t.items))
        if isinstance(t, TypeVarType):
            if walk.stands_for(t, paths.DEVICE):
                return self.device(t)
            return self.size(t) if walk.is_size_variable(t) else self.value(t.upper_bound)
        made = t.item if isinstance(t, TypeType) else None
        if isinstance(t, FunctionLike) and t.is_type_obj():
            made = t.items[0].ret_type
        dtype = self.dtype(made) if made is not None else None
        return dtype if isinstance(dtype, str) else OPAQUE

    def _item(self, t: Type) -> Any:
        if not isinstance(t, UnpackType):
            return self.value(t)
        inner = get_proper_type(t.type)
        return Many(self.value(inner.args[0]) if isinstance(inner, Instance) else OPAQUE)

    def _instance(self, t: Instance) -> Any:
        name = t.type.fullname
        if t.type.has_base(paths.VARIABLE):
            return self.pattern(t)
        if t.last_known_value is not None:
            return self._value(t.last_known_value)
        if name == paths.SIZE:
            return self.size(t)
        if name in ("builtins.int", "builtins.bool", "builtins.str"):
            return UNKNOWN
        if name == "builtins.float":
            return UNKNOWN_FLOAT
        if name in _SEQUENCES:
            return (Many(self.value(t.args[0]) if t.args else UNKNOWN),)
        if name == "builtins.slice":
            bounds = map(self.value, t.args)
            return slice(*(n if n is None or is_size(n) else UNKNOWN for n in bounds))
        if t.type.name in ("EllipsisType", "ellipsis"):
            return Ellipsis
        if name == "numpy.ndarray":
            dtype = get_proper_type(t.args[-1])
            scalar = dtype.args[0] if isinstance(dtype, Instance) and dtype.args else walk.ANY_TYPE
            return Pattern(self.dtype(scalar))
        if t.type.has_base(paths.DEVICE):
            return self.device(t) or OPAQUE
        return self.layer(t) or OPAQUE

    def variable(self, t: Type) -> Pattern:
        """What is known of a value that should be a Variable."""
        value = self.value(t)
        return value if isinstance(value, Pattern) else BARE

    def pattern(self, t: Instance, declared: bool = False) -> Pattern:
        """`declared` keeps `#b`, which says nothing about a value."""
        is_altered = self.blurs_options or self.equal or self.blurs_names or self.blurs_number
        if self.scope is None or is_altered:
            return self._pattern(t, declared)
        known = _patterns.get((t, declared)) or _patterns.get((t, declared, self.scope))
        if known is None:
            plain = Reader(self.modules, self.scope)
            known = plain._pattern(t, declared), plain.variables
            # Local functions of one name give equal ids to type variables of different names.
            is_local = any("." not in v.id.namespace for v in plain.variables.values())
            _patterns.keep((t, declared, self.scope) if is_local else (t, declared), known)
        pattern, variables = known
        if self._taken and any(map(self._taken, variables.values())):
            return self._pattern(t, declared)
        self.variables.update(variables)
        return pattern

    def _pattern(self, t: Instance, declared: bool) -> Pattern:
        if t.type.fullname not in paths.VARIABLE_CLASSES:
            t = map_instance_to_supertype(t, self.info(paths.VARIABLE))
        dtype, shape, device = t.args
        axes = self.shape(shape)
        if not declared:
            axes = tuple(UNKNOWN if isinstance(axis, OrOne) else axis for axis in axes)
        return Pattern(self.dtype(dtype), axes, self.device(device))

    def dtype(self, slot: Type) -> DTypePattern:
        options = _contents(slot)
        if len(options) != 1:
            dtypes = {dtype for option in options for dtype in dtypes_of(self.dtype(option))}
            return patterns.family(dtypes) if dtypes else None
        (t,) = options
        if isinstance(t, TypeVarType):
            bounds = t.values or [t.upper_bound]
            dtypes = {dtype for bound in bounds for dtype in dtypes_of(self.dtype(bound))}
            return patterns.dtype_variable(self.name(t), dtypes)
        if not isinstance(t, Instance) or not t.type.has_base("numpy.generic"):
            return None
        if not _DTYPE_NAMES:
            _DTYPE_NAMES.update({_dtype_key(self.dtype_type(n)): n for n in spec.ANY.dtypes})
        kinds = (kind for base, kind in FAMILIES.items() if t.type.has_base(base))
        return _DTYPE_NAMES.get(_dtype_key(t)) or next(kinds, None)

    def device(self, slot: Type) -> str | None:
        options = _contents(slot)
        t = options[0] if len(options) == 1 else None
        if isinstance(t, TypeVarType):
            bounds = t.values or walk.alternatives(t.upper_bound)
            kinds = [self.device(bound) for bound in bounds]
            known = [kind for kind in kinds if kind] if all(kinds) else patterns.DEVICE_KINDS
            return patterns.device_variable(self.name(t), known)
        is_kind = isinstance(t, Instance) and t.type.name in patterns.DEVICE_KINDS
        return t.type.name if is_kind and isinstance(t, Instance) else None

    def shape(self, slot: Type) -> Shape:
        options = _contents(slot)
        t = options[0] if len(options) == 1 else None
        if isinstance(t, TupleType):
            return tuple(map(self._axis, t.items))
        return BARE.shape if t is None else (self._run(t),)

    def _axis(self, t: Type) -> Size:
        return self._run(get_proper_type(t.type)) if isinstance(t, UnpackType) else self.size(t)

    def _run(self, t: ProperType) -> Run:
        if isinstance(t, TypeVarType | TypeVarTupleType):
            return Run(self.name(t))
        label = self.size(t.args[0]) if isinstance(t, Instance) and t.args else UNKNOWN
        names = [name for name in names_in(label) if isinstance(name, Label)]
        return Run(names[0]) if names else Run()

    def size(self, t: Type) -> Size:
        options = walk.definite(t)
        one = options[0] if options and all(o == options[0] for o in options[1:]) else None
        if isinstance(one, TypeVarType):
            is_blurred = self.blurs_names or (self.blurs_options and one.id.raw_id > 0)
            return UNKNOWN if is_blurred else self._named(self.name(one))
        if isinstance(one, Instance) and one.type.fullname == paths.SIZE:
            text = text_of(one.args[0])
            if text == OR_ONE:
                return OrOne(self.size(one.args[1]))
            if text is None:
                return UNKNOWN
            if len(one.args) == 1:
                return UNKNOWN if self.blurs_names else self._named(Label(text))
            names = sorted(names_in(parsed(text)))
            return substitute(
                parsed(text), dict(zip(names, map(self.size, one.args[1:]), strict=False))
            )
        one = one.last_known_value if isinstance(one, Instance) else one
        return self._number(one.value) if isinstance(one, LiteralType) else UNKNOWN

    def _named(self, name: str) -> Size:
        return self.equal.get(name, named(name))

    def _number(self, value: object) -> Size:
        if type(value) is not int or (self.blurs_number and self.blurs_number(value)):
            return UNKNOWN
        return value

    def layer(self, t: Instance) -> Any:
        """An instance of the rule of a built-in layer, or None if its arguments are not known."""
        rule = find_layer(t.type.name) if paths.in_library(t.type.fullname) else None
        configs = walk.definite(t.args[-1]) if rule and t.args else []
        if rule is None or not configs or not all(isinstance(c, TupleType) for c in configs):
            return None
        values = join_all(map(self._value, configs))
        options = dict(map(as_option, parameters(rule).values(), values))
        try:
            return rule(**{name: settled(value) for name, value in options.items()})
        except (MismatchError, Undecided, TypeError):
            return None


def parameters(rule: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    is_bound = inspect.ismethod(rule)
    return _parameters(rule.__func__ if inspect.ismethod(rule) else rule, is_bound)


@functools.cache
def _parameters(function: Callable[..., Any], is_bound: bool) -> dict[str, inspect.Parameter]:
    return dict([*inspect.signature(function, eval_str=True).parameters.items()][is_bound:])


def as_option(parameter: inspect.Parameter, value: Any) -> tuple[str, Any]:
    """The parameter's name and its value. What is opaque gets the form that the rule expects."""
    name = parameter.name
    if name in ("dtype", "device"):
        return name, value if isinstance(value, str) else None
    return name, _shaped(value, BARE if name == "data" else _expectation(parameter.annotation))


@functools.cache
def _expectation(annotation: object) -> Any:
    text = str(annotation)
    item = BARE if "Spec" in text else UNKNOWN
    return (Many(item),) if "Sequence" in text or "tuple[" in text else item


def _shaped(value: Any, expected: Any) -> Any:
    if value is OPAQUE:
        return expected
    item = expected[0].item if type(expected) is tuple else expected
    if isinstance(value, Many):
        return Many(_shaped(value.item, item))
    return tuple(_shaped(part, item) for part in value) if type(value) is tuple else value


def text_of(t: Type) -> str | None:
    t = get_proper_type(t)
    return t.value if isinstance(t, LiteralType) and isinstance(t.value, str) else None


def _contents(slot: Type) -> list[ProperType]:
    """The types that a slot may be. Where Any is among them, nothing is known."""
    while type(slot) is Instance and slot.type.fullname == paths.KNOWN:
        slot = slot.args[0]
    found: list[ProperType] = []
    for option in walk.alternatives(slot):
        is_known = isinstance(option, Instance) and option.type.fullname == paths.KNOWN
        found += (
            _contents(option.args[0]) if is_known and isinstance(option, Instance) else [option]
        )
    return found


def _dtype_key(t: Instance) -> tuple[str, ...]:
    widths = [arg.type.name for arg in map(get_proper_type, t.args) if isinstance(arg, Instance)]
    return t.type.fullname, *(width for width in widths if width.endswith("Bit"))


def _is_impossible(t: Type) -> bool:
    return any(isinstance(part, UninhabitedType) for part in walk.parts(t))
