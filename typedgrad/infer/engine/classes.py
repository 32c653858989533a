"""The `class` statement."""

import ast
from collections.abc import Sequence

from typedgrad.infer.engine import attributes, calls, expressions, flow, statements
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape
from typedgrad.infer.engine.models import MODELS, OBJECT
from typedgrad.infer.engine.values import MISSING, Class, Instance, Place, Scope, Value, undecorated


def define(run: Execution, scope: Scope, node: ast.ClassDef) -> None:
    written = [flow.blurred(run, expressions.evaluate(run, scope, base)) for base in node.bases]
    options = {x.arg or "**": expressions.evaluate(run, scope, x.value) for x in node.keywords}
    metaclass = options.pop("metaclass", None)
    bases = [base for base in written if type(base) is Class]
    cls = Class(node.name, _linearised(bases or [OBJECT]), run.assumed)
    body = Scope(scope.source, scope, run.assumed)
    body.is_class = True
    cls.source, cls.node, cls.scope = scope.source, node, body
    statements.block(run, body, node.body)
    for name, value in run.heap.items(body):
        run.heap.set(cls, name, value)
    for function in body.defined:
        function.owner = cls
    scope.defined.append(cls)
    run.place = Place(scope.source, node)
    made: Value = cls
    if metaclass not in (None, MODELS["abc.ABCMeta"]):
        escape(run, cls, metaclass)
        made = run.unknown("a metaclass decides what this class does")
    elif len(bases) < len(written):  # A base that is not known may do anything with the class.
        cls.is_partial = True
        escape(run, cls)
    else:
        for name, value in run.heap.items(cls):
            hook = (
                attributes.special(run, value, "__set_name__")
                if type(value) is Instance
                else MISSING
            )
            if hook is not MISSING:
                calls.call(run, hook, [cls, name])
        hook = attributes.inherited(run, cls.mro[1:], "__init_subclass__")
        calls.call(run, undecorated(hook), [cls], options)
    made = statements.decorated(run, scope, node.decorator_list, made)
    statements.bind_name(run, scope, node.name, made)


def _linearised(bases: Sequence[Class]) -> list[Class]:
    """Python's order of resolution: each class comes before its bases, which keep their order."""
    lines, merged = [*(list(base.mro) for base in bases), list(bases)], []
    while lines := [line for line in lines if line]:
        free = (line[0] for line in lines if not any(line[0] in other[1:] for other in lines))
        merged.append(chosen := next(free, lines[0][0]))
        lines = [[cls for cls in line if cls is not chosen] for line in lines]
    return merged


def annotated_fields(cls: Class) -> list[tuple[str, ast.expr]]:
    """The names that its own body annotates, with their annotations."""
    return [
        (statement.target.id, statement.annotation)
        for statement in (cls.node.body if cls.node else ())
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    ]
