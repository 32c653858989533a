"""A small run with every kind of state: dropout, BatchNorm, Adam, schedules, augmentation."""

import random

import numpy as np

import typedgrad as tg
from typedgrad import nn, optim


def trainer(folder=None, device=None, **options):
    device = device or tg.CPU()
    for seed in (tg.seed, random.seed, np.random.seed):
        seed(0)
    x = tg.randn((44, 1, 3, 4), device=device)
    y = x.flatten(1)[:, :3].argmax(1)
    model = nn.Sequential(
        nn.Flatten(),
        nn.Linear(12, 8, device=device),
        nn.BatchNorm1d(8, device=device),
        nn.Dropout(0.1),
        nn.Linear(8, 3, device=device),
    )
    optimizer = optim.Adam(model.parameters(), lr=0.05)

    def step(x, y):
        random.gauss(), np.random.randn()  # A snapshot holds where these have got to.
        logits = model(tg.data.random_flip(x, 0.1) if model.training else x)
        return {"loss": tg.cross_entropy(logits, y), "accuracy": tg.accuracy(logits, y)}

    return tg.train.Trainer(
        model,
        optimizer,
        step,
        tg.data.batches(x, y, batch_size=8, shuffle=True),
        tg.data.batches(x, y, batch_size=30),
        step_schedule=optim.lr_scheduler.LinearLR(optimizer, total_iters=9),
        epoch_schedule=optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
        folder=folder,
        **{"max_grad_norm": 1.0, "quiet": True, **options},
    )


def outcome(folder):
    """The bits of all that a finished run has saved, but for the times in its log."""
    state = tg.load(folder / "snapshot.safetensors")
    lines = (folder / "log.jsonl").read_text().splitlines()
    bits = {key: np.asarray(x).tobytes() for key, x in state.items() if key != "log.records"}
    return bits, [line.partition('"seconds"')[0] for line in lines]
