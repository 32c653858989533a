"""Runs a recurrent cell over time. All unchecked."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from typedgrad.backends import formula as f
from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.fused import Fused
from typedgrad.context import composite
from typedgrad.core.variable import Variable
from typedgrad.ops.joining import Split, stack
from typedgrad.ops.products import linear
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.cells import CELLS, Cell, on_variables
from typedgrad.ops.support.fused import FusedOp
from typedgrad.ops.support.pointwise import Pointwise
from typedgrad.ops.support.unrolled import unrolled
from typedgrad.rules.spec import FLOAT, Spec

State: TypeAlias = Sequence[Variable]  # (h,), or (h, c) in an LSTM.

_IF_ACTIVE = Pointwise(
    "a recurrent layer", FLOAT, lambda new, old, active: f.where(active, new, old)
)


class Weights(NamedTuple):
    weight_ih: Variable
    weight_hh: Variable
    bias_ih: Variable | None
    bias_hh: Variable | None


class Sweep(FusedOp[tuple[Variable, ...]]):
    """Of the input, the state, the two weights and the biases."""

    def __init__(self, name: str, active: Variable | None) -> None:
        cell = self.cell = CELLS[name]

        def fused(backend: Backend, *arrays: Any) -> Fused:
            if active is not None:
                return unrolled(backend, cell, active.raw, *arrays)
            own = {"lstm": backend.lstm, "gru": backend.gru}.get(name)
            return (own and own(*arrays)) or unrolled(backend, cell, None, *arrays)

        def rule(x: Spec, *others: Spec) -> tuple[Spec, ...]:
            return x.with_size(2, others[0].shape[1]), *others[: cell.states]

        super().__init__("a recurrent layer", fused, functools.partial(_loop, cell, active), rule)

    def flops(self, arrays: Sequence[Array], output: Array) -> int:
        w_ih, w_hh = arrays[1 + self.cell.states :][:2]
        return 2 * output.shape[0] * output.shape[1] * (w_ih.size + w_hh.size)


@composite
def sweep(
    name: str, x: Variable, state: State, weights: Weights, active: Variable | None = None
) -> tuple[Variable, ...]:
    """The outputs (B, T, H) of the cell of this name for (B, T, In), and then the last state.

    Where `active` (B, T, 1) is false, the state stays as it is and the output is zero.
    """
    cell, (w_ih, w_hh, b_ih, b_hh) = CELLS[name], weights
    if x.size == 0:
        return linear(x, w_ih)[:, :, : w_hh.shape[1]], *state
    biases = [b_ih, b_hh]
    if cell.summed:
        biases = [None if b_ih is None or b_hh is None else b_ih + b_hh]
    if active is not None:  # Whatever fills the padding must not reach a gradient.
        x = _IF_ACTIVE.apply(x, 0.0, active)

    y, *last = Sweep(name, active)(x, *state, w_ih, w_hh, *biases)
    return y if active is None else _IF_ACTIVE.apply(y, 0.0, active), *last


def unstack(x: Variable, axis: int) -> list[Variable]:
    """Views of each position of an axis. Unlike indexing, all share one gradient array."""
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    if x.shape[axis] == 1:
        return [with_shape(x, shape)]
    return [with_shape(part, shape) for part in Split(axis, [1] * x.shape[axis])(x)]


def _loop(cell: Cell, active: Variable | None, x: Variable, *given: Any) -> tuple[Variable, ...]:
    """What `unrolled` computes, from ops that can be differentiated again."""
    state: State = given[: cell.states]
    w_ih, w_hh, *biases = given[cell.states :]
    sizes, outputs = [w_hh.shape[1]] * cell.gates, []
    for time, from_x in enumerate(unstack(linear(x, w_ih, biases[0]), 1)):
        from_h = linear(state[0], w_hh, None if cell.summed else biases[1])
        after = cell.advance(
            on_variables(), Split(1, sizes)(from_x), Split(1, sizes)(from_h), state
        )
        if active is not None:
            now = active[:, time]
            after = [_IF_ACTIVE.apply(*pair, now) for pair in zip(after, state, strict=True)]
        state = after
        outputs.append(state[0])
    return stack(outputs, 1), *state
