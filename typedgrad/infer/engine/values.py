"""What the interpreter knows of a Python value.

Numbers, text, None, slices, ranges, paths and tuples stand for themselves. Whatever can change is
an `Object`, whose fields live in the heap.
"""

from __future__ import annotations

import ast
import dataclasses
import itertools
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from typedgrad.infer.findings import BARE as BARE
from typedgrad.infer.sources import Source
from typedgrad.rules.meanings import Axis, Factor, MeantName
from typedgrad.rules.patterns import find_run
from typedgrad.rules.sizes import UNKNOWN, Free, Polynomial, Size
from typedgrad.rules.spec import Spec

Value: TypeAlias = Any
Test: TypeAlias = Hashable  # Names a condition that cannot be decided.
Assumptions: TypeAlias = Mapping[Test, bool]

# Values and symbols are numbered as they are made, so a loop can tell which ones it made.
serial = itertools.count().__next__


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


MISSING = Marker("MISSING")  # No such field.
LOST = Marker("LOST")  # A field that unseen code may change at any time.
EVERY_FIELD = Marker("EVERY_FIELD")  # The key under which a whole object is LOST.


class Place(NamedTuple):
    source: Source
    node: ast.expr | ast.stmt


class Traced(Axis):
    """A size that remembers where it came from. Rules pass it on like any other number."""

    place: Place
    call: Place | None = None  # Of the function that `place` is in.
    relation: str  # How to word that, with {} for the text at `place`.


def traced(size: int, place: Place, relation: str = "is {}") -> Traced:
    result = Traced(size)
    result.place, result.relation = place, relation
    result.factors = size.factors if isinstance(size, Axis) else (Factor(int(size), object()),)
    return result


class Unreliable(Free):
    """The name of a guess, or of a number from a Variable. A test of it may have a dead side."""

    __slots__ = ()


def symbol(name: str = "?", kind: type[Free] = Free, meaning: str | None = None) -> Polynomial:
    """A size that may equal any other. The number after its name keeps it apart."""
    made = (kind if meaning is None else MeantName)(f"{name}§{serial()}")
    if type(made) is MeantName and meaning is not None:
        made.meaning = meaning
    return Polynomial({(made,): 1})


def is_untraced(value: Value) -> TypeGuard[int]:
    return type(value) is int or type(value) is Axis


def symbol_serial(name: str) -> int:
    return int(name.rpartition("§")[2])


def without_serials(text: str) -> str:
    return re.sub(r"§\d+", "", text)


class Unknown:
    """One value that is not known. `kind` is int, float, bool or str, or None for anything."""

    __slots__ = (
        "_size",
        "born",
        "holds",
        "is_guess",
        "is_harmless",
        "kind",
        "parts",
        "test",
        "why",
    )

    def __init__(self, kind: type | None = None, size: Size | None = None) -> None:
        self.kind, self._size, self.born = kind, size, serial()
        self.test: tuple[Test, bool] = (self, True)  # It is true when this test has this answer.
        self.why: tuple[Place, str] | None = None  # Where track of it was lost.
        self.holds: Sequence[Value] = ()  # What it may be, or be a part of.
        self.parts: dict[Value, Unknown] | None = None  # Its members, if they stay the same.
        self.is_guess = False  # Whether it is unknown only for want of a better model.
        self.is_harmless = False  # Like a logger, it changes nothing that it is given.

    @property
    def size(self) -> Size:
        """Its value, if it is a whole number."""
        if self._size is None:
            self._size = symbol(kind=Unreliable if self.is_guess else Free)
        return self._size

    def another(self, kind: type | None) -> Unknown:
        """A value that comes from this one."""
        made = Unknown(kind)
        made.why, made.is_harmless, made.holds = self.why, self.is_harmless, self.holds
        made.is_guess = self.is_guess
        return made

    def name_size(self, name: str) -> None:
        """Say what to call it in messages."""
        self._size = symbol(name if name.isidentifier() else "?")


def guess(kind: type | None = bool) -> Unknown:
    """A value that the program's text may well decide, so that one side of a test of it is dead."""
    value = Unknown(kind)
    value.is_guess = True
    return value


def harmless(kind: type | None = None) -> Unknown:
    value = Unknown(kind)
    value.is_harmless = True
    return value


def from_size(size: Size, kind: type | None = int) -> Value:
    if isinstance(size, int):
        return size if kind is int else Unknown(kind, size)
    is_short = isinstance(size, Polynomial) and len(size.text) < 200
    return Unknown(kind, size if is_short else None)


class Tensor:
    """A Variable, or of the kind "ndarray" a NumPy array. Of unknown rank, its shape has a `Run`.

    `loose` may have unknown sizes. `spec` names them, so that `x.reshape(x.shape[0], -1)` cancels.
    """

    __slots__ = ("_named", "born", "constant", "kind", "loose", "made_at", "role")

    def __init__(self, loose: Spec, kind: str = "Variable") -> None:
        self.loose, self.kind, self.born = loose, kind, serial()
        self._named: Spec | None = None
        self.role: Any = None  # What `axes` has noted of it.
        self.made_at: Place | None = None
        self.constant: float | None = None  # The value of a NumPy scalar.

    def forget(self) -> None:
        """For an array that is reshaped in place."""
        self.loose, self._named = BARE, None

    @property
    def spec(self) -> Spec:
        if self._named is None:
            self._named = named_sizes(self.loose)
        return self._named


def named_sizes(spec: Spec) -> Spec:
    for size in spec.shape:
        if size is UNKNOWN:
            return spec.with_shape([symbol() if own is UNKNOWN else own for own in spec.shape])
    return spec


def has_rank(spec: Spec) -> bool:
    return find_run(spec.shape) is None


