"""Calls: of the user's functions, of models, and of classes."""

import ast
import functools
from collections.abc import Callable, Mapping, Sequence

from typedgrad.infer.engine import attributes, flow, iteration, statements
from typedgrad.infer.engine.constants import new_dict, new_list
from typedgrad.infer.engine.execution import MOST_STEPS, Execution, Frame
from typedgrad.infer.engine.forgetting import escape, is_forgotten, unseen_call
from typedgrad.infer.engine.models import CONSTRUCT, TUPLE, fail
from typedgrad.infer.engine.names import is_generator
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Choice,
    Class,
    Function,
    Instance,
    Marker,
    Native,
    Scope,
    Series,
    Spread,
    Unknown,
    Value,
    undecorated,
)

Keywords = Mapping[str, Value]
NO_KEYWORDS: Keywords = {}
ANY_KEYWORDS = "**"  # Among keywords, this name stands for a `**mapping` of unknown keys.
NEW = Marker("NEW")  # The key of what a built-in class sets up in each instance, before __init__.

_DEEPEST = 120
_STEPS_FOR_A_RECURSION = 20_000


def call(
    run: Execution, callee: Value, args: Sequence[Value], kwargs: Keywords = NO_KEYWORDS
) -> Value:
    kind = type(callee)
    if kind is Bound:
        return call(run, callee.function, (callee.receiver, *args), kwargs)
    if kind is Native:
        return _call_native(run, callee, args, kwargs)
    if kind is Function:
        return _call_function(run, callee, args, kwargs)
    if kind is Class:
        return _construct(run, callee, args, kwargs)
    if kind is Choice:
        return flow.split(run, callee, lambda side: call(run, side, args, kwargs))
    if (method := attributes.special(run, callee, "__call__")) is not MISSING:
        return call(run, method, args, kwargs)
    if callee is None:
        return fail(run, TypeError)
    return unseen_call(run, callee, *args, *kwargs.values())


def _call_native(run: Execution, native: Native, args: Sequence[Value], kwargs: Keywords) -> Value:
    run.steps += 1
    if not native.takes_spread and (ANY_KEYWORDS in kwargs or Spread in map(type, args)):
        return unseen_call(run, None, *args, *kwargs.values(), why="its arguments are not known")

    def attempt() -> Value:
        given, named = args, kwargs
        if not native.takes_choices and Choice in map(type, (*args, *kwargs.values())):
            given = [flow.certain(run, value) for value in args]
            named = {name: flow.certain(run, value) for name, value in kwargs.items()}
        try:
            return native.function(run, *given, **named)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
        # The call itself failed: the model does not take these arguments.
        return unseen_call(run, None, *args, *kwargs.values())

    return flow.retrying(run, attempt)


def _call_function(
    run: Execution, function: Function, args: Sequence[Value], kwargs: Keywords
) -> Value:
    receiver = args[0] if function.owner is not None and args else None
    if why := _reason_not_to_follow(run, function, receiver):
        return unseen_call(run, function, *args, *kwargs.values(), why=why)
    bound = bind(run, function, args, kwargs)
    if bound is None:
        escape(run, *args, *kwargs.values())
        return fail(run, TypeError)
    body = functools.partial(run_body, run, function, bound, receiver)
    if is_generator(function.node, function.scope.source.text):
        return iteration.generator(run, body, (function, *bound.values()))
    return body()


def run_body(
    run: Execution,
    function: Function,
    bound: Keywords,
    receiver: Value,
    on_yield: Callable[[Value], object] | None = None,
) -> Value:
    run.step()
    run.reach(function.scope.source, function.node)
    scope = Scope(function.scope.source, function.scope, run.assumed)
    scope.function, scope.on_yield = function, on_yield
    scope.fields.update(bound)
    place = run.place
    run.stack.append(Frame(function, place, receiver, run.steps, run.assumed))
    try:
        return flow.landing(run, scope, lambda: statements.function_body(run, scope, function.node))
    finally:
        run.stack.pop()
        run.place = place


