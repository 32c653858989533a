"""On halves, each kernel must give what it gives on the same values in f32, rounded once."""

import itertools

import numpy as np
import pytest

import typedgrad as tg
from tests import targets
from tests.cpu.compare import assert_same, draw, scrambled
from tests.cpu.test_convolutions import CASES, window_of
from typedgrad import nn, optim
from typedgrad.backends.cpu import storage
from typedgrad.backends.cpu.storage import adopt, as_numpy
from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.backends.formula import Formula
from typedgrad.backends.fused import Blend, Fused
from typedgrad.rules.dtypes import DTYPES, HALVES

AXPY = Formula("axpy", lambda a, x, y: (a * x + y, x < y))


@pytest.fixture(params=["bf16", pytest.param("f16", marks=pytest.mark.slow)])
def half(request):
    """The two differ only in their conversions, and each takes a build of every kernel."""
    return request.param


def stored(values, dtype):
    is_float = values is not None and values.dtype.kind not in "iub"
    with np.errstate(all="ignore"):
        return values.astype(NUMPY_TYPES[dtype]) if is_float else values


def assert_rounded(actual, wide, half, slack=0.0):
    """`slack` counts roundings of the largest value, for kernels that read their own results."""
    assert actual.layout.dense and actual.shape == wide.shape
    wanted, epsilon = as_numpy(wide).astype(np.float64), DTYPES[half].epsilon
    scale = max(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 0.01)
    np.testing.assert_allclose(
        as_numpy(actual).astype(np.float64),
        wanted,
        rtol=0.501 * epsilon if actual.dtype == half else 0,
        atol=scale * (1e-5 + slack * epsilon),
    )


def check(rng, half, kernel, *values, slack=0.0, grad_slack=0.0, wide_outputs=(), graded=None):
    """Runs a plain or a fused kernel, and the gradients of the latter, in both dtypes."""
    narrow = [stored(one, half) for one in values]
    actual = kernel(*(scrambled(rng, one) for one in narrow))
    wanted = kernel(*(None if one is None else adopt(stored(one, "f32")) for one in narrow))
    if not isinstance(actual, Fused):
        assert actual.dtype == half
        return assert_rounded(actual, wanted, half, slack)
    for position, (y, wide) in enumerate(zip(actual.outputs, wanted.outputs, strict=True)):
        assert y.dtype == ("f32" if position in wide_outputs else half)
        assert_rounded(y, wide, half, slack)
    grads = [stored(draw(rng, y.shape), y.dtype) for y in actual.outputs[:graded]]
    needed = [one is not None and one.dtype.kind != "i" for one in narrow]
    wide_grads = wanted.backward([adopt(stored(gy, "f32")) for gy in grads], needed)
    own_grads = actual.backward([scrambled(rng, gy) for gy in grads], needed)
    for gx, wide in zip(own_grads, wide_grads, strict=True):
        assert (gx is None) == (wide is None)
        if gx is not None:
            assert gx.dtype == half
            assert_rounded(gx, wide, half, grad_slack)


def assert_same_bits(actual, wanted):
    """But any NaN is as good as another."""
    nan = np.isnan(stored(wanted, "f32"))
    np.testing.assert_array_equal(np.isnan(stored(actual, "f32")), nan)
    bits = f"u{wanted.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~nan], wanted.view(bits)[~nan])


@pytest.mark.parametrize("half", sorted(HALVES))
def test_every_half_widens_exactly_and_every_tie_rounds_to_even(tuned, rng, half):
    every = np.arange(2**16, dtype=np.uint16).view(NUMPY_TYPES[half])
    wide = stored(every, "f32")
    assert_same_bits(as_numpy(tuned.copy(adopt(every), "f32")), wide)
    tie = round(DTYPES[half].epsilon * 2**22)
    near = [wide.view(np.uint32) + np.uint32(step) for step in (0, 1, tie - 1, tie, tie + 1)]
    subnormal_ties = (np.arange(2048, dtype=np.float32) * 2.0**-25).view(np.uint32)
    others = rng.integers(0, 2**32, 100_001, np.uint32), np.uint32([0x7F800001, 0xFFFFFFFF])
    values = np.concatenate([*near, subnormal_ties, subnormal_ties + 1, *others]).view(np.float32)
    assert_same_bits(as_numpy(tuned.copy(adopt(values), half)), stored(values, half))
    turned = tuned.contiguous(adopt(every.reshape(256, 256)).swapaxes(0, 1))
    np.testing.assert_array_equal(as_numpy(turned).T.view("u2"), every.view("u2").reshape(256, 256))


