"""Right code with few annotations, as people write it."""

import argparse
import functools
import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import (
    Any,
    Generic,
    NamedTuple,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    assert_type,
    overload,
)

import numpy as np
from beartype import beartype

import typedgrad as tg
from typedgrad import CPU, D0, D1, D2, D3, D4, Device, Variable, f32, i64, nn, optim
from typedgrad.dims import B, C, Dev, F, Hidden, S, T

Rows = TypeVar("Rows")


class Recurrent(nn.Module):
    def __init__(self, hidden: int, device: Device) -> None:
        super().__init__()
        self.cell = nn.GRUCell(3, hidden, device=device)
        self.state = tg.zeros((1, 1))
        self.mean = nn.Buffer(tg.zeros((hidden,), device=device))
        self.width = 3
        self.act = tg.relu
        if hidden > 4:
            self.head = nn.Linear(hidden, 2, device=device)
        else:
            self.head = nn.Linear(hidden, 5, device=device)

    def reset(self, batch: int) -> None:
        self.state = tg.zeros((batch, len(self.mean)), device=self.mean.device)

    def forward(self, x: Variable[f32, D3[B, T, 3]]) -> Variable[f32, D2[B, 5]]:
        self.width = x.shape[-1]
        for t in range(x.shape[1]):
            self.state = self.cell(x[:, t], self.state)
        self.mean = 0.9 * self.mean + 0.1 * self.state.detach().mean(0)
        return self.head(self.act(self.state))


class Stack(nn.Module, Generic[Hidden]):
    def __init__(self, hidden: Hidden, sizes: list[int]) -> None:
        super().__init__()
        self.first = nn.Linear(6, hidden)
        self.layers = [nn.Linear(hidden, 7)]
        self.layers += [nn.Linear(7, 9)]
        self.layers.append(nn.Linear(9, 4))
        more: list[nn.Module] = []
        for n_in, n_out in itertools.pairwise(sizes):
            more += [nn.Linear(n_in, n_out), nn.Tanh()]
        self.rest = nn.Sequential(*more, *[nn.Dropout(0.1)])
        self.named = nn.Sequential(OrderedDict([("act", nn.ReLU())]))
        self.a, self.b = nn.Linear(4, 11), nn.Linear(11, 4)

    @classmethod
    def small(cls, hidden: Hidden) -> Self:
        return cls(hidden, [4, 4])

    def forward(self, x: Variable[f32, D2[B, 6], CPU]) -> Variable[f32, D2[B, 4], CPU]:
        x = self.first(x)
        for layer in self.layers[:-1]:
            x = layer(x).relu()
        x = self.layers[-1](x)
        for one in (self.a, self.b):
            x = one(x)
        for module in self.rest:
            x = module(x)
        return self.named(self.rest[-1](x))


class FineTuned(Stack[Hidden]):
    def __init__(self, hidden: Hidden) -> None:
        super().__init__(hidden, [4, 4])
        self.a, self.b = nn.Linear(4, 6), nn.Linear(6, 4)

    def forward(self, x: Variable[f32, D2[B, 6], CPU]) -> Variable[f32, D2[B, 4], CPU]:
        return super().forward(x) + self.b(x)


class Batch(TypedDict):
    x: Variable[f32, D2[Any, 6]]
    y: Variable[i64, D1]


class Step(NamedTuple):
    state: Variable
    reward: float


@dataclass
class History:
    best: Variable[f32, D0] = field(default_factory=lambda: tg.zeros(()))
    losses: list[Variable] = field(default_factory=list)


class Scorer(Protocol):
    def __call__(self, x: Variable[f32, D2[B, 6], CPU]) -> Variable[f32, D2[B, 4], CPU]: ...


@overload
def summed(x: Variable[f32, D1]) -> Variable[f32, D0]: ...
@overload
def summed(x: Variable[f32, D2]) -> Variable[f32, D1]: ...
def summed(x: Variable) -> Variable:
    return x.sum(-1)


@tg.checked
def scaled(x: Variable[F, S, Dev], by: float = 2.0) -> Variable[F, S, Dev]:
    return x * by


@beartype
def normalised(x: Variable[f32, D2[B, C]]) -> Variable[f32, D2[B, C]]:
    rows, columns = x.shape
    return (x - x.sum(0) / rows) * columns**-0.5 / math.sqrt(max(rows, 1))


def total(values: Iterable[Variable[f32, D0]]) -> Variable[f32, D0]:
    return functools.reduce(tg.add, values)


def twice(f: Callable[[Variable], Variable], x: Variable) -> Variable:
    return f(f(x))


