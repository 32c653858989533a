"""Runs a backend's fused kernel where it has one, and else the composition that defines it."""

from collections.abc import Callable, Sequence

from typedgrad.backends.fused import Fused
from typedgrad.core.autograd import pull_back
from typedgrad.core.function import Op
from typedgrad.core.modes import mode
from typedgrad.core.variable import Variable, backend_for

Composition = Callable[..., tuple[Variable, ...]]


class FusedOp(Op):
    def __init__(self, name: str, ran: Fused, composed: Composition) -> None:
        self.name = name
        self.composed = composed
        self.outputs = ran.outputs
        self.kernel_backward = ran.backward
        self.reads = ran.reads

    def __str__(self) -> str:
        return self.name

    def forward(self, *inputs: Variable | None) -> tuple[Variable, ...]:
        self.inputs = inputs
        outputs, self.outputs = self.outputs, ()
        return tuple(map(Variable, outputs))

    def backward(self, *gradients: Variable | None) -> tuple[Variable | None, ...]:
        if mode.recording:  # The kernel's gradient is opaque, so differentiate the composition.
            return pull_back(self.composed, self.inputs, gradients, self.needs_grad)
        arrays = [None if gy is None else gy._array for gy in gradients]
        results = self.kernel_backward(arrays, self.needs_grad)
        return tuple([None if gx is None else Variable(gx) for gx in results])


def fuse(
    name: str,
    inputs: Sequence[Variable | None],
    kernel: Callable[..., Fused | None],
    composed: Composition,
) -> tuple[Variable, ...]:
    """`kernel(backend, *arrays)`, or `composed(*inputs)` where that gives None."""
    first = inputs[0]
    assert first is not None
    ran = kernel(backend_for(first), *[None if x is None else x._array for x in inputs])
    return composed(*inputs) if ran is None else FusedOp(name, ran, composed)(*inputs)
