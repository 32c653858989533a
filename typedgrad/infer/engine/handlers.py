"""`try` and `with`: which exceptions are caught, and what runs on the way out."""

import ast
import functools
from collections.abc import Callable, Sequence

from typedgrad.infer.engine import attributes, calls, expressions, flow, operators, statements
from typedgrad.infer.engine.execution import Execution, Outcome
from typedgrad.infer.engine.flow import RAISE, Action, Jump
from typedgrad.infer.engine.heap import Moment, changes
from typedgrad.infer.engine.joins import Joiner
from typedgrad.infer.engine.models import exception_class, throw
from typedgrad.infer.engine.reports import catches, fault_of, set_doubtful
from typedgrad.infer.engine.values import (
    MISSING,
    Choice,
    Function,
    Instance,
    Marker,
    Place,
    Scope,
    Unknown,
    Value,
    harmless,
    serial,
)

Handler = tuple[Value, Callable[[Value], Value]]  # What it catches, and what it then does.
# The key of a built-in context manager's model, which is called with the body of the `with`.
AROUND = Marker("AROUND")


def guarded(
    run: Execution, body: Action, handlers: Sequence[Handler], then: Action | None = None
) -> Value:
    """As `try`, `except` and `else`."""
    start, born, guesses, assumed = run.heap.now(), serial(), run.guesses, run.assumed
    run.catchers.append(tuple(kinds for kinds, _ in handlers))
    try:
        outcomes = flow.all_outcomes(run, body)
    finally:
        run.catchers.pop()
    unseen = None
    if run.guesses != guesses:
        unseen = _somewhere_along(run, start, born, outcomes)._replace(assumed=assumed)
    raised = [outcome for outcome in outcomes if outcome.target is RAISE]
    ended = [outcome for outcome in outcomes if outcome.target not in (RAISE, None)]
    for outcome in outcomes:
        if outcome.target is None:
            flow.resume(run, outcome)
            ended.append(outcome if then is None else flow.attempt(run, then))
    for kinds, handle in handlers:
        caught = [outcome for outcome in raised if catches(kinds, outcome.value) is not False]
        raised = [outcome for outcome in raised if not catches(kinds, outcome.value)]
        if caught:
            flow.merge(run, [outcome._replace(value=None) for outcome in caught])
            ended.append(_handled(run, handle, caught[-1].value))
        for outcome in caught:  # If it goes on, it may only seem to.
            if catches(kinds, outcome.value) is None and fault_of(outcome.value):
                set_doubtful(outcome.value, True)
        if unseen is not None:
            flow.resume(run, unseen)
            with run.doubting():
                ended.append(_handled(run, handle, harmless()))
    return flow.settle(run, [*raised, *ended], trusted=unseen is None)


def _handled(run: Execution, handle: Callable[[Value], Value], error: Value) -> Outcome:
    run.handling.append(flow.here(run, RAISE, error))
    try:
        return flow.attempt(run, lambda: handle(error))
    finally:
        run.handling.pop()


def _somewhere_along(
    run: Execution, start: Moment, born: int, outcomes: Sequence[Outcome]
) -> Outcome:
    """The state in which code that is not followed may have raised."""
    flow.resume(run, outcomes[-1])
    joiner = Joiner(run)
    for outcome in outcomes:
        for (owner, key), values in changes(start, outcome.moment).items():
            if owner.born < born and owner not in (run.modules, run.ranks):
                now = owner.fields.get(key, MISSING)
                run.heap.set(owner, key, both := functools.reduce(joiner.join, values, now))
                run.merged.add((owner, key, id(both)))
    joiner.finish()
    return flow.here(run)


def otherwise(run: Execution, action: Action, host: type[BaseException]) -> Value:
    """What `action` gives, or MISSING where it is seen to raise `host`."""
    kind = exception_class(host)
    run.catchers.append(kind)
    try:
        outcomes = flow.all_outcomes(run, action)
    finally:
        run.catchers.pop()
    return flow.settle(
        run,
        [
            x._replace(target=None, value=MISSING)
            if x.target is RAISE and catches(kind, x.value)
            else x
            for x in outcomes
        ],
    )