def _reason_not_to_follow(run: Execution, function: Function, receiver: Value) -> str:
    if run.steps > MOST_STEPS:
        return "the program is too long to follow"
    if len(run.stack) > _DEEPEST:
        return "the calls are too deep to follow"
    outer = [x for x in run.stack if x.callee is function and x.receiver is receiver]
    if outer and run.steps - outer[0].steps > _STEPS_FOR_A_RECURSION:
        return "the recursion is too long to follow"
    is_open_ended = len(outer) > 1 and outer[0].assumed != outer[-1].assumed != run.assumed
    if is_open_ended or (outer and run.doubts):
        return "it is not known where the recursion ends"
    return ""


def parameters_of(function: Function) -> list[ast.arg]:
    spec = function.node.args
    return [*spec.posonlyargs, *spec.args, *spec.kwonlyargs]


def bind(
    run: Execution, function: Function, args: Sequence[Value], kwargs: Keywords
) -> dict[str, Value] | None:
    """The value of each parameter, or None if the call does not fit."""
    spec = function.node.args
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    spread = next((i for i, value in enumerate(args) if type(value) is Spread), None)
    is_vague = spread is not None or ANY_KEYWORDS in kwargs
    if is_vague:
        escape(run, *args[len(args) if spread is None else spread :], kwargs.get(ANY_KEYWORDS))
        args = args[:spread]
    bound, extra = dict(zip(positional, args, strict=False)), tuple(args[len(positional) :])
    if spec.vararg is not None:
        bound[spec.vararg.arg] = (
            extra if spread is None else new_list(run, Series(extra, Unknown()), TUPLE)
        )
    elif extra:
        return None
    others = {}
    if kwargs:
        names = {parameter.arg for parameter in (*spec.args, *spec.kwonlyargs)}
        others = {name: value for name, value in kwargs.items() if name not in names}
        others.pop(ANY_KEYWORDS, None)
        if not bound.keys().isdisjoint(names & kwargs.keys()) or (others and not spec.kwarg):
            return None
        bound.update((name, value) for name, value in kwargs.items() if name in names)
    if spec.kwarg is not None:
        bound[spec.kwarg.arg] = new_dict(run, others)
        if ANY_KEYWORDS in kwargs:
            escape(run, bound[spec.kwarg.arg])
    for name in (*positional, *(parameter.arg for parameter in spec.kwonlyargs)):
        if name in bound:
            continue
        if is_vague:
            escape(run, function.defaults.get(name))
            bound[name] = run.unknown("its arguments are not known")
        elif name in function.defaults:
            bound[name] = function.defaults[name]
        else:
            return None
    return bound


def _construct(run: Execution, cls: Class, args: Sequence[Value], kwargs: Keywords) -> Value:
    for ancestor in cls.mro:
        if ancestor.source is not None and ancestor.node is not None:
            run.reach(ancestor.source, ancestor.node)
    allocate = attributes.inherited(run, cls.mro, "__new__")
    if type(allocate) is Native:
        maker = next((x.fields[CONSTRUCT] for x in cls.mro if CONSTRUCT in x.fields), None)
        if maker is not None:
            return call(run, maker, (cls, *args), kwargs)
        made = allocated(run, cls)
    else:
        made = call(run, undecorated(allocate), (cls, *args), kwargs)

    def initialise(instance: Value) -> Value:
        if type(instance) is Instance and cls in instance.cls.mro:
            call(run, attributes.special(run, instance, "__init__"), args, kwargs)
        return instance

    return flow.split(run, made, initialise)


def allocated(run: Execution, cls: Class) -> Instance:
    """A new instance, before its `__init__`."""
    made = run.new(cls)
    for ancestor in cls.mro:
        if NEW in ancestor.fields:
            ancestor.fields[NEW].function(run, made)
        if ancestor.source and (
            "__getattribute__" in ancestor.fields or is_forgotten(run, ancestor)
        ):
            escape(run, made)
    return made
