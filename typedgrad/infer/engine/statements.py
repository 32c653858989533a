"""Runs statements."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.infer.engine import (
    attributes,
    calls,
    classes,
    expressions,
    flow,
    handlers,
    imports,
    iteration,
    loops,
    matching,
    operators,
)
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.flow import Jump
from typedgrad.infer.engine.forgetting import escape
from typedgrad.infer.engine.models import exception_class, throw
from typedgrad.infer.engine.values import MISSING, Class, Function, Place, Scope, Value


def block(run: Execution, scope: Scope, body: Sequence[ast.stmt]) -> None:
    for statement in body:
        run.step()
        _RUNNERS.get(type(statement), _unsupported)(run, scope, statement)


def function_body(run: Execution, scope: Scope, node: ast.FunctionDef | ast.Lambda) -> Value:
    if run.findings.seen is not None and scope.function is not None:
        for parameter in calls.parameters_of(scope.function):
            expressions.note_shape(run, scope, parameter, scope.fields[parameter.arg])
    if isinstance(node, ast.Lambda):
        return expressions.evaluate(run, scope, node.body)
    block(run, scope, node.body)
    return None


def bind_name(run: Execution, scope: Scope, name: str, value: Value) -> None:
    flow.store(run, scope.declared.get(name, scope), name, value)


def assign(run: Execution, scope: Scope, target: ast.expr, value: Value) -> None:
    """`target = value`, or `del target` if `value` is MISSING."""
    if run.findings.seen is not None:
        expressions.note_shape(run, scope, target, value)
    if isinstance(target, ast.Name):
        bind_name(run, scope, target.id, value)
    elif isinstance(target, ast.Attribute):
        owner = expressions.evaluate(run, scope, target.value)
        run.place = Place(scope.source, target)
        attributes.put(run, owner, target.attr, value)
    elif isinstance(target, ast.Subscript):
        container = expressions.evaluate(run, scope, target.value)
        key = expressions.evaluate(run, scope, target.slice)
        run.place = Place(scope.source, target)
        operators.set_item(run, container, key, value)
    elif isinstance(target, ast.Starred):
        assign(run, scope, target.value, value)
    elif isinstance(target, ast.Tuple | ast.List):
        flow.retrying(run, lambda: _unpack(run, scope, target, value))


def _unpack(run: Execution, scope: Scope, target: ast.Tuple | ast.List, value: Value) -> None:
    targets = target.elts
    star = next((i for i, one in enumerate(targets) if isinstance(one, ast.Starred)), None)
    run.place = Place(scope.source, target)
    if value is MISSING:
        values = [MISSING] * len(targets)
    elif star is None:
        values = iteration.unpacked(run, flow.certain(run, value), len(targets))
    else:
        values = iteration.unpacked(run, value, star, len(targets) - star - 1)
    for one, item in zip(targets, values, strict=True):
        assign(run, scope, one, item)


def _assignment(run: Execution, scope: Scope, node: ast.Assign) -> None:
    value = expressions.evaluate(run, scope, node.value)
    for target in node.targets:
        assign(run, scope, target, value)


def _annotated(run: Execution, scope: Scope, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(run, scope, node.target, expressions.evaluate(run, scope, node.value))


def _augmented(run: Execution, scope: Scope, node: ast.AugAssign) -> None:
    target, evaluate = node.target, functools.partial(expressions.evaluate, run, scope)
    write: Callable[[Value], None]
    if isinstance(target, ast.Name):
        old = expressions.look_up(run, scope, target.id)
        write = functools.partial(assign, run, scope, target)
    elif isinstance(target, ast.Attribute):
        owner = evaluate(target.value)
        old = attributes.get(run, owner, target.attr)
        write = functools.partial(attributes.put, run, owner, target.attr)
    else:
        container, key = evaluate(target.value), evaluate(target.slice)
        old = operators.get_item(run, container, key)
        write = functools.partial(operators.set_item, run, container, key)
    operand = evaluate(node.value)
    run.place = Place(scope.source, node)
    write(operators.binary(run, expressions.OPERATORS[type(node.op)], old, operand, True))


def _delete(run: Execution, scope: Scope, node: ast.Delete) -> None:
    for target in node.targets:
        assign(run, scope, target, MISSING)


def _return(run: Execution, scope: Scope, node: ast.Return) -> None:
    raise Jump(scope, None if node.value is None else expressions.evaluate(run, scope, node.value))


def _if(run: Execution, scope: Scope, node: ast.If) -> None:
    yes, no = (functools.partial(block, run, scope, side) for side in (node.body, node.orelse))
    expressions.when(run, scope, node.test, yes, no)


def _assert(run: Execution, scope: Scope, node: ast.Assert) -> None:
    def refuse() -> None:
        throw(run, run.new(exception_class(AssertionError)))

    expressions.when(run, scope, node.test, lambda: None, refuse)


def _raise(run: Execution, scope: Scope, node: ast.Raise) -> None:
    if node.exc is None:
        throw(run, run.handling[-1].value if run.handling else run.unknown("nothing was caught"))
    error = flow.blurred(run, expressions.evaluate(run, scope, node.exc))
    throw(run, calls.call(run, error, ()) if type(error) is Class else error)


def _loop(run: Execution, scope: Scope, node: ast.For | ast.While) -> None:
    leave, skip = object(), object()

    def body() -> None:
        scope.loops.append((leave, skip))
        try:
            flow.landing(run, skip, lambda: block(run, scope, node.body))
        finally:
            scope.loops.pop()

    def whole() -> None:
        if isinstance(node, ast.For):
            _for(run, scope, node, body)
        else:
            ended = object()
            flow.landing(run, ended, lambda: _while(run, scope, node, body, ended), trusted=False)
        block(run, scope, node.orelse)

    # A loop often runs until a size fits, so it cannot be taken to end after just any turn.
    flow.landing(run, leave, whole, trusted=False)


def _for(run: Execution, scope: Scope, node: ast.For, body: Callable[[], None]) -> None:
    def turn(item: Value) -> None:
        assign(run, scope, node.target, item)
        body()

    iterable = expressions.evaluate(run, scope, node.iter)
    run.place = Place(scope.source, node.iter)
    iteration.for_each(run, iterable, turn)


def _while(
    run: Execution, scope: Scope, node: ast.While, body: Callable[[], None], ended: object
) -> None:
    def turn() -> None:
        expressions.when(run, scope, node.test, body, functools.partial(flow.jump, ended))

    loops.for_ever(run, turn)


def _leave_turn(run: Execution, scope: Scope, node: ast.Break | ast.Continue) -> None:
    if scope.loops:
        raise Jump(scope.loops[-1][isinstance(node, ast.Continue)])


def _declare(run: Execution, scope: Scope, node: ast.Global | ast.Nonlocal) -> None:
    for name in node.names:
        holder = scope.module if isinstance(node, ast.Global) else scope.parent
        while holder and holder.parent and (holder.is_class or name not in holder.fields):
            holder = holder.parent
        is_unbound_yet = isinstance(node, ast.Nonlocal) and holder is scope.module
        scope.declared[name] = (scope.parent if is_unbound_yet else holder) or scope


def decorated(run: Execution, scope: Scope, decorators: Sequence[ast.expr], value: Value) -> Value:
    for node in reversed(decorators):
        decorator = expressions.evaluate(run, scope, node)
        run.place = Place(scope.source, node)
        value = calls.call(run, decorator, [value])
    return value


def _define(run: Execution, scope: Scope, node: ast.FunctionDef) -> None:
    function = expressions.make_function(run, scope, node)
    scope.defined.append(function)
    bind_name(run, scope, node.name, decorated(run, scope, node.decorator_list, function))


def _unsupported(run: Execution, scope: Scope, node: Any) -> None:
    """As with `async def`, whatever it mentions is forgotten."""
    text = ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)
    escape(run, Function(ast.copy_location(text, node), scope, {}, run.assumed))
    names = [x.id for x in ast.walk(node) if isinstance(x, ast.Name) and type(x.ctx) is ast.Store]
    for name in [node.name] if isinstance(node, ast.AsyncFunctionDef) else names:
        bind_name(run, scope, name, run.unknown("this kind of statement is not followed"))


_RUNNERS: dict[type[ast.AST], Callable[[Execution, Scope, Any], object]] = {
    ast.Expr: lambda run, scope, node: expressions.evaluate(run, scope, node.value),
    ast.Pass: lambda run, scope, node: None,
    ast.Assign: _assignment,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.Return: _return,
    ast.If: _if,
    ast.Assert: _assert,
    ast.Raise: _raise,
    ast.For: _loop,
    ast.While: _loop,
    ast.Break: _leave_turn,
    ast.Continue: _leave_turn,
    ast.Global: _declare,
    ast.Nonlocal: _declare,
    ast.FunctionDef: _define,
    ast.ClassDef: lambda run, scope, node: classes.define(run, scope, node),
    ast.Import: lambda run, scope, node: imports.plain(run, scope, node),
    ast.ImportFrom: lambda run, scope, node: imports.named(run, scope, node),
    ast.Try: lambda run, scope, node: handlers.try_statement(run, scope, node),
    ast.With: lambda run, scope, node: handlers.with_statement(run, scope, node),
    ast.Match: lambda run, scope, node: matching.match_statement(run, scope, node),
}
