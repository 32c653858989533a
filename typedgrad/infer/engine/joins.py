"""What is true of two values at once."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape
from typedgrad.infer.engine.sequences import Repeated, Zipped
from typedgrad.infer.engine.values import (
    LOST,
    MISSING,
    Bound,
    Checked,
    Choice,
    Instance,
    Object,
    Record,
    Series,
    Tensor,
    Test,
    Unknown,
    Value,
    alternatives,
    is_constant,
    kind_of,
    record,
    symbol_serial,
)
from typedgrad.infer.findings import join_specs
from typedgrad.rules.sizes import UNKNOWN, names_in

_DEEPEST_CHOICE = 3
_MOST_ALTERNATIVES = 4


def same(a: Value, b: Value) -> bool:
    """Whether either may stand for the other."""
    if a is b:
        return True
    if type(a) is Tensor:
        return type(b) is Tensor and (a.kind, a.spec, a.constant) == (b.kind, b.spec, b.constant)
    if isinstance(a, tuple):
        is_one_kind = type(a) is type(b) and getattr(a, "cls", None) is getattr(b, "cls", None)
        return is_one_kind and len(a) == len(b) and all(map(same, a, b))
    if type(a) is Series and type(b) is Series:
        return a.is_exact and b.is_exact and same(a.items, b.items)
    if type(a) is Unknown and type(b) is Unknown:
        return a.kind is b.kind is int and a.size == b.size
    if type(a) is Bound and type(b) is Bound:
        return same(a.function, b.function) and a.receiver is b.receiver
    return is_constant(a) and is_constant(b) and kind_of(a) is kind_of(b) and bool(a == b)


class Joiner:
    """Joins values, and keeps those that a loop loses track of, which `finish` then forgets.

    In a loop, `since` is the serial at which it began. What was made after that differs from turn
    to turn, and the first value is given back if it already covers the second.
    """

    def __init__(self, run: Execution, since: int | None = None) -> None:
        self._run, self._since = run, since
        self._left_out: list[Value] = []

    def finish(self) -> None:
        if self._left_out:
            escape(self._run, *self._left_out)
            self._left_out = []

    def choose(self, test: Test, trusted: bool, yes: Value, no: Value) -> Value:
        """`yes if test else no`."""
        yes = yes.yes if type(yes) is Choice and yes.test == test else yes
        no = no.no if type(no) is Choice and no.test == test else no
        if not trusted or yes is LOST or no is LOST or same(yes, no):
            return self.join(yes, no)
        choice = Choice(test, yes, no, trusted)
        return choice if choice.depth <= _DEEPEST_CHOICE else self.join(yes, no)

    def join(self, a: Value, b: Value) -> Value:
        if same(a, b):
            return a
        if a is LOST or b is LOST:
            self._left_out += (a, b)
            return LOST
        had = alternatives(a)
        kept: list[Value] = []
        for new in (*had, *alternatives(b)):
            for position, old in enumerate(kept):
                if (both := self._blend(old, new)) is not None:
                    kept[position] = both[0]
                    break
            else:
                kept.append(new if any(new is own for own in had) else self._loosened(new))
        present = [value for value in kept if value is not MISSING]
        if len(present) > _MOST_ALTERNATIVES or any(map(_is_anything, present)):
            self._left_out += present if self._since is not None else ()
            anything = next((x for x in had if _is_anything(x) and self._is_general(x)), None)
            kept = [anything or self._anything(present), *[MISSING] * (len(kept) - len(present))]
        if {*map(id, kept)} == {*map(id, had)} and not _has_trusted(a):
            return a
        return functools.reduce(lambda yes, no: Choice(object(), yes, no, False), kept)

    def any_of(self, values: Iterable[Value]) -> Value:
        """MISSING if there are none."""
        distinct = {id(value): value for value in values if value is not MISSING}
        return functools.reduce(self.join, distinct.values()) if distinct else MISSING

    def any_item(self, items: Sequence[Value]) -> Value:
        if not items:
            return MISSING
        if isinstance(items, range):
            return Unknown(int) if len(items) > 1 else items[0]
        if isinstance(items, Zipped):
            return tuple(map(self.any_item, items.columns))
        return self.any_of(items.parts if isinstance(items, Repeated) else items)

    def _anything(self, values: list[Value]) -> Unknown:
        result = Unknown()
        result.holds = tuple(values)
        reasons = (value.why for value in values if type(value) is Unknown and value.why)
        result.why = next(reasons, (self._run.place, "this takes too many different values"))
        return result

    def _blend(self, a: Value, b: Value) -> tuple[Value] | None:
        """One value for both, if they are of one kind."""
        if same(a, b):
            return (a,)
        if type(a) is Tensor and type(b) is Tensor and a.kind == b.kind:
            if (
                self._is_general(a)
                and a.constant is None
                and join_specs(a.loose, b.loose) == a.loose
            ):
                return (a,)
            return (Tensor(join_specs(a.spec, b.spec), a.kind),)
        if (kind := kind_of(a)) is not None and kind is kind_of(b):
            return (a if type(a) is Unknown and self._is_general(a) else Unknown(kind),)
        if type(a) is Series and type(b) is Series:
            return (self._series(a, b),)
        if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
            if getattr(a, "cls", None) is not getattr(b, "cls", None):
                return None
            items = tuple(map(self.join, a, b))
            return (a if all(x is y for x, y in zip(items, a, strict=True)) else _like(a, items),)
        if type(a) is Instance and type(b) is Instance and _make_twins(a, b):
            return (a,)
        return None

    def _series(self, a: Series, b: Series) -> Series:
        is_plain = isinstance(a.items, tuple) and isinstance(b.items, tuple)
        shared = min(len(a.items), len(b.items)) if is_plain else 0
        items = tuple(map(self.join, a.items[:shared], b.items[:shared]))
        more = self.any_of([a.more, self.any_item(a.items[shared:])])
        theirs = self.any_of([b.more, self.any_item(b.items[shared:])])
        if theirs is not MISSING:
            more = self._loosened(theirs) if more is MISSING else self.join(more, theirs)
        count = self.join(a.count, b.count)
        is_unchanged = more is a.more and count is a.count and len(items) == len(a.items)
        if is_unchanged and all(x is y for x, y in zip(items, a.items, strict=True)):
            return a
        return Series(items, more, count)

    def _is_general(self, value: Tensor | Unknown) -> bool:
        """Whether this loop's joins made it, so that nothing else is known to equal it."""
        return self._since is not None and value.born > self._since

    def _loosened(self, value: Value) -> Value:
        """`value`, without the names that hold for one turn of the loop only."""
        if self._since is None:
            return value
        if type(value) is Unknown and value.born > self._since:
            return value.another(value.kind)
        if type(value) is Tensor:
            since = self._since
            shape = [
                UNKNOWN if any(symbol_serial(name) > since for name in names_in(size)) else size
                for size in value.loose.shape
            ]
            return Tensor(value.loose.with_shape(shape), value.kind)
        if type(value) is Choice:
            return self.any_of(map(self._loosened, alternatives(value)))
        return _like(value, [*map(self._loosened, value)]) if isinstance(value, tuple) else value


