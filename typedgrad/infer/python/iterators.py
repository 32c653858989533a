"""Functions over iterables: `zip`, `map`, `sum` and the like, and `itertools`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.infer.engine import calls, flow, loops, operators
from typedgrad.infer.engine.constants import new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import unseen_call
from typedgrad.infer.engine.iteration import (
    collected,
    extended,
    lazy,
    series_of,
    some_series_of,
    written_out,
)
from typedgrad.infer.engine.joins import any_item, join
from typedgrad.infer.engine.models import ITEMS, MODELS, SET, built_in, fail, is_a, model
from typedgrad.infer.engine.sequences import LONGEST, Zipped
from typedgrad.infer.engine.values import (
    MISSING,
    Member,
    Native,
    Object,
    Series,
    Spread,
    Unknown,
    Value,
    guess,
    kind_of,
)
from typedgrad.infer.python.builtins import plain_number
from typedgrad.infer.python.lists import backwards, in_order, items_of, mapped, one_of, some_of


def producer(*names: str, takes_spread: bool = False) -> Callable[[Callable[..., Series]], Any]:
    """Register a function that gives an iterator. Its model runs when an item is first wanted."""

    def register(produce: Callable[..., Series]) -> Callable[..., Series]:
        @model(*names, takes_spread=takes_spread)
        def start(run: Execution, /, *args: Value, **kwargs: Value) -> Value:
            later = Native(names[0], produce, takes_spread=takes_spread)
            return lazy(
                run, lambda: calls.call(run, later, args, kwargs), [*args, *kwargs.values()]
            )

        return produce

    return register


def zipped(run: Execution, columns: Sequence[Series]) -> Series:
    shortest = min((len(column.items) for column in columns), default=0)
    items = Zipped([column.items[:shortest] for column in columns]) if columns else ()
    if all(isinstance(column.items, tuple) for column in columns):
        items = tuple(items)
    if not columns or any(x.is_exact and len(x.items) == shortest for x in columns):
        return Series(items)
    return Series(items, tuple(any_item(run, x.items[shortest:], x.more) for x in columns))


@producer("builtins.zip", takes_spread=True)
def _zip(run: Execution, *iterables: Value, strict: Value = False) -> Series:
    spread = next((x.series for x in iterables if type(x) is Spread), None)
    if spread is None:
        take = some_series_of if len(iterables) > 1 else series_of
        return zipped(run, [take(run, iterable) for iterable in iterables])
    # As in `zip(*batch)`, which turns rows into columns of unknown length.
    rows = join(run, *(x.series.more if type(x) is Spread else x for x in iterables))
    row = series_of(run, flow.blurred(run, rows))
    columns = tuple(new_list(run, Series((), item)) for item in row.items)
    return Series(columns, MISSING if row.is_exact else Unknown())


@producer("builtins.enumerate")
def _enumerate(run: Execution, iterable: Value, start: Value = 0) -> Series:
    series = series_of(run, iterable)
    counter = range(start, start + len(series.items)) if isinstance(start, int) else ()
    pairs = zipped(run, [Series(counter, Unknown(int)), series])
    if isinstance(series.items, tuple):
        pairs = written_out(run, pairs)
    return Series(pairs.items, pairs.more, series.count)


@producer("builtins.map")
def _map(run: Execution, function: Value, *iterables: Value) -> Series:
    spread = Native("map", lambda run, row: calls.call(run, function, row))
    return mapped(run, spread, _zip(run, *iterables))


@producer("itertools.starmap")
def _starmap(run: Execution, function: Value, rows: Value) -> Series:
    def spread(run: Execution, row: Value) -> Value:
        series = series_of(run, row)
        rest = [] if series.is_exact else [Spread(Series((), series.more))]
        return calls.call(run, function, [*series.items, *rest])

    return mapped(run, Native("starmap", spread), series_of(run, rows))


@producer("builtins.filter")
def _filter(run: Execution, function: Value, iterable: Value) -> Series:
    series = series_of(run, iterable)

    def offer(give: Callable[[Value], None], item: Value) -> None:
        verdict = item if function is None else calls.call(run, function, [item])
        operators.branch(run, verdict, lambda: give(item), lambda: None)

    return collected(run, lambda give: loops.over(run, series, functools.partial(offer, give)))


@producer("builtins.reversed")
def _reversed(run: Execution, sequence: Value) -> Series:
    return backwards(run, series_of(run, sequence))


@model("builtins.sorted")
def _sorted(run: Execution, iterable: Value, key: Value = None, reverse: Value = False) -> Value:
    series = items_of(run, iterable) if is_a(iterable, SET) else series_of(run, iterable)
    return new_list(run, in_order(run, series, key, reverse))


def folded(run: Execution, series: Series, first: Value, step: Callable[..., Value]) -> Value:
    """As `functools.reduce`."""
    total = Object(run.assumed)
    total.fields[ITEMS] = first

    def turn(item: Value) -> None:
        run.steps += 1
        run.heap.set(total, ITEMS, step(run.heap.get(total, ITEMS), item))

    loops.over(run, series, turn)
    return run.heap.get(total, ITEMS)


@model("functools.reduce")
def _reduce(run: Execution, function: Value, iterable: Value, first: Value = MISSING) -> Value:
    series = series_of(run, iterable)
    if first is MISSING:
        first = series.items[0] if series.items else one_of(run, series)
        series = Series(series.items[1:], series.more)
    return folded(run, series, first, lambda *pair: calls.call(run, function, pair))


@model("builtins.sum")
def _sum(run: Execution, iterable: Value, start: Value = 0) -> Value:
    add = functools.partial(operators.binary, run, "add")
    return folded(run, series_of(run, iterable), start, add)


@model("math.prod")
def product(run: Execution, iterable: Value, start: Value = 1) -> Value:
    multiply = functools.partial(operators.binary, run, "mul")
    return folded(run, series_of(run, iterable), start, multiply)


def _extreme(
    reverse: bool, run: Execution, *values: Value, key: Value = None, default: Value = MISSING
) -> Value:
    given = values[0] if len(values) == 1 else tuple(map(plain_number, values))
    series = items_of(run, given) if is_a(given, SET) else series_of(run, given)
    if not series.items and series.is_exact:
        return fail(run, ValueError) if default is MISSING else default
    ordered = in_order(run, series, key, reverse)
    if ordered.items:
        return ordered.items[0]
    return join(run, one_of(run, ordered), default)


model("builtins.min")(functools.partial(_extreme, False))
model("builtins.max")(functools.partial(_extreme, True))


@model("builtins.all")
def _all(run: Execution, iterable: Value) -> Value:
    series = written_out(run, some_series_of(run, iterable))
    return operators.all_of(run, [*series.items, series.is_exact or guess()])


@model("builtins.any")
def _any(run: Execution, iterable: Value) -> Value:
    series = written_out(run, some_series_of(run, iterable))
    opposites = [operators.negated(run, item) for item in series.items]
    return operators.negated(run, operators.all_of(run, [*opposites, series.is_exact or guess()]))


def _chain_from(run: Execution, iterables: Value) -> Series:
    outer, total = written_out(run, series_of(run, iterables)), Series()
    for iterable in outer.items:
        total = extended(run, total, written_out(run, series_of(run, flow.blurred(run, iterable))))
    if not outer.is_exact:
        total = extended(run, total, some_of(run, series_of(run, flow.blurred(run, outer.more))))
    return total


def _chained(run: Execution, cls: Value, iterables: Value) -> Value:
    return lazy(run, lambda: flow.retrying(run, lambda: _chain_from(run, iterables)), [iterables])


_CHAIN = built_in("itertools.chain")
_CHAIN.fields["from_iterable"] = Member("classmethod", Native("from_iterable", _chained))
_CHAIN.fields["__new__"] = Member(
    "staticmethod", Native("chain", lambda run, cls, *iterables: _chained(run, cls, iterables))
)


@producer("itertools.islice")
def _islice(run: Execution, iterable: Value, *bounds: Value) -> Series:
    series = some_series_of(run, iterable)
    if not bounds or not all(isinstance(bound, int | None) for bound in bounds):
        return some_of(run, series)
    piece = slice(*bounds[:3])
    if piece.step != 0 and (series.is_exact or (piece.stop or LONGEST**2) <= len(series.items)):
        return Series(series.items[piece])
    return some_of(run, series)


@producer("itertools.count")
def _count(run: Execution, start: Value = 0, step: Value = 1) -> Series:
    if isinstance(start, int) and isinstance(step, int) and step:
        return Series(range(start, start + step * 10**9, step), Unknown(int))
    return Series((), Unknown(int if {kind_of(start), kind_of(step)} == {int} else None))


@producer("itertools.repeat")
def _repeat(run: Execution, item: Value, times: Value = None) -> Series:
    if isinstance(times, int) and times <= LONGEST:
        return Series((item,) * times)
    return Series((item,) * 256 * (times is None), item)


@producer("itertools.cycle")
def _cycle(run: Execution, iterable: Value) -> Series:
    series = series_of(run, iterable)
    is_short = series.is_exact and isinstance(series.items, tuple) and len(series.items) <= 16
    items = tuple(series.items) * 16 if is_short else series.items
    return Series(items, any_item(run, series.items, series.more))


@producer("itertools.pairwise")
def _pairwise(run: Execution, iterable: Value) -> Series:
    series = series_of(run, iterable)
    return zipped(run, [series, Series(series.items[1:], series.more)])


@producer("itertools.accumulate")
def _accumulate(
    run: Execution, iterable: Value, func: Value = None, initial: Value = None
) -> Series:
    series = series_of(run, iterable)
    if initial is not None:
        series = extended(run, Series((initial,)), series)
    if not series.items:
        return series if series.is_exact else Series((), Unknown())

    def produce(give: Callable[[Value], None]) -> None:
        def step(*pair: Value) -> Value:
            give(total := calls.call(run, func or MODELS["operator.add"], pair))
            return total

        give(series.items[0])
        folded(run, Series(series.items[1:], series.more), series.items[0], step)

    return collected(run, produce)


def _rearranged(host: Any, run: Execution, *args: Value, **options: Value) -> Series:
    """For the functions that pick items without looking at them."""
    each = [x if isinstance(x, int) else written_out(run, series_of(run, x)) for x in args]
    is_plain = all(isinstance(x, int) or key == "fillvalue" for key, x in options.items())
    if is_plain and all(isinstance(x, int) or x.is_exact for x in each):
        try:
            rows = host(*(x if isinstance(x, int) else x.items for x in each), **options)
        except (TypeError, ValueError):
            return Series((), Unknown())
        if len(items := tuple(itertools.islice(rows, LONGEST + 1))) <= LONGEST:
            return Series(items)
    return Series((), unseen_call(run, None, *args, *options.values()))


for _name in ("product", "permutations", "combinations", "zip_longest"):
    producer(f"itertools.{_name}")(functools.partial(_rearranged, getattr(itertools, _name)))
