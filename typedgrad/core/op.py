"""`Op`, one object for each built-in op, and `apply`, through which all of them run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic

from typing_extensions import TypeVar

from typedgrad.backends.array import Array
from typedgrad.context import announce, context
from typedgrad.core.graph import Edge, Edges, Node
from typedgrad.core.variable import Variable
from typedgrad.rules.spec import FLOAT

Result = TypeVar("Result", default=Variable)
_FLOATS = FLOAT.dtypes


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
        return apply(self, inputs)

    def __str__(self) -> str:
        return self.name or type(self).__name__


def apply(op: Op[Result], inputs: Sequence[Any]) -> Result:
    """Run an op on Variables, numbers and Nones, tell the observers, and record it in the graph."""
    arrays: list[Any] = []
    edges: list[Edge | None] = []
    tracked = False
    for x in inputs:
        if not isinstance(x, Variable):
            arrays.append(x)
            edges.append(None)
        elif x._requires_grad:
            arrays.append(x._array)
            edges.append((x._node or x, x._index))
            tracked = True
        else:
            arrays.append(x._array)
            edges.append(None)
    observers = context.observers
    if observers:
        output = announce("op", functools.partial(op.kernel, *arrays), op, arrays)
    else:
        output = op.kernel(*arrays)
    result: Any
    if type(output) is Array:
        result = Variable(output)
        if not (tracked and context.recording and output.layout.dtype in _FLOATS):
            return result  # type: ignore[no-any-return]
        result._node = node = Node(op, edges, (output.layout,), op.saves(arrays, output, edges))
        result._requires_grad = True
    elif output is None:
        return op.composed(*inputs)
    elif tracked and context.recording:
        node = Node(op, edges, [y.layout for y in output], op.saves(arrays, output, edges))
        result = tuple(node.attach_floats(output))
    else:
        return tuple(map(Variable, output))  # type: ignore[return-value]
    for observer in observers:
        observer.recorded(node)
    return result  # type: ignore[no-any-return]
