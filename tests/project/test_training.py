"""Whole training runs, beside PyTorch and on real data."""

import gc

import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad import nn, optim
from typedgrad.backends.array import Array
from typedgrad.core.graph import Node


def mlp(nn, **on):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 128, **on), nn.ReLU(), nn.Linear(128, 10, **on)
    )


def convnet(nn, **on):
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1, bias=False, **on), nn.BatchNorm2d(16, **on)),
        *(nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, **on), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 6 * 6, 10, **on)),
    )


def step(model, optimizer, loss):
    model.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


@pytest.mark.parametrize("build", [mlp, convnet])
@pytest.mark.parametrize(
    ("kind", "options"), [("SGD", {"lr": 0.01, "momentum": 0.9}), ("Adam", {})]
)
def test_the_first_20_losses_match_pytorch(build, kind, options, device):
    torch.manual_seed(0)
    twin, model = build(torch.nn), build(nn, device=device)
    model.load_state_dict({key: value.numpy() for key, value in twin.state_dict().items()})
    ours = getattr(optim, kind)(model.parameters(), **options)
    theirs = getattr(torch.optim, kind)(twin.parameters(), **options)
    images, labels = tg.data.fashion_sample().train
    losses = []
    for x, y in tg.data.batches(images[:1280].astype(tg.f32) / 255, labels[:1280], batch_size=64):
        logits, classes = twin(torch.tensor(x.numpy())), torch.tensor(y.numpy())
        losses.append(
            (
                step(model, ours, tg.cross_entropy(model(x.to(device)), y.to(device))),
                step(twin, theirs, torch.nn.functional.cross_entropy(logits, classes)),
            )
        )
    have, want = np.transpose(losses)
    np.testing.assert_allclose(have, want, 0, 1e-3)
    assert len(have) == 20
    assert have[-1] < have[0]


def test_training_leaves_no_objects_behind(device):
    model = convnet(nn, device=device)
    optimizer = optim.Adam(model.parameters())
    x, y = tg.rand((2, 1, 28, 28), device=device), tg.randint(0, 10, (2,), device=device)
    counts = []
    gc.disable()
    try:
        for _ in range(3):
            for _ in range(5):
                step(model, optimizer, tg.cross_entropy(model(x), y))
            counts.append(sum(type(one) in (tg.Variable, Array, Node) for one in gc.get_objects()))
    finally:
        gc.enable()
    assert counts[1] == counts[2]
