"""The ops that users add: `Function` and `tg.elementwise`."""

import ast
import functools
from collections.abc import Sequence

from typedgrad.infer.engine import attributes, calls, flow, reports
from typedgrad.infer.engine.constants import new_list
from typedgrad.infer.engine.execution import Execution, Frame
from typedgrad.infer.engine.forgetting import escape, load
from typedgrad.infer.engine.models import (
    HARMLESS,
    built_in,
    exception_class,
    fail,
    is_a,
    method,
    model,
)
from typedgrad.infer.engine.values import (
    MISSING,
    Function,
    Instance,
    Native,
    Place,
    Series,
    Spread,
    Tensor,
    Unknown,
    Value,
    harmless,
)
from typedgrad.infer.library import annotations
from typedgrad.infer.library.rule_calls import apply, mismatch
from typedgrad.rules import custom as rules
from typedgrad.rules import values as value_rules
from typedgrad.rules.errors import DeviceError, DTypeError, MismatchError, ShapeError
from typedgrad.rules.spec import as_tuple

FUNCTION = built_in("typedgrad.Function")
HARMLESS.add("typedgrad.formula")
_ERRORS = (ShapeError, DTypeError, DeviceError, MismatchError)


method(FUNCTION, "forward", "backward", takes_spread=True)(
    lambda run, /, *args, **kwargs: fail(run, NotImplementedError)
)


@model("typedgrad.elementwise")
def _elementwise(run: Execution, formula: Value = None, gradient: Value = None) -> Value:
    if formula is None:
        return Native("elementwise", _elementwise)
    if type(formula) is not Function:
        return harmless()
    arity = len(calls.parameters_of(formula))

    def call(run: Execution, /, *operands: Value) -> Value:
        return apply(run, formula.name, rules.formula, [arity, *operands])

    return Native(formula.name, call, traces=True)


@method(FUNCTION, "__call__", takes_spread=True)
def _call_function(run: Execution, function: Instance, /, *args: Value, **kwargs: Value) -> Value:
    given = [*args, *kwargs.values()]
    inputs = [x for x in given if type(x) is Tensor and x.kind != "ndarray"]
    is_certain = not any(type(x) is Spread or (type(x) is Unknown and not x.kind) for x in given)
    wanted = (
        Series(tuple(Unknown(bool) for _ in inputs)) if is_certain else Series((), Unknown(bool))
    )
    flow.store(run, function, "needs_grad", new_list(run, wanted))
    has_rule = attributes.inherited(run, function.cls.mro, "shape_rule") is not MISSING
    promised = _by_rule(run, function, args, kwargs) if has_rule else None
    result = annotations.guarded_call(run, attributes.get(run, function, "forward"), args, kwargs)
    if has_rule:
        result = _as_promised(run, function, promised, result)
    outputs = as_tuple(result)
    backward = attributes.inherited(run, function.cls.mro, "backward")
    if type(backward) is Function and is_certain and all(type(y) is Tensor for y in outputs):
        _check_backward(run, function, backward, inputs, outputs)
    else:
        escape(run, function)  # Its backward pass runs unseen.
    return Tensor(result.spec) if type(result) is Tensor else result


def _by_rule(
    run: Execution, function: Instance, args: Sequence[Value], kwargs: calls.Keywords
) -> Value:
    """The rule is the user's code, and is followed. A mismatch that it raises is a fault."""
    try:
        return calls.call(run, attributes.get(run, function, "shape_rule"), args, kwargs)
    except flow.Jump as jump:
        error = jump.value
        kind = next((kind for kind in _ERRORS if is_a(error, exception_class(kind))), None)
        if kind is None or jump.target is not flow.RAISE or reports.fault_of(error):
            raise
    given = [*args, *kwargs.values()]
    texts = load(run, error, "args")
    text = texts[0] if isinstance(texts, tuple) and texts else None
    if not isinstance(text, str):
        shapes = ", ".join(str(x.loose) for x in given if type(x) is Tensor)
        text = f"refuses {shapes} in its shape_rule"
    return mismatch(run, kind(text), function.cls.name, given)


def _as_promised(run: Execution, function: Instance, promised: Value, result: Value) -> Value:
    """The rule's answer, which `forward` must agree with as far as it could be followed."""
    both = [as_tuple(flow.decided(run, x)) for x in (promised, result)]
    if all(type(y) is Tensor and y.kind != "ndarray" for listed in both for y in listed):
        subject = f"{function.cls.name}.forward"
        flow.retrying(run, lambda: apply(run, subject, rules.need_as_promised, both))
    return promised


def _check_backward(
    run: Execution,
    function: Instance,
    backward: Function,
    inputs: list[Value],
    outputs: Sequence[Value],
) -> None:
    """It runs later, if at all, so whatever it does is undone."""
    before, assumed, place = run.heap.now(), run.assumed, run.place
    returns = [x for x in ast.walk(backward.node) if isinstance(x, ast.Return)]

    def check(gradients: Value) -> None:
        listed = as_tuple(gradients)
        if all(
            type(x) is Tensor or x is None
            for x in map(functools.partial(flow.certain, run), listed)
        ):
            run.place = Place(
                backward.scope.source, returns[0] if len(returns) == 1 else backward.node
            )
            apply(
                run,
                f"{function.cls.name}.backward",
                value_rules.need_mirror,
                [tuple(inputs), listed],
            )

    def pull_back() -> None:
        gradients = calls.call(run, backward, [function, *(Tensor(y.spec) for y in outputs)])
        flow.retrying(run, lambda: check(flow.certain(run, gradients)))

    # The annotations may show the same fault anywhere in its definition.
    run.stack.append(Frame(None, Place(backward.scope.source, backward.node)))
    try:
        flow.all_outcomes(run, pull_back)
    finally:
        run.stack.pop()
    run.heap.go(before)
    run.assumed, run.place = assumed, place
