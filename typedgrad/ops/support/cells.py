"""The recurrent cells. Each is written once, and runs on Variables or as one formula."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from typedgrad.backends import formula as f
from typedgrad.backends.formula import Formula, Term
from typedgrad.ops import activations, elementwise
from typedgrad.ops.support import derivatives
from typedgrad.ops.support.exponentials import logistic

_Values: TypeAlias = Sequence[Any]  # All Variables, or all terms.


class Functions(NamedTuple):
    sigmoid: Callable[[Any], Any]
    tanh: Callable[[Any], Any]
    relu: Callable[[Any], Any]


def on_variables() -> Functions:
    return Functions(activations.sigmoid, elementwise.tanh, activations.relu)


_ON_TERMS = Functions(logistic, f.tanh, lambda x: f.where(x <= 0, 0, x))


class Cell:
    """`advance` gives the next state from each gate's share of the input and of the state."""

    def __init__(
        self,
        gates: int,
        states: int,
        advance: Callable[[Functions, _Values, _Values, _Values], _Values],
        summed: bool = True,
    ) -> None:
        self.gates = gates
        self.states = states
        self.advance = advance
        self.summed = summed  # Whether it only ever adds the two shares of a gate.
        self._arity = 2 * gates + states + 1

    @functools.cached_property
    def forward(self) -> Formula:
        """The next state from both shares of the gates, the state, and whether to take the step."""
        return Formula("cell", self._step, self._arity)

    @functools.cached_property
    def backward(self) -> Formula:
        """The gradients of the shares (once, if they are summed) and of the state.

        It takes the operands of `forward`, then the gradient of the next state, and then two more
        that reach its first part: from the output, and through the next step's gates.
        """
        return Formula("cell_grad", self._gradients, self._arity + self.states + 2)

    def _step(self, *operands: Term) -> tuple[Term, ...]:
        gates, state, active = self.gates, operands[2 * self.gates : -1], operands[-1]
        after = self.advance(_ON_TERMS, operands[:gates], operands[gates : 2 * gates], state)
        return tuple(f.where(active, new, old) for new, old in zip(after, state, strict=True))

    def _gradients(self, *terms: Term) -> tuple[Term, ...]:
        operands = terms[: self._arity]
        first, *rest, from_output, through_gates = terms[self._arity :]
        arriving = (first + from_output + through_gates, *rest)
        results = list(zip(self._step(*operands), arriving, strict=True))
        gradients = []
        for operand in operands[self.gates if self.summed else 0 : -1]:
            found = [derivatives.tangent(result, operand, gy) for result, gy in results]
            parts = [part for part in found if part is not None]
            gradients.append(sum(parts[1:], parts[0]))
        return tuple(gradients)


def _lstm(use: Functions, from_x: _Values, from_h: _Values, state: _Values) -> _Values:
    i, forget, g, o = (a + b for a, b in zip(from_x, from_h, strict=True))
    c = use.sigmoid(forget) * state[1] + use.sigmoid(i) * use.tanh(g)
    return use.sigmoid(o) * use.tanh(c), c


def _gru(use: Functions, from_x: _Values, from_h: _Values, state: _Values) -> _Values:
    reset, keep = (use.sigmoid(from_x[gate] + from_h[gate]) for gate in (0, 1))
    proposed = use.tanh(from_x[2] + reset * from_h[2])
    return (proposed + keep * (state[0] - proposed),)


CELLS = {
    "tanh": Cell(1, 1, lambda use, from_x, from_h, state: (use.tanh(from_x[0] + from_h[0]),)),
    "relu": Cell(1, 1, lambda use, from_x, from_h, state: (use.relu(from_x[0] + from_h[0]),)),
    "lstm": Cell(4, 2, _lstm),
    "gru": Cell(3, 1, _gru, summed=False),
}
