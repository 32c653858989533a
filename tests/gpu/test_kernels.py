"""The required kernels against the reference, at sizes that cross their tiles and parts."""

import numpy as np
import pytest

from tests.gpu.compare import REFERENCE, agree, every_other_backwards, reversed_in_memory, sample
from typedgrad.backends import formula
from typedgrad.backends.formula import ADD, Formula

FLOAT_PRIMITIVES = Formula(
    "float_primitives",
    lambda a, b: (
        *(getattr(formula, name)(a) for name in ("exp", "expm1", "sin", "cos", "tanh", "erf")),
        *(getattr(formula, name)(a) for name in ("log", "log1p", "sqrt", "floor", "ceil", "rint")),
        *(formula.exp2(a), formula.log2(a), formula.log10(a), formula.arctan2(a, b)),
        *(a**b, a % b, a // b, formula.maximum(a, b), a < b),
    ),
)
INTEGER_PRIMITIVES = Formula(
    "integer_primitives", lambda a, b: (a // b, a % b, abs(a), ~a ^ b, a << b, a >> b)
)
SWAP = Formula("swap", lambda a, b, rate: (b * rate, a))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_float_primitives(gpu, dtype):
    a, b = sample((2100,), dtype), sample((2100,), dtype, seed=1)
    a[:5], b[5] = (np.nan, np.inf, -np.inf, 0, -0.0), 0
    agree(gpu, lambda on, a, b: on.elementwise(FLOAT_PRIMITIVES, (a, b), dtype), a, b)


@pytest.mark.parametrize("dtype", ["f32", "f16", "i32", "u8", "bool_"])
def test_conversions_of_small_and_large_arrays(gpu, dtype):
    """A CPU device interprets formulas on few elements, and builds them for many."""

    def convert(on, *arrays):
        return [on.copy(x, dtype) for x in arrays]

    floats = np.float32([0, 0.5, -1.5, 255.9, 256, np.nan, -np.inf, 1e30])
    agree(gpu, convert, floats, floats[:5].astype("f2"), np.int64([0, -3, 256]), floats > 1)
    agree(gpu, convert, np.tile(floats, 600))


def test_a_condition_of_another_dtype_keeps_its_truth(gpu):
    choose = Formula("choose", lambda c, a: formula.where(c, a, -a))
    inputs = np.float32([0.5, 0]), np.int32([1, 2])
    agree(gpu, lambda on, c, a: on.elementwise(choose, (c, a), "i32"), *inputs)


@pytest.mark.parametrize("count", [9, 2100])
def test_integer_division_by_zero_does_not_trap(gpu, count):
    a, b = sample((count,), "i32"), sample((count,), "i32", seed=1)
    a[:2], b[:2] = (-(2**31), 5), (-1, 0)
    agree(gpu, lambda on, a, b: on.elementwise(INTEGER_PRIMITIVES, (a, b), "i32"), a, b)


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 3) * 3, pytest.param((33, 40, 51), id="large")])
def test_elementwise_walks_any_view(gpu, shape):
    def add(on, a, b, row):
        (mixed,) = on.elementwise(ADD, (a, reversed_in_memory(b)), "f32")
        (stepped,) = on.elementwise(ADD, (every_other_backwards(a), 2), "f32")
        return mixed, stepped, on.elementwise(ADD, (a, row), "f32")[0]

    agree(gpu, add, sample(shape), sample(shape[::-1], seed=1), sample(shape[-1:]))


def test_results_may_overwrite_operands(gpu):
    inputs = sample((5001,)), sample((5001,), seed=1)
    agree(gpu, lambda on, a, b: on.elementwise(SWAP, (a, b, 0.5), "f32", (a, b)), *inputs)


def test_halves_small_and_large_convert_as_in_numpy(gpu):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    singles = gpu.download(gpu.copy(gpu.upload(halves), "f32"))
    np.testing.assert_array_equal(singles, halves.astype(np.float32))
    finite = singles[:0x7C00]
    ties = (finite[1:] + finite[:-1]) / 2
    extremes = np.float32([65519.9, 65520, 1e30, -1e30, 1e-30, np.inf, np.nan])
    values = np.concatenate([-finite, ties, np.nextafter(ties, 0), ties * 1.000001, extremes])
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(gpu.download(gpu.copy(gpu.upload(values), "f16")), expected)


@pytest.mark.parametrize(("value", "dtype"), [(1e300, "f32"), (2.0, "i32"), (256, "bool_")])
def test_scalars_adapt(gpu, value, dtype):
    agree(gpu, lambda on: on.full((3,), value, dtype))


@pytest.mark.parametrize(
    ("kind", "dtype"), [("sum", "f32"), ("sum", "f16"), ("sum", "i64"), ("max", "f32")]
)
def test_reduce(gpu, kind, dtype):
    def reduce(on, x):
        views = (x, reversed_in_memory(x), every_other_backwards(x))
        choices = ((), (0,), (1,), (2,), (0, 2), (0, 1, 2))
        return [on.reduce(kind, view, axes) for view in views for axes in choices]

    agree(gpu, reduce, sample((2, 131, 3), dtype))


