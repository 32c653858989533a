"""Where a file is entered: at its top level, and then at whatever that did not reach."""

import ast
import functools
from collections.abc import Callable

from typedgrad.infer.engine import attributes, calls, flow, imports, reports, statements
from typedgrad.infer.engine.classes import annotated_fields
from typedgrad.infer.engine.execution import MOST_STEPS, Execution, Outcome
from typedgrad.infer.engine.forgetting import forget_field
from typedgrad.infer.engine.models import BOOL, FLOAT, INT, ITEMS, LIST, STR
from typedgrad.infer.engine.names import names_in
from typedgrad.infer.engine.values import (
    BARE,
    Class,
    Function,
    Instance,
    Place,
    Scope,
    Series,
    Tensor,
    Unknown,
    Value,
    symbol,
)
from typedgrad.infer.library import annotations
from typedgrad.infer.library.custom import FUNCTION
from typedgrad.infer.library.modules import MODULE
from typedgrad.infer.python.records import taken_fields
from typedgrad.infer.sources import Source
from typedgrad.rules.matching import Bindings
from typedgrad.rules.meanings import meaning_of_name
from typedgrad.rules.sizes import Size

_KINDS: dict[Class, type] = {INT: int, FLOAT: float, BOOL: bool, STR: str}


def run_script(run: Execution, source: Source) -> Scope:
    """Its top level, as `__main__`. Afterwards the heap is as on the paths that got to its end."""
    scope = run.main = imports.module_scope(run, source, "__main__")
    assert source.tree is not None
    outcomes = _reporting(run, functools.partial(statements.block, run, scope, source.tree.body))
    flow.merge(run, [x for x in outcomes if x.target is None] or outcomes[-1:], trusted=False)
    return scope


def _reporting(run: Execution, action: Callable[[], object]) -> list[Outcome]:
    outcomes = flow.all_outcomes(run, action)
    for outcome in outcomes:
        suspicion = reports.fault_of(outcome.value) if outcome.target is flow.RAISE else None
        if suspicion is not None and not suspicion.is_doubtful:
            reports.report(run, outcome.value)
    return outcomes


def _aside(run: Execution, place: Place, action: Callable[[], object]) -> None:
    """Run `action` as one thing that another program might do with this file."""
    if run.steps < MOST_STEPS:
        before, run.assumed, run.place = run.heap.now(), {}, place
        _reporting(run, action)
        run.heap.go(before)


def run_unreached(run: Execution, scope: Scope, reached: set[int]) -> None:
    """`reached` has the lines of the definitions that some run has got to."""
    definitions = [x for x in scope.defined if x.node.lineno not in reached]
    # Whoever imports the file may first call a function that sets a global.
    for definition in definitions:
        for name in names_in(definition.node).rebound:
            forget_field(run, scope, name)
    # Those that nothing else mentions come first, and give real arguments to those that they use.
    mentioned = {name for x in definitions for name in names_in(x.node).mentioned - {x.name}}
    exported = getattr(scope.fields.get("__all__"), "fields", {}).get(ITEMS, Series()).items
    for definition in sorted(definitions, key=lambda x: (x.name in mentioned, -x.node.lineno)):
        # What is looked up by its name gets its arguments from the same table, not its defaults.
        is_listed = any(f"{q}{definition.name}{q}" in scope.source.text for q in "'\"")
        if is_listed and definition.name not in exported:
            continue
        if definition.node not in run.reached and definition.node not in run.escaped:
            enter = _enter_class if type(definition) is Class else _enter_function
            _aside(
                run, Place(scope.source, definition.node), functools.partial(enter, run, definition)
            )


def run_escaped(run: Execution) -> None:
    """Unseen code may call these with any arguments, and may catch what they raise."""
    done: set[ast.AST] = set()
    while waiting := [x for node, x in run.escaped.items() if node not in done]:
        for function in waiting:
            done.add(function.node)
            if not isinstance(getattr(function.node, "body", None), ast.stmt):
                call = functools.partial(_call_with_anything, run, function)
                _aside(run, Place(function.scope.source, function.node), call)


