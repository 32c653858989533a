"""What wraps functions: `functools`, `contextlib`, and the decorators that change nothing."""

import functools
from collections.abc import Callable

from typedgrad.infer.engine import attributes, calls, flow, handlers, iteration, operators
from typedgrad.infer.engine.constants import NotConstant, as_key
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import FROZEN, escape, unseen_call
from typedgrad.infer.engine.handlers import AROUND
from typedgrad.infer.engine.joins import join
from typedgrad.infer.engine.models import (
    CONSTRUCT,
    DICT,
    FLOAT,
    HARMLESS,
    INT,
    ITERATOR,
    LIST,
    MODELS,
    RANGE,
    STR,
    TUPLE,
    built_in,
    is_a,
    method,
    model,
)
from typedgrad.infer.engine.values import (
    MISSING,
    Bound,
    Class,
    Instance,
    Marker,
    Native,
    Object,
    Tensor,
    Unknown,
    Value,
    guess,
    kind_of,
)
from typedgrad.infer.python.builtins import unchanged

Body = Callable[[Value], None]
WRAPPED = Marker("WRAPPED")
_WRAPPER = built_in("wrapper", is_partial=True)
_PARTIAL = built_in("functools.partial")
_GENERATOR_CONTEXT = built_in("generator context")
_SUPPRESS = built_in("contextlib.suppress")
NULL_CONTEXT = built_in("contextlib.nullcontext")

HARMLESS.update(("typing", "typing_extensions", "collections.abc", "__future__", "jaxtyping"))
MODELS["typing.TYPE_CHECKING"] = False
for _name in ("abc.ABC", "abc.ABCMeta", "typing.Generic", "typing.Protocol"):
    built_in(_name)
model(
    "abc.abstractmethod", "enum.unique", "functools.total_ordering", "beartype.beartype",
    *(f"typing.{name}" for name in ("final", "overload", "override", "runtime_checkable")),
    "typing_extensions.override",
)(unchanged)  # fmt: skip
model("typing.cast", takes_choices=True)(lambda run, hint, value: value)
model("functools.wraps")(lambda run, wrapped: Native("wraps", unchanged))
model("functools.update_wrapper")(lambda run, wrapper, wrapped: wrapper)
MODELS["typing.Protocol"].fields["__instancecheck__"] = Native("check", lambda *_: guess())


def _abstract(name: str, *members: Class, method_name: str = "") -> Class:
    """An abstract class, of which `isinstance` knows the built-in members."""

    def check(run: Execution, value: Value) -> Value:
        cls = attributes.class_of(value)
        assert cls is not None
        if not set(members).isdisjoint(cls.mro):
            return True
        if method_name and attributes.special(run, value, method_name) is not MISSING:
            return True
        is_plain = value is None or kind_of(value) is not None or cls in (LIST, TUPLE, DICT)
        return False if is_plain or (type(value) is Tensor and value.kind != "ndarray") else guess()

    cls = built_in(name, is_partial=True)
    cls.fields["__instancecheck__"] = Native("isinstance", check)
    return cls


_abstract("numbers.Integral", INT)
for _name in ("numbers.Real", "numbers.Number"):
    _abstract(_name, INT, FLOAT)
for _cls in (
    _abstract("collections.abc.Sequence", LIST, TUPLE, STR, RANGE),
    _abstract("collections.abc.Mapping", DICT),
    _abstract("collections.abc.Iterable", STR, RANGE, method_name="__iter__"),
):
    MODELS[f"typing.{_cls.name}"] = _cls


def wrapper(run: Execution, function: Value, around: Callable[..., Value]) -> Instance:
    """A function that calls `around(run, function, *args, **kwargs)` in place of `function`."""
    made = run.new(_WRAPPER)
    inner = Native("wrapper", around, takes_choices=True, takes_spread=True)
    made.fields.update({WRAPPED: Bound(inner, function), "__wrapped__": function, FROZEN: True})
    return made


@method(_WRAPPER, "__call__", takes_choices=True, takes_spread=True)
def _call_wrapper(run: Execution, owner: Instance, /, *args: Value, **kwargs: Value) -> Value:
    return calls.call(run, owner.fields[WRAPPED], args, kwargs)


@method(_WRAPPER, "__get__")
def _as_method(run: Execution, owner: Instance, receiver: Value, cls: Value) -> Value:
    return owner if receiver is None else Bound(owner, receiver)


@method(_PARTIAL, "__init__", takes_choices=True, takes_spread=True)
def _partial(run: Execution, owner: Instance, func: Value, /, *args: Value, **named: Value) -> None:
    owner.fields.update({"func": func, "args": args, WRAPPED: tuple(named.items()), FROZEN: True})


