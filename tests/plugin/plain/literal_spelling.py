"""For checkers without the plugin. Just the lines marked `wrong` have errors."""

from typing import Any, Generic, Literal, TypeAlias

import numpy as np

import typedgrad as tg
from typedgrad import (
    CPU,
    D0,
    D1,
    D2,
    D3,
    D4,
    DN,
    Device,
    OpenCL,
    Variable,
    bool_,
    f32,
    f64,
    i64,
    nn,
    optim,
    u8,
)
from typedgrad.dims import B, C, Dev, F, H, In, Lead, Out, S, T, W

Images: TypeAlias = Variable[f32, D4[B, Literal[1], Literal[28], Literal[28]], Dev]


class Net(nn.Module, Generic[Dev]):
    def __init__(self, device: Dev) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 32, 3, device=device)
        self.norm = nn.BatchNorm2d(32, device=device)
        self.fc = nn.Linear(32 * 13 * 13, 10, device=device)
        self.on_host = nn.Linear(10, 10)

    def forward(self, x: Images[B, Dev]) -> Variable[f32, D2[B, Literal[10]], Dev]:
        h = tg.max_pool2d(tg.relu(self.norm(self.conv(x))), 2)
        self.conv(h.mean(1))  # wrong
        self.conv(h.astype(f64))  # wrong
        self.on_host(self.fc(h.flatten(1)))  # wrong
        return self.fc(h.flatten(1))


class MLP(nn.Module, Generic[In, Out, Dev]):
    def __init__(self, n_in: In, n_out: Out, device: Dev) -> None:
        super().__init__()
        self.up = nn.Linear(n_in, 4 * n_in, device=device)
        self.down = nn.Linear(4 * n_in, n_out, device=device)
        self.body = nn.Sequential(self.up, nn.GELU(), nn.Dropout(0.1), self.down)
        self.gain = nn.Parameter(tg.ones((n_out,), device=device))

    def forward(self, x: Variable[f32, DN[*Lead, In], Dev]) -> Variable[f32, DN[*Lead, Out], Dev]:
        return self.down(tg.gelu(self.up(x))) * self.gain + self.body(x)


