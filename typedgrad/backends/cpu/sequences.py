"""LSTM, GRU and attention."""

from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.launcher import Launcher, integers, real, takes
from typedgrad.backends.fused import Fused, only_needed

_HEADS_INSIDE = (0, 2, 1, 3)  # Then joining the heads afterwards is a view.


class SequenceKernels(Launcher):
    def lstm(
        self, x: Array, h: Array, c: Array, w_ih: Array, w_hh: Array, bias: Array | None
    ) -> Fused | None:
        return self._recur(x, (h, c), w_ih, w_hh, (bias,)) if takes(x, h) else None

    def gru(
        self, x: Array, h: Array, w_ih: Array, w_hh: Array, b_ih: Array | None, b_hh: Array | None
    ) -> Fused | None:
        return self._recur(x, (h,), w_ih, w_hh, (b_ih, b_hh)) if takes(x, h) else None

    def _recur(
        self,
        x: Array,
        states: Sequence[Array],
        w_ih: Array,
        w_hh: Array,
        biases: Sequence[Array | None],
    ) -> Fused:
        (batch, steps, features), (width, hidden) = x.shape, w_hh.shape
        is_lstm = len(states) == 2
        states = [self.contiguous(state) for state in states]
        inputs = self.reshape(x, (batch * steps, features))
        activations = self.linear(inputs, w_ih, biases[0])
        y, cells = (self.empty((batch, steps, hidden), "f32") for _ in range(2))
        weight, bias = self.contiguous(w_hh), None if is_lstm else self.plain(biases[1])

        def run(name: str, *grads: Array | None) -> None:
            numbers = integers(batch, steps, hidden, width // hidden)
            packed = self.empty((width, hidden + 32), "f32")
            arrays = (weight, packed, bias, states[0], states[-1], activations, y, cells)
            self.run("recurrent", name, numbers, *arrays, *grads)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            carried = [
                self.initialise(self.empty((batch, hidden), "f32"), g or 0) for g in grads[1:]
            ]
            input_share = self.allocate(activations.layout)
            own_share = input_share if is_lstm else self.allocate(activations.layout)
            run("backward", self.plain(grads[0]), carried[0], carried[-1], input_share, own_share)
            *_, needs_w_ih, needs_w_hh = needed[: 3 + len(states)]
            gx = self.reshape(self.matmul(input_share, w_ih), x.shape) if needed[0] else None
            w_ih_grad = self.matmul(input_share.swapaxes(0, 1), inputs) if needs_w_ih else None
            w_hh_grad = None
            if needs_w_hh:
                w_hh_grad = self.matmul(own_share.swapaxes(0, 1), self._delayed(y, states[0]))
            shares = zip(biases, (input_share, own_share), strict=False)
            bias_grads = [own and self.total(share) for own, share in shares]
            return only_needed(needed, gx, *carried, w_ih_grad, w_hh_grad, *bias_grads)

        run("forward", *[None] * 5)
        ends = (one.narrow(1, steps - 1, 1) for one in (y, cells)[: len(states)])
        last = (self.reshape(self.copy(end), (batch, hidden)) for end in ends)
        return Fused((y, *last), backward, (y,))

    def _delayed(self, y: Array, first: Array) -> Array:
        """The state before each step, as (batch * steps, hidden)."""
        batch, steps, hidden = y.shape
        delayed = self.allocate(y.layout)
        self.initialise(delayed.narrow(1, 0, 1), self.reshape(first, (batch, 1, hidden)))
        self.initialise(delayed.narrow(1, 1, steps - 1), y.narrow(1, 0, steps - 1))
        return self.reshape(delayed, (batch * steps, hidden))

    def attention(
        self, query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float
    ) -> Fused | None:
        if not takes(query, key, value, mask):
            return None
        (batch, heads, queries, features), (keys, values) = query.shape, value.shape[2:]
        mask = mask and mask.broadcast_to((batch, heads, queries, keys))
        inputs = (query, key, value, mask)
        numbers = integers(batch, heads, queries, keys, features, values, causal) + real(scale)
        numbers += integers(*(step for x in inputs for step in (x.strides if x else (0, 0, 0, 0))))
        y = self.empty((batch, heads, queries, values), "f32", _HEADS_INSIDE)
        moments = self.empty((batch, heads, queries, 2), "f32")
        self.run("attention", "forward", numbers, *inputs, y, moments, *[None] * 4)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None] * 4
            gy = self.laid_out(grads[0], _HEADS_INSIDE)
            results = [self.empty(x.shape, "f32", _HEADS_INSIDE) for x in (query, key, value)]
            self.run("attention", "backward", numbers, *inputs, y, moments, gy, *results)
            return only_needed(needed, *results, None)

        return Fused((y,), backward, (y,))