@method(_PARTIAL, "__call__", takes_choices=True, takes_spread=True)
def _call_partial(run: Execution, owner: Instance, /, *args: Value, **named: Value) -> Value:
    fields = owner.fields
    return calls.call(run, fields["func"], fields["args"] + args, dict(fields[WRAPPED]) | named)


@model("functools.cache", "functools.lru_cache")
def _cache(run: Execution, function: Value = None, **options: Value) -> Value:
    if function is None or isinstance(function, int):
        return Native("cache", _cache)
    results = Object(run.assumed)

    def remembered(run: Execution, held: Value, /, *args: Value, **kwargs: Value) -> Value:
        try:
            key = as_key(run, (args, tuple(kwargs.items())))
        except NotConstant:
            key = None
        known = MISSING if key is None else flow.decided(run, run.heap.get(results, key))
        if known is MISSING and key is not None:
            run.heap.set(results, key, result := calls.call(run, function, args, kwargs))
            return result
        # It may be the earlier result or a new one, since a cache can be cleared.
        result = calls.call(run, function, args, kwargs)
        if key is None and type(result) is not Tensor:
            escape(run, result)
        is_shared = type(known) is Instance
        return result if key is None else known if is_shared else join(run, known, result)

    return wrapper(run, (function, results), remembered)


@model("operator.itemgetter")
def _item_getter(run: Execution, key: Value) -> Value:
    return Native("itemgetter", lambda run, container: operators.get_item(run, container, key))


@model("operator.attrgetter")
def _attribute_getter(run: Execution, path: Value) -> Value:
    if not isinstance(path, str):
        return Unknown()
    step = functools.partial(attributes.get, run)
    return Native("attrgetter", lambda run, owner: functools.reduce(step, path.split("."), owner))


@model("contextlib.contextmanager")
def _context_manager(run: Execution, function: Value) -> Value:
    def start(run: Execution, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        made = run.new(_GENERATOR_CONTEXT)
        made.fields[WRAPPED] = calls.call(run, function, args, kwargs)
        return made

    return wrapper(run, function, start)


@method(_GENERATOR_CONTEXT, AROUND)
def _between_halves(run: Execution, manager: Instance, body: Body) -> None:
    """The body of the `with` runs at the `yield`, so that the generator's `try` is around it."""
    source, outer = manager.fields[WRAPPED], run.stack[:]
    if not is_a(source, ITERATOR) or iteration.RESUMABLE not in source.fields:
        handlers.guarded(run, lambda: body(Unknown()), [(Unknown(), lambda error: None)])
        return
    leaving = Object(run.assumed)

    def at_yield(value: Value) -> None:
        inner, run.stack = run.stack, outer[:]
        try:
            outcomes = flow.all_outcomes(run, lambda: body(value))
        finally:
            run.stack = inner
        # A `return` or `break` in the body lets the generator finish first.
        for position, outcome in enumerate(outcomes):
            if outcome.target not in (flow.RAISE, flow.ENDLESS):
                flow.resume(run, outcome)
                run.heap.set(leaving, WRAPPED, Bound(outcome.target, outcome.value))
                outcomes[position] = flow.here(run)
        flow.settle(run, outcomes)

    def go_on(pending: Value) -> None:
        if type(pending) is Bound and pending.function is not None:
            raise flow.Jump(pending.function, pending.receiver)

    source.fields[iteration.RESUMABLE](at_yield)
    flow.split(run, run.heap.get(leaving, WRAPPED), go_on)


@method(_GENERATOR_CONTEXT, "__call__", "__enter__", "__exit__")
def _used_by_hand(run: Execution, /, *args: Value) -> Value:
    return unseen_call(run, None, *args)


@method(_SUPPRESS, CONSTRUCT)
@method(NULL_CONTEXT, CONSTRUCT)
def _holding(run: Execution, cls: Class, *args: Value) -> Value:
    made = run.new(cls)
    made.fields[WRAPPED] = args
    return made


@method(_SUPPRESS, AROUND)
def _suppressing(run: Execution, manager: Instance, body: Body) -> None:
    handlers.guarded(run, lambda: body(None), [(manager.fields[WRAPPED], lambda error: None)])


@method(NULL_CONTEXT, AROUND)
def _plainly(run: Execution, manager: Instance, body: Body) -> None:
    body(next(iter(manager.fields[WRAPPED]), None))


@method(NULL_CONTEXT, "__call__")
def _as_decorator(run: Execution, manager: Instance, function: Value) -> Value:
    return function
