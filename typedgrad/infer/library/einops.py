"""einops. Patterns on Variables are checked; on NumPy's arrays they only give the shape."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from typedgrad.infer.engine import flow, iteration, reports
from typedgrad.infer.engine.calls import ANY_KEYWORDS
from typedgrad.infer.engine.constants import new_dict, new_list
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape
from typedgrad.infer.engine.models import HARMLESS, LIST, MODELS, exception_class, is_a, model
from typedgrad.infer.engine.values import BARE, Tensor, Unknown, Value, from_size, has_rank
from typedgrad.infer.library import axes
from typedgrad.infer.library.rule_calls import Arguments, answered, as_value
from typedgrad.infer.python import arrays
from typedgrad.rules import einops as rules
from typedgrad.rules.errors import MismatchError, Undecided

HARMLESS.add("einops")
MODELS["einops.EinopsError"] = exception_class(rules.PatternError)


def _kind_of(run: Execution, value: Value) -> str | None:
    """Whether it is a "Variable" or an "ndarray", or a list of those. None if that is not known."""
    items = [value]
    if is_a(value, LIST):
        series = iteration.series_of(run, value)
        items = [*series.items, *([] if series.is_exact else [series.more])]
    certain = [flow.blurred(run, item) for item in items]
    if not certain or any(type(item) is not Tensor for item in certain):
        return None
    return "ndarray" if certain[0].kind == "ndarray" else "Variable"


def _call(name: str, run: Execution, /, *args: Value, **lengths: Value) -> Value:
    count = 3 if name == "reduce" else 2
    args += tuple(lengths.pop(key) for key in rules.PARAMETERS[len(args) : count] if key in lengths)
    if name == "reduce" and len(args) > 2 and not isinstance(args[2], str):
        escape(run, args[2])
    kind = _kind_of(run, args[0]) if args else None
    if kind is None:
        run.note_lost(args[0] if args else None)
        return run.unknown("it is not known what einops is given")
    if kind == "ndarray":
        return _of_arrays(run, name, args, lengths)
    arguments, tensors = Arguments(run), len(args) - 1 if name == "einsum" else 1
    try:
        positional = [arguments.plain(x, i < tensors) for i, x in enumerate(args)]
        named = {key: arguments.plain(size) for key, size in lengths.items()}
    except Undecided:
        return Tensor(BARE)
    if ANY_KEYWORDS in lengths:
        return Tensor(BARE)
    given = (*args, *lengths.values())
    result = answered(run, name, rules.RULES[name], arguments, positional, named, given)
    if type(result) is not Tensor:
        return Tensor(BARE) if type(result) is Unknown and result.why else result
    if name != "einsum" and not arguments.is_open and has_rank(result.loose):
        _check_meanings(run, name, positional, named, given, result)
    return result


def _check_meanings(
    run: Execution,
    name: str,
    positional: list[Any],
    lengths: dict[str, Any],
    given: tuple[Value, ...],
    result: Tensor,
) -> None:
    tensor, pattern, *reduction = positional
    try:
        split = rules.split(name, tensor, pattern, lengths)
    except (MismatchError, Undecided):
        return
    if split.scrambles is not None and not flow.is_doubtful(run):
        reports.report_silent(run, reports.describe(run, split.scrambles, name, given))
        run.findings.blamed.add(result)
    if split.dropped and isinstance(reduction[0], str):
        axes.observe(run, reduction[0], [Tensor(split.x)], [], {"axis": split.dropped}, result)


def _of_arrays(
    run: Execution, name: str, args: tuple[Value, ...], lengths: dict[str, Value]
) -> Value:
    given = [arrays.described(run, x)._replace(dtype=None) if _kind_of(run, x) else x for x in args]
    sizes = {key: arrays.as_size(size) for key, size in lengths.items()}
    dtype = arrays.described(run, args[0]).dtype if name in rules.KEEP_DTYPE else None
    return arrays.by_rule(dtype, functools.partial(rules.RULES[name], **sizes), *given)


def _sizes_by(run: Execution, rule: Callable[..., Any], *args: Value) -> Any:
    """The rule's answer for Variables of known ranks, or else None."""
    arguments = Arguments(run)
    with contextlib.suppress(MismatchError, Undecided, TypeError, AttributeError):
        if _kind_of(run, args[0]) == "Variable" and isinstance(args[-1], str):
            given = [arguments.plain(x) for x in args]
            return None if arguments.is_open else rule(*given)
    return None


@model("einops.parse_shape")
def _parse_shape(run: Execution, x: Value, pattern: Value) -> Value:
    if (sizes := _sizes_by(run, rules.parse_shape, x, pattern)) is None:
        return run.unknown("these sizes are not known")
    return new_dict(run, {name: from_size(size) for name, size in sizes.items()})


@model("einops.pack")
def _pack(run: Execution, tensors: Value, pattern: Value) -> Value:
    if (answer := _sizes_by(run, rules.pack, tensors, pattern)) is None:
        return run.unknown("it is not known what is packed")
    shapes = [tuple(map(from_size, shape)) for shape in answer[1]]
    return as_value(run, answer[0], "pack"), new_list(run, shapes)


@model("einops.unpack")
def _unpack(run: Execution, tensor: Value, packed_shapes: Value, pattern: Value) -> Value:
    if (parts := _sizes_by(run, rules.unpack, tensor, packed_shapes, pattern)) is None:
        return run.unknown("it is not known what is unpacked")
    return new_list(run, [as_value(run, part, "unpack") for part in parts])


for _name in rules.RULES:
    model(f"einops.{_name}", f"einops.einops.{_name}", traces=True)(functools.partial(_call, _name))
