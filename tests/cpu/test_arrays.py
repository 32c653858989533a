import itertools

import numpy as np
import pytest

from tests.cpu.compare import assert_close, assert_same, draw, scrambled
from typedgrad.backends.cpu.storage import adopt, as_numpy

SHAPES = [(), (1,), (100_000,), (3, 7), (3000, 40), (70, 600), (5, 33, 1, 9), (40, 3, 50, 20)]


@pytest.mark.parametrize("kind", ["sum", "max", "min"])
@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_reductions_over_any_axes(tuned, reference, rng, kind, dtype):
    for shape in SHAPES:
        values = draw(rng, shape, dtype)
        if dtype == "f32" and values.size > 100:
            values.flat[rng.integers(values.size)] = np.nan
        for count in range(len(shape) + 1):
            for axes in itertools.combinations(range(len(shape)), count):
                x = scrambled(rng, values)
                wanted = as_numpy(reference.reduce(kind, x, axes))
                assert_close(tuned.reduce(kind, x, axes), wanted, 1e-6)
        for axis in range(len(shape)) if kind != "sum" else ():
            assert_same(tuned.arg_reduce(kind, x, axis), reference.arg_reduce(kind, x, axis))


@pytest.mark.parametrize("dtype", ["f32", "i64", "u8"])
@pytest.mark.parametrize("shape", [(1,), (3000,), (5, 700), (40, 3, 1100)])
def test_order_along_an_axis(tuned, reference, rng, shape, dtype):
    values = draw(rng, shape, dtype)
    if dtype == "f32":
        odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1, 1e-44], shape)
        values = np.where(rng.random(shape) < 0.01, odd, values.round(1)).astype(np.float32)
    x = scrambled(rng, values)
    for axis, size in enumerate(shape):
        with np.errstate(invalid="ignore"):
            assert_same(tuned.scan(x, axis), reference.scan(x, axis))
        for descending in (False, True):
            order = reference.sort(x, axis, descending)
            assert_same(tuned.sort(x, axis, descending), order)
            for count in {0, 1, min(size, 13), size // 33, size}:
                assert_same(tuned.top(x, axis, descending, count), order.narrow(axis, 0, count))


def test_long_sums_do_not_saturate(tuned):
    ones = tuned.full((20_000_000, 1), 1, "f32")
    assert as_numpy(tuned.reduce("sum", ones, (0,))).item() == 20_000_000
    assert as_numpy(tuned.matmul(ones.swapaxes(0, 1), ones)).item() == 20_000_000


def test_matrix_products_of_any_sizes_and_strides(tuned, rng):
    sizes = [1, 2, 3, 5, 8, 13, 16, 33, 64, 97, 130, 257, 600]
    for _ in range(250):
        rows, depth, columns = map(int, rng.choice(sizes, 3))
        batch = [(), (), (3,), (2, 3)][rng.integers(4)] if rows * columns < 20_000 else ()
        a = draw(rng, (*batch, rows, depth))
        b = draw(rng, (*[size if rng.random() < 0.6 else 1 for size in batch], depth, columns))
        shared = scrambled(rng, b).broadcast_to((*batch, depth, columns))
        assert_close(tuned.matmul(scrambled(rng, a), shared), a.astype(np.float64) @ b)
        if not batch:
            bias = draw(rng, (columns,))
            y = tuned.linear(*(scrambled(rng, one) for one in (a, b.T, bias)))
            assert_close(y, a.astype(np.float64) @ b + bias)


@pytest.mark.parametrize("rows", [5, 8, 97, 191])
def test_a_large_weight_is_streamed(tuned, rng, rows):
    x, weight, bias = draw(rng, (rows, 1100)), draw(rng, (1210, 1100)), draw(rng, (1210,))
    y = tuned.linear(*map(adopt, (x, weight, bias)))
    assert_close(y, x.astype(np.float64) @ weight.T + bias)


def test_products_that_skip_zeros(tuned, rng):
    for _ in range(60):
        rows, depth = map(int, rng.choice([16, 33, 64, 130, 300], 2))
        columns, share = int(rng.integers(40, 450)), rng.choice([0, 0.1, 0.5])
        a = draw(rng, (rows, depth)) * (rng.random((rows, depth)) < share)
        b, bias = draw(rng, (depth, columns)), draw(rng, (columns,))
        y = tuned.linear(*(scrambled(rng, one) for one in (a, b.T, bias)))
        assert_close(y, a.astype(np.float64) @ b + bias)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_zero_does_not_hide_what_is_not_finite(tuned, rng, value):
    a, b = np.zeros((40, 100), np.float32), draw(rng, (100, 300))
    a[3, 5], b[70, 299] = np.nan, value
    spoiled = np.zeros((40, 300), bool)
    spoiled[3], spoiled[:, 299] = True, True
    np.testing.assert_array_equal(np.isnan(as_numpy(tuned.matmul(adopt(a), adopt(b)))), spoiled)


def test_a_product_with_nothing_to_sum_is_zero(tuned):
    y = tuned.matmul(tuned.empty((3, 0), "f32"), tuned.empty((0, 2), "f32"))
    assert_close(y, np.zeros((3, 2)))


@pytest.mark.parametrize("dtype", ["f32", "i64", "u8"])
@pytest.mark.parametrize("shape", SHAPES[1:])
def test_gather_and_its_adjoint(tuned, reference, rng, shape, dtype):
    x = scrambled(rng, draw(rng, shape, dtype))
    for axis, whole_rows in itertools.product(range(len(shape)), (False, True)):
        taken = (*shape[:axis], 5000 if len(shape) == 1 else 11, *shape[axis + 1 :])
        own = [1 if whole_rows and other != axis else n for other, n in enumerate(taken)]
        # Some are out of range: ops refuse those, and a kernel must clamp them.
        positions = rng.integers(-shape[axis] - 2, shape[axis] + 2, own)
        index = scrambled(rng, positions).broadcast_to(taken)
        assert_same(tuned.gather(x, index, axis), reference.gather(x, index, axis))
        values = scrambled(rng, draw(rng, taken, dtype))
        actual, wanted = (backend.full(shape, 0, dtype) for backend in (tuned, reference))
        tuned.scatter_add(actual, index, values, axis)
        reference.scatter_add(wanted, index, values, axis)
        assert_close(actual, as_numpy(wanted))


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [*SHAPES, (0, 3)])
def test_selection_by_a_mask(tuned, rng, shape, share):
    values, keep = draw(rng, shape), np.asarray(rng.random(shape) < share)
    mask = scrambled(rng, keep)
    assert_same(tuned.masked_select(scrambled(rng, values), mask), adopt(values[keep]))
    assert_same(tuned.flatnonzero(mask), adopt(np.flatnonzero(keep)))


@pytest.mark.parametrize("dtype", ["f32", "f64", "i64"])
@pytest.mark.parametrize("count", [0, 1, 257, 100_003])
def test_the_random_stream_is_the_references(tuned, reference, count, dtype):
    arguments = (2**64 - 12345, 2**40 + 7, count, dtype)
    assert_same(tuned.random(*arguments), reference.random(*arguments))