@dataclasses.dataclass(frozen=True)
class DType:
    name: str  # As in a Spec, or NumPy's name for a dtype that no Variable has.


@dataclasses.dataclass(frozen=True)
class Device:
    name: str


class Choice:
    """`yes` if the test is true, and else `no`.

    It is `trusted` if both sides can be taken to happen. One that the interpreter made up is not.
    """

    __slots__ = ("depth", "no", "test", "trusted", "yes")

    def __init__(self, test: Test, yes: Value, no: Value, trusted: bool) -> None:
        self.test, self.yes, self.no, self.trusted = test, yes, no, trusted
        self.depth: int = 1 + max(x.depth if type(x) is Choice else 0 for x in (yes, no))


def alternatives(value: Value) -> list[Value]:
    if type(value) is not Choice:
        return [value]
    return alternatives(value.yes) + alternatives(value.no)


class Series:
    """The contents of a sequence: `items`, then any number like `more` unless that is MISSING.

    `count` is how many there are in all, as a number or an Unknown.
    """

    __slots__ = ("count", "items", "more")

    def __init__(self, items: Sequence[Value] = (), more: Value = MISSING, count: Value = None):
        self.items, self.more = items, more
        self.count = len(items) if more is MISSING else Unknown(int) if count is None else count

    @property
    def is_exact(self) -> bool:
        return self.more is MISSING


@dataclasses.dataclass(frozen=True, eq=False)
class Spread:
    """Among the arguments of a call, `*items` of unknown length."""

    series: Series


class Object:
    """Something that can change. `assumed` is what held when it was made."""

    __slots__ = ("assumed", "born", "fields", "twins")

    def __init__(self, assumed: Assumptions | None = None) -> None:
        self.fields: dict[Any, Value] = {}
        self.born = serial()
        self.assumed = assumed or {}
        self.twins: list[Object] | None = None  # The objects that it may be mistaken for.


class Class(Object):
    """`source` is None for a built-in one. If `is_partial`, it has members that have no model."""

    __slots__ = ("is_partial", "mro", "name", "node", "scope", "source")

    def __init__(self, name: str, ancestors: Sequence[Class], assumed: Assumptions | None = None):
        super().__init__(assumed)
        self.name, self.mro = name, (self, *ancestors)
        self.is_partial: bool = any(ancestor.is_partial for ancestor in ancestors)
        self.source: Source | None = None
        self.node: ast.ClassDef | None = None
        self.scope: Scope | None = None  # That of its body.


class Instance(Object):
    """Its attributes are under their names. A model keeps its own state under a `Marker`."""

    __slots__ = ("cls",)

    def __init__(self, cls: Class, assumed: Assumptions | None = None) -> None:
        super().__init__(assumed)
        self.cls = cls


class Scope(Object):
    """The names of a module, of a class's body or of one call."""

    def __init__(self, source: Source, parent: Scope | None, assumed: Assumptions) -> None:
        super().__init__(assumed)
        self.source, self.parent = source, parent
        self.module: Scope = parent.module if parent else self
        self.is_class = self.is_comprehension = False
        self.defined: list[Any] = []  # The functions and classes, before any decorator.
        self.declared: dict[str, Scope] = {}  # Where its `global` and `nonlocal` names live.
        self.loops: list[tuple[object, object]] = []  # Where `break` and `continue` jump to.
        self.function: Function | None = None
        self.on_yield: Callable[[Value], object] | None = None


class Function(Object):
    """One of the user's. `owner` is the class whose body defines it."""

    __slots__ = ("defaults", "node", "owner", "scope")

    def __init__(
        self,
        node: ast.FunctionDef | ast.Lambda,
        scope: Scope,
        defaults: Mapping[str, Value],
        assumed: Assumptions,
    ) -> None:
        super().__init__(assumed)
        self.node, self.scope, self.defaults = node, scope, defaults
        self.owner: Class | None = None

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


@dataclasses.dataclass(frozen=True, eq=False)
class Native:
    """A model of a function, called as `function(run, *args, **kwargs)`."""

    name: str
    function: Callable[..., Value]
    takes_choices: bool = False  # Otherwise it is run once for each side of a Choice.
    takes_spread: bool = False
    is_variable: bool = False  # Whether it is no function, but gives a value each time it is read.
    traces: bool = False  # Whether the numbers that it is given are sizes, and become Traced.


@dataclasses.dataclass(frozen=True, eq=False)
class Bound:
    function: Value
    receiver: Value


class Super(Bound):
    """`super()`. Its `function` is the class after which the search goes on."""


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """A property, a static method or the like. `kind` is the name of its decorator."""

    kind: str
    function: Value
    setter: Value = None


def undecorated(member: Value) -> Value:
    """The function of a method that Python makes a class method or a static one anyway."""
    return member.function if type(member) is Member else member


@dataclasses.dataclass(frozen=True, eq=False)
class Checked:
    """The instance of a layer's rule, and the values that it was made from."""

    rule: Any
    options: tuple[Value, ...]


class Record(tuple[Value, ...]):
    """A named tuple."""

    cls: Class


def record(cls: Class, items: Sequence[Value]) -> Record:
    made = Record(items)
    made.cls = cls
    return made


class EnumInt(int):
    """A member of an enum that is also an int."""

    cls: Class
    name: str


class EnumStr(str):
    cls: Class
    name: str


_ATOMS = (int, float, complex, str, bytes, type(None), type(...), range, PurePath, DType, Device)


def is_constant(value: Value) -> bool:
    """Whether the host's own operations on it give the program's answer."""
    if isinstance(value, _ATOMS):
        return True
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    return type(value) is tuple and all(map(is_constant, value))


def kind_of(value: Value) -> type | None:
    if type(value) is Unknown:
        return value.kind
    return next((kind for kind in (bool, int, float, str) if isinstance(value, kind)), None)