def finally_(run: Execution, body: Action, last: Callable[[Outcome], object]) -> Value:
    """Run `last` after each way in which `body` ends."""
    outcomes, ended = flow.all_outcomes(run, body), []
    for outcome in outcomes:
        flow.resume(run, outcome)

        def onwards(outcome: Outcome = outcome) -> Value:
            last(outcome)
            if outcome.target is not None:
                raise Jump(outcome.target, outcome.value)
            return outcome.value

        ended.append(flow.attempt(run, onwards))
    return flow.settle(run, ended)


def try_statement(run: Execution, scope: Scope, node: ast.Try) -> None:
    def runner(body: list[ast.stmt]) -> Action:
        return functools.partial(statements.block, run, scope, body)

    def handle(clause: ast.ExceptHandler, error: Value) -> None:
        if clause.name is not None:
            statements.bind_name(run, scope, clause.name, error)
        statements.block(run, scope, clause.body)

    body = runner(node.body)
    if node.handlers:
        everything = exception_class(BaseException)
        handlers = [
            (
                expressions.evaluate(run, scope, clause.type) if clause.type else everything,
                functools.partial(handle, clause),
            )
            for clause in node.handlers
        ]
        body = functools.partial(guarded, run, body, handlers, runner(node.orelse))
    if node.finalbody:
        finally_(run, body, lambda _: statements.block(run, scope, node.finalbody))
    else:
        body()


def with_statement(run: Execution, scope: Scope, node: ast.With, position: int = 0) -> None:
    if position == len(node.items):
        return statements.block(run, scope, node.body)
    item = node.items[position]

    def body(entered: Value) -> None:
        if item.optional_vars is not None:
            statements.assign(run, scope, item.optional_vars, entered)
        with_statement(run, scope, node, position + 1)

    manager = expressions.evaluate(run, scope, item.context_expr)
    run.place = Place(scope.source, item.context_expr)
    _managed(run, manager, body)


def _managed(run: Execution, manager: Value, body: Callable[[Value], None]) -> None:
    if type(manager) is Choice:
        flow.split(run, manager, lambda side: _managed(run, side, body))
    elif type(manager) is Instance and AROUND in manager.cls.fields:
        manager.cls.fields[AROUND].function(run, manager, body)
    elif type(manager) is Unknown and manager.is_harmless:
        body(harmless())
    elif (leave := attributes.special(run, manager, "__exit__")) is MISSING:
        entered = run.unknown("this context manager is not followed")
        guarded(run, lambda: body(entered), [(Unknown(), lambda error: None)])  # It may swallow.
    else:
        entered = attributes.call_method(run, manager, "__enter__")
        _until_exit(run, leave, lambda: body(entered))


def _until_exit(run: Execution, leave: Value, body: Action) -> None:
    def on_error(error: Value) -> None:
        answer = calls.call(run, leave, [attributes.class_of(error) or Unknown(), error, Unknown()])
        operators.branch(run, answer, lambda: flow.jump(swallowed), lambda: throw(run, error))

    def on_end(outcome: Outcome) -> None:
        if outcome.target not in (RAISE, swallowed, flow.ENDLESS):
            calls.call(run, leave, [None, None, None])

    swallowed = object()
    if _may_swallow(getattr(leave, "function", leave)) or run.catchers:
        body = functools.partial(guarded, run, body, [(exception_class(BaseException), on_error)])
    flow.landing(run, swallowed, lambda: finally_(run, body, on_end))


def _may_swallow(leave: Value) -> bool:
    if type(leave) is not Function:
        return type(leave) is Unknown
    results = (node.value for node in ast.walk(leave.node) if isinstance(node, ast.Return))
    return any(x is not None and getattr(x, "value", True) for x in results)
