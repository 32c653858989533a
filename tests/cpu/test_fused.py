"""Each fused kernel and its gradients, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.cpu.compare import assert_close, draw, scrambled
from tests.cpu.test_convolutions import window_of
from typedgrad.backends.cpu import sequences
from typedgrad.backends.cpu.storage import adopt, as_numpy
from typedgrad.backends.fused import Blend


def check(rng, kernel, peer, *values, graded=None, tolerance=2e-5):
    """`graded` counts the outputs that take a gradient."""
    fused = kernel(*(scrambled(rng, one) for one in values))
    leaves = [None if one is None else torch.tensor(one) for one in values]
    leaves = [x.double().requires_grad_() if is_float(x) else x for x in leaves]
    wanted = peer(*leaves)
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    for actual, exact in zip(fused.outputs, wanted, strict=True):
        assert_close(actual, exact.detach().numpy(), tolerance)
    grads = [draw(rng, tuple(y.shape)) for y in wanted[:graded]]
    torch.autograd.backward(wanted[:graded], [torch.tensor(gy).double() for gy in grads])
    upstream = [scrambled(rng, gy) for gy in grads] + [None] * (len(wanted) - len(grads))
    needed = [x is not None and x.grad is not None for x in leaves]
    for _ in range(2):  # A second pass must find all as the first did.
        for actual, x, wants in zip(fused.backward(upstream, needed), leaves, needed, strict=True):
            assert (actual is not None) == wants
            if wants:
                assert_close(actual, x.grad.numpy(), tolerance)


def is_float(x):
    return x is not None and x.is_floating_point()


@pytest.mark.parametrize("channels", [1, 32, 115])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 1), (2, 3, 1)]
)
def test_pools(tuned, rng, channels, kernel, stride, padding):
    x = draw(rng, (5, channels, 13, 18)).round()  # With many ties.
    x[0, 0, 3, 3], x[1, 0, :4, :4] = np.nan, -np.inf
    window = window_of((13, 18), (kernel,) * 2, (stride,) * 2, (padding,) * 2, (1, 1))
    for name in ("max_pool2d", "avg_pool2d"):
        ours, theirs = getattr(tuned, name), getattr(functional, name)
        check(
            rng,
            lambda x, f=ours: f(x, window),
            lambda x, f=theirs: f(x, kernel, stride, padding),
            x,
        )


@pytest.mark.parametrize("shape", [(7, 3), (64, 300), (5, 20, 33), (16, 32, 24, 24)])
@pytest.mark.parametrize(("offset", "affine"), [(0, True), (1000, False)])
def test_batch_norm(tuned, rng, shape, offset, affine):
    def peer(x, weight, bias):
        axes = (0, *range(2, x.ndim))
        y = functional.batch_norm(x, None, None, weight, bias, training=True)
        return y, x.mean(axes), x.var(axes, correction=0)

    extras = [draw(rng, shape[1:2]) if affine else None for _ in range(2)]
    x = draw(rng, shape) + offset
    check(rng, lambda *a: tuned.batch_norm(*a, 1e-5), peer, x, *extras, graded=1, tolerance=1e-4)


@pytest.mark.parametrize("shape", [(1, 5), (700, 128), (3, 5001)])
@pytest.mark.parametrize(("offset", "affine"), [(0, True), (1000, False)])
def test_layer_norm(tuned, rng, shape, offset, affine):
    def peer(x, weight, bias):
        return functional.layer_norm(x, shape[1:], weight, bias)

    extras = [draw(rng, shape[1:]) if affine else None for _ in range(2)]
    check(rng, lambda *a: tuned.layer_norm(*a, 1e-5), peer, draw(rng, shape) + offset, *extras)


@pytest.mark.parametrize("shape", [(1, 5), (700, 128), (3, 5001)])
@pytest.mark.parametrize("weighted", [True, False])
def test_rms_norm(tuned, rng, shape, weighted):
    def peer(x, weight):
        return functional.rms_norm(x, shape[1:], weight, 1e-3)

    weight = draw(rng, shape[1:]) if weighted else None
    check(rng, lambda *a: tuned.rms_norm(*a, 1e-3), peer, draw(rng, shape) + 2, weight)


@pytest.mark.parametrize("shape", [(5, 3), (64, 10), (900, 65), (6, 10_000)])
def test_softmax_and_cross_entropy(tuned, rng, shape):
    x = draw(rng, shape) * 10 + 500
    x[0, 0], x[1, 1] = -np.inf, np.nan
    check(rng, lambda x: tuned.softmax(x, False), lambda x: x.softmax(-1), x)
    check(rng, lambda x: tuned.softmax(x, True), lambda x: x.log_softmax(-1), x)
    labels = rng.integers(1, shape[1], shape[0])
    labels[2] = -100

    def peer(x, labels):
        return functional.cross_entropy(x, labels, reduction="none")

    check(rng, lambda *a: tuned.cross_entropy(*a, -100), peer, x, labels)


@pytest.mark.parametrize("sizes", [(1, 1, 3, 2), (20, 7, 30, 72), (53, 3, 9, 37)])
@pytest.mark.parametrize("biased", [True, False])
def test_recurrences(tuned, rng, sizes, biased):
    batch, _, features, hidden = sizes

    def parameters(gates, biases):
        weights = [draw(rng, (gates * hidden, size)) * 0.2 for size in (features, hidden)]
        return weights + [draw(rng, (gates * hidden,)) if biased else None for _ in range(biases)]

    def lstm(x, h, c, w_ih, w_hh, bias):
        outputs = []
        for step in x.unbind(1):
            h, c = torch.lstm_cell(step, (h, c), w_ih, w_hh, bias)
            outputs.append(h)
        return torch.stack(outputs, 1), h, c

    def gru(x, h, *weights):
        outputs = []
        for step in x.unbind(1):
            h = torch.gru_cell(step, h, *weights)
            outputs.append(h)
        return torch.stack(outputs, 1), h

    x, h, c = draw(rng, sizes[:3]), draw(rng, (batch, hidden)), draw(rng, (batch, hidden))
    for graded in (1, None):
        check(rng, tuned.lstm, lstm, x, h, c, *parameters(4, 1), graded=graded)
        check(rng, tuned.gru, gru, x, h, *parameters(3, 2), graded=graded)


@pytest.mark.parametrize(
    "sizes",
    [
        *((1, 1, 3, 2), (1, 300, 40, 8), (3, 21, 64, 8), (98, 98, 16, 16)),
        *((64, 64, 32, 32), (290, 270, 9, 70), (50, 77, 260, 5)),
    ],
)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_attention(tuned, rng, sizes, causal, masked):
    queries, keys, features, values = sizes
    shapes = (queries, features), (keys, features), (keys, values)
    mask = None
    if masked:
        mask = np.where(rng.random((2, 1, queries, keys)) < 0.3, -np.inf, 1).astype(np.float32)
        mask[0, 0, 0] = -np.inf  # A query that sees nothing.

    def peer(query, key, value, mask):
        hidden = torch.full((queries, keys), -np.inf if causal else 0.0).double().triu(1)
        added = hidden if mask is None else hidden + mask.detach()
        return functional.scaled_dot_product_attention(query, key, value, added, scale=0.4)

    arrays = [draw(rng, (2, 3, *shape)) for shape in shapes]
    check(rng, lambda *a: tuned.attention(*a, causal, 0.4), peer, *arrays, mask)


@pytest.mark.parametrize(("heads", "threads"), [(1, 2), (3, 2), (2, 8)])
@pytest.mark.parametrize("causal", [False, True])
def test_threads_share_the_gradient_of_few_heads(tuned, rng, monkeypatch, heads, threads, causal):
    def peer(query, key, value, mask):
        return functional.scaled_dot_product_attention(query, key, value, is_causal=causal, scale=1)

    monkeypatch.setattr(sequences, "get_num_threads", lambda: threads)
    arrays = [draw(rng, (1, heads, *shape)) for shape in ((290, 9), (270, 9), (270, 20))]
    check(rng, lambda *a: tuned.attention(*a, causal, 1), peer, *arrays, None)


@pytest.mark.parametrize("queries", [2, 100])
def test_attention_with_shared_heads(tuned, rng, queries):
    def peer(query, key, value, mask):
        return functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)

    arrays = [draw(rng, (5, *shape)) for shape in ((6, queries, 16), (2, 70, 16), (3, 70, 9))]
    check(rng, lambda *a: tuned.grouped_attention(*a, False, 1 / 4), peer, *arrays, None)


@pytest.mark.parametrize(("queries", "filled"), [(1, 0), (1, 1), (3, 37), (200, 290)])
def test_attention_does_not_read_the_empty_slots_of_a_cache(tuned, rng, queries, filled):
    query, key, value = (draw(rng, (1, 2, size, 24)) for size in (queries, 600, 600))
    is_seen = np.arange(600) < np.arange(filled - queries + 1, filled + 1)[:, None]
    mask = adopt(np.where(is_seen, 0, -np.inf).astype(np.float32))

    def peer(*arrays):
        return functional.scaled_dot_product_attention(*arrays, torch.tensor(is_seen), scale=1)

    def kernel(*arrays):
        as_numpy(arrays[2])[:, :, max(filled, 1) :] = np.nan
        return tuned.attention(*arrays, mask, False, 1)

    check(rng, lambda *a: kernel(*a[:3]), lambda *a: peer(*a[:3]), query, key, value, None)


def test_attention_of_one_query_to_a_cache(tuned, rng):
    arrays = [draw(rng, (2, 3, *shape)) for shape in ((1, 64), (300, 64), (300, 212))]
    peer = functional.scaled_dot_product_attention
    check(rng, lambda *a: tuned.attention(*a, False, 1 / 8), peer, *arrays, None)


@pytest.mark.parametrize("shape", [(7, 12), (70, 300, 5), (1, 24, 70, 50), (3, 6, 40, 9, 30)])
@pytest.mark.parametrize(("offset", "affine"), [(0, True), (1000, False)])
def test_group_norm(tuned, rng, shape, offset, affine):
    x = draw(rng, shape) + offset
    vectors = [draw(rng, shape[1:2]) if affine else None for _ in range(2)]
    for groups in (1, 3, shape[1])[: len(shape)]:
        check(
            rng,
            lambda *arrays, n=groups: tuned.group_norm(*arrays, n, 1e-5),
            lambda x, *rest, n=groups: functional.group_norm(x, n, *rest),
            x,
            *vectors,
        )


@pytest.mark.parametrize("shape", [(20, 6, 33), (8, 6, 70, 50)])
@pytest.mark.parametrize("offset", [0, 1000])
def test_group_norm_of_planes_keeps_their_order(tuned, rng, shape, offset):
    def kernel(x, *vectors):
        fused = tuned.group_norm(tuned.contiguous(x), *vectors, 3, 1e-5)
        assert fused.outputs[0].layout.contiguous
        return fused

    arrays = draw(rng, shape) + offset, draw(rng, (6,)), draw(rng, (6,))
    check(rng, kernel, lambda x, *rest: functional.group_norm(x, 3, *rest), *arrays)


def test_unused_planes_of_nan_pass_on_no_gradient(tuned, rng):
    x, gy = draw(rng, (2, 16, 6, 40))
    x[1, 2, 7], gy[1, 2:4] = np.nan, 0
    fused = tuned.group_norm(adopt(x), adopt(draw(rng, (6,))), None, 3, 1e-5)
    gx, weight_grad, _ = fused.backward([adopt(gy)], [True, True, False])
    np.testing.assert_array_equal(as_numpy(gx) == 0, gy == 0)
    assert np.isfinite(as_numpy(gx)).all() and np.isfinite(as_numpy(weight_grad)).all()


@pytest.mark.parametrize("channels", [1, 75])
def test_resampling(tuned, rng, channels):
    blends, matrices = [], []
    for old, new in ((9, 20), (14, 5)):
        positions, weights = rng.integers(-1, old, (new, 3)), rng.random((new, 3))
        blends.append(Blend(positions, weights))
        matrices.append((np.eye(old + 1, old)[positions] * weights[..., None]).sum(axis=1))
    down, across = map(torch.tensor, matrices)
    x = draw(rng, (3, channels, 9, 14))
    check(rng, lambda x: tuned.resample(x, *blends), lambda x: down @ x @ across.T, x)


def test_other_dtypes_and_empty_arrays_are_left_to_the_composed_ops(tuned):
    assert tuned.softmax(adopt(np.ones((2, 3))), False) is None
    assert tuned.softmax(tuned.empty((0, 3), "f32"), False) is None


def test_a_label_out_of_range_stays_within_the_row(tuned):
    logits = adopt(np.zeros((2, 4), np.float32))
    fused = tuned.cross_entropy(logits, adopt(np.array([10**12, -7])), -100)
    np.testing.assert_allclose(as_numpy(fused.outputs[0]), np.log(4), rtol=1e-6)
