"""Training stays on the device, and gives the CPU's numbers."""

import numpy as np
import pytest

import typedgrad as tg
from typedgrad import CPU, f32, nn, optim


def convnet(device):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1, device=device),
        nn.BatchNorm2d(4, device=device),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(4 * 14 * 14, 10, device=device),
    )


def train_one_epoch(model, images, labels):
    """Gives the mean loss, and the accuracy afterwards."""
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses = []
    images, labels = tg.data.shuffle(images, labels)
    for step, (x, y) in enumerate(tg.data.batches(images, labels, batch_size=8, shuffle=True)):
        x = tg.data.random_flip(tg.data.random_crop(x.astype(f32) / 255, 28, padding=2))
        x = tg.data.cutout(x, 6)
        if step % 3:
            x, y = (tg.data.mixup, tg.data.cutmix)[step % 3 - 1](x, y, 10)
        loss = tg.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    model.eval()
    with tg.no_grad():
        accuracy = tg.accuracy(model(images.astype(f32) / 255), labels)
    return tg.stack(losses).mean().item(), accuracy.item()


@pytest.fixture
def data():
    return [x[:28] for x in tg.data.fashion_sample().train]


def test_an_epoch_moves_only_the_numbers_that_it_prints(gpu, data):
    model, on_device = convnet(gpu.device), [x.to(gpu.device) for x in data]
    with tg.profile() as report:
        printed = train_one_epoch(model, *on_device)
    moved = [(one.direction, one.shape) for one in report.transfers]
    assert moved == [("download", ())] * len(printed)
    assert {one.device for one in report.kernels if one.nbytes} == {gpu.device}


def test_one_seed_gives_the_same_training_on_the_cpu(gpu, data):
    results = []
    for device in (CPU(), gpu.device, gpu.device):
        tg.seed(3)
        results.append(train_one_epoch(convnet(device), *(x.to(device) for x in data)))
    np.testing.assert_allclose(results[1], results[0], rtol=1e-3)
    assert results[2] == results[1]


@pytest.mark.parametrize(
    "op",
    [
        lambda x: tg.avg_pool2d(x, 3, padding=1, count_include_pad=False),
        lambda x: tg.adaptive_avg_pool2d(x, 3),
        lambda x: tg.interpolate(x, 7, mode="bilinear"),
        lambda x: tg.einsum("ncii->nci", x),
    ],
    ids=["avg_pool2d", "adaptive_avg_pool2d", "interpolate", "einsum"],
)
def test_tables_that_follow_from_sizes_are_uploaded_once(gpu, op):
    x = tg.randn((1, 2, 5, 5), device=gpu.device)
    first = op(x)
    with tg.profile() as report:
        again = op(x)
    assert report.transfers == []
    np.testing.assert_array_equal(again.to(CPU()).numpy(), first.to(CPU()).numpy())
