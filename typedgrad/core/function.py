"""`Function`, the base class of users' ops. What its methods return is checked at each call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from typedgrad.annotations.evaluation import signature_of
from typedgrad.annotations.guards import guard_methods, guard_of
from typedgrad.backends.array import Array
from typedgrad.context import context, will_replay
from typedgrad.core.check import check
from typedgrad.core.dry.observer import dry_run
from typedgrad.core.graph import (
    Differentiable,
    Edges,
    Gradients,
    Node,
    NoDerivative,
    edge_to,
    saved_in,
)
from typedgrad.core.modes import is_dry, no_grad
from typedgrad.core.ruled_calls import LiveCall, SkippedCall, rebuilt
from typedgrad.core.variable import Variable, backend_for, zeros_for
from typedgrad.rules import values as rules
from typedgrad.rules.custom import need_as_promised
from typedgrad.rules.errors import MismatchError
from typedgrad.rules.spec import FLOAT, Spec, as_tuple

Forward_co = TypeVar("Forward_co", covariant=True)


class HasForward(Protocol[Forward_co]):
    @property
    def forward(self) -> Forward_co: ...


class Function:
    """An op with a gradient of its own. An instance serves one call: `y = Softsign()(x)`.

    `forward` runs unrecorded, and keeps on `self` what `backward` needs. `backward` mirrors it: it
    takes a gradient for each output, and gives one for each Variable input, with that input's
    dtype, shape and device. It may give None for an input that has no gradient, or for which
    `self.needs_grad` is False.

    A method `shape_rule` may take the arguments of `forward`, and return Variables like its
    results, such as `tg.zeros(...)`. The checkers then take its answer, a dry run calls neither
    `forward` nor `backward`, and `tg.jit` calls both in each replay.
    """

    needs_grad: Sequence[bool]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        guard_methods(cls, "forward", "backward")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self} has no forward method")

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self} has no backward method")

    def __str__(self) -> str:
        return type(self).__name__

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        if "needs_grad" in vars(self):
            raise RuntimeError(
                f"an instance of {self} serves one call; write {self}()(x) each time"
            )
        inputs = self._variables_among(args, kwargs)
        edges = [edge_to(x) if context.recording else None for x in inputs]
        self.needs_grad = [edge is not None for edge in edges]
        given = [*inputs, *saved_in(vars(self))]
        if context.recording and any(map(edge_to, given[len(inputs) :])):
            raise RuntimeError(
                f"{self} holds a Variable that requires a gradient, and would get none; "
                "pass it to the call and not to the constructor, or detach() it"
            )
        call: Differentiable
        has_rule = hasattr(type(self), "shape_rule")
        result = _by_rule(self, args, kwargs) if has_rule else None
        promised = _specs(as_tuple(result)) if has_rule else None
        if has_rule and is_dry():
            if guard := guard_of(type(self).forward):
                guard.check_call((self, *args), kwargs)
            outputs, call = as_tuple(result), SkippedCall(str(self))
        elif promised is not None and will_replay():
            forward = functools.partial(_forward, promised=promised)
            call = LiveCall(self, forward, functools.partial(_backward, specs=_specs(inputs)))
            outputs = call.forward(vars(self), args, kwargs, len(promised))
        else:
            reads = context.host_reads
            outputs = as_tuple(result := _forward(self, args, kwargs, promised))
            if any(edges):
                call = _UserCall(self, inputs, given, outputs, context.host_reads != reads)
        attached = [y.detach() for y in outputs]
        if any(edges):
            node = Node(call, edges, [y.raw.layout for y in outputs])
            attached = node.attach_floats(y.raw for y in outputs)
            for observer in context.observers:
                observer.recorded(node)
        if not isinstance(result, tuple):
            return attached[0]
        return getattr(result, "_make", tuple)(attached)

    if TYPE_CHECKING:

        @property
        def __call__(self: HasForward[Forward_co]) -> Forward_co: ...
    else:
        __call__ = _call

    def _variables_among(self, args: Sequence[object], kwargs: dict[str, object]) -> list[Variable]:
        if kwargs:
            bound = signature_of(self.forward).bind(*args, **kwargs)
            args = [*bound.args, *bound.kwargs.values()]
        if any(not isinstance(x, Variable) and next(saved_in(x), None) is not None for x in args):
            raise TypeError(f"{self} takes each Variable as an argument, not inside a container")
        return [x for x in args if isinstance(x, Variable)]


def _specs(variables: Sequence[Variable]) -> list[Spec]:
    return [x.raw.layout.spec for x in variables]


def _need_variables(result: object, method: str) -> None:
    if not all(isinstance(y, Variable) for y in as_tuple(result)):
        got = ", ".join(type(y).__name__ for y in as_tuple(result))
        raise TypeError(f"{method} must return a Variable or a tuple of them, not {got}")


def _by_rule(function: Any, args: Any, kwargs: Any) -> Any:
    """What the rule returns. It runs dry, so its `tg.zeros` cost nothing."""
    try:
        with dry_run(), no_grad():
            result = function.shape_rule(*args, **kwargs)
    except MismatchError as error:
        error.subject = error.subject or str(function)
        raise
    _need_variables(result, f"{function}.shape_rule")
    return result


def _forward(function: Function, args: Any, kwargs: Any, promised: list[Spec] | None) -> Any:
    with no_grad():
        result = function.forward(*args, **kwargs)
    _need_variables(result, f"{function}.forward")
    if promised is not None:
        check(need_as_promised, promised, as_tuple(result), name=f"{function}.forward")
    return result


def _backward(function: Function, gradients: Sequence[Variable], specs: list[Spec]) -> Gradients:
    """`specs` are those of the inputs."""
    result = function.backward(*gradients)
    results = tuple(result) if isinstance(result, tuple | list) else (result,)
    for gx in results:
        if gx is not None and not isinstance(gx, Variable):
            raise TypeError(f"{function}.backward must return Variables, not {type(gx).__name__}")
    check(rules.need_mirror, specs, results, name=f"{function}.backward")
    return results


class _UserCall:
    """A recorded call of a user's Function."""

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Variable],
        given: Sequence[Variable | Array],
        outputs: Sequence[Variable],
        read_values: bool,
    ) -> None:
        self.function = function
        self.specs = _specs(inputs)
        self.read_values = read_values
        self.saved = list(saved_in(vars(function)))  # The backward pass checks these for writes.
        made = {id(x) for x in self.saved} - {id(x) for x in given}
        self.output_indices = {id(y): index for index, y in enumerate(outputs) if id(y) in made}
        self.intermediates = made - self.output_indices.keys()

    def __str__(self) -> str:
        return str(self.function)

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        function = self.function
        function.needs_grad = [*map(bool, needs)]
        filled = [
            zeros_for(layout) if gy is None else gy
            for gy, layout in zip(gradients, node.outputs, strict=True)
        ]
        if not context.recording:
            # A gradient that is a saved value would change that value when it is clipped.
            saved = {x.raw.storage for x in self.saved if isinstance(x, Variable)}
            return [
                gx
                if gx is None or gx.raw.storage not in saved
                else Variable(backend_for(gx).copy(gx.raw))
                for gx in _backward(function, filled, self.specs)
            ]
        state, reads = dict(vars(function)), context.host_reads
        holding = {name: x for name, x in state.items() if any(True for _ in saved_in(x))}
        vars(function).update(rebuilt(holding, Variable, lambda x: self._reattached(x, node)))
        try:
            results = _backward(function, filled, self.specs)
        finally:
            vars(function).update(state)  # An attached output would close a cycle.
        if self.read_values or context.host_reads != reads:
            sources = [*node.edges, *map(edge_to, filled)]
            reason = "it computes with values taken out by numpy() or item()"
            results = [None if gx is None else self._final(gx, sources, reason) for gx in results]
        return results

    def _reattached(self, saved: Variable, node: Node) -> Variable:
        if saved.raw.dtype not in FLOAT.dtypes:
            return saved
        if id(saved) in self.output_indices:
            return node.attach(saved.raw, self.output_indices[id(saved)])
        if id(saved) in self.intermediates:
            reason = "its forward saved an intermediate; save inputs or outputs, and recompute it"
            return self._final(saved, node.edges, reason)
        return saved

    def _final(self, x: Variable, sources: Sequence[Any], reason: str) -> Variable:
        """`x`, joined to `sources` by a node that raises if it is differentiated."""
        dead_end = NoDerivative(f"{self} has no second derivative: {reason}")
        return Node(dead_end, sources, (x.raw.layout,)).attach(x.raw)