@pytest.mark.parametrize("shape", [(), (5,), (5000,), (70, 33), (3, 40, 50), (9, 2, 300)])
def test_formulas_on_any_strides(tuned, reference, rng, half, shape):
    for other in (shape, shape[-1:], (*shape[:-1], 1)[: len(shape)]):
        x, y = (scrambled(rng, stored(draw(rng, own), half)) for own in (shape, other))
        for dtype in (half, "f32"):
            actual, wanted = (b.elementwise(AXPY, (0.3, x, y), dtype) for b in (tuned, reference))
            for one, two in zip(actual, wanted, strict=True):
                assert_same(one, two)
        assert_same(tuned.copy(tuned.write(x, y)), reference.copy(y.broadcast_to(shape)))


def test_products(tuned, rng, half):
    sizes = [1, 2, 3, 5, 8, 16, 33, 97, 130, 400, 801]
    chosen = [(1300, 390, 330), (1, 5000, 4200), (2, 2, 700), (3, 576, 190)]
    for rows, depth, columns in chosen + rng.choice(sizes, (60, 3)).tolist():
        a, b = draw(rng, (rows, depth)), draw(rng, (columns, depth))
        a *= rng.random(a.shape) < rng.choice([1, 1, 0.1])  # At times sparse.
        check(rng, half, tuned.linear, a, b, draw(rng, (columns,)) if rows % 2 else None)
        plain = (adopt(stored(one, half)) for one in (a, b))
        wide = (adopt(stored(stored(one, half), "f32")) for one in (a, b))
        assert_rounded(tuned.linear(*plain, None), tuned.linear(*wide, None), half)
    check(rng, half, tuned.matmul, draw(rng, (2, 3, 20, 40)), draw(rng, (2, 3, 40, 9)))


@pytest.mark.parametrize("shape", [(100_000,), (3000, 3), (70, 1100), (40, 3, 50, 20)])
def test_reductions_and_order(tuned, reference, rng, half, shape):
    values = draw(rng, shape)
    x = scrambled(rng, stored(values, half))
    wide = tuned.copy(x, "f32")
    for count in range(len(shape) + 1):
        for axes in itertools.combinations(range(len(shape)), count):
            for kind in ("sum", "max"):
                check(rng, half, lambda x, k=kind, a=axes: tuned.reduce(k, x, a), values)
    for axis, size in enumerate(shape):
        check(rng, half, lambda x, axis=axis: tuned.scan(x, axis), values)
        assert_same(tuned.arg_reduce("max", x, axis), reference.arg_reduce("max", wide, axis))
        order = reference.sort(wide, axis, True)
        assert_same(tuned.sort(x, axis, True), order)
        assert_same(tuned.top(x, axis, True, min(size, 5)), order.narrow(axis, 0, min(size, 5)))


@pytest.mark.parametrize("shape", [(7,), (5, 70), (4, 3, 19)])
def test_scatters_round_once(tuned, rng, half, shape):
    for axis, whole_rows in itertools.product(range(len(shape)), (False, True)):
        taken = (*shape[:axis], 900, *shape[axis + 1 :])
        own = [1 if whole_rows and other != axis else n for other, n in enumerate(taken)]
        index = scrambled(rng, rng.integers(-shape[axis] - 2, shape[axis] + 2, own))

        def added(target, values, axis=axis, index=index):
            tuned.scatter_add(target, index.broadcast_to(values.shape), values, axis)
            return tuned.copy(target)

        def greatest(target, values, axis=axis, index=index):
            tuned.scatter("max", target, index.broadcast_to(values.shape), values, axis)
            return tuned.copy(target)

        for kernel in (added, greatest):
            check(rng, half, kernel, draw(rng, shape), draw(rng, taken) + 1)


WIDE = (1, 30, 4200, (5, 5), (3, 3), (1, 1), (1, 1), (1, 1), 2)  # More panels than wait at once.


