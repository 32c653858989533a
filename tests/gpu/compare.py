"""Runs a backend's kernel beside the NumPy reference."""

import numpy as np

from typedgrad import CPU
from typedgrad.backends.array import Array
from typedgrad.backends.cpu.reference import ReferenceBackend
from typedgrad.backends.dtypes import NUMPY_TYPES

REFERENCE = ReferenceBackend(CPU())
TOLERANCES = {"f16": 2e-3, "f32": 2e-5, "f64": 1e-12}


def sample(shape, dtype="f32", seed=0):
    generator = np.random.default_rng([seed, *shape])
    if dtype.startswith("f"):
        return generator.standard_normal(shape).astype(NUMPY_TYPES[dtype])
    low, high = {"bool_": (0, 2), "u8": (0, 256)}.get(dtype, (-50, 50))
    return generator.integers(low, high, shape).astype(NUMPY_TYPES[dtype])


def reversed_in_memory(x):
    return x.permute(range(len(x.shape))[::-1])


def every_other_backwards(x, axis=-1):
    size = x.shape[axis]
    return x.narrow(axis, size - 1, (size + 1) // 2, -2)


def assert_close(got, expected, dtype):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if dtype not in TOLERANCES:
        np.testing.assert_array_equal(got, expected)
        return
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = TOLERANCES[dtype]
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * scale)


def agree(gpu, call, *inputs):
    """`call(backend, *arrays)` gives an array or several, which are the same on both backends."""
    outcomes = []
    for backend in (gpu, REFERENCE):
        results = call(backend, *map(backend.upload, inputs))
        outcomes.append([results] if isinstance(results, Array) else results)
    for got, expected in zip(*outcomes, strict=True):
        assert got.layout.device is gpu.device
        assert_close(gpu.download(got), REFERENCE.download(expected), expected.dtype)
