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
        if not _suits(real, size := real.shape[1]):
            return super().fft(real, imag, scale)
        return self._transform("fft", size, scale, None, self.contiguous(real), self.plain(imag))

    def rfft(self, x: Array, scale: float) -> tuple[Array, Array]:
        if not _suits(x, size := x.shape[1]):
            return super().rfft(x, scale)
        return self._transform("rfft", size, scale, None, self.contiguous(x), None)

    def windowed_rfft(self, x: Array, window: Array, scale: float) -> tuple[Array, Array] | None:
        if not (x.size and _suits(x, size := x.shape[2]) and x.strides[2] == 1):
            return None
        return self._transform("rfft", size, scale, self.contiguous(window), x, None)

    def irfft(self, real: Array, imag: Array, size: int, scale: float) -> Array:
        if not _suits(real, size):
            return super().irfft(real, imag, size, scale)
        parts = self.contiguous(real), self.contiguous(imag)
        return self._transform("irfft", size, scale, None, *parts)[0]

    def _transform(
        self, name: str, size: int, scale: float, window: Array | None, x: Array, imag: Array | None
    ) -> tuple[Array, Array]:
        """`x` is a matrix or a batch of them. Of irfft's results, the second is the first."""
        shape = (*x.shape[:-1], size // 2 + 1 if name == "rfft" else size)
        first = self.empty(shape, "f32")
        second = first if name == "irfft" else self.empty(shape, "f32")
        sizes, strides = (1, *x.shape)[-3:-1], (0, *x.strides)[-3:-1]
        numbers = integers(*sizes, size, *strides) + launcher.real(scale)
        self.run("fourier", name, numbers, _roots(size), window, x, imag, first, second)
        return first, second


def _suits(x: Array, size: int) -> bool:
    return x.dtype == "f32" and x.shape[-2] >= _FEWEST_ROWS and size <= _LONGEST and _splits(size)


@functools.lru_cache(maxsize=256)
def _splits(size: int) -> bool:
    for radix in range(2, _LARGEST_RADIX):
        while size % radix == 0:
            size //= radix
    return size == 1


@functools.lru_cache(maxsize=64)
def _roots(size: int) -> Array:
    return adopt(as_pairs(roots(np.arange(size), size), "f32"))
