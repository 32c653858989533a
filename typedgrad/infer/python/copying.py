"""`copy.copy` and `copy.deepcopy`."""

from typedgrad.infer.engine import attributes
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import LIBRARY, unseen_call
from typedgrad.infer.engine.models import ENTRIES, ITERATOR, model
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Choice,
    Instance,
    Object,
    Record,
    Series,
    Tensor,
    Unknown,
    Value,
    record,
)

_OWN_WAYS = ("__copy__", "__deepcopy__", "__getstate__", "__setstate__", "__reduce__")


class Copier:
    def __init__(self, run: Execution) -> None:
        self._run = run
        self._copies: dict[int, Value] = {}

    def tensor(self, x: Tensor) -> Tensor:
        return Tensor(x.spec, x.kind)

    def field(self, key: object, value: Value) -> Value:
        return self.deep(value)

    def deep(self, value: Value) -> Value:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if type(value) in (Instance, Object):
            return self.shallow(value, is_deep=True)
        if type(value) is Tensor:
            return self._copies.setdefault(id(value), self.tensor(value))
        if type(value) in (tuple, Record):
            items = [self.deep(item) for item in value]
            return record(value.cls, items) if type(value) is Record else tuple(items)
        if type(value) is Series and isinstance(value.items, tuple):
            return Series(self.deep(value.items), self.deep(value.more), value.count)
        if type(value) is Choice:
            return Choice(value.test, self.deep(value.yes), self.deep(value.no), value.trusted)
        if type(value) is Bound:
            return Bound(value.function, self.deep(value.receiver))
        return Unknown() if type(value) is Unknown and value.kind is None else value

    def shallow(self, original: Object, is_deep: bool = False) -> Value:
        run, made = self._run, Object(self._run.assumed)
        if type(original) is Instance:
            if LIBRARY in original.fields or "_name_" in original.fields:  # Or an enum's member.
                return original
            has_own_way = any(
                attributes.special(run, original, x) is not MISSING for x in _OWN_WAYS
            )
            if has_own_way or original.cls is ITERATOR:
                return unseen_call(
                    run, None, original, why="its own way of copying is not followed"
                )
            made = run.new(original.cls)
        self._copies[id(original)] = made
        for key, value in run.heap.items(original):
            if is_deep:
                value = self.field(key, value)
            elif key is ENTRIES:
                value = self.shallow(value)
            made.fields[key] = value
        return made


@model("copy.deepcopy")
def deep_copy(run: Execution, value: Value) -> Value:
    return Copier(run).deep(value)


@model("copy.copy")
def _copy(run: Execution, value: Value) -> Value:
    if type(value) is Instance:
        return Copier(run).shallow(value)
    return Unknown() if type(value) is Unknown else value