def _call_with_anything(run: Execution, function: Function) -> None:
    with run.doubting(function.node in run.reached or function.node in run.expected_to_raise):
        _exhausted(run, calls.call(run, function, (), {calls.ANY_KEYWORDS: None}))


def _exhausted(run: Execution, result: Value) -> None:
    """The body of a generator runs only when its items are taken."""
    if type(result) is Instance and result.cls.name == "iterator":
        calls.call(run, LIST, [result])


def _enter_function(run: Execution, function: Function, *receiver: Value) -> Value:
    given = _placeholders(run, function, len(receiver))
    by_position = [given.pop(x.arg) for x in function.node.args.posonlyargs if x.arg in given]
    result = calls.call(run, function, [*receiver, *by_position], given)
    _exhausted(run, result)
    return result


def _enter_class(run: Execution, cls: Class) -> None:
    made = _example_of(run, cls, 0)
    if type(made) is not Instance:
        return
    names = ["forward"] if MODULE in cls.mro or FUNCTION in cls.mro else ["__call__"]
    if type(attributes.inherited(run, cls.mro, names[0])) is not Function:
        names = [name for name in cls.fields if type(name) is str and name[0] != "_"]
    for other in (x for one in cls.mro if one.scope for x in one.scope.defined):
        if other.node not in run.reached and [other.name] != names:  # Its user may call it first.
            for name in names_in(other.node).assigned_attributes:
                forget_field(run, made, name)
    for name in names:
        method = attributes.inherited(run, cls.mro, name)
        if type(method) is Function and calls.parameters_of(method):
            place = Place(method.scope.source, method.node)
            _aside(run, place, functools.partial(_enter_function, run, method, made))


def _example_of(run: Execution, cls: Class, depth: int) -> Value:
    """An instance that is made from its defaults, and from placeholders where it has none."""
    start = attributes.inherited(run, cls.mro, "__init__")
    if type(start) is Function:
        return calls.call(run, cls, (), _placeholders(run, start, 1, depth))
    hints = {
        name: (owner.scope, hint)
        for owner in reversed(cls.mro)
        for name, hint in annotated_fields(owner)
        if owner.scope is not None
    }
    needed = [
        x.fields["name"]
        for x in taken_fields(cls)
        if not {"default", "default_factory"} & x.fields.keys()
    ]
    given = {name: _placeholder(run, *hints[name], name, {}, depth) for name in needed}
    is_built_in = type(start) is not Function and any(
        x.source is None and x.fields.get("__init__") is start for x in cls.mro[:-1]
    )
    return Unknown() if is_built_in else calls.call(run, cls, (), given)


def _placeholders(
    run: Execution, function: Function, skipped: int, depth: int = 0
) -> dict[str, Value]:
    found: dict[str, Value] = {}
    sizes: dict[str, Size] = {}
    for position, parameter in enumerate(calls.parameters_of(function)[skipped:]):
        name, hint = parameter.arg, parameter.annotation
        if name not in function.defaults:
            is_input = function.name == "forward" and position == 0 and hint is None
            found[name] = (
                Tensor(BARE)
                if is_input
                else _placeholder(run, function.scope, hint, name, sizes, depth)
            )
    return found


def _placeholder(
    run: Execution,
    scope: Scope,
    hint: ast.expr | None,
    name: str,
    sizes: dict[str, Size],
    depth: int,
) -> Value:
    """Any value of the annotated type. `sizes` has a symbol for each name in the signature."""
    if (pattern := annotations.pattern_of(run, scope, hint)) is not None:
        bindings = Bindings()
        for own in pattern.names():
            bindings.sizes[own] = sizes.setdefault(own, symbol(own, meaning=meaning_of_name(own)))
        # The annotation names only the kind of device.
        spec = bindings.instantiate(pattern)
        return Tensor(spec._replace(device=spec.device if spec.device == "CPU" else None))
    cls = annotations.named_by(run, scope, annotations.unquoted(hint))
    if type(cls) is Class and depth < 2 and taken_fields(cls):
        return _example_of(run, cls, depth + 1)
    value = Unknown(_KINDS.get(cls) if type(cls) is Class else None)
    value.name_size(name)
    value.parts = {}
    return value
