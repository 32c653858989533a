"""The records of one jitted function, and the choice to replay, to record or to just run a call."""

import functools
import operator
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from typedgrad.context import context
from typedgrad.core.variable import Variable
from typedgrad.jit import trees
from typedgrad.jit.record import Record

_Key: TypeAlias = tuple[int, trees.Form, bool]  # With the hash, and whether a graph is recorded.

_RECORDS_KEPT = 8
# A recording costs several plain calls. After the first few, each has to be earned by this many
# calls, so that a function whose records never serve is not much slower than without them.
_CALLS_PER_RECORDING = 64
_FULL_CREDIT = _RECORDS_KEPT * _CALLS_PER_RECORDING
# Of arguments that differ only in sizes and numbers, so many forms are recorded at first sight.
# Any further form is recorded only once it has been seen again.
_FORMS_AT_ONCE = 3
_SIGHTINGS = 3
_FORMS_COUNTED = 64
_TRIES_TO_SETTLE = 3  # The first calls may change state only to set it up.
_MANY_ITEMS = 200_000  # Comparing them takes milliseconds.


class Records:
    def __init__(self, step: Callable[..., Any], exact: bool) -> None:
        self.step, self.exact = step, exact
        self.lock = threading.Lock()  # A record has one set of buffers, so threads take turns.
        self._name = getattr(step, "__name__", type(step).__name__)
        self._records: list[tuple[_Key, Record]] = []  # The latest used comes last.
        self._keys: dict[object, _Key] = {}  # By the layouts of the arguments.
        self._kept_state: list[trees.Form] = []
        self._sightings: dict[int, int] = {}  # By the hash of a form, for those with no record.
        self._outlines: dict[int, object] = {}  # Likewise, for those with one.
        self._credit = _FULL_CREDIT
        self._unsettled = 0  # How many recordings in a row changed what they read.
        self._cause = ""
        self._warned = self._warned_of_size = False
        _all_records.add(self)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if context.observers:  # A dry run, a profile or an outer jit wants to see each op.
            return self.step(*args, **kwargs)
        # Most calls pass plain Variables only, and their layouts then stand for the form.
        layouts: tuple[object, ...] | None = None if kwargs else (context.recording,)
        for x in args:
            if layouts is None or type(x) is not Variable or x._requires_grad:
                layouts = None
                break
            layouts += (x.raw.layout,)
        given: Sequence[Variable] = args
        if (key := self._keys.get(layouts)) is None:
            given, key = self._key_of(args, kwargs)
            if layouts is not None:
                if len(self._keys) >= _FORMS_COUNTED:
                    self._keys.clear()
                self._keys[layouts] = key
        form = key[1]
        with self.lock:
            try:
                if self._credit < _FULL_CREDIT:
                    self._credit += 1
                records, changed = self._records, None
                for entry in reversed(records):
                    if entry[0] is key or entry[0] == key:
                        if (found := entry[1].changed()) is None:
                            if entry is not records[-1]:
                                records.sort(key=functools.partial(operator.is_, entry))
                            return entry[1].replay(given)
                        changed = changed or found
                is_due = changed is not None or self._is_due(key[0], form)
                if is_due and self._credit >= _CALLS_PER_RECORDING:
                    self._sightings.pop(key[0], None)
                    return self._record(key, given, args, kwargs)
            finally:
                context.observers = ()  # Ctrl-C may strike between a `with` and its body.
        if not self._warned and (is_due or self._has_too_many_forms()):
            self._warned = True
            warnings.warn(
                f"tg.jit would record {self._name} again and again, so it runs the calls that no "
                f"record serves as plain Python: {self._why(changed, form)}",
                RuntimeWarning,
                stacklevel=3,
            )
        return self.step(*args, **kwargs)

    def _key_of(self, args: Any, kwargs: Any) -> tuple[list[Variable], _Key]:
        given: list[Variable] = []
        form = trees.flatten((args, kwargs), given, trees.varies)
        try:
            return given, (hash(form), form, context.recording)
        except TypeError as error:
            raise TypeError(
                f"jit cannot tell calls of {self._name} apart by an argument of {error}; pass "
                "Variables, or values that can be hashed"
            ) from None

    def _is_due(self, digest: int, form: trees.Form) -> bool:
        """Whether to record a call for which there is no record."""
        if digest in self._outlines:
            return True
        is_one_of_many = digest in self._sightings or (
            operator.countOf(self._outlines.values(), trees.outline(form)) >= _FORMS_AT_ONCE
        )
        if not is_one_of_many:
            return True
        count = self._sightings[digest] = self._sightings.pop(digest, 0) + 1
        if len(self._sightings) > _FORMS_COUNTED:
            del self._sightings[next(iter(self._sightings))]
        # Among many forms, a few come back soon by chance.
        return count >= _SIGHTINGS * (4 if self._has_too_many_forms() else 1)

    def _has_too_many_forms(self) -> bool:
        return len(self._sightings) + len(self._outlines) > _RECORDS_KEPT

    def _record(self, key: _Key, given: Sequence[Variable], args: Any, kwargs: Any) -> Any:
        record, form = Record(self.exact), key[1]
        del self._records[: 1 - _RECORDS_KEPT]
        result = record.take(self.step, given, args, kwargs)
        if record.keeps_state and not (record.changed_argument or record.is_watched):
            self._refuse_if_again(form)
            return result
        self._credit -= _CALLS_PER_RECORDING
        self._kept_state = [other for other in self._kept_state if other != form]
        if (changed := record.changed_argument or record.changed_state) or record.is_watched:
            self._cause = (
                "a hook looks at each call, and would miss a replay (remove it, or let it assign)"
                if record.is_watched
                else f"it changes {changed} itself (do that outside it, or keep the value in a "
                "Variable and assign to that)"
            )
            self._unsettled += 1
            if self._unsettled >= _TRIES_TO_SETTLE:
                self._credit = 0
            return result
        self._unsettled = 0
        self._records.append((key, record))
        self._outlines = {digest: trees.outline(one) for (digest, one, _), _ in self._records}
        if record.items_watched > _MANY_ITEMS and not self._warned_of_size:
            self._warned_of_size = True
            warnings.warn(
                f"{self._name} reads large lists or NumPy arrays, which tg.jit must compare on "
                "each call; make them Variables, or pass in the part that it needs",
                RuntimeWarning,
                stacklevel=4,
            )
        return result

    def _refuse_if_again(self, form: trees.Form) -> None:
        if form in self._kept_state:
            raise RuntimeError(
                f"jit cannot replay {self._name}, which keeps something new on each call, as "
                "`self.h = ...`, `losses.append(loss)` or setting a learning rate does; use "
                "`self.h.assign(...)`, or return the Variable and keep it outside"
            )
        # It may only have made its state on first use. Making it again for each shape is not free.
        if self._kept_state:
            self._credit -= _CALLS_PER_RECORDING
        self._kept_state = [*self._kept_state[1 - _RECORDS_KEPT :], form]

    def _why(self, changed: str | None, form: trees.Form) -> str:
        if self._unsettled:
            return self._cause
        if changed:
            return f"{changed} keeps changing (pass a number that changes often as a Variable)"
        latest = self._records[-1][0][1] if self._records else self._kept_state[-1]
        return (
            f"its arguments keep changing, as from {trees.difference(latest, form)} (pad to a few "
            "shapes, and pass a number that changes often as a Variable)"
        )


def _free_locks() -> None:
    """The threads that held them do not exist in a forked child."""
    for records in _all_records:
        records.lock = threading.Lock()


_all_records: weakref.WeakSet[Records] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)
