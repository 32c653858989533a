"""A recurrent layer on any backend, with one product and one formula a step in each pass.

It serves where a backend has no kernel of its own. Inside, time is the first axis.
"""

from collections.abc import Sequence

from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend, Operand
from typedgrad.backends.formula import ADD
from typedgrad.backends.fused import Fused, only_needed
from typedgrad.ops.support.cells import Cell


def unrolled(
    backend: Backend, cell: Cell, active: Array | None, x: Array, *arrays: Array | None
) -> Fused:
    """As the backends' `lstm` and `gru`: the arrays are the state, two weights, and the biases.

    The state stays as it is where `active` (B, T, 1) is false.
    """
    *first, w_ih, w_hh = [array for array in arrays[: cell.states + 2] if array is not None]
    biases = arrays[cell.states + 2 :]
    (batch, time, features), (width, hidden), dtype = x.shape, w_hh.shape, x.dtype
    inputs = backend.reshape(x.swapaxes(0, 1), (time * batch, features))
    from_x = backend.reshape(backend.linear(inputs, w_ih, biases[0]), (time, batch, width))
    histories = [backend.empty((time + 1, batch, hidden), dtype) for _ in first]
    states = list(zip(*map(_steps, histories), strict=True))
    for place, given in zip(states[0], first, strict=True):
        backend.write(place, given)
    flags: Sequence[Operand] = [1.0] * time if active is None else _steps(active.swapaxes(0, 1))
    operands: list[tuple[Operand, ...]] = []
    for t, gates in enumerate(_gate_steps(from_x, hidden)):
        from_h = backend.linear(states[t][0], w_hh, None if cell.summed else biases[1])
        operands.append((*gates, *_gates(from_h, hidden), *states[t], flags[t]))
        backend.elementwise(cell.forward, operands[t], dtype, states[t + 1])

    def backward(grads: Sequence[Array | None], needed: Sequence[bool]) -> list[Array | None]:
        nothing = backend.full((batch, hidden), 0, dtype)
        gy = [nothing] * time if grads[0] is None else _steps(grads[0].swapaxes(0, 1))
        carried = [backend.write(backend.empty(nothing.shape, dtype), g or 0) for g in grads[1:]]
        shares = [backend.empty(from_x.shape, dtype) for _ in biases]
        places = list(zip(*(_gate_steps(share, hidden) for share in shares), strict=True))
        through = nothing
        for t, own_share in reversed(list(enumerate(_steps(shares[-1])))):
            results = [*(gate for gates in places[t] for gate in gates), *carried]
            given = (*operands[t], *carried, gy[t], through)
            backend.elementwise(cell.backward, given, dtype, results)
            through = backend.matmul(own_share, w_hh)
        backend.elementwise(ADD, (carried[0], through), dtype, carried[:1])

        rows = [backend.reshape(share, (time * batch, width)) for share in shares]
        needs_ih, needs_hh, *needs_biases = needed[1 + cell.states :]
        before = backend.reshape(histories[0].narrow(0, 0, time), (time * batch, hidden))
        gx = backend.matmul(rows[0], w_ih) if needed[0] else None
        return only_needed(
            needed,
            gx and backend.reshape(gx, (time, batch, features)).swapaxes(0, 1),
            *carried,
            backend.matmul(rows[0].swapaxes(0, 1), inputs) if needs_ih else None,
            backend.matmul(rows[-1].swapaxes(0, 1), before) if needs_hh else None,
            *(
                backend.reshape(backend.reduce("sum", share, (0,)), (width,)) if wanted else None
                for share, wanted in zip(rows, needs_biases, strict=True)
            ),
        )

    y = histories[0].narrow(0, 1, time).swapaxes(0, 1)
    return Fused((y, *map(backend.copy, states[-1])), backward, (y,))


def _steps(x: Array) -> list[Array]:
    """A view of each position of the first axis."""
    layout, stride = x.view(x.shape[1:], x.strides[1:]).layout, x.strides[0]
    return [Array(x.storage, layout, x.offset + t * stride) for t in range(x.shape[0])]


def _gates(x: Array, hidden: int) -> list[Array]:
    """Views of the last axis, in parts of `hidden`."""
    step = x.strides[-1] * hidden
    return _steps(x.view((x.shape[-1] // hidden, *x.shape[:-1], hidden), (step, *x.strides)))


def _gate_steps(x: Array, hidden: int) -> list[tuple[Array, ...]]:
    return list(zip(*map(_steps, _gates(x, hidden)), strict=True))
