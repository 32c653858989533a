"""Where a graph enters or leaves a jitted function. No gradient crosses, and one that would raises.

`tg.grad` visits only the nodes that lead to its inputs, so a node at the border has edges to all
that it depends on. Without them it would be skipped, and the gradient would silently be zero.
"""

import weakref
from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.core.graph import Edge, Edges, Node, NoDerivative, edge_to
from typedgrad.core.variable import Variable

_BORDER = NoDerivative(
    "a gradient cannot cross the border of a jitted function; call backward() or tg.grad inside "
    "it, on what it computed from leaves, or detach() the Variable"
)


def _at_border(array: Array, edges: Edges) -> Variable:
    return Node(_BORDER, edges, (array.layout,)).attach(array)


def stand_in(array: Array, x: Variable) -> Variable:
    """What the function gets in place of its argument `x`, with the values in `array`."""
    return _at_border(array, [edge_to(x)]) if x.requires_grad else Variable(array)


class Sources:
    """What one result was computed from. It keeps nothing alive that the function made."""

    def __init__(self, y: Variable, stand_ins: Sequence[Variable], start: int) -> None:
        position_of = {x._node: position for position, x in enumerate(stand_ins)}
        self._positions: set[int] = set()
        self._leaves: list[weakref.ref[Variable]] = []
        self._nodes: list[Edge] = []  # Those from before the call, and those that are freed.
        waiting, seen = [edge_to(y)], set()
        while waiting:
            if (edge := waiting.pop()) is None or (key := (id(edge[0]), edge[1])) in seen:
                continue
            seen.add(key)
            source = edge[0]
            if not isinstance(source, Node):
                self._leaves.append(weakref.ref(source))
            elif source in position_of:
                self._positions.add(position_of[source])
            elif source.function is None:  # A freed node may have led to any argument.
                self._nodes.append(edge)
                self._positions.update(range(len(stand_ins)))
            elif source.order <= start:
                self._nodes.append(edge)
            else:
                waiting += source.edges

    def attach(self, array: Array, given: Sequence[Variable]) -> Variable:
        """`array` as the result of a call with these arguments."""
        arguments = [edge_to(given[position]) for position in self._positions]
        leaves = [edge_to(leaf()) for leaf in self._leaves]
        return _at_border(array, [*arguments, *leaves, *self._nodes])
