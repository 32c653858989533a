"""Evaluates expressions."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.infer.engine import attributes, calls, flow, iteration, loops, operators, statements
from typedgrad.infer.engine.constants import as_text, new_dict, new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.flow import Action, Jump
from typedgrad.infer.engine.forgetting import escape, load, unseen_call
from typedgrad.infer.engine.models import DICT, HARMLESS, MODELS, SET, TUPLE, fail
from typedgrad.infer.engine.sequences import LONGEST
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Choice,
    Class,
    Function,
    Marker,
    Native,
    Place,
    Scope,
    Series,
    Spread,
    Super,
    Tensor,
    Unknown,
    Value,
    alternatives,
    is_untraced,
    traced,
)
from typedgrad.infer.findings import Written

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.Is: "is", ast.IsNot: "is", ast.In: "in", ast.NotIn: "in",
}  # fmt: skip
_TRUE, _FALSE = Marker("TRUE"), Marker("FALSE")
_CONVERSIONS = {ord("r"): repr, ord("s"): str, ord("a"): ascii}
_NEED_THEIR_SCOPE = ("super", "globals", "locals", "vars", "exec", "eval")


def evaluate(run: Execution, scope: Scope, node: ast.expr) -> Value:
    value = _EVALUATORS.get(type(node), _unsupported)(run, scope, node)
    if run.findings.seen is not None and type(value) in (Tensor, Unknown, Choice):
        note_shape(run, scope, node, value)
    return value


def note_shape(run: Execution, scope: Scope, node: Written, value: Value) -> None:
    """Record what `node` gives here, if that may be a Variable."""
    for side in alternatives(flow.decided(run, value)):
        if type(side) is Tensor and side.kind != "ndarray":
            run.findings.note_shape(scope.source.path, node, run.spec_of(side))
        elif type(side) is Unknown and side.kind is None:
            run.findings.note_shape(scope.source.path, node, None)


def _unsupported(run: Execution, scope: Scope, node: ast.expr) -> Value:
    inner = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
    escape(run, *(evaluate(run, scope, child) for child in inner))
    return run.unknown("this kind of expression is not followed")


def look_up(run: Execution, scope: Scope, name: str) -> Value:
    holder: Scope | None = scope.declared.get(name, scope)
    while holder is not None:
        # A forgotten scope answers to any name, but those of the builtins are seldom rebound.
        if name in holder.fields or holder.parent is not None:
            value = load(run, holder, name) if name in holder.fields else run.heap.get(holder, name)
            if type(value) is Choice:
                return _where_bound(value)
            if value is not MISSING:
                return value
        holder = holder.parent
        while holder is not None and holder.is_class:
            holder = holder.parent
    run.heap.get(scope.module, name)  # It counts as read, in case it is bound later.
    if (builtin := MODELS.get(f"builtins.{name}")) is not None:
        return builtin
    unknown = run.unknown(f"{name} is not known")
    unknown.is_harmless, unknown.is_guess = f"builtins.{name}" in HARMLESS, True
    return unknown


def _where_bound(value: Value) -> Value:
    """A name is read only on the paths that have bound it."""
    if type(value) is not Choice:
        return value
    yes, no = _where_bound(value.yes), _where_bound(value.no)
    if yes is MISSING or no is MISSING:
        return no if yes is MISSING else yes
    return (
        value if yes is value.yes and no is value.no else Choice(value.test, yes, no, value.trusted)
    )


def _attribute(run: Execution, scope: Scope, node: ast.Attribute) -> Value:
    owner = evaluate(run, scope, node.value)
    run.place = Place(scope.source, node)
    return attributes.get(run, owner, node.attr)


def _subscript(run: Execution, scope: Scope, node: ast.Subscript) -> Value:
    container, key = evaluate(run, scope, node.value), evaluate(run, scope, node.slice)
    run.place = Place(scope.source, node)
    return operators.get_item(run, container, key)


def _slice(run: Execution, scope: Scope, node: ast.Slice) -> Value:
    bounds = (node.lower, node.upper, node.step)
    return slice(*(None if bound is None else evaluate(run, scope, bound) for bound in bounds))


def _binary(run: Execution, scope: Scope, node: ast.BinOp) -> Value:
    left, right = evaluate(run, scope, node.left), evaluate(run, scope, node.right)
    run.place = Place(scope.source, node)
    if isinstance(node.op, ast.BitOr) and Class in (type(left), type(right)):
        return left, right  # A union of classes serves `isinstance` as a tuple does.
    return operators.binary(run, OPERATORS[type(node.op)], left, right)


def _unary(run: Execution, scope: Scope, node: ast.UnaryOp) -> Value:
    value = evaluate(run, scope, node.operand)
    run.place = Place(scope.source, node)
    if isinstance(node.op, ast.Not):
        return operators.negated(run, value)
    if isinstance(node.op, ast.USub) and isinstance(value, int):
        return -value
    return operators.unary(run, OPERATORS[type(node.op)], value)


def _boolean(run: Execution, scope: Scope, node: ast.BoolOp, position: int = 0) -> Value:
    value = evaluate(run, scope, node.values[position])
    if position + 1 == len(node.values):
        return value
    sides = [lambda: _boolean(run, scope, node, position + 1), lambda: value]
    return operators.branch(run, value, *(sides if isinstance(node.op, ast.And) else sides[::-1]))


def _comparison(run: Execution, scope: Scope, node: ast.Compare) -> Value:
    def onwards(left: Value, position: int) -> Value:
        op, right = node.ops[position], evaluate(run, scope, node.comparators[position])
        run.place = Place(scope.source, node)
        result = operators.compare(run, OPERATORS[type(op)], left, right)
        if isinstance(op, ast.IsNot | ast.NotIn):
            result = operators.negated(run, result)
        if position + 1 == len(node.ops):
            return result
        return operators.branch(run, result, lambda: onwards(right, position + 1), lambda: False)

    return onwards(evaluate(run, scope, node.left), 0)


def when(run: Execution, scope: Scope, test: ast.expr, yes: Action, no: Action) -> Value:
    """`yes() if test else no()`. Each runs once, however many ways lead to it."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return when(run, scope, test.operand, no, yes)
    if not isinstance(test, ast.BoolOp):
        return operators.branch(run, evaluate(run, scope, test), yes, no)

    def decide() -> None:
        early, late = (_FALSE, _TRUE) if isinstance(test.op, ast.And) else (_TRUE, _FALSE)
        sides: list[Action] = [lambda: None, functools.partial(flow.jump, early)]
        for part in test.values:
            when(run, scope, part, *(sides if early is _FALSE else sides[::-1]))
        raise Jump(late)

    outcomes = flow.all_outcomes(run, decide)
    ended = [outcome for outcome in outcomes if outcome.target not in (_TRUE, _FALSE)]
    for target, action in ((_TRUE, yes), (_FALSE, no)):
        if arrived := [outcome for outcome in outcomes if outcome.target is target]:
            flow.merge(run, arrived)
            ended.append(flow.attempt(run, action))
    return flow.settle(run, ended)


