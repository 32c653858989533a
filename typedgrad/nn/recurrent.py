"""Recurrent layers over (batch, time, features), and their cells."""

from __future__ import annotations

from typing import Any, Generic

from typedgrad.annotations.ranks import D1, D2, D3
from typedgrad.annotations.typevars import DEFAULT_CPU, DEFAULT_F32, FloatOrF32, OrCPU, i64
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.dims import B, T
from typedgrad.nn.layer import (
    Config,
    Dev,
    F,
    Hidden,
    In,
    Layer,
    LayerRule,
    OrNone,
    blank,
    check_options,
    fill_uniformly,
)
from typedgrad.nn.parameter import Parameter
from typedgrad.ops.creation import arange, zeros
from typedgrad.ops.dropout import dropout
from typedgrad.ops.indexing import need_in_range
from typedgrad.ops.joining import concat, stack
from typedgrad.ops.recurrent import State, Weights, sweep, unstack
from typedgrad.ops.shape import flip
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.ops.support.cells import CELLS
from typedgrad.rules import recurrent as rules


class _Recurrence(Layer, Generic[In, Hidden, Dev, F]):
    """What cells and stacked layers share."""

    _cell: str
    _rule: LayerRule
    input_size: In
    hidden_size: Hidden
    bias: bool

    def _build(self, cell: str, rule: LayerRule) -> None:
        self._cell, self._rule, given = cell, rule, rule.given
        self.input_size, self.hidden_size = given.input_size, given.hidden_size
        self.bias = given.bias

    def _add_weights(self, suffix: str, inputs: int) -> None:
        device, dtype = self._rule.given.device, self._rule.given.dtype
        rows = CELLS[self._cell].gates * self.hidden_size
        shapes: list[tuple[int, ...]] = [(rows, inputs), (rows, self.hidden_size), (rows,), (rows,)]
        for name, shape in zip(Weights._fields, shapes, strict=True):
            wanted = self.bias or name.startswith("weight")
            setattr(self, name + suffix, blank(shape, device, dtype) if wanted else None)

    def _weights(self, suffix: str) -> Weights:
        return Weights._make([getattr(self, name + suffix) for name in Weights._fields])

    def _zero_state(self, x: Variable) -> State:
        empty = zeros((x.shape[0], self.hidden_size), x.dtype, device=x.device)
        return (empty,) * CELLS[self._cell].states

    def reset_parameters(self) -> None:
        fill_uniformly(self.hidden_size, *self.parameters())


class _Stack(_Recurrence[In, Hidden, Dev, F]):
    num_layers: int
    dropout: float
    bidirectional: bool
    # Deeper layers have the endings _l1, _l2 and so on, and the second direction adds _reverse.
    weight_ih_l0: Parameter[F, D2[Any, In], Dev]
    weight_hh_l0: Parameter[F, D2[Any, Hidden], Dev]
    bias_ih_l0: Parameter[F, D1, Dev] | OrNone
    bias_hh_l0: Parameter[F, D1, Dev] | OrNone

    def _build(self, cell: str, rule: LayerRule) -> None:
        super()._build(cell, rule)
        self.num_layers, self.dropout = rule.given.num_layers, rule.given.dropout
        self.bidirectional = rule.given.bidirectional
        for depth in range(self.num_layers):
            suffixes = self._suffixes(depth)
            for suffix in suffixes:
                inputs = self.hidden_size * len(suffixes) if depth else self.input_size
                self._add_weights(suffix, inputs)
        self.reset_parameters()

    def _suffixes(self, depth: int) -> list[str]:
        return [f"_l{depth}", f"_l{depth}_reverse"][: 2 if self.bidirectional else 1]

    def _run(self, x: Variable, hx: Any, lengths: Variable | None) -> list[Variable]:
        """The outputs, and then each part of the last state."""
        check(self._rule.forward, x, hx, lengths)
        active = None
        if lengths is not None:
            need_in_range(lengths, x.shape[1] + 1, "a length", "a recurrent layer", negative=False)
            times = arange(x.shape[1], device=x.device)
            active = times[None, :, None] < lengths.astype(i64)[:, None, None]
        if hx is None:
            states = [self._zero_state(x)] * (2 * self.num_layers)
        else:
            parts = (hx,) if isinstance(hx, Variable) else hx
            states = list(zip(*(unstack(part, 0) for part in parts), strict=True))
        finals: list[State] = []
        for depth in range(self.num_layers):
            if depth:
                x = dropout(x, self.dropout, self.training)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(depth)):
                steps = flip(x, 1) if reverse else x
                mask = flip(active, 1) if reverse and active is not None else active
                y, *last = sweep(
                    self._cell, steps, states[len(finals)], self._weights(suffix), mask
                )
                outputs.append(flip(y, 1) if reverse else y)
                finals.append(last)
            x = concat(outputs, 2) if self.bidirectional else outputs[0]
        if len(finals) == 1:
            return [x, *(with_shape(part, (1, *part.shape)) for part in finals[0])]
        return [x, *(stack(part) for part in zip(*finals, strict=True))]


class _SingleState(_Stack[In, Hidden, Dev, F]):
    def forward(
        self,
        x: Variable[F, D3[B, T, In], Dev],
        hx: Variable[F, D3[Any, B, Hidden], Dev] | None = None,
        *,
        lengths: Variable[Any, D1[B], Dev] | None = None,
    ) -> tuple[Variable[F, D3[B, T, Any], Dev], Variable[F, D3[Any, B, Hidden], Dev]]:
        y, h = self._run(x, hx, lengths)
        return y, h


