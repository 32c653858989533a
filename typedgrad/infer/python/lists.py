"""Lists, tuples, sets and deques. A tuple of unknown length is kept as a list is."""

from typedgrad.infer.engine import attributes, calls, flow, iteration, loops, operators
from typedgrad.infer.engine.constants import NotConstant, as_key, new_list, to_host
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.expressions import as_tuple
from typedgrad.infer.engine.forgetting import escape, unseen_call
from typedgrad.infer.engine.joins import any_item, join
from typedgrad.infer.engine.models import (
    CONSTRUCT,
    ITEMS,
    LIST,
    MODELS,
    SET,
    TUPLE,
    built_in,
    fail,
    is_a,
    method,
)
from typedgrad.infer.engine.operators import NOT_IMPLEMENTED
from typedgrad.infer.engine.sequences import LONGEST
from typedgrad.infer.engine.values import (
    MISSING,
    Class,
    Instance,
    Native,
    Series,
    Unknown,
    Value,
    guess,
)
from typedgrad.infer.python.builtins import plain_number

DEQUE = built_in("collections.deque", is_partial=True)
MODELS["builtins.frozenset"] = SET


def items_of(run: Execution, sequence: Value) -> Series:
    if isinstance(sequence, tuple):
        return Series(tuple(sequence))
    if type(sequence) is not Instance:
        return Series((), Unknown())
    return iteration.written_out(run, iteration.contents(run, sequence))


def one_of(run: Execution, series: Series) -> Value:
    """Any one of the items."""
    item = any_item(run, series.items, series.more)
    return run.unknown("there seems to be no item") if item is MISSING else loops.renewed(item)


def shuffled(run: Execution, series: Series) -> Series:
    """The same items, in an order that is not known."""
    item = any_item(run, series.items, series.more)
    if series.is_exact:
        return Series(tuple(loops.renewed(item) for _ in series.items))
    return Series((), item, series.count)


def some_of(run: Execution, series: Series) -> Series:
    """Any number of the items."""
    return Series((), any_item(run, series.items, series.more))


def _like(run: Execution, original: Value, series: Series) -> Value:
    is_tuple = isinstance(original, tuple) or is_a(original, TUPLE)
    return as_tuple(run, series) if is_tuple else new_list(run, series)


def _write(run: Execution, owner: Instance, series: Series) -> None:
    most = owner.fields.get("maxlen") if is_a(owner, DEQUE) else None
    if isinstance(most, int) and series.is_exact:
        series = Series(series.items[max(len(series.items) - most, 0) :])
    elif most is not None:
        series = some_of(run, series)
    flow.store(run, owner, ITEMS, series)


def _start_empty(run: Execution, made: Instance) -> None:
    made.fields[ITEMS] = Series()


for _cls in (LIST, SET, DEQUE):
    _cls.fields[calls.NEW] = Native("new", _start_empty)


@method(LIST, "__init__")
def _list(run: Execution, owner: Instance, items: Value = ()) -> None:
    _write(run, owner, iteration.written_out(run, iteration.series_of(run, items)))


@method(DEQUE, "__init__")
def _deque(run: Execution, owner: Instance, iterable: Value = (), maxlen: Value = None) -> None:
    owner.fields["maxlen"] = maxlen
    _list(run, owner, iterable)


@method(TUPLE, CONSTRUCT)
def _tuple(run: Execution, cls: Class, items: Value = ()) -> Value:
    if cls.source is not None:
        return unseen_call(run, cls, items)
    return as_tuple(run, iteration.series_of(run, items))


def _length(run: Execution, sequence: Value) -> Value:
    return items_of(run, sequence).count


def _iterate(run: Execution, sequence: Value) -> Value:
    return iteration.iterator(run, items_of(run, sequence))


def _contains(run: Execution, sequence: Value, item: Value) -> Value:
    return operators.is_among(run, item, new_list(run, items_of(run, sequence)))


def _index(run: Execution, key: Value) -> Value:
    """An int, a slice of ints, or MISSING if it is not known."""
    if isinstance(key, slice):
        bounds = [plain_number(flow.certain(run, x)) for x in (key.start, key.stop, key.step)]
        is_known = all(isinstance(x, int | None) for x in bounds) and bounds[2] != 0
        return slice(*bounds) if is_known else MISSING
    return key if isinstance(key := plain_number(key), int) else MISSING