@pytest.mark.parametrize("case", [*CASES.values(), WIDE], ids=[*CASES, "wide"])
def test_convolutions(tuned, rng, half, case):
    (batch, channels, filters), window = case[:3], window_of(*case[3:])
    x, gy = draw(rng, (batch, channels, *window.input)), draw(rng, (batch, filters, *window.output))
    weight = draw(rng, (filters, channels // window.groups, *window.kernel))
    check(rng, half, lambda *a: tuned.conv2d(*a, window), x, weight, draw(rng, (filters,)))
    folds = case is CASES["few pixels"]  # It adds up rounded patches.
    check(rng, half, lambda *a: tuned.conv2d_data_grad(*a, window), gy, weight, slack=2 * folds)
    check(rng, half, lambda *a: tuned.conv2d_filter_grad(*a, window), gy, x)


@pytest.mark.parametrize("channels", [3, 117])
def test_pools_resizing_and_norms_of_images(tuned, rng, half, channels):
    x, vectors = draw(rng, (3, channels, 13, 18)), [draw(rng, (channels,)) for _ in range(2)]
    window = window_of((13, 18), (3, 3), (2, 2), (1, 1), (1, 1))
    check(rng, half, lambda x: tuned.max_pool2d(x, window), x)
    check(rng, half, lambda x: tuned.avg_pool2d(x, window), x)
    blends = [Blend(rng.integers(-1, 13, (9, 3)), rng.random((9, 3))) for _ in range(2)]
    check(rng, half, lambda x: tuned.resample(x, *blends), x)
    grid = draw(rng, (3, 5, 7, 2))
    check(rng, half, lambda *a: tuned.grid_sample(*a, "bilinear", "zeros", False), x, grid)
    x *= 300  # Its squares are beyond f16.
    check(rng, half, lambda *a: tuned.group_norm(*a, 3, 1e-5), x, *vectors)
    moments = {"wide_outputs": (1, 2), "graded": 1}
    check(rng, half, lambda *a: tuned.batch_norm(*a, 1e-5), x, *vectors, **moments)


@pytest.mark.parametrize("shape", [(5, 3), (200, 130), (3, 5001)])
def test_norms_and_losses_of_rows(tuned, rng, half, shape):
    x, vectors = draw(rng, shape), [draw(rng, shape[1:]) for _ in range(2)]
    check(rng, half, lambda *a: tuned.layer_norm(*a, 1e-5), x * 300, *vectors)
    check(rng, half, lambda *a: tuned.rms_norm(*a, 1e-5), x * 300, vectors[0])
    for log in (False, True):
        check(rng, half, lambda x, log=log: tuned.softmax(x, log), x * 3, grad_slack=3)
    labels = (x * 8).argmax(1)  # With gradients that are small differences.
    check(rng, half, lambda *a: tuned.cross_entropy(*a, -100), x * 8, labels, wide_outputs=(0,))


def test_a_softmax_wider_than_the_scratch_memory(tuned, rng, half):
    x = draw(rng, (1, 2_100_003))
    x[0, -5:] = 14
    wide = tuned.softmax(adopt(stored(stored(x, half), "f32")), False).outputs[0]
    assert_rounded(tuned.softmax(adopt(stored(x, half)), False).outputs[0], wide, half)


@pytest.mark.parametrize("sizes", [(1, 300, 64, 40), (3, 21, 9, 8), (110, 270, 33, 70)])
@pytest.mark.parametrize(("causal", "shared"), [(False, 1), (True, 4)])
def test_attention(tuned, rng, half, sizes, causal, shared):
    queries, keys, features, values = sizes
    shapes = (4, queries, features), (shared, keys, features), (shared, keys, values)
    mask = None if causal else np.where(rng.random((queries, keys)) < 0.3, -np.inf, 0.5)
    arrays = (*(draw(rng, (2, *shape)) for shape in shapes), mask)
    check(rng, half, lambda *a: tuned.attention(*a, causal, 0.2), *arrays, grad_slack=1)


@pytest.mark.parametrize("sizes", [(1, 1, 3, 2), (53, 7, 9, 37)])
def test_recurrences(tuned, rng, half, sizes):
    batch, _, features, hidden = sizes
    x, h, c = draw(rng, sizes[:3]), draw(rng, (batch, hidden)), draw(rng, (batch, hidden))
    for kernel, states, gates in ((tuned.lstm, (h, c), 4), (tuned.gru, (h,), 3)):
        weights = [draw(rng, (gates * hidden, size)) * 0.2 for size in (features, hidden)]
        biases = [draw(rng, (gates * hidden,)) for _ in range(5 - gates)]
        check(rng, half, kernel, x, *states, *weights, *biases, slack=1, grad_slack=3)


def test_no_op_of_a_training_step_widens_a_whole_array(tuned, half):
    dtype, blocks = NUMPY_TYPES[half], storage.blocks
    with targets.using("c"):
        table, scale = (nn.Parameter(tg.ones(shape, dtype)) for shape in ((512, 512), (512,)))
        words = tg.randint(0, 512, (512,))
        optimizer = optim.SGD([table, scale], lr=0.1)
        for _ in range(2):  # The first step makes the master copies.
            start = blocks.clock()
            x = tg.rms_norm(tg.embedding(words, table), 512, scale)
            logits = tg.softmax(tg.gelu(tg.linear(x, table / 512)))
            (tg.cross_entropy(logits, words) + x.mean() + x.sum(axis=0).mean()).backward()
            optimizer.step()
    assert max(size for size, when in blocks.asked.items() if when > start) == 512 * 512 * 2
