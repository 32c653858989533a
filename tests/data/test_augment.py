import numpy as np
import pytest
import torch

import typedgrad as tg
from typedgrad.core.variable import to_host

VIEWS = {
    "plain": lambda x: x,
    "channels last": lambda x: tg.variable(
        to_host(x).transpose(0, 2, 3, 1).copy(), device=x.device
    ).permute(0, 3, 1, 2),
    "reversed slice": lambda x: x[1:, :, ::-1],
    "strided": lambda x: x[::2, 1:],
    "broadcast": lambda x: tg.broadcast_to(x[:1], x.shape),
}


def numbered(device, count=200):
    return tg.arange(count * 60, device=device).reshape(count, 2, 5, 6).astype(tg.f32) + 1


def test_shuffle_keeps_rows_together(device):
    x = tg.arange(50, device=device)
    a, b = tg.data.shuffle(x, x[:, None] * 2)
    assert a.tolist() != sorted(a.tolist()) == list(range(50))
    assert b.tolist() == [[2 * n] for n in a.tolist()]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("padding", [0, 1])
def test_each_crop_is_a_window_of_its_image_and_all_windows_occur(device, view, padding):
    x = VIEWS[view](numbered(device))
    height, width = 4 + 2 * padding, 4 + 2 * padding
    crops = to_host(tg.data.random_crop(x, (height, width), padding))
    padded = np.pad(to_host(x), [(0, 0)] * 2 + [(padding, padding)] * 2)
    windows = [padded[..., t : t + height, n : n + width] for t in range(2) for n in range(3)]
    matches = (np.array(windows) == crops).all(axis=(2, 3, 4))
    assert matches.any(axis=0).all()
    assert matches.any(axis=1).all()


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("padding", [0, 1])
def test_a_crop_takes_its_rows_and_flips_them_in_the_same_pass(device, view, padding):
    x = VIEWS[view](numbered(device, 20))
    rows = np.arange(300) % 19 - 9
    height, width = 4 + 2 * padding, 4 + 2 * padding
    chosen = tg.variable(rows, dtype=tg.i32, device=device)
    crops = to_host(tg.data.random_crop(x, (height, width), padding, flip=0.3, rows=chosen))
    padded = np.pad(to_host(x)[rows], [(0, 0)] * 2 + [(padding, padding)] * 2)
    windows = np.array([padded[..., t : t + height, n : n + width] for t, n in np.ndindex(2, 3)])
    matches = (np.array([windows, windows[..., ::-1]]) == crops).all(axis=(3, 4, 5))
    assert (matches.sum(axis=(0, 1)) == 1).all()
    assert matches.any(axis=2).all()
    assert 60 <= matches[1].sum() <= 120


@pytest.mark.parametrize("dtype", [tg.u8, tg.f16, tg.f32])
@pytest.mark.parametrize(("p", "least", "most"), [(0, 0, 0), (0.3, 40, 80), (1, 200, 200)])
def test_flip(device, dtype, p, least, most):
    x = (numbered(device) % 251).astype(dtype)
    before, after = to_host(x), to_host(tg.data.random_flip(x, p))
    flipped = (after == before[..., ::-1]).all(axis=(1, 2, 3))
    assert least <= flipped.sum() <= most
    np.testing.assert_array_equal(after[~flipped], before[~flipped], strict=True)


def test_cutout_clears_one_box_in_all_channels(device):
    x = numbered(device)
    after = to_host(tg.data.cutout(x, (2, 3)))
    cleared = after == 0
    rows, columns = cleared.any(axis=(1, 3)), cleared.any(axis=(1, 2))
    assert (cleared == rows[:, None, :, None] & columns[:, None, None]).all()
    assert (set(rows.sum(1)), set(columns.sum(1))) == ({1, 2}, {2, 3})
    assert cleared.any(axis=0).all()
    assert (after == to_host(x))[~cleared].all()


