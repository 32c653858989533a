"""Hooks on modules and on gradients, and `tg.checkpoint`."""

import functools
from collections.abc import Callable, Mapping, Sequence

from typedgrad.infer.engine import calls, flow
from typedgrad.infer.engine.constants import new_dict
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import escape, load, unseen_call
from typedgrad.infer.engine.models import VARIABLE, built_in, method, model
from typedgrad.infer.engine.values import MISSING, Instance, Marker, Spread, Tensor, Unknown, Value
from typedgrad.infer.library.rule_calls import apply
from typedgrad.rules import values

_HANDLE = built_in("hook", is_partial=True)
HOOKS = Marker("HOOKS")  # The key of a module's tuple of handles.
_OWNER, _CALL = Marker("OWNER"), Marker("CALL")
Forward = Callable[[Sequence[Value], Mapping[str, Value]], Value]


@model("typedgrad.checkpoint", takes_choices=True, takes_spread=True)
def _checkpoint(run: Execution, f: Value, /, *args: Value, **kwargs: Value) -> Value:
    if type(f) is Spread:
        return unseen_call(run, None, f, *args, *kwargs.values())
    return calls.call(run, f, args, kwargs)


@method(VARIABLE, "retain_grad")
def _retain_grad(run: Execution, x: Tensor) -> None:
    apply(run, "retain_grad", values.need_differentiable, [x])


@method(VARIABLE, "register_hook")
def _register_hook(run: Execution, x: Tensor, hook: Value) -> Value:
    apply(run, "register_hook", values.need_differentiable, [x])
    escape(run, hook)  # Some backward pass calls it.
    return run.new(_HANDLE)


def register(
    is_before: bool,
    run: Execution,
    module: Instance,
    hook: Value,
    *,
    prepend: Value = False,
    with_kwargs: Value = False,
) -> Value:
    others, handle = _hooks_of(run, module), run.new(_HANDLE)
    if not isinstance(others, tuple) or {type(prepend), type(with_kwargs)} != {bool}:
        escape(run, module, hook)
        return handle
    handle.fields.update({_OWNER: module, _CALL: (hook, is_before, with_kwargs)})
    flow.store(run, module, HOOKS, (handle, *others) if prepend else (*others, handle))
    return handle


@method(_HANDLE, "remove")
@method(_HANDLE, "__exit__")
def _remove(run: Execution, handle: Instance, *error: Value) -> None:
    module = handle.fields.get(_OWNER)
    if module is not None and isinstance(hooks := _hooks_of(run, module), tuple):
        flow.store(run, module, HOOKS, tuple(x for x in hooks if x is not handle))


method(_HANDLE, "__enter__")(lambda run, handle: handle)


def _hooks_of(run: Execution, module: Instance) -> Value:
    """A tuple of handles, or else something unknown. Only for use under `flow.retrying`."""
    hooks = flow.certain(run, load(run, module, HOOKS))
    if not isinstance(hooks, tuple):
        return () if hooks is MISSING else hooks
    hooks = tuple(flow.certain(run, x) for x in hooks)
    return hooks if all(type(x) is Instance for x in hooks) else Unknown()


def with_hooks(
    run: Execution,
    module: Instance,
    forward: Forward,
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
) -> Value:
    """Call `forward` between the module's hooks, any of which may change a shape."""
    hooks = _hooks_of(run, module)
    if not isinstance(hooks, tuple) or Spread in map(type, args):
        return unseen_call(run, module, *args, *kwargs.values(), why="its hooks are not known")
    listed = [handle.fields[_CALL] for handle in hooks]
    if any(is_before and with_kwargs for _, is_before, with_kwargs in listed):
        return unseen_call(run, module, *args, *kwargs.values(), why="a hook may set its keywords")
    before = [hook for hook, is_before, _ in listed if is_before]

    def from_hook(position: int, given: tuple[Value, ...]) -> Value:
        if position < len(before):
            result = calls.call(run, before[position], [module, given])
            return flow.split(run, result, functools.partial(go_on, position + 1, given))
        output = forward(given, kwargs)
        for hook, is_before, with_kwargs in listed:
            if not is_before:
                named = [new_dict(run, kwargs)] * with_kwargs
                result = calls.call(run, hook, [module, given, *named, output])
                output = flow.split(run, result, functools.partial(_replaced, run, output))
        return output

    def go_on(position: int, given: tuple[Value, ...], result: Value) -> Value:
        if result is None or isinstance(result, tuple):
            return from_hook(position, given if result is None else tuple(result))
        if type(result) is Tensor:
            return from_hook(position, (result,))
        return unseen_call(run, module, result, *given, why="a hook may change its arguments")

    return from_hook(0, tuple(args))


def _replaced(run: Execution, output: Value, result: Value) -> Value:
    if type(result) is Unknown:
        escape(run, output)  # It may be None, and then the output goes on unseen.
    return output if result is None else result
