"""Plain names count as constants while they are bound once, and as unknown once they are not."""

# ruff: noqa: E731
import sys
from typing import assert_type

import typedgrad as tg
from typedgrad import CPU, D2, D3, Variable, f32, nn
from typedgrad.dims import B, D, T

batch_size, width = 64, 24
patches = (32 // 4) ** 2 + 1
channels = 1
chosen = 5
if len(sys.argv) > 1:
    chosen = 6
declared: int = 7
table = tg.zeros((3, 4))
assert_type(10**30, int)


def constants(x: Variable[f32, D2[B, D], CPU]) -> None:
    steps = 3
    y = tg.zeros((steps, 2 * width, patches))  # is: f32 (3, 48, 65) CPU
    z = tg.zeros((chosen, declared, x.shape[1] ** 2))  # is: f32 (?, ?, D * D) CPU
    nn.Linear(width, 1)(y)  # shape: 24 65
    if channels == 3:
        nn.Conv1d(3, 1, 1)(tg.zeros((2, channels, 8)))
    grown = 1
    grown += 1
    w = next(tg.zeros((grown, steps)) for steps in (1, 2))  # is: f32 (?, ?) CPU
    print(z, w)


def a_name_may_be_a_constant(x: Variable[f32, D3[B, T, D], CPU]) -> Variable[f32, D2[B, D], CPU]:
    x + tg.zeros((batch_size, 1, width))
    x + x.swapaxes(0, 1)  # shape: B T
    x + tg.zeros((7, 1, 1))  # shape: B 7
    return nn.Linear(width, width)(x[:, 0])


class Recurrent(nn.Module):
    def __init__(self) -> None:
        self.layers, self.hidden = 3, 20
        self.doubled, self.changed, self.overridden, self.count = 2, 2, 2, 0
        self.gru = nn.GRU(10, self.hidden, self.layers)

    def double(self) -> None:
        self.doubled *= 2

    def forward(self, x: Variable[f32, D3[B, T, 10], CPU]) -> None:
        self.gru(x, tg.zeros((1, len(x), self.hidden)))  # shape: 3 1
        y = tg.zeros((self.doubled, self.changed, self.count))  # is: f32 (?, ?, ?) CPU
        if self.layers == 1:
            self.gru(x, tg.zeros((1, len(y), self.hidden)))


class Deeper(Recurrent):
    def __init__(self, other: Recurrent) -> None:
        super().__init__()
        self.overridden = other.changed = 4
        self.state = y = tg.zeros((self.overridden, self.hidden))
        z = y * 2  # is: f32 (?, 20) CPU
        print(z)


def closures() -> None:
    x, kept = tg.zeros((4, 8)), tg.zeros((4, 8))

    def project() -> Variable[f32, D2[4, 16], CPU]:
        tg.concat([x, x]) @ tg.zeros((16, 2))
        tg.zeros((x.shape[1],)) + tg.zeros((16,))
        kept @ tg.zeros((16, 2))  # shape: 8 16
        return x

    late = lambda: x.T + tg.zeros((16, 4))
    x @ tg.zeros((16, 2))  # shape: 8 16
    x = tg.concat([x, x], axis=1)
    print(project(), late)

    rows = tg.zeros((1, 4))

    def grow() -> None:
        nonlocal rows
        rows = tg.concat([rows, rows])

    grow()
    tg.zeros((3, 2)) @ rows
    same = rows
    same[1]


def replace_table() -> None:
    global table
    table = tg.zeros((5, 4))


def use_table() -> Variable:
    return tg.zeros((2, 5)) @ table
