"""Reads `Variable[...]` in the user's signatures, and holds calls against them as the guards do."""

import ast
from collections.abc import Mapping, Sequence

from typedgrad.infer.engine import calls, expressions, flow
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.models import DEVICES, TENSOR_CLASSES, model
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Class,
    DType,
    Function,
    Place,
    Scope,
    Spread,
    Tensor,
    Value,
    has_rank,
)
from typedgrad.infer.library import axes
from typedgrad.infer.library.rule_calls import mismatch
from typedgrad.infer.python.functions import wrapper
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.matching import INPUT, RESULT, Bindings, argument
from typedgrad.rules.meanings import meaning_of_name
from typedgrad.rules.patterns import ANY_SHAPE, JAXTYPING_DTYPES, Pattern, Run, find_run, parse_axes
from typedgrad.rules.sizes import UNKNOWN, Shape, Size, named, parse_size


def unquoted(node: ast.expr | None) -> ast.expr | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        try:
            return ast.parse(node.value, mode="eval").body
        except (SyntaxError, ValueError):
            return None
    return node


def named_by(run: Execution, scope: Scope, node: ast.expr | None) -> Value:
    """What a name or a dotted name stands for. Nothing else in an annotation is evaluated."""
    inner = node
    while isinstance(inner, ast.Attribute):
        inner = inner.value
    if node is None or not isinstance(inner, ast.Name):
        return None
    return flow.decided(run, expressions.evaluate(run, scope, node))


def _last_name(node: ast.expr) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _arguments(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def pattern_of(run: Execution, scope: Scope, annotation: ast.expr | None) -> Pattern | None:
    """None unless it is that of a Variable. What cannot be read here is left open."""
    node = unquoted(annotation)
    slots = _arguments(node) if isinstance(node, ast.Subscript) else []
    head = node.value if isinstance(node, ast.Subscript) else node
    if head is not None and _last_name(head) in JAXTYPING_DTYPES and len(slots) == 2:
        text = getattr(slots[1], "value", None)
        if pattern_of(run, scope, slots[0]) is None or not isinstance(text, str):
            return None
        try:
            return Pattern(JAXTYPING_DTYPES[_last_name(head)], parse_axes(text))
        except ValueError:
            return Pattern()
    cls = named_by(run, scope, head)
    if type(cls) is not Class or cls.name == "ndarray" or cls not in TENSOR_CLASSES.values():
        return None
    dtype, device = (named_by(run, scope, slots[i]) if i < len(slots) else None for i in (0, 2))
    return Pattern(
        dtype.name if type(dtype) is DType else None,
        _shape(slots[1]) if len(slots) > 1 else ANY_SHAPE,
        device.name if type(device) is Class and device in DEVICES.values() else None,
    )


def _shape(node: ast.expr) -> Shape:
    name = _last_name(node.value if isinstance(node, ast.Subscript) else node)
    is_ranked = len(name) == 2 and name[0] == "D" and name[1].isdigit()
    if isinstance(node, ast.Subscript) and (is_ranked or name == "DN"):
        sizes = tuple(map(_size, _arguments(node)))
        return sizes if sum(isinstance(size, Run) for size in sizes) < 2 else ANY_SHAPE
    rank = int(name[1]) if is_ranked else getattr(node, "value", None)
    return (UNKNOWN,) * rank if type(rank) is int and 0 <= rank < 10 else ANY_SHAPE


def _size(node: ast.expr) -> Size:
    if isinstance(node, ast.Subscript) and _last_name(node.value) == "Literal":
        node = node.slice
    if isinstance(node, ast.Starred | ast.Subscript):
        return Run()
    if isinstance(node, ast.Constant) and isinstance(node.value, int | str):
        try:
            return parse_size(str(node.value))
        except ValueError:
            return UNKNOWN
    name = _last_name(node)
    return named(name) if name not in ("", "Any", "int") else UNKNOWN


def guarded_call(
    run: Execution, callee: Value, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    """Call a function whose annotations are checked at run time."""
    function = callee.function if type(callee) is Bound else callee
    if type(function) is not Function or not _is_annotated(function):
        return calls.call(run, callee, args, kwargs)
    given = (callee.receiver, *args) if type(callee) is Bound else args
    names = [parameter.arg for parameter in calls.parameters_of(function)]
    known = [] if Spread in map(type, given) else list(zip(names, given, strict=False))
    values = {name: flow.decided(run, value) for name, value in (*known, *kwargs.items())}
    patterns = {
        parameter.arg: pattern
        for parameter in calls.parameters_of(function)
        if (pattern := pattern_of(run, function.scope, parameter.annotation)) is not None
    }
    subject = (
        function.owner.name if function.owner and function.name == "forward" else function.name
    )
    bindings, place = Bindings(), run.place
    try:
        for name, pattern in patterns.items():
            if _is_variable(value := values.get(name, MISSING)):
                role = INPUT if len(patterns) == 1 else argument(name)
                bindings.match(pattern, run.spec_of(value), role)
        bindings.settle()
    except MismatchError as error:
        return mismatch(run, error, subject, list(values.values()))
    meant = {name: _with_meanings(run, values.get(name), x) for name, x in patterns.items()}
    by_position = [meant.get(name) or x for name, x in zip(names, given, strict=False)]
    by_name = {name: meant.get(name) or value for name, value in kwargs.items()}
    everything = [*by_position, *given[len(names) :]] if known else given
    result = flow.decided(run, calls.call(run, function, everything, by_name))
    promised = pattern_of(run, function.scope, getattr(function.node, "returns", None))
    if promised is None or not _is_variable(result):
        return result
    try:
        bindings.match(promised, run.spec_of(result), RESULT)
        bindings.settle()
    except MismatchError as error:
        returns = [node for node in ast.walk(function.node) if isinstance(node, ast.Return)]
        run.place = Place(function.scope.source, returns[0]) if len(returns) == 1 else place
        return mismatch(run, error, subject, [result])
    return result


def _with_meanings(run: Execution, value: Value, pattern: Pattern) -> Tensor | None:
    """`value` with the meanings of the names in its annotation, unless that adds none."""
    if not _is_variable(value) or not has_rank(value.loose):
        return None
    spec, names = value.spec, list(pattern.shape)
    if (at := find_run(names)) is not None:
        names[at : at + 1] = [UNKNOWN] * (spec.rank - len(names) + 1)
    sizes = [
        axes.with_meaning(size, meaning_of_name(str(name)), run.place)
        for size, name in zip(spec.shape, names, strict=True)
    ]
    is_same = all(new is old for new, old in zip(sizes, spec.shape, strict=True))
    return None if is_same else Tensor(spec.with_shape(sizes), value.kind)


def _is_variable(value: Value) -> bool:
    return type(value) is Tensor and value.kind != "ndarray"


def _is_annotated(function: Function) -> bool:
    """Whether an annotation has more to it than a name."""
    hints = [x.annotation for x in calls.parameters_of(function)]
    hints.append(getattr(function.node, "returns", None))
    return any(isinstance(hint, ast.Subscript | ast.Constant) for hint in hints)


@model("typedgrad.checked")
def _checked(run: Execution, target: Value) -> Value:
    def around(run: Execution, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        return guarded_call(run, function, args, kwargs)

    return wrapper(run, target, around) if type(target) is Function else target
