"""Fourier transforms of rows of any length, composed from a backend's primitives.

A short row is multiplied by a matrix. A long one is cut into two factors, as by Cooley and Tukey,
or if its length is a prime becomes a convolution, as by Bluestein. Inside this file a complex array
has a last axis of 2.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array
from typedgrad.backends.dtypes import NUMPY_TYPES
from typedgrad.backends.formula import Formula

if TYPE_CHECKING:
    from typedgrad.backends.contract import Backend

_SHORT = 64
_PRODUCT = Formula("complex_multiply", lambda a, b, c, d: (a * c - b * d, a * d + b * c))
_SCALED = Formula("multiply", lambda x, scale: x * scale)


def fft(backend: Backend, real: Array, imag: Array | None, scale: float) -> tuple[Array, Array]:
    return _scaled(backend, _transform(backend, _joined(backend, real, imag, real.shape[1])), scale)


def rfft(backend: Backend, x: Array, scale: float) -> tuple[Array, Array]:
    z = _transform(backend, _joined(backend, x, None, x.shape[1]))
    return _scaled(backend, z.narrow(1, 0, x.shape[1] // 2 + 1), scale)


def irfft(backend: Backend, real: Array, imag: Array, size: int, scale: float) -> Array:
    # The inverse transform is the transform with the two parts exchanged, before and after.
    z = _joined(backend, imag, real, size)
    weights = backend.table(np.pad(bin_counts(size), (0, (size - 1) // 2)).astype(_host(real)))
    (z,) = backend.elementwise(_SCALED, (z, backend.reshape(weights, (size, 1))), z.dtype)
    return backend.elementwise(_SCALED, (_parts(_transform(backend, z))[1], scale), z.dtype)[0]


def bin_counts(size: int) -> NDArray[np.float64]:
    """How many terms of the whole transform each term of `rfft` stands for."""
    return np.where(2 * np.arange(size // 2 + 1) % size, 2.0, 1.0)


def roots(powers: NDArray[Any], size: int) -> NDArray[np.complex128]:
    """`exp(-2 pi i powers / size)`. Whole turns go first, while the numbers are still exact."""
    return np.asarray(np.exp(-2j * np.pi / size * (powers % size)))


def as_pairs(values: NDArray[np.complex128], dtype: str) -> NDArray[Any]:
    return np.stack([values.real, values.imag], -1).astype(NUMPY_TYPES[dtype])


def _host(x: Array) -> Any:
    return NUMPY_TYPES[x.dtype]


def _transform(backend: Backend, z: Array) -> Array:
    rows, size, _ = z.shape
    if size <= _SHORT:
        matrix = backend.table(_matrix(size, z.dtype))
        product = backend.matmul(backend.reshape(z, (rows, 2 * size)), matrix)
        return backend.reshape(product, z.shape)
    outer = next(p for p in range(math.isqrt(size), 0, -1) if size % p == 0)
    if outer == 1:
        return _as_convolution(backend, z)

    def along_columns(grid: Array) -> Array:
        """The transforms of the columns of (rows, height, width, 2), each as a row."""
        grid = grid.swapaxes(1, 2)
        flat = backend.reshape(grid, (rows * grid.shape[1], *grid.shape[2:]))
        return backend.reshape(_transform(backend, flat), grid.shape)

    grid = along_columns(backend.reshape(z, (rows, outer, size // outer, 2)))
    grid = _times(backend, grid, _twiddles(size // outer, outer, z.dtype))
    return backend.reshape(along_columns(grid).swapaxes(1, 2), z.shape)


def _as_convolution(backend: Backend, z: Array) -> Array:
    size = z.shape[1]
    chirp, spectrum = _chirp(size, z.dtype)
    z = _joined(backend, *_parts(_times(backend, z, chirp)), len(spectrum))
    z = _times(backend, _transform(backend, z), spectrum)
    z = _transform(backend, z.narrow(2, 1, 2, -1)).narrow(2, 1, 2, -1)  # The inverse.
    return _times(backend, z.narrow(1, 0, size), chirp)


@functools.lru_cache(maxsize=64)
def _matrix(size: int, dtype: str) -> NDArray[Any]:
    w = roots(np.outer(np.arange(size), np.arange(size)), size)
    return np.stack([as_pairs(w, dtype), as_pairs(1j * w, dtype)], 1).reshape(2 * size, 2 * size)


@functools.lru_cache(maxsize=16)
def _twiddles(rows: int, columns: int, dtype: str) -> NDArray[Any]:
    return as_pairs(roots(np.outer(np.arange(rows), np.arange(columns)), rows * columns), dtype)


@functools.lru_cache(maxsize=4)
def _chirp(size: int, dtype: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Bluestein's chirp, and the scaled transform of the filter that it is convolved with."""
    chirp, length = roots(np.arange(size, dtype=np.int64) ** 2, 2 * size), 2 << size.bit_length()
    wrapped = np.concatenate([chirp, np.zeros(length - 2 * size + 1), chirp[:0:-1]]).conj()
    return as_pairs(chirp, dtype), as_pairs(np.fft.fft(wrapped) / length, dtype)


def _parts(z: Array) -> tuple[Array, Array]:
    real, imag = (z.view(z.shape[:-1], z.strides[:-1], part * z.strides[-1]) for part in (0, 1))
    return real, imag


def _joined(backend: Backend, real: Array, imag: Array | None, size: int) -> Array:
    """A complex array, padded with zeros to `size` columns."""
    z = backend.full((real.shape[0], size, 2), 0, real.dtype)
    for target, part in zip(_parts(z.narrow(1, 0, real.shape[1])), (real, imag), strict=True):
        if part is not None:
            backend.initialise(target, part)
    return z


def _scaled(backend: Backend, z: Array, scale: float) -> tuple[Array, Array]:
    real, imag = (backend.elementwise(_SCALED, (x, scale), z.dtype)[0] for x in _parts(z))
    return real, imag


def _times(backend: Backend, z: Array, table: NDArray[Any]) -> Array:
    product = backend.empty(z.shape, z.dtype)
    with backend.filling(product):
        operands = (*_parts(z), *_parts(backend.table(table)))
        backend.elementwise(_PRODUCT, operands, z.dtype, _parts(product))
    return product