def _conditional(run: Execution, scope: Scope, node: ast.IfExp) -> Value:
    yes, no = (functools.partial(evaluate, run, scope, side) for side in (node.body, node.orelse))
    return when(run, scope, node.test, yes, no)


def _named(run: Execution, scope: Scope, node: ast.NamedExpr) -> Value:
    value, holder = evaluate(run, scope, node.value), scope
    while holder.is_comprehension and holder.parent is not None:
        holder = holder.parent
    statements.assign(run, holder, node.target, value)
    return value


def make_function(run: Execution, scope: Scope, node: ast.FunctionDef | ast.Lambda) -> Function:
    spec = node.args
    positional = reversed([*spec.posonlyargs, *spec.args])
    pairs = [*zip(positional, reversed(spec.defaults), strict=False)][::-1]
    pairs += [(x, y) for x, y in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if y]
    defaults = {parameter.arg: evaluate(run, scope, default) for parameter, default in pairs}
    return Function(node, scope, defaults, run.assumed)


def _formatted(run: Execution, scope: Scope, node: ast.FormattedValue) -> Value:
    value = evaluate(run, scope, node.value)
    spec = "" if node.format_spec is None else evaluate(run, scope, node.format_spec)
    return as_text(run, value, spec, _CONVERSIONS.get(node.conversion))


def _joined(run: Execution, scope: Scope, node: ast.JoinedStr) -> Value:
    parts = [evaluate(run, scope, part) for part in node.values]
    return "".join(parts) if all(type(part) is str for part in parts) else Unknown(str)


