"""Fourier transforms of many f32 rows at once, as of the frames of a sound or the rows of an image.

NumPy serves for a few rows, for very long ones, and for lengths with a large prime factor.
"""

import functools

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.backends.cpu import launcher
from typedgrad.backends.cpu.launcher import Launcher, integers
from typedgrad.backends.cpu.storage import adopt
from typedgrad.backends.fourier import as_pairs, roots

_FEWEST_ROWS = 4
_LONGEST = 16384  # Two buffers of vectors must fit a thread's scratch memory.
_LARGEST_RADIX = 64  # As in fourier.c.


class FourierKernels(Launcher):
    def fft(self, real: Array, imag: Array | None, scale: float) -> tuple[Array, Array]:
        if not _suits(real, real.shape[1]):
            return super().fft(real, imag, scale)
        results = self.empty(real.shape, "f32"), self.empty(real.shape, "f32")
        self._transform("fft", real.shape[1], scale, real, imag, *results)
        return results

    def rfft(self, x: Array, scale: float) -> tuple[Array, Array]:
        rows, size = x.shape
        if not _suits(x, size):
            return super().rfft(x, scale)
        results = self.empty((rows, size // 2 + 1), "f32"), self.empty((rows, size // 2 + 1), "f32")
        self._transform("rfft", size, scale, x, None, *results)
        return results

    def irfft(self, real: Array, imag: Array, size: int, scale: float) -> Array:
        if not _suits(real, size):
            return super().irfft(real, imag, size, scale)
        result = self.empty((real.shape[0], size), "f32")
        self._transform("irfft", size, scale, real, imag, result, None)
        return result

    def _transform(
        self, name: str, size: int, scale: float, x: Array, imag: Array | None, *new: Array | None
    ) -> None:
        numbers = integers(x.shape[0], size) + launcher.real(scale)
        self.run("fourier", name, numbers, _roots(size), self.plain(x), self.plain(imag), *new)


def _suits(x: Array, size: int) -> bool:
    return x.dtype == "f32" and x.shape[0] >= _FEWEST_ROWS and size <= _LONGEST and _splits(size)


@functools.lru_cache(maxsize=256)
def _splits(size: int) -> bool:
    for radix in range(2, _LARGEST_RADIX):
        while size % radix == 0:
            size //= radix
    return size == 1


@functools.lru_cache(maxsize=64)
def _roots(size: int) -> Array:
    return adopt(as_pairs(roots(np.arange(size), size), "f32"))