class RNN(_SingleState[In, Hidden, Dev, F], Generic[In, Hidden, Dev, F, Config]):
    """`h = tanh(W x + U h + b)` at each step, or the same with "relu". Otherwise as `GRU`."""

    def __init__(
        self: RNN[In, Hidden, OrCPU, FloatOrF32],
        input_size: In,
        hidden_size: Hidden,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build(nonlinearity, check_options(rules.RNN, locals()))
        self.nonlinearity = nonlinearity


class GRU(_SingleState[In, Hidden, Dev, F], Generic[In, Hidden, Dev, F, Config]):
    """Layers of `GRUCell`, from (B, T, In) to (B, T, directions * Hidden) and the last state.

    The state is (layers * directions, B, Hidden), and starts as zeros. `dropout` acts between
    layers. With `lengths`, each sequence stops at its own end, and its later outputs are zero.
    """

    def __init__(
        self: GRU[In, Hidden, OrCPU, FloatOrF32],
        input_size: In,
        hidden_size: Hidden,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build("gru", check_options(rules.GRU, locals()))


class LSTM(_Stack[In, Hidden, Dev, F], Generic[In, Hidden, Dev, F, Config]):
    """Layers of `LSTMCell`. As `GRU`, but the state is a pair (h, c)."""

    def __init__(
        self: LSTM[In, Hidden, OrCPU, FloatOrF32],
        input_size: In,
        hidden_size: Hidden,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build("lstm", check_options(rules.LSTM, locals()))

    def forward(
        self,
        x: Variable[F, D3[B, T, In], Dev],
        hx: tuple[Variable[F, D3[Any, B, Hidden], Dev], Variable[F, D3[Any, B, Hidden], Dev]]
        | None = None,
        *,
        lengths: Variable[Any, D1[B], Dev] | None = None,
    ) -> tuple[
        Variable[F, D3[B, T, Any], Dev],
        tuple[Variable[F, D3[Any, B, Hidden], Dev], Variable[F, D3[Any, B, Hidden], Dev]],
    ]:
        y, h, c = self._run(x, hx, lengths)
        return y, (h, c)


class _Cell(_Recurrence[In, Hidden, Dev, F]):
    weight_ih: Parameter[F, D2[Any, In], Dev]
    weight_hh: Parameter[F, D2[Any, Hidden], Dev]
    bias_ih: Parameter[F, D1, Dev] | OrNone
    bias_hh: Parameter[F, D1, Dev] | OrNone

    def _build(self, cell: str, rule: LayerRule) -> None:
        super()._build(cell, rule)
        self._add_weights("", self.input_size)
        self.reset_parameters()

    def _step(self, x: Variable, hx: Any) -> State:
        check(self._rule.forward, x, hx)
        state = (hx,) if isinstance(hx, Variable) else hx or self._zero_state(x)
        sequence = with_shape(x, (x.shape[0], 1, x.shape[1]))
        return sweep(self._cell, sequence, state, self._weights(""))[1:]


class _SingleStateCell(_Cell[In, Hidden, Dev, F]):
    def forward(
        self, x: Variable[F, D2[B, In], Dev], hx: Variable[F, D2[B, Hidden], Dev] | None = None
    ) -> Variable[F, D2[B, Hidden], Dev]:
        return self._step(x, hx)[0]


class RNNCell(_SingleStateCell[In, Hidden, Dev, F], Generic[In, Hidden, Dev, F, Config]):
    """One step of `h = tanh(W x + U h + b)`, from (B, In) and (B, Hidden) to (B, Hidden)."""

    def __init__(
        self: RNNCell[In, Hidden, OrCPU, FloatOrF32],
        input_size: In,
        hidden_size: Hidden,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build(nonlinearity, check_options(rules.RNNCell, locals()))
        self.nonlinearity = nonlinearity


class GRUCell(_SingleStateCell[In, Hidden, Dev, F], Generic[In, Hidden, Dev, F, Config]):
    """One step of `h = (1 - z) * tanh(W x + b + r * (U h + d)) + z * h`, with gates r and z."""

    def __init__(
        self: GRUCell[In, Hidden, OrCPU, FloatOrF32],
        input_size: In,
        hidden_size: Hidden,
        bias: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build("gru", check_options(rules.GRUCell, locals()))


class LSTMCell(_Cell[In, Hidden, Dev, F], Generic[In, Hidden, Dev, F, Config]):
    """One step of `c = f * c + i * g` and `h = o * tanh(c)`, with gates in the order i, f, g, o."""

    def __init__(
        self: LSTMCell[In, Hidden, OrCPU, FloatOrF32],
        input_size: In,
        hidden_size: Hidden,
        bias: bool = True,
        device: OrCPU = DEFAULT_CPU,
        dtype: type[FloatOrF32] = DEFAULT_F32,
    ) -> None:
        self._build("lstm", check_options(rules.LSTMCell, locals()))

    def forward(
        self,
        x: Variable[F, D2[B, In], Dev],
        hx: tuple[Variable[F, D2[B, Hidden], Dev], Variable[F, D2[B, Hidden], Dev]] | None = None,
    ) -> tuple[Variable[F, D2[B, Hidden], Dev], Variable[F, D2[B, Hidden], Dev]]:
        h, c = self._step(x, hx)
        return h, c
