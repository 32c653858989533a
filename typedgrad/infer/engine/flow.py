"""Takes both sides of a test, and brings the paths together again.

A path that returns, breaks or raises while another goes on waits in `run.waiting`, with its state
of the heap, until the interpreter gets to the place that it jumps to.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

from typedgrad.infer.engine import reports
from typedgrad.infer.engine.execution import Execution, Outcome
from typedgrad.infer.engine.forgetting import escape, is_forgotten
from typedgrad.infer.engine.heap import changes, common_ancestor
from typedgrad.infer.engine.joins import Joiner, join
from typedgrad.infer.engine.values import (
    LOST,
    MISSING,
    Assumptions,
    Choice,
    Marker,
    Object,
    Test,
    Unknown,
    Value,
    alternatives,
)

Action = Callable[[], Value]
RAISE = Marker("RAISE")  # The target of an exception.
ENDLESS = Marker("ENDLESS")  # The target of a path that stays in a loop for ever.
_MOST_ASSUMPTIONS = 64
_MOST_OPEN_CHOICES = 4
_STEPS_FOR_A_FORK = 15


class Jump(Exception):
    """The path at hand returns, breaks, continues or raises."""

    def __init__(self, target: object, value: Value = None) -> None:
        self.target, self.value = target, value


def jump(target: object) -> NoReturn:
    raise Jump(target)


class Undecided(Exception):
    """A model met a Choice before it had changed anything. `retrying` runs it for each side."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


def decided(run: Execution, value: Value) -> Value:
    """`value`, as far as the assumptions of this path decide it."""
    while type(value) is Choice and value.test in run.assumed:
        value = value.yes if run.assumed[value.test] else value.no
    return value


def certain(run: Execution, value: Value) -> Value:
    """`value` as something other than a Choice. Only for use under `retrying`."""
    if type(value) is not Choice or type(value := decided(run, value)) is not Choice:
        return value
    if run.open_choices < _MOST_OPEN_CHOICES:
        raise Undecided(value)
    return blurred(run, value)


def blurred(run: Execution, value: Value) -> Value:
    """`value` as something other than a Choice, at the cost of what its sides do not share."""
    if type(value := decided(run, value)) is Choice:
        value = join(run, *alternatives(value))
    if type(value) is Choice:
        escape(run, value)
        return run.unknown("this depends on too many tests")
    return value


def retrying(run: Execution, action: Action) -> Value:
    try:
        return action()
    except Undecided as undecided:
        choice = undecided.choice
    return _open(run, choice, lambda: retrying(run, action))


def split(run: Execution, value: Value, action: Callable[[Value], Value]) -> Value:
    """Run `action` on each thing that `value` may be."""
    if type(value) is not Choice:
        return action(value)
    return retrying(run, lambda: action(certain(run, value)))


def is_doubtful(run: Execution) -> bool:
    """Whether this path may be one that no run takes.

    Two unknown tests may be one in disguise. So where a value is taken to be one side of a Choice,
    that must be the only assumption.
    """
    return run.doubts > 0 or (run.open_choices > 0 and len(run.assumed) > 1)


def _open(run: Execution, choice: Choice, action: Action) -> Value:
    before = len(run.waiting)
    run.open_choices += 1
    run.doubts += not choice.trusted
    try:
        return fork(run, choice.test, action, action, choice.trusted)
    except Jump as jump:
        if jump.target is not RAISE:
            raise
        raised = [jump.value, *(outcome.value for outcome in run.waiting[before:])]
        if len(raised) != 2 or not all(map(reports.fault_of, raised)):
            raise
    finally:
        run.open_choices -= 1
        run.doubts -= not choice.trusted
    # Both sides are faulty, so it does not matter which one is real.
    del run.waiting[before:]
    run.assumed = {test: side for test, side in run.assumed.items() if test != choice.test}
    return raise_mismatch(run, raised[0])


def raise_mismatch(run: Execution, error: Value) -> Value:
    """Raise it if the program might catch it or never get here. Otherwise report it, and go on."""
    if is_doubtful(run) or reports.may_be_caught(run, error):
        reports.set_doubtful(error, is_doubtful(run))
        raise Jump(RAISE, error)
    reports.report(run, error)
    return run.unknown(reports.AT_FAULT)


def fork(run: Execution, test: Test, yes: Action, no: Action, trusted: bool = True) -> Value:
    """`yes() if test else no()`."""
    if test in run.assumed:
        return yes() if run.assumed[test] else no()
    run.forks += 1
    run.steps += _STEPS_FOR_A_FORK
    start, assumed = run.heap.now(), run.assumed
    kept = dict([*assumed.items()][-_MOST_ASSUMPTIONS:])
    outcomes = []
    for side, action in ((True, yes), (False, no)):
        run.heap.go(start)
        run.assumed = {**kept, test: side}
        outcomes.append(attempt(run, action))
    return settle(run, outcomes, trusted)


def either(run: Execution, yes: Action, no: Action) -> Value:
    """One of the two, of which one may be impossible."""
    return fork(run, object(), yes, no, trusted=False)


def here(run: Execution, target: object = None, value: Value = None) -> Outcome:
    return Outcome(target, value, run.heap.now(), run.assumed)


