"""Runs a loop turn by turn within a budget, and past that until nothing changes."""

import contextlib
from collections.abc import Callable, Iterator

from typedgrad.infer.engine import flow
from typedgrad.infer.engine.execution import MOST_STEPS, Execution, Outcome
from typedgrad.infer.engine.forgetting import forget_field
from typedgrad.infer.engine.heap import ALL_KEYS, Cell, Moment, Reads, changes
from typedgrad.infer.engine.joins import Joiner, any_item
from typedgrad.infer.engine.sequences import ends_differently
from typedgrad.infer.engine.values import (
    MISSING,
    Record,
    Scope,
    Series,
    Tensor,
    Unknown,
    Value,
    record,
    serial,
)

Body = Callable[[Value], object]

_STEPS_FOR_A_LOOP = 5000
_STEPS_FOR_A_LAYER = 150  # A loop over a model's layers is followed however many there are.
_MOST_LAYERS = 5000
_FEW_TURNS = 8
_MOST_YIELDS = 64  # From a `while` loop, which is often endless.
_MOST_PASSES = 6


class Budget:
    """Says whether the turns that are left are worth running one by one."""

    def __init__(self, run: Execution) -> None:
        self._run, self._turns = run, 0
        self._start, self._last = run.steps, run.steps
        self._layers, self._passes = run.layers, run.backward_passes
        self._assumed = len(run.assumed)

    def allows(self, left: int, are_alike: bool = True) -> bool:
        """Ask before each turn. Turns that `are_alike` differ only in a counter."""
        run = self._run
        done, self._turns = self._turns, self._turns + 1
        last_turn, self._last = run.steps - self._last, run.steps
        if run.steps > MOST_STEPS:
            return False
        if done < 2 or left < 2 or (not are_alike and done + left <= _FEW_TURNS):
            return True
        if are_alike and run.backward_passes > self._passes:
            return False  # Two steps of training show what the others would.
        if len(run.assumed) > self._assumed + _FEW_TURNS:
            return False
        layers = min(run.layers + (run.layers - self._layers) * left // done, _MOST_LAYERS)
        expected = run.steps - self._start + (last_turn + 1) * left
        return expected <= _STEPS_FOR_A_LOOP + _STEPS_FOR_A_LAYER * layers


def over(run: Execution, series: Series, body: Body) -> None:
    """Run `body` on each item."""
    with run.doubting(False):
        items, budget, done = series.items, Budget(run), 0
        while done < len(items) and budget.allows(len(items) - done, not isinstance(items, tuple)):
            with _may_be_last(run):
                body(items[done])
            done += 1
        if rest := items[done:]:
            middle = rest[:-1] if ends_differently(rest) else rest
            summarise(run, lambda: body(renewed(any_item(run, middle))))
            if middle is not rest:
                body(rest[-1])
        if not series.is_exact:
            any_number_of_times(run, lambda: body(renewed(series.more)))


def for_ever(run: Execution, turn: Callable[[], object]) -> None:
    """Run `turn` until it jumps out."""
    budget, waiting, yields = Budget(run), len(run.waiting), run.yields
    with run.doubting(False):
        while (
            len(run.waiting) == waiting and run.yields < yields + _MOST_YIELDS and budget.allows(2)
        ):
            with _may_be_last(run):
                turn()
        summarise(run, turn)
    flow.jump(flow.ENDLESS)


@contextlib.contextmanager
def _may_be_last(run: Execution) -> Iterator[None]:
    """If a turn may leave its loop, the later ones are in doubt, until `run.doubting` ends."""
    before = len(run.waiting)
    yield
    run.doubts += any(outcome.target is not flow.RAISE for outcome in run.waiting[before:])


def renewed(value: Value) -> Value:
    """One item like `value`, with no unknown size in common with the other items."""
    if type(value) is Unknown:
        return value.another(value.kind)
    if type(value) is Tensor:
        return Tensor(value.loose, value.kind)
    if isinstance(value, tuple):
        items = tuple(map(renewed, value))
        return record(value.cls, items) if type(value) is Record else items
    return value


def any_number_of_times(run: Execution, turn: Callable[[], object]) -> None:
    flow.either(run, lambda: summarise(run, turn), lambda: None)


def summarise(run: Execution, turn: Callable[[], object]) -> None:
    """Run `turn` once or more, on ever looser values, until they cover every turn."""
    since, assumed = serial(), run.assumed
    earlier: dict[Cell, list[Value]] = {}  # What each cell that changes held before each turn.
    run.summarised_loops += 1
    try:
        for passes in range(_MOST_PASSES * 3):
            run.assumed = assumed
            start, born = run.heap.now(), serial()
            with run.heap.watching() as reads:
                *exits, end = _outcomes_of(run, turn)
            if end.target is not None:  # Then there is no next turn.
                exits.append(end)
                break
            for cell, values in changes(start, end.moment).items():
                if cell[0].born < born:
                    earlier.setdefault(cell, []).append(values[0])
            if not _widen(run, start, earlier, reads, since, passes >= _MOST_PASSES):
                exits.append(end)
                break
        else:
            exits.append(flow.here(run))
        outcomes = [_after_any_turn(run, outcome, start, earlier) for outcome in exits]
    finally:
        run.summarised_loops -= 1
    kept = [outcome._replace(assumed=assumed) for outcome in outcomes]
    flow.settle(run, kept, trusted=False)


def _outcomes_of(run: Execution, turn: Callable[[], object]) -> list[Outcome]:
    run.step()
    *exits, end = flow.all_outcomes(run, turn)
    return [*exits, end if end.target is not None else end._replace(value=None)]


def _widen(
    run: Execution,
    start: Moment,
    earlier: dict[Cell, list[Value]],
    reads: Reads,
    since: int,
    gives_up: bool,
) -> bool:
    """Loosen the cells that a turn takes from the turn before. Says whether any had to be."""
    at_start = {cell: values[0] for cell, values in changes(start, run.heap.now()).items()}
    joiner, looser = Joiner(run, since), {}
    read_after_merge = {(owner, key) for owner, key, _ in reads.keys() & run.merged}
    for cell, values in earlier.items():
        owner, key = cell
        current = owner.fields.get(key, MISSING)
        first = at_start.get(cell, current)
        is_read = (owner, key, id(first)) in reads or (owner, ALL_KEYS, 0) in reads
        if not is_read and cell not in read_after_merge:
            continue
        if isinstance(owner, Scope):  # A name is not read before it is bound.
            values = [value for value in values if value is not MISSING] or [current]
        joined = values[0]
        for value in (*values[1:], current):
            joined = joiner.join(joined, value)
        earlier[cell], looser[cell] = [joined], (first, joined)
    if all(first is joined for first, joined in looser.values()):
        joiner.finish()
        return False
    for (owner, key), (first, joined) in looser.items():
        run.heap.set(owner, key, joined)
        if gives_up and first is not joined:
            forget_field(run, owner, key)
    joiner.finish()
    return True


def _after_any_turn(
    run: Execution, outcome: Outcome, start: Moment, earlier: dict[Cell, list[Value]]
) -> Outcome:
    """What this path did not write may hold the value of any earlier turn."""
    flow.resume(run, outcome)
    written, joiner = changes(start, outcome.moment), Joiner(run)
    for cell, values in earlier.items():
        joined = cell[0].fields.get(cell[1], MISSING)
        if cell not in written or (*cell, id(joined)) in run.merged:
            for value in values:
                joined = joiner.join(joined, value)
            run.heap.set(*cell, joined)
            run.merged.add((*cell, id(joined)))
    joiner.finish()
    return flow.here(run, outcome.target, outcome.value)
