"""From the answers of rules back to mypy's types."""

from typing import Any

from mypy.nodes import TypeInfo
from mypy.types import (
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeVarLikeType,
    TypeVarTupleType,
    UnpackType,
    get_proper_type,
)

from typedgrad.mypy import paths
from typedgrad.mypy.translation import walk
from typedgrad.mypy.translation.reading import FAMILIES, OR_ONE, Reader
from typedgrad.mypy.translation.walk import ANY_TYPE
from typedgrad.rules.joins import Many, dtypes_of, is_sequence, join_all
from typedgrad.rules.patterns import DEVICE_KINDS, DTypePattern, OrOne, Pattern, Run
from typedgrad.rules.sizes import Label, Polynomial, Shape, Size, named, names_in
from typedgrad.rules.spec import ANY, Kind

_LONGEST_TEXT = 200  # A size whose formula is longer than this becomes unknown.


class Translator(Reader):
    """A Reader that also writes, in terms of the type variables that it has read."""

    def instance(self, fullname: str, *args: Type) -> Instance:
        return Instance(self.info(fullname), list(args))

    def tuple_type(self, items: list[Type]) -> TupleType:
        return TupleType(items, self.instance("builtins.tuple", ANY_TYPE))

    def literal(self, value: Any) -> Type:
        """The type of just this constant."""
        if value is None:
            return NoneType()
        if is_sequence(value):
            return self.tuple_type([self.literal(item) for item in value])
        if type(value) not in (bool, int, float, str):
            return ANY_TYPE
        return LiteralType(value, self.instance(f"builtins.{type(value).__name__}"))

    def constant(self, value: int) -> Type:
        """The type of a number in the source, which becomes a plain int when it is assigned."""
        plain = self.instance("builtins.int")
        return plain.copy_modified(last_known_value=LiteralType(value, plain))

    def known(self, t: Type) -> Type:
        return t if t is ANY_TYPE else self.instance(paths.KNOWN, t)

    def write(self, x: Pattern, cls: TypeInfo | None = None) -> Instance:
        slots = self.write_dtype(x.dtype), self.write_shape(x.shape), self.write_device(x.device)
        return Instance(cls or self.info(paths.VARIABLE), [self.known(slot) for slot in slots])

    def write_dtype(self, dtype: DTypePattern) -> Type:
        if isinstance(dtype, Kind):
            for name, kind in FAMILIES.items():
                if dtype.dtypes <= dtypes_of(kind):
                    return self.instance(name, *[ANY_TYPE] * len(self.info(name).type_vars))
            return ANY_TYPE
        if dtype is not None and dtype in ANY.dtypes:
            return self.dtype_type(dtype)
        return self.variables.get(dtype or "", ANY_TYPE)

    def write_device(self, device: str | None) -> Type:
        if device in DEVICE_KINDS:
            return self.instance(f"{paths.DEVICES}.{device}")
        return self.variables.get(device or "", ANY_TYPE)

    def write_shape(self, shape: Shape) -> Type:
        if len(shape) == 1 and isinstance(shape[0], Run):
            whole = self.variables.get(shape[0].name)
            if not shape[0].name or (whole and not isinstance(whole, TypeVarTupleType)):
                return whole or ANY_TYPE
        axes = [self._write_run(n) if isinstance(n, Run) else self.write_size(n) for n in shape]
        return self.tuple_type(axes)

    def _write_run(self, run: Run) -> Type:
        variable = self.variables.get(run.name)
        if isinstance(variable, TypeVarTupleType):
            return UnpackType(variable)
        is_label = run.name and variable is None
        item = (
            self.write_size(named(Label(run.name))) if is_label else self.instance("builtins.int")
        )
        return UnpackType(self.instance("builtins.tuple", item))

    def write_size(self, size: Size) -> Type:
        if isinstance(size, int):
            return self.literal(int(size))
        if isinstance(size, OrOne):
            return self.instance(paths.SIZE, self.literal(OR_ONE), self.write_size(size.size))
        if not isinstance(size, Polynomial) or len(size.text) > _LONGEST_TEXT:
            return self.instance("builtins.int")
        names = sorted(names_in(size))
        if names == [size.text]:
            return self.variables.get(size.text) or self.instance(
                paths.SIZE, self.literal(size.text)
            )
        values = [self.write_size(named(name)) for name in names]
        return self.instance(paths.SIZE, self.literal(size.text), *values)

    def write_number(self, size: Size) -> Type:
        """A size as a value of its own, such as an item of `x.shape`."""
        written = self.write_size(size)
        if isinstance(written, TypeVarLikeType) and not walk.is_size_variable(written):
            written = self.instance(paths.SIZE, self.literal(written.name), written)  # An int.
        return walk.or_any(written) if isinstance(size, int | Polynomial) else written

    def fill(self, declared: Type, answer: Any) -> Type:
        """A declared result with the Variables of a rule's answer in their places."""
        t = get_proper_type(declared)
        if isinstance(answer, Pattern):
            holds_it = isinstance(t, Instance) and t.type.fullname in paths.VARIABLE_CLASSES
            return self.write(answer, t.type if holds_it and isinstance(t, Instance) else None)
        if answer is None and len(walk.alternatives(t)) > 1:
            return NoneType() if NoneType() in walk.alternatives(t) else declared
        if not is_sequence(answer):
            return declared
        if isinstance(t, TupleType) and len(t.items) == len(answer):
            items, cls = list(map(self.fill, t.items, answer)), t.partial_fallback
            if cls.type.is_named_tuple and cls.args:  # mypy reads named items from the class.
                cls = cls.copy_modified(args=items[: len(cls.args)])
            return t.copy_modified(items=items, fallback=cls)
        if isinstance(t, TupleType) and all(isinstance(x, Pattern) for x in answer):
            return self.tuple_type([self.write(x) for x in answer])  # Options set its length.
        if not isinstance(t, Instance) or len(t.args) != 1:
            return declared
        return self._fill_container(t, answer)

    def _fill_container(self, t: Instance, answer: tuple[Any, ...]) -> Type:
        item = t.args[0]
        if not walk.is_variable(item):
            return t.copy_modified(args=[self.fill(item, answer)])
        if t.type.fullname == "builtins.tuple" and not any(type(x) is Many for x in answer):
            return self.tuple_type([self.fill(item, x) for x in answer])
        each = join_all(x.item if isinstance(x, Many) else x for x in answer)
        return t.copy_modified(args=[self.fill(item, each)])


def unwrapped(t: Type) -> Type:
    """`t` with the slots that stand outside a Variable, as in `x.device`, made plain."""

    def unwrap(part: ProperType) -> Type | None:
        if isinstance(part, Instance) and part.type.fullname == paths.KNOWN:
            return unwrapped(part.args[0])
        return part if walk.is_variable(part) else None

    return walk.rewrite(t, unwrap)
