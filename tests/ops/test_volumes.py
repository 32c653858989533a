"""Volumes and warps in many geometries, beside PyTorch."""

import itertools

import numpy as np
import pytest
import torch

import typedgrad as tg
from tests import targets
from tests import test_op_table as table
from tests.nn.rows import twin
from tests.nn.twins import assert_same_step, load_twin
from tests.table.row import between, floats
from tests.table.volumes import MORE
from tests.test_op_table import compare
from typedgrad import nn

more_rows = pytest.mark.parametrize("row", MORE, ids=lambda row: row.name)


@more_rows
def test_more_rows_on_the_cpu(row):
    table.test_views(row, tg.CPU())
    with targets.using("numpy") as cpu:
        table.test_the_rule_gives_the_shape_that_the_kernel_returns(row, cpu)
        if row.smooth and any(table.differentiable(row)):
            table.test_finite_differences(row, cpu)
            table.test_second_derivatives(row, cpu)


@pytest.mark.slow
@more_rows
def test_more_rows_on_each_backend(row, device):
    table.test_views(row, device)
    table.test_a_replay_on_other_values_gives_the_eager_result(row, device)


@pytest.mark.parametrize(
    ("volumes", "weight", "padding"),
    [
        ((2, 9, 19, 7, 8), (17, 9, 3, 3, 3), 1),  # Several runs of slices, the last one short.
        ((1, 70, 5, 8, 11), (67, 70, 2, 3, 3), (3, 1, 0)),  # Several panels and squares.
        ((3, 8, 1, 12, 12), (8, 8, 5, 3, 3), (2, 1, 1)),
        ((1, 16, 9, 6, 10), (3, 16, 1, 3, 3), (0, 3, 1)),
    ],
)
def test_winograd_along_the_depth(volumes, weight, padding):
    row = twin("conv3d", floats(*volumes), floats(*weight), floats(weight[0]), padding=padding)
    compare(row.looser(10), np.float32, tg.CPU())


