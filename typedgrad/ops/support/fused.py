"""Runs a backend's fused kernel where it has one, and else the composition that defines it."""

from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.backends.array import Array, layout_of
from typedgrad.backends.dry import placeholder
from typedgrad.backends.fused import Fused, FusedBackward
from typedgrad.context import context
from typedgrad.core.autograd import pull_back
from typedgrad.core.graph import Edges, Gradients, Node
from typedgrad.core.op import Op, Result
from typedgrad.core.variable import Variable


class FusedOp(Op[Result]):
    """Serves one call: `fused(backend, *arrays)`, or `composed(*inputs)` where that gives None.

    Without a `rule`, a dry run follows the composition.
    """

    fused_backward: FusedBackward | None = None

    def __init__(
        self,
        name: str,
        fused: Callable[..., Fused | None],
        composed: Callable[..., Result],
        rule: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.fused, self.composed, self.rule = name, fused, composed, rule

    def kernel(self, *arrays: Any) -> Array | tuple[Array, ...] | None:
        ran = self.fused(arrays[0].backend, *arrays)
        if ran is None:
            return None
        self.fused_backward, self.reads = ran.backward, ran.reads
        return ran.outputs[0] if len(ran.outputs) == 1 else ran.outputs

    def saves(self, arrays: list[Any], output: object, needs: Edges) -> Sequence[Any]:
        return arrays

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Gradients:
        if context.recording:  # The kernel's gradient is opaque, so differentiate the composition.
            return pull_back(self.composed, node.inputs(), gradients, needs)
        results: Sequence[Array | None]
        if self.fused_backward is None:  # The rule has answered for the kernel.
            results = [
                placeholder(layout_of(x.layout.device, x.dtype, x.shape)) if need else None
                for x, need in zip(node.saved, needs, strict=True)
            ]
        else:
            arrays = [None if gy is None else gy.raw for gy in gradients]
            results = self.fused_backward(arrays, [*map(bool, needs)])
        return [None if gx is None else Variable(gx) for gx in results]
