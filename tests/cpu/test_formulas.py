import math

import numpy as np
import pytest

from tests.cpu.compare import assert_same, draw, scrambled
from typedgrad.backends import formula
from typedgrad.backends.cpu.storage import adopt, as_numpy
from typedgrad.backends.formula import ADD, COPY, Formula, where

MIXED = Formula("mixed", lambda a, s, b, keep: (where(keep, a * s, b) - a, a < b))
SWAP = Formula("swap", lambda a, b: (b, a + b))
SHAPES = [(), (1,), (5000,), (3, 7), (70, 33), (300, 130), (2, 3000), (4, 32, 9, 11), (2, 0, 3)]
EXACT = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "exp2": np.exp2,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
}


@pytest.mark.parametrize("dtype", ["f32", "f64", "i64", "u8"])
@pytest.mark.parametrize("shape", SHAPES)
def test_any_strides_and_broadcasts_give_numpys_bits(tuned, reference, rng, shape, dtype):
    for _ in range(6):
        smaller = [size if rng.random() < 0.5 else 1 for size in shape]
        a, b = (scrambled(rng, draw(rng, own, dtype)) for own in (shape, smaller))
        operands = (a, 3, b, scrambled(rng, draw(rng, shape[1:], "bool_")))
        results = (backend.elementwise(MIXED, operands, dtype) for backend in (tuned, reference))
        for actual, wanted in zip(*results, strict=True):
            assert_same(actual, wanted)


@pytest.mark.parametrize("dtype", ["f16", "f32", "i64", "bool_"])
@pytest.mark.parametrize("shape", SHAPES)
def test_copies_between_any_strides(tuned, rng, shape, dtype):
    for _ in range(6):
        values = draw(rng, [size if rng.random() < 0.8 else 1 for size in shape], dtype)
        target = scrambled(rng, draw(rng, shape, dtype))
        tuned.write(target, scrambled(rng, values))
        np.testing.assert_array_equal(as_numpy(target), np.broadcast_to(values, shape))


@pytest.mark.parametrize("shape", SHAPES)
def test_results_may_overwrite_operands(tuned, rng, shape):
    for _ in range(4):
        a, b = draw(rng, shape), draw(rng, shape)
        arrays = scrambled(rng, a), scrambled(rng, b)
        tuned.elementwise(SWAP, arrays, "f32", arrays)
        np.testing.assert_array_equal(as_numpy(arrays[0]), b)
        np.testing.assert_array_equal(as_numpy(arrays[1]), a + b)


@pytest.mark.parametrize("name", EXACT)
def test_functions_are_within_three_ulps_everywhere(tuned, rng, name):
    every = np.arange(0, 2**32, 20011, dtype=np.uint32).view(np.float32)
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 88.72, 88.73, -87.4, -103.9, 3.4e38]
    x = np.concatenate([every, rng.uniform(-5, 5, 100_000), edges], dtype=np.float32)
    (y,) = tuned.elementwise(Formula(name, getattr(formula, name), 1), (adopt(x),), "f32")
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(np.float64))
        actual, rounded = as_numpy(y), exact.astype(np.float32)
        finite = np.isfinite(rounded)
        ulps = np.abs(actual - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    assert ulps.max() <= 3


def test_powers_are_within_one_ulp_everywhere(tuned, rng):
    edges = [0, 1e-45, 0.5, 1, 2, 3, 2.5, 127, 128, 149, 2**24 - 1, 2**24, 3e38, np.inf, np.nan]
    pairs = np.meshgrid(*[[*edges, *np.negative(edges)]] * 2)
    bases = np.abs(rng.integers(0, 2**32, 50_000, np.uint32).view(np.float32))
    bases[::2] = rng.uniform(0.9, 1.1, 25_000)
    with np.errstate(all="ignore"):
        drawn = bases, rng.uniform(-155, 130, bases.size) / np.log2(bases)
        a, b = (
            np.concatenate([x.ravel(), y], dtype="f") for x, y in zip(pairs, drawn, strict=True)
        )
        (y,) = tuned.elementwise(Formula("power", lambda a, b: a**b), (adopt(a), adopt(b)), "f32")
        actual, rounded = as_numpy(y), (a.astype("d") ** b).astype("f")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    np.testing.assert_array_max_ulp(actual[finite], rounded[finite], 1)
    assert np.mean(actual[finite] == rounded[finite]) > 0.98


def test_large_integer_scalars_stay_exact(tuned):
    (y,) = tuned.elementwise(ADD, (adopt(np.array([1])), 2**62 + 1), "i64")
    assert as_numpy(y).tolist() == [2**62 + 2]


@pytest.mark.parametrize("dtype", ["f16", "i64", "u8", "bool_"])
def test_conversions_of_extremes_match_the_reference(tuned, reference, dtype):
    x = adopt(np.array([0, -1.5, 300.7, 1e30, np.nan, -np.inf], np.float32))
    assert_same(*(backend.elementwise(COPY, (x,), dtype)[0] for backend in (tuned, reference)))


def test_loading_kernels_leaves_denormals_alone(tuned):
    (y,) = tuned.elementwise(ADD, (adopt(np.array([1e-44], np.float32)), 1e-44), "f32")
    assert as_numpy(y)[0] == np.float32(1e-44) * 2 > 0
