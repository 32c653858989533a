"""Hooks on modules and on gradients, and the handles that remove them."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Self

from typedgrad.context import announce, context
from typedgrad.core.check import check
from typedgrad.core.variable import Variable, backend_for
from typedgrad.dims import Dev, F, S
from typedgrad.rules import values as rules


class Hook:
    """A registered function. `remove()` takes it off again, and so does the end of a `with`.

    Its owner lists it in a tuple, so a hook may remove itself while its neighbours are called.
    """

    _sees_output = False  # Whether it comes after a module's `forward`.

    def __init__(self, function: Callable[..., Any], owner: Any) -> None:
        if not callable(function):
            raise TypeError(f"a hook must be a function, not {type(function).__name__}")
        self.function, self._owner = function, owner
        for observer in context.observers:
            observer.registered(self)

    def _call(self, *arguments: object) -> Any:
        return announce("hook", functools.partial(self.function, *arguments), self)

    def remove(self) -> None:
        owner, self._owner = self._owner, None
        if owner is not None:
            owner._registered_hooks = tuple(x for x in hooks_of(owner) if x is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def hooks_of(owner: Any) -> tuple[Any, ...]:
    """Those of a module, a leaf or a node. A replay holds only while a leaf's stay the same."""
    if isinstance(owner, Variable):
        for observer in context.observers:
            observer.reads(owner, "_registered_hooks")
    hooks: tuple[Any, ...] = owner._registered_hooks
    return hooks


class _GradientHook(Hook):
    def __init__(self, function: Callable[..., Any], x: Variable, retains: bool = False) -> None:
        super().__init__(function, x._node or x)
        self.index = x._index  # Which output of the node it is for.
        self.retains = retains  # Whether it sets a `grad`. The function is then a weak reference.
        self._owner._registered_hooks = (*hooks_of(self._owner), self)


def register_hook(
    x: Variable[F, S, Dev], hook: Callable[[Variable[F, S, Dev]], Variable[F, S, Dev] | None]
) -> Hook:
    """Call `hook` with the gradient of `x` in each backward pass. A result replaces the gradient.

    For a leaf, that is before the gradient is added to `grad`.
    """
    _need_gradient(x, "register_hook")
    return _GradientHook(hook, x)


def retain_grad(x: Variable[F, S, Dev]) -> None:
    """Let `backward()` add to the `grad` of this result of an op, as it does for a leaf."""
    _need_gradient(x, "retain_grad")
    if x._node and not any(one.retains and one.function() is x for one in hooks_of(x._node)):
        _GradientHook(weakref.ref(x), x, retains=True)


def _need_gradient(x: Variable, subject: str) -> None:
    check(rules.need_differentiable, x, name=subject)
    if not x._requires_grad:
        raise RuntimeError(
            f"{subject} needs a Variable that gets a gradient, but this one was made under "
            "no_grad(), or from nothing with requires_grad=True; test x.requires_grad first"
        )


def through_hooks(owner: Any, index: int, gradient: Variable) -> Variable:
    """The gradient of a leaf, or of an output of a node, as its hooks leave it."""
    for hook in owner._registered_hooks:
        if hook.index != index or hook.retains:
            continue
        given = _unshared(gradient)
        result = hook._call(given)
        if result is not None and not isinstance(result, Variable):
            raise TypeError(
                f"a gradient hook must return a Variable or None, not {type(result).__name__}"
            )
        if result is not None:
            check(rules.replaced_gradient, gradient, result, name="a gradient hook")
        gradient = _unshared(given if result is None else result)
    return gradient


def retainers(owner: Any, index: int) -> list[Variable]:
    """The Variables that keep the gradient of this output of a node."""
    kept = (one.function() for one in hooks_of(owner) if one.retains and one.index == index)
    return [x for x in kept if x is not None]


def _unshared(gradient: Variable) -> Variable:
    """A hook may write to what it gets, or keep it. Gradients share memory, and are clipped."""
    return gradient if context.recording else Variable(backend_for(gradient).copy(gradient.raw))
