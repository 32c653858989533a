# ruff: noqa: B008
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

import typedgrad as tg
from typedgrad import CPU, D0, D1, D2, D3, D4, DN, OpenCL, Variable, f32, i64, nn
from typedgrad.dims import B, C, Dev, F, Hidden, In, Lead, Out, S, T


def unknown_rank(x: Variable, anything: Any, sizes: tuple[int, ...], axis: int) -> None:
    h = nn.Linear(784, 128)(x)  # is: f32 (..., 128) CPU
    a = h.reshape(*h.shape[:-1], 4, h.shape[-1] // 4)  # is: f32 (..., 4, 32) CPU
    b = tg.conv2d(x, x)  # is: ? (?, ?, ?, ?) ?
    c = h.sum(axis)  # is: f32 ? CPU
    d = tg.zeros(sizes, i64)  # is: i64 ? CPU
    e = tg.zeros(anything, device=anything)  # is: f32 ? ?
    f = tg.variable(anything, device=OpenCL())  # is: ? ? OpenCL
    g = tg.variable(np.zeros(3))  # is: f64 ? CPU
    print(a, b, c, d, e, f, g)
    y = tg.variable([[1, 2, 3], [4, 5, 6]])  # is: i64 (2, 3) CPU
    nn.Linear(64, 10)(h)  # shape: 64 128 (...,
    h + y  # dtype: f32 i64


def any_shape(x: Variable[f32, S, CPU], y: Variable[F, DN[*Lead, C], Dev]) -> Variable[f32, S, CPU]:
    z = y.mean(-1)  # is: F (*Lead,) Dev
    z = y[..., None] * 2  # is: F (*Lead, C, 1) Dev
    z = x.sum(axis=2)  # is: f32 ? CPU
    print(z)
    return nn.Linear(4, 8)(nn.LayerNorm(4)(x))


def branches(x: Variable[f32, D3[B, T, 8], CPU], flag: bool) -> None:
    if flag:
        x = x[:, 1:]
    y = x * 1  # is: f32 (B, ?, 8) CPU
    if flag:
        x = x.mean(1)
    y = x.relu()  # is: f32 (B, ..., 8) CPU
    y = x + tg.ones((len(x), 8))
    nn.Linear(4, 4)(x)  # shape: 4 8
    for _ in range(9):
        y = tg.concat([y, y], axis=-1)
    nn.Linear(4096, 4)(y)


def containers(a: Variable[f32, D2[B, 3]], b: Variable[f32, D2[B, 5]]) -> None:
    parts = [a, b]
    y = tg.concat(parts, axis=1)  # is: f32 (B, 8) ?
    grown = [a]
    grown.append(b)
    y = tg.concat(grown, axis=1)  # is: f32 (B, ?) ?
    named = {"a": a}
    named["labels"] = b.argmax(1)
    tg.cross_entropy(named["a"], named["labels"])
    declared: list[Variable[f32, D2[B, 3]]] = [a]
    declared.append(y)
    declared.append(b)  # shape: declared 3 5
    for row in b:
        y = row * 1  # is: f32 (5,) ?


def callables(
    f: Callable[[Variable[f32, D1[3]]], Variable[i64, D1[4]]],
) -> Iterator[Variable[f32, D1[3]]]:
    def doubled(x: Variable[F, D1[B]]) -> Variable[F, D1["2 * B"]]:
        return tg.concat([x, x])

    y = f(tg.zeros((3,))) * 1  # is: i64 (4,) ?
    y = doubled(tg.zeros((3,)))  # is: f32 (6,) ?
    f(y)  # shape: 3 6
    yield y[:3]
    yield y  # shape: 3 6


@dataclass
class Options(Generic[Hidden]):
    hidden: Hidden = 128


class MLP(nn.Module, Generic[In, Hidden, Dev]):
    def __init__(self, n_in: In, options: Options[Hidden], device: Dev = CPU()) -> None:
        super().__init__()
        self.wide = 4 * options.hidden
        self.net = nn.Sequential(
            {"fc": nn.Linear(n_in, self.wide, device=device), "act": nn.ReLU()}
        )
        self.last: Variable[f32, D1[In], Dev] | None = None

    def forward(self, x: Variable[f32, D2[B, In], Dev]) -> Variable[f32, D2[B, "4 * Hidden"], Dev]:
        self.last = x[-1]
        self.last = x[:, -1]  # shape: last B In
        return self.net(x)


model = MLP(784, Options())
out = model(tg.zeros((2, 784)))  # is: f32 (2, 512) CPU
out = tg.zeros((model.wide // 2,))  # is: f32 (256,) CPU
model(tg.zeros((2, 784), device=OpenCL()))  # device: CPU OpenCL
tg.relu(3)  # arg-type: relu


class Residual(nn.Module, Generic[In, Out]):
    def __init__(self, n_in: In, n_out: Out) -> None:
        super().__init__()
        self.fc, self.same = nn.Linear(n_in, n_out), n_in == n_out

    def forward(
        self, x: Variable[f32, D3[B, T, In]], mask: Variable[f32, D2[B, T]] | None
    ) -> Variable:
        h = self.fc(x)
        h = h + x if h.shape == x.shape else h
        if self.same:
            h = h + x
            self.fc(x).swapaxes(0, 1) + x  # shape: T B
        if mask is not None:
            self.fc(x) + x  # shape: Out In
        if not self.same:
            return h
        return self.fc(x) + x


def asserted(q: Variable[f32, D2[B, C]], k: Variable[f32, D2[T, In]]) -> None:
    q @ k.T  # shape: C In
    assert q.shape[1] == k.shape[1]
    q @ k.T
    tg.ones((2, 3)) @ tg.ones((4, 5))  # shape: 3 4


def step(x: Variable[f32, D4[B, 1, 28, 28]], y: Variable[i64, D1[B]]) -> Variable[f32, D0]:
    return x.mean()


def callbacks(apply: Callable[[Callable[[Variable[i64, D1]], Variable]], None]) -> None:
    images, labels = tg.data.fashion_sample().train
    optimizer = tg.optim.SGD(model.parameters(), lr=0.1)
    scaled = tg.data.batches(images.astype(f32), labels, batch_size=8)
    raw = tg.data.batches(images, labels, batch_size=8)
    tg.train.Trainer(model, optimizer, step, scaled)
    tg.train.Trainer(model, optimizer, step, raw)  # dtype: step f32 u8
    apply(tg.relu)
    apply(lambda ids: ids + 1)
    apply(tg.exp)  # dtype: exp i64