def test_large_axes_take_several_rounds(gpu):
    def run(on, x):
        folded = on.reduce("sum", x, (0,)), on.reduce("max", x, (0,)), on.arg_reduce("min", x, 0)
        return *folded, on.scan(x, 0), on.sort(x, 0, False), on.sort(x, 0, True)

    agree(gpu, run, sample((70001,)).round(2))


def test_a_nan_wins_extremes(gpu):
    x = sample((3, 700))
    x[0, 0] = x[1, 300] = x[1, 650] = np.nan
    agree(gpu, lambda on, x: [on.reduce("max", x, (1,)), on.reduce("max", x, (0,))], x)
    agree(gpu, lambda on, x: [on.arg_reduce(kind, x, 1) for kind in ("max", "min")], x)


def test_large_sums_do_not_saturate(gpu):
    ones = gpu.full((20_000_000,), 1, "f32")
    assert gpu.download(gpu.reduce("sum", ones, (0,))) == 20_000_000
    assert gpu.download(gpu.scan(ones, 0).narrow(0, 19_999_999, 1)) == 20_000_000


def test_large_scatters_to_one_place_stay_accurate(gpu):
    def add(on, index, values):
        on.scatter_add(target := on.full((2,), 0, "f32"), index, values, 0)
        return target

    agree(gpu, add, np.zeros(50_000, np.int64), np.full(50_000, 0.125 + 2**-12, np.float32))


def test_arg_reduce_finds_the_first(gpu):
    def find(on, x):
        views = (x, reversed_in_memory(x))
        return [on.arg_reduce("max", view, axis) for view in views for axis in range(3)]

    agree(gpu, find, sample((2, 300, 3), "i32") // 10)


@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_scan(gpu, dtype):
    def scan(on, x):
        views = (x, reversed_in_memory(x), every_other_backwards(x))
        return [on.scan(view, axis) for view in views for axis in range(3)]

    agree(gpu, scan, sample((2, 259, 3), dtype))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_sort_is_stable(gpu, dtype, descending):
    x = sample((3, 37, 2), dtype).round()
    if dtype == "f32":
        x[0, :5, 0] = np.nan, np.inf, -0.0, -np.inf, -np.nan
    agree(gpu, lambda on, x: [on.sort(x, axis, descending) for axis in range(3)], x)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("length", [7, 150])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_and_scatter(gpu, axis, length, dtype):
    x = sample((5, 6, 4), dtype)
    shape = tuple(length if other == axis else size for other, size in enumerate(x.shape))
    index = sample(shape, "i64") // 5  # Some lie outside, and are clamped.

    def move(on, x, index, values):
        rows = index.view(shape, [step * (i == axis) for i, step in enumerate(index.strides)])
        for positions in (index, rows):
            yield on.gather(x, positions, axis)
            on.scatter_add(target := on.copy(x), positions, values, axis)
            yield target

    agree(gpu, move, x, index, sample(shape, dtype))


@pytest.mark.parametrize("share", [0, 0.7, 1])
@pytest.mark.parametrize("shape", [(), (0, 3), (9, 31), pytest.param((91, 101), id="large")])
def test_selecting_by_a_mask(gpu, shape, share):
    mask = np.asarray(np.random.default_rng(0).random(shape) < share)

    def select(on, x, mask):
        x, mask = reversed_in_memory(x), reversed_in_memory(mask)
        return on.masked_select(x, mask), on.flatnonzero(mask)

    agree(gpu, select, np.asarray(sample(shape)), mask)


@pytest.mark.parametrize("dtype", ["f32", "f64", "i64"])
def test_random_stream_is_the_reference_s(gpu, dtype):
    for count in (0, 1, 1001):
        arguments = (2**64 - 3, 2**40 + 7, count, dtype)
        expected = REFERENCE.download(REFERENCE.random(*arguments))
        np.testing.assert_array_equal(gpu.download(gpu.random(*arguments)), expected)


@pytest.mark.parametrize("dtype", ["f32", "f64", "i64"])
def test_a_repeated_draw_takes_its_key_from_the_device(gpu, dtype):
    y = gpu.empty((1001,), dtype)
    put, launch = gpu.repeated_random(y)
    for place in ((2**64 - 3, 2**40 + 7), (5, 0)):
        put(*place)
        launch()
        expected = REFERENCE.download(REFERENCE.random(*place, 1001, dtype))
        np.testing.assert_array_equal(gpu.download(y), expected)


def test_empty_arrays(gpu):
    def run(on, x):
        return [
            *(on.reduce("sum", x, (axis,)) for axis in (0, 1)),
            *(on.scan(x, 0), on.sort(x, 0, False), on.arg_reduce("max", x, 1), on.arange(0)),
            *(on.matmul(x, x.swapaxes(0, 1)), on.matmul(x.swapaxes(0, 1), x)),
        ]

    agree(gpu, run, sample((0, 3)))