def _operands(run: Execution, scope: Scope, nodes: Sequence[ast.expr]) -> list[Value]:
    return [evaluate(run, scope, x.value if type(x) is ast.Starred else x) for x in nodes]


def _flattened(run: Execution, nodes: Sequence[ast.expr], values: Sequence[Value]) -> list[Value]:
    """With the starred ones spread out. Only for use under `flow.retrying`."""
    flat: list[Value] = []
    for node, value in zip(nodes, values, strict=True):
        if type(node) is ast.Starred:
            series = iteration.written_out(run, iteration.series_of(run, value))
            flat += series.items
            flat += [] if series.is_exact else [Spread(Series((), series.more))]
        else:
            flat.append(value)
    return flat


def gathered(run: Execution, values: Sequence[Value]) -> Series:
    """The Series of these, among which there may be a Spread."""
    first = next((i for i, value in enumerate(values) if type(value) is Spread), len(values))
    series = Series(tuple(values[:first]))
    for value in values[first:]:
        more = value.series if type(value) is Spread else Series((value,))
        series = iteration.extended(run, series, more)
    return series


def as_tuple(run: Execution, series: Series) -> Value:
    series = iteration.written_out(run, series)
    return series.items if series.is_exact else new_list(run, series, TUPLE)


def _display(run: Execution, scope: Scope, node: ast.Tuple | ast.List | ast.Set) -> Value:
    values = _operands(run, scope, node.elts)

    def build() -> Value:
        series = gathered(run, _flattened(run, node.elts, values))
        if isinstance(node, ast.Tuple):
            return as_tuple(run, series)
        made = new_list(run, series)
        return made if isinstance(node, ast.List) else calls.call(run, SET, [made])

    if type(node) is ast.Tuple and ast.Starred not in map(type, node.elts):
        return tuple(values) if _is_small(values) else unseen_call(run, None, *values)
    return flow.retrying(run, build)


def _is_small(values: list[Value]) -> bool:
    """Tuples that hold one another twice over double in size with each level."""
    waiting = values[:]
    for value in waiting:
        if isinstance(value, tuple):
            waiting += value
            if len(waiting) > LONGEST:
                return False
    return True


def _dict(run: Execution, scope: Scope, node: ast.Dict) -> Value:
    made = new_dict(run, {})
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            calls.call(run, DICT.fields["update"], [made, evaluate(run, scope, value)])
        else:
            operators.set_item(run, made, evaluate(run, scope, key), evaluate(run, scope, value))
    return made


def _comprehension(run: Execution, scope: Scope, node: Any) -> Value:
    first = evaluate(run, scope, node.generators[0].iter)
    is_plain = len(node.generators) == 1 and not node.generators[0].ifs

    def produce() -> Series:
        inner = Scope(scope.source, scope, run.assumed)
        inner.function, inner.is_comprehension = scope.function, True
        outermost = iteration.series_of(run, first)
        collect = iteration.yielded if isinstance(node, ast.GeneratorExp) else iteration.collected
        series = collect(run, functools.partial(turns, inner, outermost, 0))
        return Series(series.items, series.more, outermost.count) if is_plain else series

    def turns(inner: Scope, series: Series, depth: int, give: Callable[[Value], None]) -> None:
        clause = node.generators[depth]

        def onwards(tests: Sequence[ast.expr]) -> None:
            if tests:
                when(run, inner, tests[0], lambda: onwards(tests[1:]), lambda: None)
            elif depth + 1 < len(node.generators):
                value = evaluate(run, inner, node.generators[depth + 1].iter)
                flow.retrying(
                    run, lambda: turns(inner, iteration.series_of(run, value), depth + 1, give)
                )
            elif isinstance(node, ast.DictComp):
                give((evaluate(run, inner, node.key), evaluate(run, inner, node.value)))
            else:
                give(evaluate(run, inner, node.elt))

        def turn(item: Value) -> None:
            run.step()
            statements.assign(run, inner, clause.target, item)
            onwards(clause.ifs)

        loops.over(run, series, turn)

    if isinstance(node, ast.GeneratorExp):
        # Unseen code that takes it can reach what a function of the same text could.
        text = ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)
        same_reach = Function(ast.copy_location(text, node), scope, {}, run.assumed)
        return iteration.lazy(run, produce, (first, same_reach))
    made = flow.retrying(run, lambda: new_list(run, produce()))
    if isinstance(node, ast.ListComp):
        return made
    return calls.call(run, DICT if isinstance(node, ast.DictComp) else SET, [made])


