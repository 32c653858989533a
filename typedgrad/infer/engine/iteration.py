"""What an iterable gives, and iterators.

A generator cannot be paused here, so it is run to its end when its first item is wanted. Where the
program takes its items one by one, whatever it writes is forgotten, and its items become unknown
once something that it read has changed.
"""

import functools
from collections.abc import Callable, Sequence

from typedgrad.infer.engine import attributes, calls, flow, handlers, loops
from typedgrad.infer.engine.constants import new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, forget_field, load
from typedgrad.infer.engine.heap import ALL_KEYS, Reads, changes, still_hold
from typedgrad.infer.engine.joins import any_item, join
from typedgrad.infer.engine.models import ITEMS, ITERATOR, fail, is_a
from typedgrad.infer.engine.sequences import LONGEST, parts_of
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Class,
    Instance,
    Marker,
    Native,
    Object,
    Series,
    Unknown,
    Value,
    serial,
)

_PENDING = Marker("PENDING")  # The key of what will work out an iterator's items.
_READS = Marker("READS")  # The key of what they were worked out from.
RESUMABLE = Marker("RESUMABLE")  # The key of a generator's body, which takes what a yield does.


def contents(run: Execution, owner: Object) -> Series:
    """The items of a list or the like. Only for use under `flow.retrying`."""
    series = flow.certain(run, load(run, owner, ITEMS))
    return series if type(series) is Series else Series((), series)


def extended(run: Execution, first: Series, second: Series) -> Series:
    if first.is_exact and len(first.items) + len(second.items) <= LONGEST:
        return Series((*first.items, *second.items), second.more)
    more = any_item(run, second.items, second.more)
    return first if more is MISSING else Series(first.items, join(run, first.more, more))


def append(run: Execution, owner: Object, item: Value) -> None:
    def write() -> None:
        flow.store(run, owner, ITEMS, extended(run, contents(run, owner), Series((item,))))

    flow.retrying(run, write)


def written_out(run: Execution, series: Series) -> Series:
    """With its items in a tuple, or else summed up."""
    if isinstance(series.items, tuple):
        return series
    if len(series.items) <= LONGEST:
        return Series(tuple(series.items), series.more, series.count)
    return Series((), any_item(run, series.items, series.more), series.count)


def iterator(run: Execution, series: Series) -> Instance:
    return new_list(run, series, ITERATOR)


def lazy(run: Execution, produce: Callable[[], Value], held: Sequence[Value]) -> Instance:
    """An iterator over the Series that `produce` gives. `held` is all that it uses."""
    _leave_pending(run, made := run.new(ITERATOR), produce, held)
    return made


def _leave_pending(
    run: Execution, source: Instance, produce: Callable[[], Value], held: Sequence[Value]
) -> None:
    flow.store(run, source, _PENDING, Bound(Native("produce", lambda *_: produce()), tuple(held)))
    flow.store(run, source, ITEMS, None)


def collected(run: Execution, action: Callable[[Callable[[Value], None]], object]) -> Series:
    """The items that `action` hands to the function that it is given."""
    found = new_list(run, ())
    flow.landing(run, flow.ENDLESS, lambda: action(functools.partial(append, run, found)))
    series = flow.blurred(run, load(run, found, ITEMS))
    return series if type(series) is Series else Series((), series)


def yielded(run: Execution, body: Callable[[Callable[[Value], None]], object]) -> Series:
    """As `collected`, for a generator. What it does after its first item may never happen."""
    if not run.is_ahead:
        return collected(run, body)

    def as_far_as_it_gets(give: Callable[[Value], None]) -> None:
        has_given = False

        def give_and_doubt(item: Value) -> None:
            nonlocal has_given
            give(item)
            has_given, run.doubts = True, run.doubts + 1

        run.is_ahead = False
        try:
            with run.doubting(False):
                outcomes = flow.all_outcomes(run, lambda: body(give_and_doubt))
        finally:
            run.is_ahead = True
        last = outcomes[-1]
        if has_given and all(outcome.target is flow.RAISE for outcome in outcomes):
            flow.resume(run, last)
            loops.any_number_of_times(run, lambda: give(Unknown()))
            outcomes[-1] = flow.here(run)
        flow.settle(run, outcomes)

    return collected(run, as_far_as_it_gets)


