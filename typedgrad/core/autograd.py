"""The two ways into the backward pass: `Variable.backward` and `tg.grad`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, overload

from typedgrad.annotations.ranks import D0
from typedgrad.backends.devices import backend_of
from typedgrad.backends.formula import ADD, COPY
from typedgrad.core import rehearsal
from typedgrad.core.check import check
from typedgrad.core.function import Op, zeros_for
from typedgrad.core.graph import Edge, edge_to, propagate
from typedgrad.core.modes import mode, remember
from typedgrad.core.variable import Variable, backend_for, gradient_of
from typedgrad.dims import Dev, F, S
from typedgrad.rules import values as rules


class Accumulate(Op):
    def forward(self, a: Variable, b: Variable) -> Variable:
        return _sum(a, b)

    def backward(self, gy: Variable) -> tuple[Variable, Variable]:
        return gy, gy


@overload
def backward(x: Variable[F, D0, Dev], *, retain_graph: bool = False) -> None: ...
@overload
def backward(
    x: Variable[F, S, Dev], gradient: Variable[F, S, Dev], *, retain_graph: bool = False
) -> None: ...
def backward(x: Variable, gradient: Variable | None = None, *, retain_graph: bool = False) -> None:
    """Add the gradient of `x` to the `grad` of each Variable that requires one, and free the graph.

    `x` must have rank 0, unless `gradient` gives the gradient that flows into it.
    """
    check(rules.backward, x, gradient)
    arrived = _run(x, gradient, False, retain_graph, None)
    taken = set() if gradient is None else {gradient._array.storage}
    for (leaf, _), found in arrived.items():
        if not isinstance(leaf, Variable) or not leaf._requires_grad:
            continue
        array = found._array
        if (before := gradient_of(leaf)) is not None:
            array = _sum(before, found)._array
        elif array.storage in taken or not array.layout.dense:
            # Each gradient owns its memory, so that assigning to one changes no other.
            array = backend_for(found).copy(array)
        taken.add(array.storage)
        remember(leaf, "_grad")
        leaf._grad = Variable(array)


@overload
def grad(
    y: Variable,
    inputs: Variable[F, S, Dev],
    gradient: Variable | None = None,
    *,
    create_graph: bool = False,
    retain_graph: bool | None = None,
) -> tuple[Variable[F, S, Dev]]: ...
@overload
def grad(
    y: Variable[Any, Any, Dev],
    inputs: Sequence[Variable],
    gradient: Variable | None = None,
    *,
    create_graph: bool = False,
    retain_graph: bool | None = None,
) -> tuple[Variable, ...]: ...
def grad(
    y: Variable,
    inputs: Variable | Sequence[Variable],
    gradient: Variable | None = None,
    *,
    create_graph: bool = False,
    retain_graph: bool | None = None,
) -> tuple[Variable, ...]:
    """The gradient of `y` for each of `inputs`, in a tuple. No `grad` attribute changes.

    With `create_graph` the results can be differentiated in turn, and the graph is kept. An input
    that `y` does not depend on gets zeros.
    """
    inputs = [inputs] if isinstance(inputs, Variable) else list(inputs)
    check(rules.grad, y, inputs, gradient)
    edges = [edge for edge in map(edge_to, inputs) if edge is not None]
    if len(edges) < len(inputs):
        position = [x.requires_grad for x in inputs].index(False)
        raise RuntimeError(
            f"grad needs inputs with requires_grad=True, but input {position} has none"
        )
    keep = create_graph if retain_graph is None else retain_graph
    arrived = _run(y, gradient, create_graph, keep, set(edges))
    return tuple(
        arrived[edge] if edge in arrived else zeros_for(x._array.layout)
        for x, edge in zip(inputs, edges, strict=True)
    )


class Alias(Op):
    def forward(self, x: Variable) -> Variable:
        return x.detach()

    def backward(self, gy: Variable) -> Variable:
        return gy


def pull_back(
    function: Callable[..., Sequence[Variable]],
    inputs: Sequence[Variable | None],
    gradients: Sequence[Variable | None],
    needed: Sequence[bool],
) -> tuple[Variable | None, ...]:
    """Run `function` again, and take `gradients` of its outputs back to its inputs, recorded."""
    # Aliases keep the inputs apart, where one is passed twice or was computed from another.
    aliases = [None if x is None else Alias()(x) for x in inputs]
    seeds: dict[Edge, Variable] = {}
    for edge, gy in zip(map(edge_to, function(*aliases)), gradients, strict=True):
        if edge is not None and gy is not None:
            seeds[edge] = _add(seeds[edge], gy) if edge in seeds else gy
    edges = [edge_to(x) if need else None for x, need in zip(aliases, needed, strict=True)]
    arrived = propagate(seeds, _add, True, {edge for edge in edges if edge is not None})
    return tuple(None if edge is None else arrived.get(edge) for edge in edges)


def _run(
    y: Variable,
    seed: Variable | None,
    create_graph: bool,
    retain_graph: bool,
    targets: Collection[Edge] | None,
) -> dict[Edge, Variable]:
    root = edge_to(y)
    if root is None:
        raise RuntimeError(
            "this Variable has no graph to differentiate: it was made under no_grad(), or from "
            "nothing with requires_grad=True"
        )
    rehearsal.count_backward()
    if seed is None:
        seed = Variable(backend_for(y).elementwise(COPY, (1,), y._array.dtype)[0])
    previous, mode.recording = mode.recording, create_graph
    try:
        seed, add = (seed, _add) if create_graph else (seed.detach(), _sum)
        return propagate({root: seed}, add, retain_graph, targets)
    finally:
        mode.recording = previous


def _add(a: Variable, b: Variable) -> Variable:
    return Accumulate()(a, b) if mode.recording else _sum(a, b)


def _sum(a: Variable, b: Variable) -> Variable:
    layout = a._array.layout
    return Variable(
        backend_of(layout.device).elementwise(ADD, (a._array, b._array), layout.dtype)[0]
    )
