"""The cells of recurrent layers, and the loop that runs one over time. All unchecked."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from typedgrad.backends import formula as f
from typedgrad.core.variable import Variable
from typedgrad.ops.activations import logistic, relu
from typedgrad.ops.broadcasting import with_shape
from typedgrad.ops.elementwise import tanh
from typedgrad.ops.fused import fuse
from typedgrad.ops.joining import Split, stack
from typedgrad.ops.pointwise import Pointwise
from typedgrad.ops.products import linear
from typedgrad.rules.spec import FLOAT

State: TypeAlias = Sequence[Variable]  # (h,), or (h, c) in an LSTM.

_REMEMBER = Pointwise(
    "lstm", FLOAT, lambda c, i, forget, g: logistic(forget) * c + logistic(i) * f.tanh(g)
)
_REVEAL = Pointwise("lstm", FLOAT, lambda c, o: logistic(o) * f.tanh(c))
_PROPOSE = Pointwise("gru", FLOAT, lambda xr, hr, xn, hn: f.tanh(xn + logistic(xr + hr) * hn))
_UPDATE = Pointwise("gru", FLOAT, lambda h, n, xz, hz: n + logistic(xz + hz) * (h - n))
_IF_ACTIVE = Pointwise(
    "a recurrent layer", FLOAT, lambda new, old, active: f.where(active, new, old)
)


class Weights(NamedTuple):
    weight_ih: Variable
    weight_hh: Variable
    bias_ih: Variable | None
    bias_hh: Variable | None


def _tanh(from_x: Variable, from_h: Variable, state: State) -> State:
    return (tanh(from_x + from_h),)


def _relu(from_x: Variable, from_h: Variable, state: State) -> State:
    return (relu(from_x + from_h),)


def _lstm(from_x: Variable, from_h: Variable, state: State) -> State:
    i, forget, g, o = _parts(from_x + from_h, 4)
    c = _REMEMBER.apply(state[1], i, forget, g)
    return _REVEAL.apply(c, o), c


def _gru(from_x: Variable, from_h: Variable, state: State) -> State:
    (xr, xz, xn), (hr, hz, hn) = _parts(from_x, 3), _parts(from_h, 3)
    return (_UPDATE.apply(state[0], _PROPOSE.apply(xr, hr, xn, hn), xz, hz),)


# The next state, from what the input and the hidden state add to the gates.
_CELLS: dict[str, Callable[[Variable, Variable, State], State]] = {
    "tanh": _tanh,
    "relu": _relu,
    "lstm": _lstm,
    "gru": _gru,
}


def step(cell: str, x: Variable, state: State, weights: Weights) -> State:
    """The state after one input (B, In)."""
    return _advance(cell, linear(x, weights.weight_ih, weights.bias_ih), state, weights)


def sweep(
    cell: str, x: Variable, state: State, weights: Weights, active: Variable | None
) -> tuple[Variable, ...]:
    """The outputs (B, T, H) for (B, T, In), and then the last state.

    Where `active` (B, T, 1) is false, the state stays as it is and the output is zero.
    """
    if x.size and active is None and cell == "lstm":
        w_ih, w_hh, b_ih, b_hh = weights
        return fuse(
            "LSTM",
            (x, *state, w_ih, w_hh, None if b_ih is None or b_hh is None else b_ih + b_hh),
            lambda backend, *arrays: backend.lstm(*arrays),
            lambda x, h, c, w, u, bias: _loop(cell, x, (h, c), Weights(w, u, bias, None), None),
        )
    if x.size and active is None and cell == "gru":
        return fuse(
            "GRU",
            (x, *state, *weights),
            lambda backend, *arrays: backend.gru(*arrays),
            lambda x, h, *weights: _loop(cell, x, (h,), Weights(*weights), None),
        )
    return _loop(cell, x, state, weights, active)


def unstack(x: Variable, axis: int) -> list[Variable]:
    """Views of each position of an axis. Unlike indexing, all share one gradient array."""
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    if x.shape[axis] == 1:
        return [with_shape(x, shape)]
    return [with_shape(part, shape) for part in Split(axis, [1] * x.shape[axis])(x)]


def _loop(
    cell: str, x: Variable, state: State, weights: Weights, active: Variable | None
) -> tuple[Variable, ...]:
    if active is not None:  # Whatever fills the padding must not reach a gradient.
        x = _IF_ACTIVE.apply(x, 0.0, active)
    projected = linear(x, weights.weight_ih, weights.bias_ih)
    if x.shape[1] == 0:
        return projected[:, :, : state[0].shape[1]], *state
    outputs = []
    for time, from_x in enumerate(unstack(projected, 1)):
        after = _advance(cell, from_x, state, weights)
        if active is not None:
            now = active[:, time]
            after = [_IF_ACTIVE.apply(*pair, now) for pair in zip(after, state, strict=True)]
        state = after
        outputs.append(state[0])
    y: Variable = stack(outputs, 1)
    return y if active is None else _IF_ACTIVE.apply(y, 0.0, active), *state


def _advance(cell: str, from_x: Variable, state: State, weights: Weights) -> State:
    return _CELLS[cell](from_x, linear(state[0], weights.weight_hh, weights.bias_hh), state)


def _parts(gates: Variable, count: int) -> tuple[Variable, ...]:
    return Split(1, [gates.shape[1] // count] * count)(gates)
