"""The recorded graph, and the backward pass over it, which knows no op."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import Any, NamedTuple, Protocol, TypeAlias, final

from typedgrad.backends.array import Array, Layout, latest_write, tick
from typedgrad.context import announce, context
from typedgrad.core.hooks import Hook, retainers, through_hooks
from typedgrad.core.variable import Variable
from typedgrad.rules.spec import FLOAT

Gradients: TypeAlias = Sequence["Variable | None"]
# Where a gradient goes: to an output of a node, or, with the index 0, to a leaf.
Edge: TypeAlias = tuple["Node | Variable", int]
Edges: TypeAlias = Sequence[Edge | None]

_PLAIN = {int, bool, float, str, type(None)}


@final
class Patch(NamedTuple):
    """A gradient that is zero outside a part. Many of them add up at the cost of their parts."""

    whole: Callable[[], Variable]  # Makes the full gradient, zeros included, in new storage.
    added_to: Callable[[Variable], Variable]  # Adds it in place to a total that is not shared.


class Differentiable(Protocol):
    @property
    def backward(self) -> Callable[..., Sequence[Variable | Patch | None]]:
        """Takes the node, its edges with None where no gradient is needed, and the gradients."""


class Node:
    """One recorded call. It points only at its inputs' nodes, so a graph has no cycle."""

    __slots__ = ("_registered_hooks", "edges", "function", "order", "outputs", "saved")

    def __init__(
        self,
        function: Differentiable,
        edges: Edges,
        outputs: Sequence[Layout],
        saved: Sequence[Any] = (),
    ) -> None:
        self.function: Differentiable | None = function  # None once it is freed.
        self.edges = edges
        self.outputs = outputs
        self.saved = saved
        self.order = tick()
        self._registered_hooks: tuple[Hook, ...] = ()

    def attach(self, array: Array, index: int = 0) -> Variable:
        """`array` as one of this node's outputs."""
        y: Variable = Variable(array)
        y._node, y._index, y._requires_grad = self, index, True
        return y

    def attach_floats(self, arrays: Iterable[Array]) -> list[Variable]:
        return [
            self.attach(y, index) if y.dtype in FLOAT.dtypes else Variable(y)
            for index, y in enumerate(arrays)
        ]

    def inputs(self) -> list[Any]:
        """The inputs, for a function that has saved their arrays in order."""
        return [*map(revived, self.saved, self.edges)]

    def input_layout(self, position: int = 0) -> Layout:
        """The layout of an input. That input must require a gradient."""
        edge = self.edges[position]
        assert edge is not None
        source, index = edge
        return source.outputs[index] if isinstance(source, Node) else source.raw.layout


class NoDerivative:
    """Stands in the graph where a derivative is not known, and raises if one is asked for."""

    def __init__(self, message: str) -> None:
        self.message = message

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        raise RuntimeError(self.message)


def revived(saved: Array | float | None, edge: Edge | None) -> Any:
    """A saved array as a Variable at its place in the graph. Anything else stays as it is."""
    if not isinstance(saved, Array):
        return saved
    if edge is None:
        return Variable(saved)
    source, index = edge
    return source.attach(saved, index) if isinstance(source, Node) else source


def edge_to(x: object) -> Edge | None:
    if isinstance(x, Variable) and x._requires_grad:
        return (x._node or x, x._index)
    return None