def _item(run: Execution, sequence: Value, key: Value) -> Value:
    series, index = items_of(run, sequence), _index(run, key)
    if isinstance(key, slice):
        if index is MISSING or not series.is_exact:
            return _like(run, sequence, _open_slice(run, series, index))
        return _like(run, sequence, Series(series.items[index]))
    if index is not MISSING and series.is_exact:
        fits = -len(series.items) <= index < len(series.items)
        return series.items[index] if fits else fail(run, IndexError)
    if index is not MISSING and 0 <= index < len(series.items):
        return series.items[index]
    if type(key) is Unknown and key.kind is None:  # It may be a slice, but seldom is.
        run.guesses += 1
    return one_of(run, series)


def _open_slice(run: Execution, series: Series, piece: Value) -> Series:
    if piece is not MISSING and piece.step is None and (start := piece.start or 0) >= 0:
        if piece.stop is None:
            return Series(series.items[start:], series.more)
        if 0 <= piece.stop <= len(series.items):
            return Series(series.items[piece])
    return some_of(run, series)


def _add(run: Execution, sequence: Value, other: Value) -> Value:
    if type(other) is Unknown:
        more = iteration.series_of(run, other)
    elif isinstance(other, tuple) or is_a(other, LIST) or is_a(other, TUPLE):
        more = items_of(run, other)
    else:
        return NOT_IMPLEMENTED
    return _like(run, sequence, iteration.extended(run, items_of(run, sequence), more))


def _multiply(run: Execution, sequence: Value, times: Value) -> Value:
    series, times = items_of(run, sequence), plain_number(times)
    if isinstance(times, int) and series.is_exact and len(series.items) * times <= LONGEST:
        return _like(run, sequence, Series(tuple(series.items) * max(times, 0)))
    if not isinstance(times, int | Unknown):
        return NOT_IMPLEMENTED
    item = any_item(run, series.items, series.more)
    return _like(run, sequence, Series((), item, operators.binary(run, "mul", series.count, times)))


def _equal(run: Execution, sequence: Value, other: Value) -> Value:
    kind = attributes.class_of(other)
    if kind is None or not {LIST, TUPLE, SET, DEQUE} & {*kind.mro}:
        return NOT_IMPLEMENTED
    a, b = items_of(run, sequence), items_of(run, other)
    if not (a.is_exact and b.is_exact) or is_a(sequence, SET) or is_a(other, SET):
        return guess()
    if len(a.items) != len(b.items) or isinstance(sequence, tuple) != isinstance(other, tuple):
        return False
    pairs = zip(a.items, b.items, strict=True)
    return operators.all_of(run, [x is y or operators.compare(run, "eq", x, y) for x, y in pairs])


def _position(run: Execution, sequence: Value, item: Value) -> Value:
    for position, own in enumerate(items_of(run, sequence).items):
        answer = own is item or operators.truth_of(run, operators.compare(run, "eq", own, item))
        if answer is not False:
            return position if answer is True else Unknown(int)
    return run.unknown("the item is not found", int)


def _count(run: Execution, sequence: Value, item: Value) -> Value:
    try:
        return to_host(run, sequence).count(to_host(run, item))
    except NotConstant:
        return Unknown(int)


def _append(run: Execution, owner: Instance, item: Value) -> None:
    owner = flow.certain(run, owner)
    _write(run, owner, iteration.extended(run, items_of(run, owner), Series((item,))))


def _extend(run: Execution, owner: Instance, items: Value) -> Instance:
    own = items_of(run, owner)
    _write(run, owner, iteration.extended(run, own, iteration.series_of(run, items)))
    return owner


def _pop(run: Execution, owner: Instance, index: Value = -1) -> Value:
    item = _item(run, owner, index)
    _set_item(run, owner, index)
    return item


def _set_item(run: Execution, owner: Instance, key: Value, value: Value = MISSING) -> None:
    owner, key = flow.certain(run, owner), flow.certain(run, key)
    series, index = items_of(run, owner), _index(run, key)
    is_slice = isinstance(key, slice)
    new = Series() if value is MISSING else Series((value,))
    if is_slice and value is not MISSING:
        new = iteration.written_out(run, iteration.series_of(run, value))
    if index is MISSING or not series.is_exact or not new.is_exact:
        if series.is_exact and not is_slice and value is not MISSING:
            return _write(run, owner, Series(tuple(join(run, x, value) for x in series.items)))
        count = series.count if not is_slice and value is not MISSING else None
        everything = some_of(run, iteration.extended(run, series, new))
        return _write(run, owner, Series((), everything.more, count))
    items = list(series.items)
    try:
        if value is MISSING:
            del items[index]
        else:
            items[index] = new.items if is_slice else value
    except (IndexError, ValueError) as error:
        fail(run, type(error))
    _write(run, owner, Series(tuple(items)))


