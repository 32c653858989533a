"""Holds values against annotations, through the rule that the guards use too."""

from collections.abc import Iterable, Sequence

from mypy.erasetype import erase_typevars
from mypy.maptype import map_instance_to_supertype
from mypy.subtypes import find_member, is_subtype
from mypy.types import (
    AnyType,
    CallableType,
    FunctionLike,
    Instance,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    TypeType,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from typedgrad.mypy import paths
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.reading import Reader
from typedgrad.mypy.translation.writing import Translator
from typedgrad.rules.errors import MismatchError, ShapeError
from typedgrad.rules.joins import dtypes_of, is_size
from typedgrad.rules.matching import Bindings, Place
from typedgrad.rules.patterns import Pattern, Run, dtype_variable
from typedgrad.rules.sizes import UNKNOWN, Label, Shape, names_in, show_shape
from typedgrad.rules.spec import Kind, Spec


def own_variables(signature: CallableType) -> list[TypeVarLikeType]:
    """The type variables that stand for sizes, shapes, dtypes or devices. mypy solves the rest."""
    others = [variable for variable in signature.variables if not _is_plainly_own(variable)]
    if others:
        variables = filter(walk.is_variable, walk.parts(signature, into_variables=False))
        in_slots = {variable.id for x in variables for variable in walk.type_variables(x)}
        others = [variable for variable in others if variable.id not in in_slots]
    return [variable for variable in signature.variables if variable not in others]


def _is_plainly_own(variable: TypeVarLikeType) -> bool:
    if variable.fullname.startswith(paths.WITH_LIBRARY_TYPEVARS):
        return True
    return walk.is_size_variable(variable) or walk.is_slot_variable(variable)


def loosened(signature: CallableType, own: Sequence[TypeVarLikeType]) -> CallableType:
    """The signature that mypy checks. Its result keeps the variables, for a `Contract` to fill."""
    ids = {variable.id for variable in own}

    def erase(t: ProperType) -> Type | None:
        if isinstance(t, Instance) and t.type.fullname in paths.VARIABLE_CLASSES:
            return t.copy_modified(args=[walk.ANY_TYPE] * 3)
        return walk.erased(t) if isinstance(t, TypeVarLikeType) and t.id in ids else None

    def loosen(t: ProperType) -> Type | None:
        if isinstance(t, TypeVarType) and t.id in ids:
            return UnionType.make_union(t.values) if t.values else t.upper_bound
        return None if len(walk.alternatives(t)) > 1 else walk.rewrite(t, erase)

    return signature.copy_modified(
        arg_types=[walk.rewrite(t, loosen) for t in signature.arg_types],
        variables=[variable for variable in signature.variables if variable.id not in ids],
    )


def as_spec(x: Pattern, wanted: Pattern) -> Spec:
    """`x` as the rule of annotations takes it: a family of dtypes counts only if none fits."""
    dtype = x.dtype
    if isinstance(dtype, Kind):
        fits = dtype.dtypes & dtypes_of(wanted.dtype)
        dtype = None if fits else dtype_variable(dtype.words, dtype.dtypes)
    return Spec(dtype, x.shape, x.device)


class Contract:
    """The annotations of one call or one return. Its methods raise a `MismatchError`.

    The `free` type variables and jaxtyping's names are bound by the values that they meet. Any
    other variable belongs to the code around, and stands for itself.
    """

    def __init__(self, values: Translator, free: Iterable[TypeVarLikeType]) -> None:
        self.values = values
        self.bindings = Bindings()
        self._free = {variable.id: variable for variable in free}
        self._fixed: set[TypeVarId] = set()
        self.callbacks: list[tuple[CallableType, Type]] = []
        self._packs: dict[tuple[Type, ...], list[Type]] = {}  # What each `tuple[*Ts]` has met.
        names = {variable.name for variable in self._free.values()}
        self._declared = Reader(
            values.modules, values.scope, lambda v: v.id not in self._free and v.name in names
        )

    def pattern(self, declared: Instance) -> Pattern:
        pattern = self._declared.pattern(declared, declared=True)
        for variable in [*self._declared.variables.values()]:
            self._fix(variable)
        return pattern

    def assume(self, declared: Type) -> None:
        """Let the names in a parameter stand for themselves, as in the function's body."""
        for part in walk.parts(declared, into_variables=False):
            if isinstance(part, Instance) and walk.is_variable(part):
                self.bindings.assume(self._declared.pattern(part))

    def match(self, declared: Type, actual: Type, place: Place) -> None:
        options = walk.definite(declared)
        if len(options) > 1 and _are_of_one_container(options):
            options = [t for t in options if is_subtype(actual, erase_typevars(t))]
        if len(options) == 1:
            self._match_one(options[0], actual, place, len(walk.alternatives(declared)) > 1)
        elif isinstance(self.values.value(actual), Pattern):
            self._match_any([t for t in options if walk.is_variable(t)], actual, place)

    def _match_any(self, options: Sequence[ProperType], actual: Type, place: Place) -> None:
        errors, before = [], self.bindings
        for option in options:
            self.bindings = before.copy()
            try:
                return self._match_one(option, actual, place, False)
            except MismatchError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _match_one(self, declared: ProperType, actual: Type, place: Place, in_union: bool) -> None:
        if isinstance(declared, Instance) and walk.is_variable(declared):
            wanted = self.pattern(declared)
            x = self.values.variable(actual)
            self.bindings.match(wanted, as_spec(x, wanted), place)
            if not x.shape and is_any_shape(shape := self.bindings.instantiate(wanted).shape):
                raise ShapeError(f"{place} with the shape {show_shape(shape)}, but it has rank 0")
        elif isinstance(declared, Instance) and not declared.args:
            pass  # Such as a plain int.
        elif _is_size(declared) or (in_union and isinstance(declared, LiteralType)):
            self._fix_outer_variables(declared)
            sizes = [self.values.value(option) for option in walk.definite(actual)]
            if len(sizes) == 1 and is_size(sizes[0]):
                self.bindings.match_size(self._declared.size(declared), sizes[0], place)
        elif isinstance(declared, TypeVarType) and walk.is_slot_variable(declared):
            self._fix_outer_variables(declared)
            if walk.stands_for(declared, paths.DEVICE):
                wanted_device = self._declared.device(declared)
                self.bindings.match_device(wanted_device, self.values.device(actual), place)
            elif isinstance(dtype := self.values.dtype(actual), str):
                self.bindings.match_dtype(self._declared.dtype(declared), dtype, place)
        elif isinstance(declared, TypeType):
            if isinstance(dtype := self.values.value(actual), str):
                self.match(declared.item, self.values.write_dtype(dtype), place)
        elif isinstance(declared, CallableType):
            self.callbacks.append((declared, actual))
        elif len(given := walk.definite(actual)) == 1:
            if isinstance(declared, TupleType) and isinstance(given[0], TupleType):
                self._packs.setdefault(tuple(declared.items), given[0].items)
            for wanted_part, part in _paired(declared, given[0]):
                self.match(wanted_part, part, place)

    def _fix_outer_variables(self, declared: Type) -> None:
        for variable in walk.type_variables(declared):
            self._fix(variable)

    def _fix(self, variable: TypeVarLikeType) -> None:
        """Bind a type variable of the enclosing function to itself, so that nothing else binds
        it."""
        if variable.id in self._free or variable.id in self._fixed:
            return
        self._fixed.add(variable.id)
        key, name = self._declared.name(variable), self.values.name(variable)
        self.bindings.sizes[key] = self.values.size(variable)
        if walk.is_size_variable(variable):
            return
        self.bindings.runs[key] = (Run(name),)
        if isinstance(dtype := self.values.dtype(variable), str):
            self.bindings.dtypes[key] = dtype
        if device := self.values.device(variable):
            self.bindings.devices[key] = device

    def passed_to(self, callback: CallableType) -> list[Type]:
        """The arguments that a declared callback will get."""
        packed = self._packs.get(tuple(callback.arg_types))
        return packed or [self.instantiate(t) for t in callback.arg_types]

    def default_to(self, name: str, value: Type) -> None:
        """Bind a free variable that no argument has bound."""
        if isinstance(size := self.values.value(value), int):
            self.bindings.sizes.setdefault(name, size)
        elif device := self.values.device(value):
            self.bindings.devices.setdefault(name, device)
        elif isinstance(dtype := self.values.dtype(value), str):
            self.bindings.dtypes.setdefault(name, dtype)

    def instantiate(self, declared: Type) -> Type:
        """The type with what is known of each free variable in its place."""
        return walk.rewrite(declared, self._instantiate)

    def _instantiate(self, t: ProperType) -> Type | None:
        values, bindings = self.values, self.bindings
        if isinstance(t, Instance) and t.type.fullname in paths.VARIABLE_CLASSES:
            wanted = self.pattern(t)
            x = bindings.instantiate(wanted)
            family = wanted.dtype if isinstance(wanted.dtype, Kind) else None
            return values.write(Pattern(x.dtype or family, x.shape, x.device), t.type)
        is_free = isinstance(t, TypeVarLikeType) and t.id in self._free
        if _is_size(t) and (is_free or isinstance(t, Instance)):
            self._fix_outer_variables(t)
            (size,) = bindings.instantiate(Pattern(shape=(self._declared.size(t),))).shape
            return walk.or_any(values.write_size(size))
        if not is_free:
            return None
        if isinstance(t, TypeVarType):
            if t.name in bindings.runs:
                return values.write_shape(bindings.runs[t.name])
            if t.name in bindings.devices:
                return values.write_device(bindings.devices[t.name])
            if t.name in bindings.sizes:
                return walk.or_any(values.write_size(bindings.sizes.get(t.name, UNKNOWN)))
            return values.write_dtype(bindings.dtypes.get(t.name))
        return walk.erased(t) if isinstance(t, TypeVarTupleType) else None


def is_any_shape(shape: Shape) -> bool:
    """Whether it is a whole `S`. That may have any rank, but code that is generic in it gives
    rank 0 only by mistake, as in `gy.sum()`."""
    return len(shape) == 1 and isinstance(shape[0], Run) and bool(shape[0].name)


def has_labels(t: Type, reader: Reader) -> bool:
    """Whether jaxtyping's names occur in it, which mean nothing outside their function."""
    sizes = (reader.size(part) for part in walk.parts(t) if walk.derives(part, paths.SIZE))
    return any(isinstance(name, Label) for size in sizes for name in names_in(size))


def _is_size(t: Type) -> bool:
    return walk.is_size_variable(t) or walk.derives(t, paths.SIZE)


def _results(protocol: Instance, actual: Instance) -> list[tuple[Type, Type]]:
    """What each method of a protocol gives, beside what the method that stands in for it gives."""
    pairs = []
    for name in protocol.type.protocol_members:
        wanted, found = (get_proper_type(find_member(name, t, actual)) for t in (protocol, actual))
        if isinstance(wanted, CallableType) and isinstance(found, FunctionLike):
            fitting = (
                f for f in found.items if all(map(is_subtype, wanted.arg_types, f.arg_types))
            )
            method = next(fitting, None)
            if method and not method.variables and walk.mentions_variable(method.ret_type):
                pairs.append((wanted.ret_type, method.ret_type))
    return pairs


def _are_of_one_container(options: Sequence[ProperType]) -> bool:
    """As in `Batches[tuple[...]] | Batches[Mapping[...]]`, whose items pick the option."""
    classes = {t.type if isinstance(t, Instance) and t.args else None for t in options}
    return len(classes) == 1 and None not in classes and not walk.is_variable(options[0])


def _paired(declared: ProperType, actual: ProperType) -> list[tuple[Type, Type]]:
    """The corresponding parts of two tuples, or of two generic instances."""
    if isinstance(actual, TupleType) and not any(isinstance(t, UnpackType) for t in actual.items):
        if isinstance(declared, TupleType) and len(declared.items) == len(actual.items):
            return list(zip(declared.items, actual.items, strict=True))
        if isinstance(declared, Instance) and len(declared.args) == 1:
            return [(declared.args[0], item) for item in actual.items]
    if not isinstance(declared, Instance) or not isinstance(actual, Instance):
        return []
    if not declared.args:
        return []
    if not actual.type.has_base(declared.type.fullname):
        return _results(declared, actual) if declared.type.is_protocol else []
    args = map_instance_to_supertype(actual, declared.type).args
    pairs = zip(declared.args, args, strict=True) if len(args) == len(declared.args) else ()
    return [pair for pair in pairs if not isinstance(get_proper_type(pair[1]), AnyType)]