def resume(run: Execution, outcome: Outcome) -> None:
    run.heap.go(outcome.moment)
    run.assumed = outcome.assumed


def attempt(run: Execution, action: Action) -> Outcome:
    try:
        value = action()
    except Jump as jump:
        return here(run, jump.target, jump.value)
    return here(run, None, value)


def all_outcomes(run: Execution, action: Action) -> list[Outcome]:
    """Every way in which `action` can end. None of them is left waiting."""
    before = len(run.waiting)
    last = attempt(run, action)
    found = [*run.waiting[before:], last]
    del run.waiting[before:]
    return found


def landing(run: Execution, target: object, action: Action, trusted: bool = True) -> Value:
    """Run `action`, and go on with the paths that end normally or jump to `target`."""
    before = len(run.waiting)
    try:
        value, ended = action(), None
    except Jump as jump:
        value, ended = jump.value, jump.target
    if len(run.waiting) == before:
        if ended is None or ended is target:
            return value
        raise Jump(ended, value)
    outcomes = [*run.waiting[before:], here(run, ended, value)]
    del run.waiting[before:]
    landed = [x._replace(target=None) if x.target is target else x for x in outcomes]
    return settle(run, landed, trusted)


def settle(run: Execution, outcomes: Sequence[Outcome], trusted: bool = True) -> Value:
    """Go on with the paths that do not jump, as one, and let the others wait."""
    going = [outcome for outcome in outcomes if outcome.target is None]
    jumping = [outcome for outcome in outcomes if outcome.target is not None]
    if going:
        run.waiting += filter(functools.partial(_still_matters, run), jumping)
        return merge(run, going, trusted).value
    run.waiting += filter(functools.partial(_still_matters, run), jumping[:-1])
    _jump_from(run, jumping[-1])


def _still_matters(run: Execution, outcome: Outcome) -> bool:
    """An exception that nothing catches ends its path, unless it has a fault to tell of."""
    return outcome.target is not RAISE or bool(run.catchers or reports.fault_of(outcome.value))


def _jump_from(run: Execution, outcome: Outcome) -> NoReturn:
    resume(run, outcome)
    raise Jump(outcome.target, outcome.value)


def merge(run: Execution, outcomes: Sequence[Outcome], trusted: bool = True) -> Outcome:
    """One path for all of these, which becomes the one at hand."""
    merged = outcomes[-1]
    resume(run, merged)
    for outcome in reversed(outcomes[:-1]):
        merged = _merge_two(run, outcome, merged, trusted and not run.summarised_loops)
    return merged


def _merge_two(run: Execution, a: Outcome, b: Outcome, trusted: bool) -> Outcome:
    heap, joiner = run.heap, Joiner(run)
    test = _disputed(a.assumed, b.assumed)
    if test is not None and not a.assumed[test]:
        a, b = b, a
    combine = functools.partial(joiner.choose, test, trusted and test is not None)
    base = common_ancestor(a.moment, b.moment)
    mine, theirs = changes(base, a.moment), changes(base, b.moment)
    heap.go(base)
    run.assumed = {key: side for key, side in a.assumed.items() if b.assumed.get(key) is side}
    disputed = []
    for cell in {**mine, **theirs}:
        owner, key = cell
        if cell not in theirs and _disputed(owner.assumed, b.assumed) is not None:
            heap.set(owner, key, mine[cell][-1])  # The other path has no such object.
        elif cell not in mine and _disputed(owner.assumed, a.assumed) is not None:
            heap.set(owner, key, theirs[cell][-1])
        else:
            untouched = [owner.fields.get(key, MISSING)]
            sides = [own.get(cell, untouched)[-1] for own in (mine, theirs)]
            disputed.append((owner, key, sides))
    for owner, key, sides in disputed:
        heap.set(owner, key, both := combine(*sides))
        run.merged.add((owner, key, id(both)))
    value = combine(a.value, b.value)
    joiner.finish()
    return here(run, a.target, value)


def _disputed(a: Assumptions, b: Assumptions) -> Test | None:
    return next((test for test, side in a.items() if b.get(test, side) is not side), None)


def store(run: Execution, owner: Object, key: object, value: Value) -> None:
    """Write a field, as far as it is still followed. MISSING deletes it."""
    heap = run.heap
    if owner.fields.get(key) is LOST or is_forgotten(run, owner):
        escape(run, value)
        if owner.fields.get(key) is not LOST and value is not MISSING:
            heap.set(owner, key, value)  # A module keeps its definitions.
    elif owner.twins is None:
        heap.set(owner, key, value)
    else:
        for twin in owner.twins:
            heap.set(twin, key, join_fields(run, heap.get(twin, key), value))


def join_fields(run: Execution, old: Value, new: Value) -> Value:
    """As `join`, where MISSING is a possibility of its own."""
    joiner = Joiner(run)
    result = joiner.join(old, new)
    joiner.finish()
    return result


def unknown_truth(test: Test, when: bool = True) -> Unknown:
    """A bool that is true when `test` is `when`."""
    result = Unknown(bool)
    result.test = (test, when)
    return result