@pytest.mark.parametrize("mix", [tg.data.mixup, tg.data.cutmix])
def test_the_labels_tell_how_much_of_each_image_there_is(device, mix):
    labels = tg.arange(60, device=device) % 6
    x = tg.broadcast_to(tg.one_hot(labels, 6, tg.f32)[:, :, None, None], (60, 6, 7, 9))
    mixed, soft = mix(x, labels, 6)
    assert len(np.unique(to_host(soft))) > 10
    for images, targets in ((mixed, soft), tg.data.mixup(mixed, soft)):
        np.testing.assert_allclose(to_host(images).mean(axis=(2, 3)), to_host(targets), atol=1e-5)
        np.testing.assert_allclose(to_host(targets).sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 1, 8])
def test_shares_follow_the_beta_distribution(device, alpha):
    labels = tg.arange(1000, device=device)
    _, soft = tg.data.mixup(tg.zeros((1000, 1), device=device), labels, 1000, alpha)
    torch.manual_seed(0)
    expected = torch.distributions.Beta(float(alpha), float(alpha)).sample((20_000,)).numpy()
    grid = np.linspace(0.01, 0.99, 30)[:, None]
    gaps = (to_host(soft).diagonal() < grid).mean(axis=1) - (expected < grid).mean(axis=1)
    assert abs(gaps).max() < 0.06


AUGMENTATIONS = {
    "shuffle": lambda x: tg.data.shuffle(x)[0],
    "crop": lambda x: tg.data.random_crop(x, 3, 1),
    "crop and flip": lambda x: tg.data.random_crop(
        x, 2, flip=0.5, rows=tg.randperm(len(x), device=x.device)
    ),
    "flip": tg.data.random_flip,
    "cutout": lambda x: tg.data.cutout(x, 2),
    "mixup": lambda x: tg.data.mixup(x, tg.arange(len(x), device=x.device), 3)[0],
    "cutmix": lambda x: tg.data.cutmix(x, tg.arange(len(x), device=x.device), 3)[0],
}


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_gradients_empty_batches_and_dry_runs(name):
    def seeded(x):
        tg.seed(1)
        return AUGMENTATIONS[name](x)

    x = tg.randn((3, 1, 3, 4), dtype=tg.f64, requires_grad=True)
    assert tg.gradcheck(seeded, [x])
    np.testing.assert_array_equal(seeded(x).numpy(), seeded(x.detach()).numpy())
    shape = seeded(x).shape
    assert seeded(x[:0]).shape == (0, *shape[1:])
    with tg.dry_run():
        assert seeded(x.detach().to(tg.CUDA())).shape == shape


def test_a_crop_of_a_row_that_is_not_there_raises(device):
    with pytest.raises(IndexError, match="a row of 4"):
        tg.data.random_crop(numbered(device, 4), 3, rows=tg.variable([0, 4], device=device))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: tg.data.random_crop(x, 6), r"cannot cut size=6 out of \(4, 2, 5, 6\)"),
        (lambda x, y: tg.data.random_crop(x, 3, flip=2), "flip=2"),
        (lambda x, y: tg.data.random_crop(x, 3, rows=x[0, 0, 0]), "rows"),
        (lambda x, y: tg.data.random_flip(x[0]), "rank 4"),
        (lambda x, y: tg.data.random_flip(x, 2), "p=2"),
        (lambda x, y: tg.data.cutout(x, -1), "size=-1"),
        (lambda x, y: tg.data.mixup(x, y), "needs num_classes"),
        (lambda x, y: tg.data.mixup(x, y, 3), "label of 3"),
        (lambda x, y: tg.data.cutmix(x, y, 4, 0), "alpha=0"),
        (lambda x, y: tg.data.cutmix(x.astype(tg.u8), y, 4), "float dtype"),
        (lambda x, y: tg.data.shuffle(x, y[1:]), "as many rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tg.MismatchError, match=message):
        call(numbered(tg.CPU(), 4), tg.arange(4))
