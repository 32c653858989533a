"""Trains small models on the C kernels, and prints their losses for another platform to match."""

import json
import tempfile
from pathlib import Path

import numpy as np

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.backends.devices import backend_of


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(10, 32), nn.LSTM(32, 32)
        self.block = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.1)
        self.head = nn.Linear(32, 10)

    def forward(self, tokens):
        return self.head(self.block(self.lstm(self.embed(tokens))[0]).mean(axis=1))


def convnet():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.GELU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(16, 16, 3, padding=1), nn.Tanh(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10)),
    )


def train(model, x, labels, wrap):
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    @wrap
    def step(x, labels):
        optimizer.zero_grad()
        loss = tg.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(x, labels).item() for _ in range(6)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "modèle.safetensors")
        for _ in range(2):  # The second replaces the first.
            tg.save(model.state_dict(), path)
            model.load_state_dict(tg.load(path))
    return [*losses, step(x, labels).item()]


def losses():
    tg.seed(0)
    labels = tg.randint(0, 10, (16,))
    return [
        *train(convnet(), tg.randn((16, 3, 12, 12)), labels, tg.jit),
        *train(Reader(), tg.randint(0, 10, (16, 6)), labels, lambda step: step),
    ]


def assert_as_here(output):
    theirs = json.loads(output.splitlines()[-1])
    assert theirs["backend"] == "TunedBackend", output
    np.testing.assert_allclose(theirs["losses"], losses(), rtol=1e-3)
    assert theirs["losses"][6] < theirs["losses"][0] / 1.2
    return theirs


if __name__ == "__main__":
    from typedgrad.backends.cpu.machine import architecture

    tg.set_num_threads(3)
    backend = type(backend_of(tg.CPU())).__name__
    print(json.dumps({"losses": losses(), "backend": backend, "architecture": architecture()}))
