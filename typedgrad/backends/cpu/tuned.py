"""The CPU backend with C kernels. docs/speed.md lists what it leaves to NumPy."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array
from typedgrad.backends.cpu import shortcut, storage
from typedgrad.backends.cpu.arrays import ArrayKernels
from typedgrad.backends.cpu.convolutions import ConvolutionKernels
from typedgrad.backends.cpu.distances import DistanceKernels
from typedgrad.backends.cpu.fourier import FourierKernels
from typedgrad.backends.cpu.library import Library
from typedgrad.backends.cpu.norms import NormKernels
from typedgrad.backends.cpu.order import OrderKernels
from typedgrad.backends.cpu.repeats import RepeatKernels
from typedgrad.backends.cpu.resampling import ResamplingKernels
from typedgrad.backends.cpu.sequences import SequenceKernels
from typedgrad.backends.cpu.triangular import TriangularKernels
from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import dtype_name


class TunedBackend(
    RepeatKernels,
    ArrayKernels,
    ConvolutionKernels,
    DistanceKernels,
    NormKernels,
    OrderKernels,
    ResamplingKernels,
    SequenceKernels,
    TriangularKernels,
    FourierKernels,
):
    allocate = staticmethod(storage.allocate)

    def __init__(self, device: Device, library: Library) -> None:
        super().__init__(device, library)
        is_wanted = os.environ.get("TYPEDGRAD_CPU_SHORTCUT") != "0"
        # A subclass may watch launches, which the shortcut would hide from it.
        if is_wanted and type(self) is TunedBackend and shortcut.is_possible():
            shortcut.take_over(self)

    def upload(self, values: NDArray[Any]) -> Array:
        x = self.empty(values.shape, dtype_name(values.dtype))
        np.copyto(storage.as_numpy(x), values)
        return x
