"""Matrix products and convolutions against the reference, at sizes that cross their tiles."""

import numpy as np
import pytest

from tests.gpu.compare import agree, every_other_backwards, sample
from typedgrad.backends.windows import Window


def products(on, a, b, a_across, b_across):
    lefts, rights = (a, a_across.swapaxes(-1, -2)), (b, b_across.swapaxes(-1, -2))
    stepped = on.matmul(every_other_backwards(a), every_other_backwards(b, -2))
    return [stepped, *(on.matmul(left, right) for left in lefts for right in rights)]


@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns", "dtype"),
    [
        ((), 1, 1, 1, "f32"),
        ((), 33, 67, 34, "f32"),
        pytest.param((), 70, 300, 130, "f32", id="large"),
        pytest.param((), 301, 5, 32, "f32", id="large-rows"),
        pytest.param((), 3, 1100, 5, "f32", id="large-depth"),
        ((), 40, 9, 1, "f32"),
        ((2, 3), 5, 4, 7, "f32"),
        ((2, 1, 2, 3), 2, 3, 2, "f32"),
        pytest.param((), 9, 1100, 11, "f16", id="large-depth-f16"),
        ((), 9, 20, 11, "f64"),
        ((), 9, 20, 11, "i64"),
        ((), 9, 20, 11, "u8"),
    ],
)
def test_matmul(gpu, batch, rows, depth, columns, dtype):
    sides = [(rows, depth), (depth, columns), (depth, rows), (columns, depth)]
    agree(gpu, products, *(sample((*batch, *side), dtype, i) for i, side in enumerate(sides)))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(5, 7, 70), (70, 7, 5), (2, 1100, 3)])
def test_linear(gpu, rows, depth, columns):
    inputs = sample((rows, depth)), sample((columns, depth)), sample((2 * columns,))
    agree(gpu, lambda on, x, w, bias: on.linear(x, w, every_other_backwards(bias)), *inputs)


def convolve(gpu, batch, channels, filters, window, dtype="f32"):
    def run(on, x, weight, bias, gy):
        yield on.conv2d(x, weight, bias, window)
        yield on.conv2d_data_grad(gy, weight, window)
        yield on.conv2d_filter_grad(gy, x, window)

    shapes = [
        (batch, channels * window.groups, *window.input),
        (filters * window.groups, channels, *window.kernel),
        (filters * window.groups,),
        (batch, filters * window.groups, *window.output),
    ]
    agree(gpu, run, *(sample(shape, dtype, seed) for seed, shape in enumerate(shapes)))


@pytest.mark.parametrize("seed", range(25))
def test_convolutions_of_any_geometry(gpu, seed):
    generator = np.random.default_rng(seed)
    size, kernel, stride, padding, dilation = generator.integers(
        [[1], [1], [1], [0], [1]], [[8], [5], [4], [4], [4]], (5, 2)
    )
    output = np.maximum((size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1, 1)
    pairs = (tuple(pair.tolist()) for pair in (size, output, kernel, stride, padding, dilation))
    window = Window(*pairs, groups=[1, 2, 8][seed % 3])
    convolve(gpu, 2, *generator.integers(1, 4, 2).tolist(), window)


@pytest.mark.parametrize(("channels", "filters", "groups"), [(5, 18, 1), (1, 1, 9)])
def test_large_filter_gradients_are_summed_in_parts(gpu, channels, filters, groups):
    window = Window((17, 16), (17, 16), (3, 3), (1, 1), (1, 1), groups=groups)
    convolve(gpu, 4, channels, filters, window)


def test_convolution_of_an_empty_batch(gpu):
    convolve(gpu, 0, 2, 3, Window((4, 4), (4, 4), (3, 3), (1, 1), (1, 1)))