def _yield(run: Execution, scope: Scope, node: ast.Yield | ast.YieldFrom) -> Value:
    value = None if node.value is None else evaluate(run, scope, node.value)
    give = scope.on_yield or (lambda item: escape(run, item))
    run.yields += 1
    if isinstance(node, ast.Yield):
        give(value)
    else:
        flow.retrying(run, lambda: loops.over(run, iteration.series_of(run, value), give))
    return Unknown()


def _call(run: Execution, scope: Scope, node: ast.Call) -> Value:
    callee = evaluate(run, scope, node.func)
    args = _operands(run, scope, node.args)
    named = [evaluate(run, scope, keyword.value) for keyword in node.keywords]
    place = run.place = Place(scope.source, node)
    if type(callee) is Native and callee.name in _NEED_THEIR_SCOPE:
        if callee.name == "super" and not args:
            return _implicit_super(run, scope)
        return calls.call(run, callee, [*args], {"scope": scope})
    if _takes_sizes(callee):
        args = [_traced(run, scope, x, value) for x, value in zip(node.args, args, strict=True)]
        named = [_traced(run, scope, x.value, v) for x, v in zip(node.keywords, named, strict=True)]

    def with_arguments() -> Value:
        kwargs: dict[str, Value] = {}
        for keyword, value in zip(node.keywords, named, strict=True):
            kwargs |= {keyword.arg: value} if keyword.arg else _keywords(run, value)
        flat = _flattened(run, node.args, args)
        run.place = place
        return calls.call(run, callee, flat, kwargs)

    if not named and ast.Starred not in map(type, node.args):
        return calls.call(run, callee, args)
    return flow.retrying(run, with_arguments)


def _keywords(run: Execution, mapping: Value) -> dict[str, Value]:
    pairs = iteration.series_of(run, attributes.call_method(run, mapping, "items"))
    if pairs.is_exact and all(type(x) is tuple and type(x[0]) is str for x in pairs.items):
        return dict(pairs.items)
    return {calls.ANY_KEYWORDS: mapping}


def _implicit_super(run: Execution, scope: Scope) -> Value:
    holder: Scope | None = scope
    while holder is not None and holder.function is not None:
        function = holder.function
        if function.owner is not None and (parameters := calls.parameters_of(function)):
            receiver = look_up(run, holder, parameters[0].arg)
            return flow.split(run, receiver, functools.partial(Super, function.owner))
        holder = holder.parent
    return fail(run, RuntimeError)


def _takes_sizes(callee: Value) -> bool:
    if type(callee) is Bound:
        callee = callee.function
    if type(callee) is Class:
        callee = callee.fields.get("__init__")
    return type(callee) is Native and callee.traces


def _traced(run: Execution, scope: Scope, node: ast.expr, value: Value) -> Value:
    if is_untraced(value):
        size = traced(value, Place(scope.source, node))
        size.call = run.stack[-1].place if run.stack and scope.function else None
        return size
    if type(value) is not tuple:
        return value
    written = node.elts if isinstance(node, ast.Tuple) else []
    if len(written) == len(value) and ast.Starred not in map(type, written):
        return tuple(_traced(run, scope, x, item) for x, item in zip(written, value, strict=True))
    place = Place(scope.source, node.value if isinstance(node, ast.Starred) else node)
    return tuple(traced(x, place, "is in {}") if is_untraced(x) else x for x in value)


_EVALUATORS: dict[type[ast.AST], Callable[[Execution, Scope, Any], Value]] = {
    ast.Constant: lambda run, scope, node: node.value,
    ast.Name: lambda run, scope, node: flow.decided(run, look_up(run, scope, node.id)),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _comparison,
    ast.IfExp: _conditional,
    ast.NamedExpr: _named,
    ast.Lambda: make_function,
    ast.FormattedValue: _formatted,
    ast.JoinedStr: _joined,
    ast.Tuple: _display,
    ast.List: _display,
    ast.Set: _display,
    ast.Dict: _dict,
    ast.ListComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.DictComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Call: _call,
}