def join(run: Execution, *values: Value) -> Value:
    return any_item(run, values)


def any_item(run: Execution, items: Sequence[Value], more: Value = MISSING) -> Value:
    """What is true of each of `items` and of `more`. MISSING if there is nothing."""
    joiner = Joiner(run)
    result = joiner.any_of([joiner.any_item(items), more])
    joiner.finish()
    return result


def _like(original: tuple[Value, ...], items: Sequence[Value]) -> Value:
    return record(original.cls, items) if type(original) is Record else tuple(items)


def _is_anything(value: Value) -> bool:
    return type(value) is Unknown and value.kind is None


def _has_trusted(value: Value) -> bool:
    if type(value) is not Choice:
        return False
    return value.trusted or _has_trusted(value.yes) or _has_trusted(value.no)


def _make_twins(a: Instance, b: Instance) -> bool:
    """Let `a` stand for both, if they are alike throughout, as layers built in one loop are."""
    pairs: dict[tuple[Object, Object], None] = {}
    if not _are_alike(a, b, pairs):
        return False
    for pair in pairs:
        twins = list(dict.fromkeys(twin for one in pair for twin in one.twins or [one]))
        for twin in twins:
            twin.twins = twins
    return True


def _are_alike(a: Value, b: Value, pairs: dict[tuple[Object, Object], None]) -> bool:
    if same(a, b):
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(_are_alike(x, y, pairs) for x, y in zip(a, b, strict=True))
    if type(a) is Series:
        return a.is_exact and b.is_exact and _are_alike(a.items, b.items, pairs)
    if type(a) not in (Instance, Object):
        return type(a) is Checked and _are_alike(a.options, b.options, pairs)
    if (a, b) in pairs:
        return True
    pairs[a, b] = None
    return (
        getattr(a, "cls", None) is getattr(b, "cls", None)
        and list(a.fields) == list(b.fields)
        and all(_are_alike(value, b.fields[key], pairs) for key, value in a.fields.items())
    )
