"""Fourier transforms under NumPy's names. A complex value is a (real, imaginary) pair."""

from typedgrad.ops.fourier import Complex, fft, fft2, ifft, ifft2, irfft, irfft2, rfft, rfft2

__all__ = ["Complex", "fft", "fft2", "ifft", "ifft2", "irfft", "irfft2", "rfft", "rfft2"]