def evaluate(model: nn.Module, batches: Iterable[tuple[Variable, Variable]]) -> float:
    right, count = 0.0, 0
    with tg.no_grad():
        for x, y in batches:
            right += (model(x).argmax(axis=1) == y).sum().item()
            count += y.shape[0]
    return right / count


def score(scorer: Scorer, batch: Batch) -> list[Variable[f32, D0]]:
    return [tg.cross_entropy(scorer(batch["x"]), batch["y"]), batch["x"].mean()]


def to_colour(x: Variable[f32, D4[B, C, Rows, 8], CPU]) -> Variable[f32, D2[B, Any], CPU]:
    b, c, rows, _ = x.shape
    if c == 1:
        x = nn.Conv2d(1, 3, 1)(x)
    assert rows == 8
    return x.reshape(b, -1, len(range(rows)), rows).flatten(1)


def fine_tune(x: Variable[f32, D2[B, 6], CPU]) -> Variable[f32, D2[B, 2], CPU]:
    model = nn.Sequential(nn.Linear(6, 4), nn.Linear(4, 1000))
    model[-1] = nn.Linear(4, 2)
    assert_type(x.sum(1), Variable[f32, D1[B], CPU])
    return model(x)


def by_hand() -> None:
    w, b = tg.randn((6, 4), requires_grad=True), tg.zeros((4,), requires_grad=True)
    parameters = [w, b]
    optimizer = optim.SGD(parameters, lr=0.1)
    x, y = tg.randn((8, 6)), tg.randint(0, 4, (8,))
    data = {"x": x, "y": y}
    loss = tg.cross_entropy(data["x"] @ w + b, data["y"])
    loss += 1e-4 * sum((p * p).sum() for p in parameters)
    loss.backward()
    optimizer.step()
    for p in parameters:
        assert p.grad is not None
        p.assign(p - 0.1 * p.grad)
    running = 0
    for chunk in tg.split(x, 2):
        running = running + chunk.mean()
    previous = None
    for row in x:
        previous = row if previous is None else tg.concat([previous, row])
    frames = deque([x[0]], maxlen=4)
    frames.append(y)
    widths = [x.shape[1]]
    widths.append(4)
    print(nn.Linear(widths[-1], 1)(x @ w), f"{loss.item():.3f}", float(loss), running)
    print(np.mean([float(v) for v in map(tg.mean, parameters)]), sorted(x.shape), x.shape == (8, 6))


def numbers(loss: Variable[F, D0], labels: Variable[i64, D1], anything: Variable) -> list[int]:
    assert_type(loss.item(), float)
    assert_type(labels[0].item(), int)
    assert_type((labels > 0).any().item(), bool)
    total = anything.item()
    total += 0.5
    path = [anything.argmax().item(), anything.item()]
    print(anything * anything.item(), tg.zeros((anything.item(),)), labels[anything.item()])
    return path


def optimizers(body: nn.Module, head: nn.Module) -> None:
    optim.Adam(filter(lambda p: p.requires_grad, body.parameters()))
    optim.SGD([{"params": body.parameters()}, {"params": head.parameters(), "lr": 0.1}])


def main() -> None:
    args = argparse.Namespace(device="cpu", hidden=4, kernel=3, shape=(2, 3, 8, 8))
    device = tg.device(args.device)
    recurrent = Recurrent(args.hidden, device)
    recurrent.reset(2)
    recurrent(tg.randn((2, 4, 3), device=device)).sum().backward()
    images = tg.randn(args.shape).to(device)
    features = nn.Conv2d(3, args.hidden, args.kernel, device=device)(images)
    features.reshape(len(features), -1)[:, : args.hidden].mean(axis=args.hidden - 4)

    x, y = tg.randn((8, 6)), tg.randint(0, 4, (8,))
    for model in (Stack.small(5), FineTuned(3)):
        evaluate(model, tg.data.batches(x, y, batch_size=4))
        history = replace(History(), best=total(score(model, {"x": x, "y": y})))
        history.losses.append(summed(summed(x)) + summed(x)[0])
    steps = [Step(x, 1.0), Step(y, 0.0)]
    twice(functools.partial(scaled, by=0.5), twice(scaled, normalised(steps[0].state)))
    twice(lambda v: v.T, x)
    twice(nn.Tanh(), scaled(x))
    for place in [CPU(), device]:
        x = x.to(place)
        x = nn.Linear(6, 6, device=place)(x)
    by_hand()
    to_colour(tg.ones((2, 1, 8, 8)))
    fine_tune(x)
