"""Calls of a Function that has a `shape_rule`, where its own code cannot simply run.

A dry run has no values to give it, so the rule answers in its place. `tg.jit` cannot see into it,
so each replay calls it again.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.backends.array import Array, Layout
from typedgrad.backends.devices import backend_of
from typedgrad.context import context, live_step
from typedgrad.core.graph import Differentiable, Edges, Gradients, Node, NoDerivative, edge_to
from typedgrad.core.modes import recording
from typedgrad.core.variable import Variable, zeros_for
from typedgrad.rules.spec import as_tuple


class SkippedCall:
    """Stands in a dry run's graph. Its gradients, of any order, mirror its inputs."""

    def __init__(self, name: str) -> None:
        self.name = name

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        results = [need and zeros_for(node.input_layout(i)) for i, need in enumerate(needs)]
        if not context.recording:
            return results
        edges = [*node.edges, *map(edge_to, gradients)]
        return [_attached(gx, self, edges) for gx in results]

    def __str__(self) -> str:
        return self.name


class LiveCall:
    """Runs `forward` and `backward` as live steps, on a new copy of the Function each time.

    It keeps no Variable of the recorded call, and hands over only copies, since a replay reuses
    the memory of its intermediate results.
    """

    def __init__(
        self, function: Any, forward: Callable[..., Any], backward: Callable[..., Gradients]
    ) -> None:
        self._name = str(function)
        self._blank = copy.copy(function)
        vars(self._blank).clear()
        self._forward, self._backward = forward, backward

    def forward(self, state: dict[str, Any], args: Any, kwargs: Any, count: int) -> list[Variable]:
        """`state` has the Function's attributes, and `count` is the number of its outputs."""
        arrays: list[Array] = []

        def hole(x: Variable) -> _Hole:
            arrays.append(x.raw)
            return _Hole(len(arrays) - 1)

        self._template = rebuilt((state, args, kwargs), Variable, hole)
        self._run_forward(arrays)
        return [Variable(self._take(position)) for position in range(count)]

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        filled = [
            zeros_for(layout) if gy is None else gy
            for gy, layout in zip(gradients, node.outputs, strict=True)
        ]
        wanted = [node.input_layout(i) if need else None for i, need in enumerate(needs)]
        self._run_backward([gy.raw for gy in filled], wanted)
        results = [need and Variable(self._take(i)) for i, need in enumerate(needs)]
        if not context.recording:
            return results
        dead_end = NoDerivative(f"{self} has a shape_rule, and so no second derivative under jit")
        return [_attached(gx, dead_end, [*node.edges, *map(edge_to, filled)]) for gx in results]

    @live_step
    def _run_forward(self, arrays: Sequence[Array]) -> None:
        copies = [_copied(x) for x in arrays]
        versions = [x.storage.version for x in copies]
        state, args, kwargs = rebuilt(self._template, _Hole, lambda x: Variable(copies[x.position]))
        function = copy.copy(self._blank)
        vars(function).update(state)
        result = self._forward(function, args, kwargs)
        outputs = as_tuple(result)
        for original, own, version in zip(arrays, copies, versions, strict=True):
            if own.storage.version != version:  # `forward` has assigned to it: a running mean, say.
                original.backend.write(original, own)
        self._latest = _Latest(function, [y.raw for y in outputs])

    @live_step
    def _run_backward(self, gradients: Sequence[Array], wanted: Sequence[Layout | None]) -> None:
        function = self._latest.function
        function.needs_grad = [layout is not None for layout in wanted]
        with recording(False):
            results = self._backward(function, [Variable(_copied(gy)) for gy in gradients])
        self._latest.results = [
            layout and (zeros_for(layout) if gx is None else gx).raw
            for gx, layout in zip(results, wanted, strict=True)
        ]

    @live_step
    def _take(self, position: int) -> Array:
        return _copied(self._latest.results[position])

    def __str__(self) -> str:
        return self._name


class _Latest:
    """The last call. Its own class hides it from the backward pass's check of saved values."""

    def __init__(self, function: Any, results: list[Any]) -> None:
        self.function, self.results = function, results


class _Hole:
    def __init__(self, position: int) -> None:
        self.position = position


def _attached(x: Variable | None, function: Differentiable, edges: Edges) -> Variable | None:
    return None if x is None else Node(function, edges, [x.raw.layout]).attach(x.raw)


def _copied(x: Array) -> Array:
    return backend_of(x.layout.device).copy(x)


def rebuilt(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """`value` with each instance of `kind` changed, in new lists, tuples and dicts."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        result = copy.copy(value)
        result.update({key: rebuilt(item, kind, change) for key, item in value.items()})
        return result
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([rebuilt(x, kind, change) for x in value])
    return value
