"""`Op`, one object for each built-in op, and `apply`, through which all of them run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic

from typing_extensions import TypeVar

from typedgrad.backends.array import Array
from typedgrad.context import announce, context, observed
from typedgrad.core.graph import Edge, Edges, Node, edge_to
from typedgrad.core.variable import Variable
from typedgrad.rules.spec import FLOAT

Result = TypeVar("Result", default=Variable)
_FLOATS = FLOAT.dtypes
# This and a call of `__init__` are faster than calling the class.
_new = object.__new__


class Op(Generic[Result]):
    """An op with its options: `Sum((0,))(x)`. Its inputs have passed their function's rule.

    - `kernel(*arrays)` gives an array, or a tuple of them. It calls no op. If it declines and
      gives None, the op is `composed(*inputs)`.
    - `backward(node, needs, *gradients)` gets None for an output that no gradient reached. It
      gives a gradient for each input, or None where `needs` has None. It calls ops, and so can be
      differentiated.
    - `rule(*specs)` gives the outputs' Specs. A dry run then takes that answer and skips the
      kernel. An op made of views and of the primitives that `backends/dry.py` has needs none.
    """

    name = ""  # For messages. By default that of the class.
    kernel: Callable[..., Any]
    backward: Callable[..., Any]
    composed: Callable[..., Result]
    rule: Callable[..., Any] | None = None

    def saves(self, arrays: list[Any], output: Any, needs: Edges) -> Sequence[Any]:
        """What `backward` reads, as `node.saved`. Nothing else is kept alive."""
        return ()

    def flops(self, arrays: Sequence[Any], output: Any) -> int:
        """Two for each multiply-add of a product or a convolution, for `tg.summary`."""
        return 0

    def __call__(self, *inputs: Variable | None) -> Result:
        arrays: list[Array | None] = []
        tracked = False
        for x in inputs:
            arrays.append(None if x is None else x.raw)
            tracked = tracked or (x is not None and x._requires_grad)
        return apply(self, inputs, arrays, tracked)

    def __str__(self) -> str:
        return self.name or type(self).__name__


def apply(op: Op[Result], inputs: Sequence[Any], arrays: list[Any], tracked: bool) -> Result:
    """Run an op, tell the observers, and record it in the graph.

    `arrays` are the inputs with each Variable's array in its place, and `tracked` says whether one
    requires a gradient. Small ops spend most of their time here, so measure any change.
    """
    observers = context.observers if observed else ()
    if observers:
        output = announce("op", functools.partial(op.kernel, *arrays), op, arrays)
    elif len(arrays) == 1:  # A call without a star is much faster.
        output = op.kernel(arrays[0])
    else:
        output = op.kernel(arrays[0], arrays[1]) if len(arrays) == 2 else op.kernel(*arrays)
    if type(output) is not Array:
        return _several(op, inputs, arrays, tracked, output)
    result: Any = _new(Variable)
    Variable.__init__(result, output)
    if tracked and context.recording and output.layout.dtype in _FLOATS:
        edges: list[Edge | None] = []
        for x in inputs:
            is_tracked = isinstance(x, Variable) and x._requires_grad
            edges.append((x._node or x, x._index) if is_tracked else None)
        result._node, result._requires_grad = (node := _new(Node)), True
        Node.__init__(node, op, edges, (output.layout,), op.saves(arrays, output, edges))
        for observer in observers:
            observer.recorded(node)
    return result  # type: ignore[no-any-return]


def _several(
    op: Op[Result], inputs: Sequence[Any], arrays: list[Any], tracked: bool, outputs: Any
) -> Result:
    """The rest of `apply`, for a kernel that gave a tuple of arrays, or declined."""
    if outputs is None:
        return op.composed(*inputs)
    results: Any = tuple(map(Variable, outputs))
    if tracked and context.recording:
        edges = [*map(edge_to, inputs)]
        node = Node(op, edges, [y.layout for y in outputs], op.saves(arrays, outputs, edges))
        for index, y in enumerate(results):
            if y.raw.layout.dtype in _FLOATS:
                y._node, y._index, y._requires_grad = node, index, True
        for observer in context.observers:
            observer.recorded(node)
    return results  # type: ignore[no-any-return]