def generator(run: Execution, body: Callable[..., Value], held: Sequence[Value]) -> Instance:
    made = lazy(run, lambda: yielded(run, body), held)
    made.fields[RESUMABLE] = body
    return made


def some_series_of(run: Execution, value: Value) -> Series:
    """As `series_of`, for a consumer that may stop early."""
    before, run.is_ahead = run.is_ahead, True
    try:
        return series_of(run, value)
    finally:
        run.is_ahead = before


def series_of(run: Execution, value: Value) -> Series:
    """All the items, taken at once. Only for use under `flow.retrying`."""
    value = flow.certain(run, value)
    if isinstance(value, tuple):
        return Series(tuple(value))
    if isinstance(value, range):
        return Series(value) if not value[2**62 :] else Series((), Unknown(int))
    if isinstance(value, str):
        return Series(tuple(value)) if len(value) <= LONGEST else Series((), Unknown(str))
    if type(value) is Unknown:
        item = Unknown(str) if value.kind is str else attributes.part_of(run, value, object())
        return Series((), item)
    if is_a(value, ITERATOR):
        return _drained(run, value)
    if type(value) is Class:
        method = attributes.find(run, value, "__class_iter__")
    else:
        method = attributes.special(run, value, "__iter__")
    if method is not MISSING:
        made = flow.blurred(run, calls.call(run, method, ()))
        if is_a(made, ITERATOR) or type(made) is Unknown:
            return series_of(run, made)
        if (step := attributes.special(run, made, "__next__")) is not MISSING:
            return yielded(run, functools.partial(_until_stopped, run, step))
        value = made
    if value is None:
        fail(run, TypeError)
    escape(run, value)
    return Series((), run.unknown("this way of iterating is not followed"))


def _until_stopped(run: Execution, step: Value, give: Callable[[Value], None]) -> None:
    def turn() -> None:
        item = handlers.otherwise(run, lambda: calls.call(run, step, ()), StopIteration)
        flow.split(run, item, lambda x: flow.jump(stopped) if x is MISSING else give(x))
        run.yields += 1

    stopped = object()
    flow.landing(run, stopped, lambda: loops.for_ever(run, turn), trusted=False)


def _drained(run: Execution, source: Instance) -> Series:
    series = _remaining(run, source)
    # The consumer may stop anywhere, and leave the rest to another.
    _leave_pending(
        run, source, lambda: Series((), any_item(run, series.items, series.more)), [series]
    )
    return series


def _remaining(run: Execution, source: Instance) -> Series:
    series = flow.certain(run, load(run, source, ITEMS))
    if series is None:
        series = flow.blurred(run, calls.call(run, load(run, source, _PENDING), ()))
    reads = flow.decided(run, run.heap.get(source, _READS))
    if reads is not MISSING and not (isinstance(reads, dict) and still_hold(reads)):
        escape(run, series)
        return Series((), run.unknown("what this iterator reads has changed"))
    return series if type(series) is Series else Series((), series)


def _in_advance(run: Execution, action: Callable[[], Series]) -> tuple[Series, Reads]:
    """Work out items that the program takes one by one, and what they depend on."""
    start, born = run.heap.now(), serial()
    before, run.is_ahead = run.is_ahead, True
    try:
        with run.heap.watching() as reads:
            series = action()
    finally:
        run.is_ahead = before
    written = changes(start, run.heap.now())
    for owner, key in written:
        is_bookkeeping = is_a(owner, ITERATOR) or owner in (run.ranks, run.modules)
        if owner.born < born and not is_bookkeeping:
            forget_field(run, owner, key)
            series = _without_order(run, series)
    current = {
        (owner, key, 0): list(owner.fields) if key is ALL_KEYS else owner.fields.get(key, MISSING)
        for owner, key, _ in reads
    }
    return series, current


