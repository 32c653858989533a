"""Sizes follow configs, shapes and slices, and are never stale after a change."""

from dataclasses import dataclass, replace
from typing import Generic, NamedTuple

import typedgrad as tg
from typedgrad import CPU, D2, D3, Variable, f32, nn
from typedgrad.dims import B, D, H, Out, T


@dataclass
class Config(Generic[H, D]):
    heads: H
    size: D
    name: str = ""


class Pair(NamedTuple, Generic[D]):
    size: D


def followed(c: Config[H, D], x: Variable[f32, D3[B, T, 384], CPU], start: int) -> None:
    b, t, _ = x.shape
    y = tg.zeros((c.heads * c.size, b * t, c.size - c.heads))  # is: f32 (D * H, B * T, D - H) CPU
    shape = (*x.shape[:-1], -1, 64)
    y = x.reshape(shape)  # is: f32 (B, T, 6, 64) CPU
    y = x.reshape(*shape)  # is: f32 (B, T, 6, 64) CPU
    table = tg.zeros((512, 384))
    y = table[start : start + t]  # is: f32 (T, 384) CPU
    y = table[start * t : (start + 1) * t, :8]  # is: f32 (T, 8) CPU
    y = table[start : start + 64]  # is: f32 (?, 384) CPU
    y = table[start : len(c.name) + t]  # is: f32 (?, 384) CPU
    size = (2, 3)
    if start:
        size = (3, 2)
    y = tg.zeros(size)  # is: f32 (?, ?) CPU
    print(y)


def copies(options: dict[str, int]) -> None:
    c = replace(Config(4, 24), size=32)
    y = tg.zeros((c.heads, c.size, replace(c, name="").size))  # is: f32 (4, 32, 32) CPU
    y = tg.zeros(
        (replace(c, size=options["n"]).size, Pair(2)._replace(size=3).size)
    )  # is: f32 (?, ?) CPU
    c.heads = 8
    y = tg.zeros((replace(c).heads, replace(c).size))  # is: f32 (?, 32) CPU
    print(y)


class Net(nn.Module, Generic[D, Out]):
    def __init__(self, width: D, classes: Out) -> None:
        self.head = nn.Linear(width, classes)

    def forward(self, x: Variable[f32, D2[B, D], CPU]) -> Variable[f32, D2[B, Out], CPU]:
        return self.head(x)


class Wrapper(nn.Module, Generic[Out]):
    def __init__(self, classes: Out) -> None:
        self.inner = Other(classes)

    def forward(self, x: Variable[f32, D2[B, 8], CPU]) -> Variable[f32, D2[B, Out], CPU]:
        return self.inner(x)


class Other(nn.Module, Generic[Out]):
    def __init__(self, classes: Out) -> None:
        self.fc = nn.Linear(8, classes)

    def forward(self, x: Variable[f32, D2[B, 8], CPU]) -> Variable[f32, D2[B, Out], CPU]:
        return self.fc(x)


def shrink(model: Other[Out]) -> None:
    model.fc = nn.Linear(8, 2)


def swaps(x: Variable[f32, D2[B, 384], CPU], flag: bool) -> None:
    model, kept = Net(384, 10), Net(384, 10)
    y = model(x)  # is: f32 (B, 10) CPU
    if flag:
        model.head = nn.Linear(384, 5)
    y = model(x) * 1  # is: f32 (B, ?) CPU
    model.head = nn.Linear(384, 5)
    y = model(x)  # is: f32 (B, ?) CPU
    model(x[:, :8])  # shape: 384 8
    y = kept(x)  # is: f32 (B, 10) CPU
    wrapper, other = Wrapper(10), Other(10)
    wrapper.inner.fc = nn.Linear(8, 5)
    y = wrapper(x[:, :8])  # is: f32 (B, ?) CPU
    shrink(other)
    y = other(x[:, :8])  # is: f32 (B, ?) CPU
    print(y)


@dataclass
class Declared(Generic[B]):
    k: Variable[f32, D3[B, int, 8], CPU]
    v: Variable[f32, D3[B, int, 8], CPU] | None = None


class Inferred(Generic[B]):
    def __init__(self, batch: B) -> None:
        self.k = tg.zeros((batch, 0, 8))
        self.v = tg.zeros((batch, 0, 8))
        self.last = tg.zeros((1, 1))


def caches(a: Declared[B], b: Inferred[B], x: Variable[f32, D3[B, T, 8], CPU]) -> None:
    a.k, a.v = x, x
    a.k = x.swapaxes(0, 1)  # shape: k B T
    a.k, a.v = x, x[..., 1:]  # shape: v 7 8
    b.k = x.swapaxes(0, 1)  # shape: k B T
    b.k = x[..., 1:]  # shape: k 7 8
    b.k, b.last = x, x
    b.v = tg.concat([b.v, x], axis=1)[:1]
    y = b.last * 1  # is: f32 (B, T, 8) CPU
    print(y)