def _clear(run: Execution, owner: Instance) -> None:
    _write(run, owner, Series())


def _copy(run: Execution, owner: Instance) -> Value:
    return calls.call(run, LIST if is_a(owner, LIST) else owner.cls, [owner])


def _remove(run: Execution, owner: Instance, item: Value) -> None:
    _set_item(run, owner, _position(run, owner, item))


for _cls in (LIST, TUPLE, DEQUE, SET):
    method(_cls, "__len__")(_length)
    method(_cls, "__contains__")(_contains)
    method(_cls, "__eq__")(_equal)
for _cls in (LIST, TUPLE, DEQUE):
    method(_cls, "__iter__")(_iterate)
    method(_cls, "__getitem__")(_item)
    method(_cls, "index")(_position)
    method(_cls, "count")(_count)
for _cls in (LIST, TUPLE):
    method(_cls, "__add__")(_add)
    method(_cls, "__mul__", "__rmul__")(_multiply)
for _cls in (LIST, DEQUE):
    method(_cls, "append", takes_choices=True)(_append)
    method(_cls, "extend", "__iadd__")(_extend)
    method(_cls, "pop")(_pop)
    method(_cls, "__setitem__", "__delitem__", takes_choices=True)(_set_item)
    method(_cls, "clear")(_clear)
    method(_cls, "remove")(_remove)
method(LIST, "copy")(_copy)
method(DEQUE, "popleft")(lambda run, owner: _pop(run, owner, 0))


@method(LIST, "__imul__")
def _repeat_in_place(run: Execution, owner: Instance, times: Value) -> Value:
    _write(run, owner, items_of(run, _multiply(run, owner, times)))
    return owner


@method(LIST, "insert")
def _insert(run: Execution, owner: Instance, index: Value, item: Value) -> None:
    _set_item(run, owner, slice(index, index), (item,))


@method(LIST, "reverse")
def _reverse(run: Execution, owner: Instance) -> None:
    _write(run, owner, backwards(run, items_of(run, owner)))


def backwards(run: Execution, series: Series) -> Series:
    return Series(series.items[::-1]) if series.is_exact else shuffled(run, series)


@method(LIST, "sort")
def _sort(run: Execution, owner: Instance, *, key: Value = None, reverse: Value = False) -> None:
    _write(run, owner, in_order(run, items_of(run, owner), key, reverse))


def mapped(run: Execution, function: Value, series: Series) -> Series:
    """`function` of each item."""
    made = iteration.collected(
        run, lambda give: loops.over(run, series, lambda x: give(calls.call(run, function, [x])))
    )
    return Series(made.items, made.more, series.count)


def in_order(run: Execution, series: Series, key: Value, reverse: Value) -> Series:
    series = iteration.written_out(run, series)
    keys = series if key is None else mapped(run, key, series)
    if series.is_exact and keys.is_exact and isinstance(reverse, int):
        try:
            ranks = [to_host(run, flow.blurred(run, one)) for one in keys.items]
            order = sorted(range(len(ranks)), key=ranks.__getitem__, reverse=bool(reverse))
            return Series(tuple(series.items[position] for position in order))
        except (NotConstant, TypeError):
            pass
    return shuffled(run, series)


@method(SET, "__init__", "update")
def _add_all(run: Execution, owner: Instance, items: Value = ()) -> None:
    series = iteration.extended(run, items_of(run, owner), iteration.series_of(run, items))
    try:
        distinct = {as_key(run, flow.blurred(run, item)): item for item in series.items}
        series = Series(tuple(distinct.values())) if series.is_exact else some_of(run, series)
    except NotConstant:
        series = some_of(run, series)
    _write(run, owner, series)


@method(SET, "add")
def _add_one(run: Execution, owner: Instance, item: Value) -> None:
    _add_all(run, owner, (item,))


@method(SET, "__iter__")
def _in_any_order(run: Execution, owner: Instance) -> Value:
    return iteration.iterator(run, shuffled(run, items_of(run, owner)))


@method(SET, "__or__", "__and__", "__sub__", "__xor__", "__ior__", "__iand__", "__isub__")
def _combined(run: Execution, owner: Instance, other: Value) -> Value:
    escape(run, owner, other)
    return Unknown()