def _without_order(run: Execution, series: Series) -> Series:
    """Of a generator that works on shared state, only the family of its items is sure."""
    escape(run, series)
    return Series((), any_item(run, series.items, series.more))


def next_item(run: Execution, source: Instance, default: Value = MISSING) -> Value:
    if flow.certain(run, load(run, source, ITEMS)) is None:
        series, reads = _in_advance(run, lambda: _remaining(run, source))
        flow.store(run, source, _READS, {k: x for k, x in reads.items() if k[0] is not source})
    else:
        series = _remaining(run, source)
    flow.store(run, source, ITEMS, Series(series.items[1:], series.more))
    if series.items:
        return series.items[0]
    if series.is_exact:
        return fail(run, StopIteration) if default is MISSING else default
    run.guesses += 1
    return join(run, loops.renewed(series.more), default)


def for_each(run: Execution, iterable: Value, body: loops.Body) -> None:
    """As a `for` statement, whose body may change what is being iterated over."""
    flow.retrying(run, lambda: _for_each(run, iterable, body))


def _for_each(run: Execution, iterable: Value, body: loops.Body) -> None:
    if isinstance(iterable, tuple | range):
        return loops.over(run, series_of(run, iterable), body)
    series, reads = _in_advance(run, lambda: series_of(run, iterable))
    turns = 0

    def stale_turn() -> None:
        escape(run, series, iterable)
        body(run.unknown("what this loop runs over has changed"))

    def turn(item: Value) -> None:
        nonlocal turns
        if _is_ahead_unchanged(reads, series, turns):
            body(item)
        else:
            flow.either(run, stale_turn, lambda: None)
        turns += 1

    loops.over(run, series, turn)
    if not _is_ahead_unchanged(reads, series, len(series.items)):
        loops.any_number_of_times(run, stale_turn)


def _is_ahead_unchanged(reads: Reads, series: Series, done: int) -> bool:
    """As `still_hold`, but a list or a dict may have changed where the loop has passed."""
    replaced = []
    for (owner, key, _), old in reads.items():
        if still_hold({(owner, key, 0): old}):
            continue
        new = owner.fields.get(key)
        if type(owner) is Object and key in list(owner.fields)[:done]:
            replaced.append(old)
        elif type(old) is type(new) is Series and not is_a(owner, ITERATOR):
            if new.more is not old.more or len(new.items) != len(old.items):
                return False
            pairs = list(zip(old.items, new.items, strict=True))
            if any(a is not b for a, b in pairs[done:]):
                return False
            replaced += [a for a, b in pairs if a is not b]
        else:
            return False
    ahead = parts_of(series.items[done:]) if replaced else ()
    ahead = [part for item in ahead for part in (item if type(item) is tuple else [item])]
    return not {*map(id, replaced)} & {*map(id, ahead)}


def unpacked(run: Execution, value: Value, before: int, after: int | None = None) -> list[Value]:
    """The values for `before` targets, and if `after` is given for a starred one and that many."""
    if after is None and (exactly := attributes.special(run, value, "__unpack__")) is not MISSING:
        value = calls.call(run, exactly, [before])
    series = written_out(run, series_of(run, value))
    items, least = list(series.items), before + (after or 0)
    if series.is_exact and (len(items) < least or (after is None and len(items) > least)):
        fail(run, ValueError)
        escape(run, value)
        series, items = Series((), run.unknown("the number of values does not fit")), []
    if series.is_exact and after is not None:
        end = len(items) - after
        return [*items[:before], new_list(run, items[before:end]), *items[end:]]
    first = (items + [loops.renewed(series.more) for _ in range(before - len(items))])[:before]
    if after is None:
        return first
    rest = any_item(run, tuple(items[before:]), series.more)
    return [*first, new_list(run, Series((), rest)), *(loops.renewed(rest) for _ in range(after))]
