"""The two ways into the backward pass: `Variable.backward` and `tg.grad`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, overload

from typedgrad.annotations.ranks import D0
from typedgrad.backends.array import Array
from typedgrad.backends.formula import ADD, COPY
from typedgrad.context import context
from typedgrad.core.check import check
from typedgrad.core.dry import script_check
from typedgrad.core.graph import Edge, Edges, Gradients, Node, edge_to, propagate
from typedgrad.core.hooks import hooks_of, through_hooks
from typedgrad.core.modes import remember
from typedgrad.core.op import Op
from typedgrad.core.variable import Variable, backend_for, gradient_of, zeros_for
from typedgrad.dims import Dev, F, S
from typedgrad.rules import values as rules
from typedgrad.rules.spec import as_tuple


class Accumulate(Op):
    def kernel(self, a: Array, b: Array) -> Array:
        return a.backend.elementwise(ADD, (a, b), a.layout.dtype)[0]

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return gy, gy


_add = Accumulate()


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
    taken = set() if gradient is None else {gradient.raw.storage}
    for (leaf, _), found in arrived.items():
        if not isinstance(leaf, Variable) or not leaf._requires_grad:
            continue
        array = found.raw
        if (before := gradient_of(leaf)) is not None:
            array = _sum(before, found).raw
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
        arrived[edge] if edge in arrived else zeros_for(x.raw.layout)
        for x, edge in zip(inputs, edges, strict=True)
    )


class Alias(Op):
    def kernel(self, x: Array) -> Array:
        return x

    def backward(self, node: Node, needs: Edges, gy: Variable) -> Gradients:
        return (gy,)


def pull_back(
    function: Callable[..., Any],
    inputs: Sequence[Variable | None],
    gradients: Sequence[Variable | None],
    needs: Edges,
) -> tuple[Variable | None, ...]:
    """Run `function` again, and take `gradients` of its outputs back to its inputs, recorded."""
    # Aliases keep the inputs apart, where one is passed twice or was computed from another.
    aliases = [None if x is None else Alias()(x) for x in inputs]
    seeds: dict[Edge, Variable] = {}
    result = function(*aliases)
    outputs = as_tuple(result)
    for edge, gy in zip(map(edge_to, outputs), gradients, strict=True):
        if edge is not None and gy is not None:
            seeds[edge] = _add(seeds[edge], gy) if edge in seeds else gy
    edges = [edge_to(x) if need else None for x, need in zip(aliases, needs, strict=True)]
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
    script_check.count_backward()
    if seed is None:
        seed = Variable(backend_for(y).elementwise(COPY, (1,), y.raw.dtype)[0])
    previous, context.recording = context.recording, create_graph
    try:
        seed, add = (seed, _add) if create_graph else (seed.detach(), _sum)
        arrived = propagate({root: seed}, add, retain_graph, targets)
        for edge, gradient in arrived.items():
            if type(edge[0]) is not Node and hooks_of(edge[0]):
                arrived[edge] = through_hooks(*edge, gradient)
        return arrived
    finally:
        context.recording = previous


def _sum(a: Variable, b: Variable) -> Variable:
    """Add two gradients without recording. A pass does this often, so it calls the kernel
    itself."""
    x = a.raw
    return Variable(x.backend.elementwise(ADD, (x, b.raw), x.layout.dtype)[0])