def propagate(
    seeds: dict[Edge, Variable],
    add: Callable[[Variable, Variable], Variable],
    retain_graph: bool,
    targets: Collection[Edge] | None = None,
) -> dict[Edge, Variable]:
    """The gradients that reach `targets`, or else the leaves, from those in `seeds`."""
    useful = None if targets is None else _leading_to(seeds, targets)
    arrived = dict(seeds)
    take = arrived.pop if targets is None else _taker(arrived, targets)
    # A node is younger than its inputs, so the youngest one waiting has all its gradients.
    waiting = sorted((-node.order, node) for node, _ in seeds if isinstance(node, Node))
    patched: set[Edge] = set()  # Edges whose total this pass allocated, and so may add to in place.
    previous, observed = None, bool(context.observers)
    while waiting:
        node = heappop(waiting)[1]
        if node is previous:
            continue
        previous, edges = node, node.edges
        if node._registered_hooks:
            _call_hooks(node, arrived)
        if useful is not None:
            if node not in useful:
                continue
            edges = useful[node]
        function = node.function
        if function is None or latest_write[0] > node.order:
            function = _usable_function(node)
        if len(node.outputs) == 1 and not observed:
            results = function.backward(node, edges, take((node, 0), None))
        else:
            gradients = [take((node, index), None) for index in range(len(node.outputs))]
            run = partial(function.backward, node, edges, *gradients)
            results = announce("gradient", run, node) if observed else run()
        position = -1  # It is faster than `zip` or `enumerate`.
        for edge in edges:
            gradient = results[position := position + 1]
            if edge is None or gradient is None:
                continue
            if type(gradient) is Patch:
                if edge in patched:
                    arrived[edge] = gradient.added_to(arrived[edge])
                    continue
                patched.add(edge)
                gradient = gradient.whole()
            if edge in arrived:
                arrived[edge] = add(arrived[edge], gradient)
                continue
            arrived[edge], source = gradient, edge[0]
            if type(source) is Node:
                heappush(waiting, (-source.order, source))
        if not retain_graph:
            node.function, node.edges, node.saved = None, (), ()
    return arrived


def _call_hooks(node: Node, arrived: dict[Edge, Variable]) -> None:
    for index in range(len(node.outputs)):
        if (node, index) in arrived:
            gradient = arrived[node, index] = through_hooks(node, index, arrived[node, index])
            for x in retainers(node, index):
                arrived[x, 0] = gradient  # As if it were a leaf.


def _taker(
    arrived: dict[Edge, Variable], targets: Collection[Edge]
) -> Callable[[Edge, None], Variable | None]:
    return lambda edge, _: arrived.get(edge) if edge in targets else arrived.pop(edge, None)


def _leading_to(roots: Collection[Edge], targets: Collection[Edge]) -> dict[object, Edges]:
    """The nodes through which a gradient can reach a target, with None for their other edges."""
    oldest = min((x.order if isinstance(x, Node) else 0 for x, _ in targets), default=0)
    nodes: dict[int, Node] = {}
    stack: list[Edge | None] = [*roots]
    while stack:
        node = (edge := stack.pop()) and edge[0]
        if type(node) is Node and node.order > oldest and node.order not in nodes:
            nodes[node.order] = node
            stack += node.edges
    useful: dict[object, Edges] = {}
    for order in sorted(nodes):
        node = nodes[order]
        edges = [e if e and (e[0] in useful or e in targets) else None for e in node.edges]
        # A freed node may have led to a target, so the pass must get there and raise.
        if node.function is None or any(edges):
            useful[node] = edges
    return useful


def _usable_function(node: Node) -> Differentiable:
    function = node.function
    if function is None:
        raise RuntimeError(
            "an earlier backward pass has freed this graph; pass retain_graph=True to that one, "
            "or detach() what is carried from one step to the next"
        )
    need_unchanged(node, function)
    return function


def need_unchanged(node: Node, function: Differentiable) -> None:
    for saved in saved_in((node.saved, vars(function))):
        array = saved.raw if isinstance(saved, Variable) else saved
        if array.storage.version > node.order:
            raise RuntimeError(
                f"a value of shape {array.shape} that {function} saved has changed since the "
                "forward pass; call backward() before assign() or an optimizer's step()"
            )


def saved_in(value: object) -> Iterator[Variable | Array]:
    """The Variables and arrays in `value`, through lists, tuples and dicts."""
    return iter(_gather_saved((value,), []))


def _gather_saved(
    values: Iterable[object], found: list[Variable | Array]
) -> list[Variable | Array]:
    for value in values:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, (Variable, Array)):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            _gather_saved(value, found)
        elif isinstance(value, dict):
            _gather_saved(value.values(), found)
    return found
