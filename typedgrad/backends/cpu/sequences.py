"""LSTM, GRU and attention."""

import math
from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.cpu.launcher import Launcher, ceil_div, integers, real, takes
from typedgrad.backends.cpu.threads import get_num_threads
from typedgrad.backends.fused import Fused, only_needed

_HEADS_INSIDE = (0, 2, 1, 3)  # Then joining the heads afterwards is a view.
_WIDEST_HEAD = 4096  # A block of queries must fit a thread's scratch memory.
_QUERIES = 96  # As in attention.c.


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
        (batch, steps, features), (width, hidden) = x.layout.shape, w_hh.layout.shape
        is_lstm, dtype = len(states) == 2, x.dtype
        states = [self.contiguous(state) for state in states]
        inputs = self.reshape(x, (batch * steps, features))
        activations = self.linear(inputs, w_ih, biases[0])
        y = self.empty((batch, steps, hidden), dtype)
        cells, numbers = self.allocate(y.layout), integers(batch, steps, hidden, width // hidden)
        weight, bias = self.contiguous(w_hh), None if is_lstm else self.plain(biases[1])

        def run(name: str, *grads: Array | None) -> None:
            room = self.empty((width, hidden + 32), "f32"), self.empty((2, batch, width), "f32")
            arrays = (weight, *room, bias, states[0], states[-1], activations, y, cells)
            self.run("recurrent", name, numbers, *arrays, *grads, dtype=dtype)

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
            carried = [self.narrowed(state, dtype) for state in carried]
            return only_needed(needed, gx, *carried, w_ih_grad, w_hh_grad, *bias_grads)

        run("forward", *[None] * 5)
        end = (batch, hidden), (steps * hidden, 1), (steps - 1) * hidden
        last = [self.copy(one.view(*end)) for one in (y, cells)[: len(states)]]
        return Fused((y, *last), backward, (y,))

    def _delayed(self, y: Array, first: Array) -> Array:
        """The state before each step, as (batch * steps, hidden)."""
        batch, steps, hidden = y.shape
        if steps == 1:
            return first
        delayed = self.allocate(y.layout)
        self.initialise(delayed.narrow(1, 0, 1), self.reshape(first, (batch, 1, hidden)))
        self.initialise(delayed.narrow(1, 1, steps - 1), y.narrow(1, 0, steps - 1))
        return self.reshape(delayed, (batch * steps, hidden))

    def attention(
        self, query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float
    ) -> Fused | None:
        if not takes(query, key, value, mask) or max(key.shape[3], value.shape[3]) > _WIDEST_HEAD:
            return None
        (batch, heads, queries, features), (keys, values) = query.shape, value.shape[2:]
        mask = mask and mask.broadcast_to((batch, heads, queries, keys))
        inputs, dtype = (query, key, value, mask), query.dtype
        parts, pieces = _shares(batch * heads, queries)
        numbers = integers(batch, heads, queries, keys, features, values, causal)
        numbers += integers(heads // key.shape[1], heads // value.shape[1], parts, pieces)
        numbers += real(scale)
        numbers += integers(*(step for x in inputs for step in (x.strides if x else (0, 0, 0, 0))))
        y = self.empty((batch, heads, queries, values), dtype, _HEADS_INSIDE)
        moments = self.empty((batch, heads, queries, 2), "f32")
        self.run("attention", "forward", numbers, *inputs, y, moments, *[None] * 5, dtype=dtype)

        def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
            if grads[0] is None:
                return [None] * 4
            gy = self.laid_out(grads[0], _HEADS_INSIDE)
            shapes = ((batch, heads, *x.shape[2:]) for x in (query, key, value))
            results = [self.empty(shape, dtype, _HEADS_INSIDE) for shape in shapes]
            padded = sum(ceil_div(size, 16) * 16 for size in (features, values))
            arrays = (*inputs, y, moments, gy, *results, self.empty((parts, keys, padded), "f32"))
            self.run("attention", "backward", numbers, *arrays, dtype=dtype)
            return only_needed(
                needed, *map(self._by_shared_head, results, (query, key, value)), None
            )

        return Fused((y,), backward, (y,))

    grouped_attention = attention

    def _by_shared_head(self, grad: Array, x: Array) -> Array:
        """The gradient of `x`, from one for each head of the query."""
        (batch, heads, *matrix), own = grad.shape, x.shape[1]
        if own == heads:
            return grad
        groups = self.reshape(grad, (batch, own, heads // own, *matrix))
        return self.reshape(self.reduce("sum", groups, (2,)), x.shape)


def _shares(heads: int, queries: int) -> tuple[int, int]:
    """The `parts` and `pieces` of attention.c. Few heads are cut, so that no thread is idle."""
    threads = get_num_threads()
    even = threads // math.gcd(heads, threads)
    pieces = min(even, ceil_div(queries, _QUERIES)) if heads < 4 * threads else 1
    return heads * pieces if pieces > 1 else min(heads, 8 * threads), pieces