@pytest.mark.parametrize("seed", range(24))
def test_any_geometry_along_the_depth(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation, groups = rng.integers(1, 4, 4).tolist()
    padding = int(rng.integers(4))
    depth = max((kernel - 1) * dilation + 1 - 2 * padding, 1) + int(rng.integers(5))
    x = floats(2, 2 * groups, depth, 3, 2)
    options = {"stride": (stride, 1, 2), "dilation": (dilation, 1, 1), "groups": groups}
    weight = floats(2 * groups, 2, kernel, 2, 1)
    rows = [
        twin("conv3d", x, weight, padding=(padding, 1, 0), **options),
        twin("conv_transpose3d", x, weight, output_padding=(stride - 1, 0, 1), **options),
    ]
    if depth >= kernel:
        window = ((kernel, 2, 1), (stride, 1, 1), (min(padding, kernel // 2), 1, 0))
        rows.append(twin("max_pool3d", x, *window, ceil_mode=bool(seed % 2)))
        rows.append(twin("avg_pool3d", x, *window, bool(seed % 2), bool(seed % 3)))
    for row in rows:
        compare(row, np.float32, tg.CPU())


MODES = [(2, "nearest"), (2, "bilinear"), (2, "bicubic"), (3, "nearest"), (3, "bilinear")]
PADDINGS = ("zeros", "border", "reflection")


@pytest.fixture(params=["c", "numpy"])
def cpu(request):
    """With the kernel, and with the composition."""
    with targets.using(request.param) as device:
        yield device


@pytest.mark.parametrize(("axes", "mode"), MODES)
def test_grid_sample_in_every_mode(axes, mode, cpu):
    sizes = [(1, (4, 1, 5)), (19, (2, 5, 3))]
    for padding, aligned, (channels, size) in itertools.product(PADDINGS, (False, True), sizes):
        x = floats(2, channels, *size[-axes:])
        grid = between(-3.2, 3.2, 2, *(3, 4, 9)[-axes:], axes)
        compare(twin("grid_sample", x, grid, mode, padding, aligned), np.float32, cpu)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_points_that_are_far_away_or_nan(mode, cpu):
    x = tg.variable([[[[np.inf, 2, 2, 2, 2, 2]]]], requires_grad=True)
    grid = tg.variable([[[[1e30, 0], [np.inf, 0], [np.nan, 0]]]])
    for padding, far in (("zeros", 0), ("border", 2)):
        y = tg.grid_sample(x, grid, mode, padding)
        np.testing.assert_array_equal(y.numpy().ravel(), [far, far, np.nan])
    y = tg.grid_sample(x, grid, mode, "reflection")
    assert np.isnan(y.numpy()[..., 1:]).all()
    assert tg.grad(y.sum(), x)[0].shape == x.shape


def test_an_identity_transform_gives_the_volume_back(cpu):
    x = tg.randn((1, 2, 3, 1, 4))
    for aligned in (False, True):
        grid = tg.affine_grid(tg.eye(4)[None, :3], x.shape, aligned)
        assert abs(tg.grid_sample(x, grid, align_corners=aligned) - x).max().item() < 1e-5


def unet(nn):
    return nn.Sequential(
        nn.Conv3d(1, 8, 3, padding="same", padding_mode="replicate"),
        nn.GroupNorm(2, 8),
        nn.AvgPool3d(2),
        nn.Conv3d(8, 4, 3, padding=1, bias=False),
        nn.InstanceNorm3d(4, affine=True),
        nn.Upsample(scale_factor=1.5, mode="trilinear"),
        nn.ConvTranspose3d(4, 3, 2, 2),
    )


def test_a_network_on_volumes_follows_its_twin_and_keeps_its_channels_last():
    ours, theirs = unet(nn), unet(torch.nn)
    load_twin(ours, theirs)
    x = np.random.default_rng(0).standard_normal((2, 1, 4, 6, 4), np.float32)
    assert_same_step(ours, theirs, tg.CPU(), x)
    assert ours(tg.variable(x)).permute(0, 2, 3, 4, 1).numpy().flags.c_contiguous


def test_blocks_never_share_memory_with_their_input():
    x = tg.ones((1, 1, 1, 4))
    made = [tg.unfold(x, (1, 2)), tg.pixel_shuffle(x, 1), tg.pixel_unshuffle(x, 1)]
    x.assign(0)
    assert [y.min().item() for y in made] == [1, 1, 1]


IMAGES, VOLUMES = tg.zeros((2, 3, 4, 5)), tg.zeros((2, 3, 4, 4, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Conv3d(3, 4, 3)(VOLUMES[0]), r"Conv3d .* depth, .* add a batch axis"),
        (lambda: nn.Conv3d(3, 4, (3, 3)), "Conv3d takes kernel_size as one number or a tuple of 3"),
        (lambda: nn.MaxPool3d(2, padding=2), "MaxPool3d needs padding of at most half"),
        (lambda: nn.BatchNorm3d(3)(IMAGES), "BatchNorm3d takes its input with rank 5"),
        (lambda: nn.PixelShuffle(0), "PixelShuffle needs upscale_factor of at least 1"),
        (lambda: nn.PixelShuffle(2)(IMAGES), "PixelShuffle .* a multiple of 4 channels"),
        (lambda: tg.pixel_unshuffle(IMAGES, 2), "does not divide both the height and the width"),
        (lambda: tg.unfold(IMAGES, 5), "unfold .* does not fit"),
        (lambda: tg.fold(IMAGES[0], 4, 2), r"fold takes \(batch, channels \* 4, 9\)"),
        (lambda: tg.grid_sample(IMAGES, IMAGES[:, :2]), r"use .permute\(0, 2, 3, 1\)"),
        (lambda: tg.grid_sample(IMAGES, IMAGES[:1, ..., :2]), "a grid for each item"),
        (lambda: tg.grid_sample(IMAGES, IMAGES[..., :2].astype(tg.f64)), "the grid is f64"),
        (lambda: tg.grid_sample(VOLUMES, VOLUMES[..., :3], "bicubic"), "only for images"),
        (lambda: tg.grid_sample(VOLUMES, VOLUMES[..., :3], "trilinear"), "one of 'bilinear'"),
        (lambda: tg.affine_grid(IMAGES[0], IMAGES.shape), r"theta of shape \(2, 2, 3\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tg.MismatchError, match=message):
        call()
