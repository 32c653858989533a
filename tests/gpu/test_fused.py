"""The fused kernels and their gradients against PyTorch, which computes in f64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.gpu.compare import assert_close, sample
from typedgrad.backends.windows import Window


def check(gpu, kernel, reference, *inputs):
    """Compares the first output and every gradient, and gives all the outputs."""
    fused = kernel(*map(gpu.upload, inputs))
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
    expected, dtype = reference(*leaves), fused.outputs[0].dtype
    gy = sample(tuple(expected.shape), dtype, seed=9)
    expected.backward(torch.tensor(gy, dtype=torch.float64))
    grads = fused.backward([gpu.upload(gy), None, None][: len(fused.outputs)], [True] * 3)
    results = [fused.outputs[0], *grads[: len(leaves)]]
    for got, wanted in zip(results, [expected, *(x.grad for x in leaves)], strict=True):
        assert_close(gpu.download(got), wanted.detach().numpy().astype(gy.dtype), dtype)
    assert not any(grads[len(leaves) :])
    return [gpu.download(y) for y in fused.outputs]


@pytest.mark.parametrize("channels", [3, pytest.param(520, id="large")])
@pytest.mark.parametrize(
    "window",
    [
        Window((5, 4), (2, 2), (2, 2), (2, 2), (0, 0)),
        Window((5, 4), (3, 4), (3, 3), (2, 1), (1, 1)),
        Window((7, 5), (2, 3), (2, 2), (3, 1), (0, 0), (2, 2)),
    ],
)
def test_pools(gpu, window, channels):
    x = sample((2, channels, *window.input)).round()  # With ties.
    x[0, 0, 0, 0] = np.nan
    options = window[2:6]
    check(gpu, lambda x: gpu.max_pool2d(x, window), lambda x: functional.max_pool2d(x, *options), x)
    if window.dilation == (1, 1):
        mean = lambda x: functional.avg_pool2d(x, *options[:3])  # noqa: E731
        check(gpu, lambda x: gpu.avg_pool2d(x, window), mean, x)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 10), (3, 301)])
def test_softmax(gpu, shape, log):
    x = sample(shape) * 3 + 1000
    x[..., 1] = -np.inf
    reference = torch.log_softmax if log else torch.softmax
    check(gpu, lambda x: gpu.softmax(x, log), lambda x: reference(x, -1), x)


@pytest.mark.parametrize("classes", [10, 301])
def test_cross_entropy(gpu, classes):
    labels = np.array([0, classes - 1, -100, 3])
    check(
        gpu,
        lambda x: gpu.cross_entropy(x, gpu.upload(labels), -100),
        lambda x: functional.cross_entropy(x, torch.tensor(labels), reduction="none"),
        sample((4, classes)) * 5 + 1000,
    )


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (4, 301)])
def test_layer_norm(gpu, shape, affine):
    check(
        gpu,
        lambda x, weight=None, bias=None: gpu.layer_norm(x, weight, bias, 1e-3),
        lambda x, *rest: functional.layer_norm(x, shape[1:], *rest, eps=1e-3),
        sample(shape) + 3,
        *(sample(shape[1:], seed=seed) for seed in range(2 * affine)),
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "affine"),
    [((5, 3), "f32", False), ((3, 5, 9, 11), "f32", True), ((4, 1, 50), "f16", True)],
)
def test_batch_norm(gpu, shape, dtype, affine):
    x = sample(shape, dtype) + 10
    _, mean, variance = check(
        gpu,
        lambda x, weight=None, bias=None: gpu.batch_norm(x, weight, bias, 1e-3),
        lambda x, *rest: functional.batch_norm(x, None, None, *rest, training=True, eps=1e-3),
        x,
        *(sample(shape[1:2], dtype, seed) for seed in range(2 * affine)),
    )
    axes = (0, *range(2, len(shape)))
    assert_close(mean, x.mean(axes, np.float64).astype(x.dtype), dtype)
    assert_close(variance, x.var(axes, np.float64).astype(x.dtype), dtype)
