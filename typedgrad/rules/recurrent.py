"""Rules of the recurrent layers and their cells."""

from typing import ClassVar, TypeAlias

from typedgrad.rules.errors import DTypeError, ShapeError
from typedgrad.rules.registry import layer
from typedgrad.rules.sizes import UNKNOWN, Shape, Size, Symbolic, show_shape
from typedgrad.rules.spec import (
    INTEGER,
    Spec,
    match_weights,
    need_choice,
    need_dtype,
    need_probability,
    need_rank,
    need_whole,
)
from typedgrad.rules.weights import (
    beside,
    need_batch_first,
    need_features,
    need_one_each,
    same_shape,
    weight_spec,
)
from typedgrad.rules.windows import Flag

State: TypeAlias = Spec | tuple[Spec, ...]


class _Cell:
    paired: ClassVar[bool] = False  # Whether the state is (h, c).

    def __init__(
        self,
        input_size: Size,
        hidden_size: Size,
        bias: Flag = True,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        need_whole("input_size", input_size, 1)
        need_whole("hidden_size", hidden_size, 1)
        self.weight = weight_spec((hidden_size, input_size), device, dtype)

    def forward(self, x: Spec, hx: object = None) -> State:
        x = self.read(x, 2, "(batch, features)")
        return self.state(x, hx, (x.shape[0], self.weight.shape[0]), "(batch, hidden)")

    def read(self, x: Spec, rank: int, axes: str) -> Spec:
        x = match_weights(x, self.weight)
        # A series of single numbers lacks the axis of features, and not that of the batch.
        index = f"[{':, ' * (rank - 1)}None]" if self.weight.shape[1] == 1 else "[None]"
        need_rank(x, rank, axes=axes, index=index)
        need_features(x, self.weight.shape[1])
        return x

    def state(self, x: Spec, hx: object, shape: Shape, axes: str) -> State:
        """The state after `x`, which the one before it must look like."""
        if hx is not None and not isinstance(hx, Symbolic):
            given = (hx,) if isinstance(hx, Spec) or not isinstance(hx, tuple) else hx
            if (given is hx) != self.paired or len(given) != 1 + self.paired:
                wanted = "a pair (h, c)" if self.paired else "one Variable"
                got = f"a tuple of {len(given)}" if given is hx else "a single value"
                raise DTypeError(f"takes its state as {wanted}, but got {got}")
            for state in given:
                if not isinstance(state, Symbolic):
                    _need_state(x, state, shape, axes)
        after = x.with_shape(shape)
        return (after, after) if self.paired else after


@layer
class RNNCell(_Cell):
    def __init__(
        self,
        input_size: Size,
        hidden_size: Size,
        bias: Flag = True,
        nonlinearity: str = "tanh",
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        _need_nonlinearity(nonlinearity)


@layer
class GRUCell(_Cell):
    pass


@layer
class LSTMCell(_Cell):
    paired = True


class _Stack:
    cell_type: ClassVar[type[_Cell]] = _Cell

    def __init__(
        self,
        input_size: Size,
        hidden_size: Size,
        num_layers: Size = 1,
        bias: Flag = True,
        batch_first: Flag = True,
        dropout: float | Symbolic = 0.0,
        bidirectional: Flag = False,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        self.cell = self.cell_type(input_size, hidden_size, bias, device, dtype)
        need_whole("num_layers", num_layers, 1)
        need_batch_first(batch_first)
        need_probability("dropout", dropout)
        self.num_layers = num_layers
        self.directions = (
            UNKNOWN if isinstance(bidirectional, Symbolic) else 1 + bool(bidirectional)
        )

    def forward(
        self, x: Spec, hx: object = None, lengths: Spec | Symbolic | None = None
    ) -> tuple[Spec, State]:
        x = self.cell.read(x, 3, "(batch, time, features)")
        (batch, time, _), hidden = x.shape, self.cell.weight.shape[0]
        if isinstance(lengths, Spec):
            beside(x, lengths, "lengths")
            need_dtype(lengths, INTEGER, "lengths")
            need_one_each("lengths", lengths, batch, "sequence")
        elif lengths is not None and not isinstance(lengths, Symbolic):
            raise DTypeError("takes lengths as a Variable; make one with tg.variable(data)")
        shape = (self.num_layers * self.directions, batch, hidden)
        state = self.cell.state(x, hx, shape, "(layers * directions, batch, hidden)")
        return x.with_shape((batch, time, self.directions * hidden)), state


@layer
class RNN(_Stack):
    def __init__(
        self,
        input_size: Size,
        hidden_size: Size,
        num_layers: Size = 1,
        nonlinearity: str = "tanh",
        bias: Flag = True,
        batch_first: Flag = True,
        dropout: float | Symbolic = 0.0,
        bidirectional: Flag = False,
        device: str | None = "CPU",
        dtype: str | None = "f32",
    ) -> None:
        options = (bias, batch_first, dropout, bidirectional)
        super().__init__(input_size, hidden_size, num_layers, *options, device, dtype)
        _need_nonlinearity(nonlinearity)


@layer
class GRU(_Stack):
    pass


@layer
class LSTM(_Stack):
    cell_type = LSTMCell


def _need_nonlinearity(nonlinearity: str) -> None:
    if not isinstance(nonlinearity, Symbolic):
        need_choice("nonlinearity", nonlinearity, ("tanh", "relu"))


def _need_state(x: Spec, state: Spec, shape: Shape, axes: str) -> None:
    beside(x, state, "state", same_dtype=True)
    if not same_shape(state.shape, shape):
        raise ShapeError(
            f"takes a state of shape {show_shape(shape)}, {axes}, for the input {x}, "
            f"but got {state}"
        )