class Softsign(tg.Function):
    def forward(self, x: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        self.x: Variable = x
        return x / (1 + abs(x))

    def backward(self, gy: Variable[F, S, Dev]) -> Variable[F, S, Dev]:
        return gy / (1 + abs(self.x)) ** 2


def pool(x: Variable[F, D4[B, C, H, W], Dev]) -> Variable[F, D4[B, C, Literal["H // 2"], Any], Dev]:
    return tg.avg_pool2d(x, 2)


def attend(
    x: Variable[f32, D3[B, T, C], Dev], mask: Variable[bool_, D2[T, T], Dev]
) -> Variable[f32, D3[B, T, C], Dev]:
    b, t, c = x.shape
    q = x.reshape(b, t, 2, c // 2).swapaxes(1, 2)
    scores = (q @ q.mT / c**0.5).masked_fill(~mask, -1e9)
    return (tg.softmax(scores, axis=-1) @ q).permute(0, 2, 1, 3).reshape(b, t, c)


def matrix(x: Variable[f32, D2, CPU]) -> None: ...
def scalar(x: Variable[f32, D0]) -> None: ...
def anything(x: Variable) -> None: ...


def train(model: Net[OpenCL], device: Device) -> None:
    optimizer = optim.Adam(model.parameters(), lr=1e-3)
    images, labels = tg.data.fashion_sample().train
    for x, y in tg.data.batches(images.astype(f32) / 255, labels, batch_size=64):
        loss = tg.cross_entropy(model(x.to(OpenCL())), y.to(OpenCL()))
        loss.backward()
        optimizer.step()
        print(loss.item(), loss.to(CPU()).numpy())
        Net(device)(x.to(device))
        model(x)  # wrong
        model(images.to(OpenCL()))  # wrong
        model(x.to(OpenCL()).mean(0))  # wrong
        tg.cross_entropy(model(x.to(OpenCL())), y)  # wrong
        tg.cross_entropy(Net(CPU())(x), y.astype(u8).astype(bool_))  # wrong
        loss.numpy()  # wrong
        model(x.to(OpenCL())).backward()  # wrong


def ops(
    x: Variable[f32, D2[B, C], CPU], v: Variable[f32, D1[C], CPU], ids: Variable[i64, D1, CPU]
) -> None:
    table = np.zeros((2, 3), np.float64)
    cube, far = tg.randn((2, 3, 4)), tg.zeros((2, 3), device=OpenCL())
    scores = Net(CPU())(tg.zeros((2, 1, 28, 28)))
    matrix(scores)
    matrix(tg.variable(np.zeros((2, 3), np.float32)))
    matrix(tg.variable([[1.0]]))
    matrix(2 * x - v / 3 + x.T**2)
    matrix(v + x)
    matrix(-x @ x.T)
    matrix(cube @ v)
    matrix(cube.sum(1) + cube[0] + cube.flatten(1) + cube.mean(axis=(0, 1), keepdims=True)[0])
    matrix(v[None] + v.unsqueeze(0) + tg.stack([v, v]) + tg.concat([x, x], axis=1))
    matrix(tg.where(x > 0, x, 0.0) + x[ids] + tg.one_hot(ids, 3).astype(f32))
    matrix(Softsign()(x) + MLP(3, 4, CPU())(x) + nn.Embedding(5, 3)(ids))
    matrix(nn.LSTM(4, 5)(cube)[0][:, -1] + pool(cube[None])[0, 0])
    scalar(x.sum() + tg.mse_loss(x, x) + (x.argmax(1) == ids).astype(f32).mean())
    anything(far)
    hidden = nn.Linear(3, 4)(cube)  # Its rank is not known, and must not be guessed.
    tg.conv2d(hidden.unsqueeze(1), tg.stack([hidden, hidden]))
    tg.conv2d(hidden[None] + v, nn.Embedding(5, 3)(hidden.astype(i64)) * v)
    tg.conv2d(tg.one_hot(hidden.astype(i64), 3, f32), tg.embedding(hidden.astype(i64), x))
    matrix(hidden.sum(0) + hidden.squeeze(0) + hidden[0])
    scalar(tg.cross_entropy(hidden, tg.randint(0, 4, (2, 3))))
    anything(nn.Parameter(x))
    optim.SGD([nn.Parameter(x), nn.Parameter(v)], lr=0.1)

    matrix(cube)  # wrong
    matrix(far)  # wrong
    scalar(tg.randint(0, 4, (2, 3)).astype(f32))  # wrong
    matrix(tg.zeros((2, 3), i64))  # wrong
    wide = tg.variable(table)
    matrix(wide)  # wrong
    matrix(x.sum(0))  # wrong
    matrix(x.sum())  # wrong
    matrix(x > 0)  # wrong
    matrix(v + v)  # wrong
    matrix(2 * v.exp())  # wrong
    matrix(cube @ x)  # wrong
    matrix(x.reshape(-1))  # wrong
    matrix(x.unsqueeze(0))  # wrong
    matrix(x.squeeze(0))  # wrong
    matrix(x.flatten())  # wrong
    matrix(x[0])  # wrong
    matrix(x[None])  # wrong
    pair = tg.stack([x, x])
    matrix(pair)  # wrong
    matrix(cube.argmax(1))  # wrong
    matrix(Softsign()(v))  # wrong
    matrix(nn.ReLU()(cube))  # wrong
    print(x + far)  # wrong
    print(x * ids)  # wrong
    print(x @ far)  # wrong
    tg.exp(ids)  # wrong
    tg.concat([x, far])  # wrong
    tg.mse_loss(x, v)  # wrong
    nn.MSELoss()(x, v)  # wrong
    tg.conv2d(cube, cube)  # wrong
    nn.Embedding(5, 3)(x)  # wrong
    nn.Linear(3, 4)(ids)  # wrong
    nn.LSTM(4, 5)(x)  # wrong


def brain_floats(x: Variable[tg.bf16, D2, CPU], half: Variable[tg.f16, D2, CPU]) -> float:
    layer = nn.Linear(3, 4, dtype=tg.bf16)
    y: Variable[tg.bf16, D2, CPU] = tg.tanh(x) * 2 + half.astype(tg.bf16)
    z: Variable[tg.f16, D2, CPU] = x  # wrong
    print(x + half)  # wrong
    moved = nn.Linear(3, 4).to(OpenCL(), tg.bf16)
    print(z, moved(x.to(OpenCL())), moved.weight)
    return layer(y).sum().item()


def wrong_result(x: Variable[f32, D2[B, C], Dev]) -> Variable[f32, D1[B], Dev]:
    return x.relu()  # wrong
