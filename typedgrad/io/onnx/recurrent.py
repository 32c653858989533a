"""Recurrent layers, as ONNX's RNN, GRU and LSTM."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from typedgrad.io.onnx.builder import Builder, Tensor, translates
from typedgrad.ops.recurrent import sweep

# Each cell's op, where its gates stand in PyTorch's order, and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "tanh": ("RNN", [0], {}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
}


@translates(sweep, computes=True)
def recurrent(
    g: Builder, name: str, x: Tensor, state: Sequence[Tensor], weights: Any, active: Tensor | None
) -> list[Tensor]:
    (op, gates, attributes), hidden = _CELLS[name], weights.weight_hh.shape[1]
    rows = np.arange(len(gates) * hidden).reshape(-1, hidden)[gates].ravel()

    def arranged(*parts: Tensor) -> Tensor:
        """With an axis for the direction. A quantiser needs it to be a constant."""
        if len(known := [part.values[rows] for part in parts if part.values is not None]) == len(
            parts
        ):
            return g.constant(np.concatenate(known)[None])
        taken = [g.op("Gather", part, g.constant(rows)) for part in parts]
        return g.op("Unsqueeze", g.op("Concat", *taken, axis=0), g.ints(0))

    w_ih, w_hh, *biases = weights
    bias = None if None in biases else arranged(*biases)
    lengths = start = None
    if active is not None:
        # ONNX wants the active steps first, but those of a reversed sequence come last.
        flags = g.cast(g.op("Squeeze", active, g.ints(2)), "i32")
        lengths = g.op("ReduceSum", flags, g.ints(1), keepdims=0)
        start = g.op("ArgMax", flags, axis=1)
    steps = g.permute(x if start is None else _rolled(g, x, start, x.shape[1]), 1, 0, 2)
    first = [g.op("Unsqueeze", part, g.ints(0)) for part in state]
    inputs = [steps, arranged(w_ih), arranged(w_hh), bias, lengths, *first]
    y, *last = g.ops(op, inputs, [x.dtype] * (1 + len(state)), hidden_size=hidden, **attributes)
    y = g.permute(g.op("Squeeze", y, g.ints(1)), 1, 0, 2)
    last = [g.op("Squeeze", part, g.ints(0)) for part in last]
    if start is None:
        return [y, *last]
    is_empty = g.op("Unsqueeze", g.op("Equal", lengths, 0), g.ints(1))
    last = [g.op("Where", is_empty, *pair) for pair in zip(state, last, strict=True)]
    return [_rolled(g, y, g.op("Neg", start), x.shape[1]), *last]


def _rolled(g: Builder, x: Tensor, start: Tensor, time: Any) -> Tensor:
    """Each sequence of (B, T, features) from its own start (B, 1) on, and then what came before."""
    times = g.op("Mod", g.op("Add", start, g.arange(time)), time)
    return g.op("GatherND", x, g.op("Unsqueeze", times, g.ints(2)), batch_dims=1)
