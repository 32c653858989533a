"""Arrays with awkward strides, and comparisons with float64."""

import functools

import numpy as np

from typedgrad.backends.cpu.library import open_library
from typedgrad.backends.cpu.storage import adopt, as_numpy
from typedgrad.backends.cpu.tuned import TunedBackend
from typedgrad.backends.devices import CPU
from typedgrad.backends.dtypes import NUMPY_TYPES


@functools.cache
def tuned_backend():
    return TunedBackend(CPU(), open_library())


def draw(rng, shape, dtype="f32"):
    if dtype.startswith("f"):
        return np.asarray(rng.standard_normal(shape), NUMPY_TYPES[dtype])
    return np.asarray(rng.integers(0, 2 if dtype == "bool_" else 100, shape), NUMPY_TYPES[dtype])


def scrambled(rng, values):
    """The values in an array that is permuted, and at times stepped or reversed."""
    if values is None:
        return None
    order = rng.permutation(values.ndim) if rng.random() < 0.6 else np.arange(values.ndim)
    steps = [int(rng.choice([1, 2, -1], p=[0.8, 0.1, 0.1])) for _ in order]
    sizes = [values.shape[axis] for axis in order]
    x = adopt(np.zeros([n * abs(step) for n, step in zip(sizes, steps, strict=True)], values.dtype))
    for axis, (size, step) in enumerate(zip(sizes, steps, strict=True)):
        x = x.narrow(axis, size - 1 if step < 0 else 0, size, step)
    x = x.permute([int(axis) for axis in np.argsort(order)])
    as_numpy(x)[...] = values
    return x


def assert_close(actual, wanted, tolerance=2e-5):
    """Within a share of the largest wanted value. The result must also be dense."""
    assert actual.layout.dense
    assert actual.shape == wanted.shape
    scale = max(float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)), 0.1)
    np.testing.assert_allclose(as_numpy(actual), wanted, rtol=0, atol=tolerance * scale)


def assert_same(actual, wanted):
    assert actual.layout.dense
    np.testing.assert_array_equal(as_numpy(actual), as_numpy(wanted), strict=True)
