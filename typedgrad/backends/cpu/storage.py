"""Host memory, seen as NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array, Layout, Storage, layout_of
from typedgrad.backends.devices import CPU
from typedgrad.backends.dtypes import ITEM_SIZES, NUMPY_TYPES, dtype_name


def allocate(layout: Layout) -> Array:
    return Array(Storage(np.empty(layout.nbytes, np.uint8)), layout)


def as_numpy(x: Array) -> NDArray[Any]:
    """A writable view, which keeps the memory alive."""
    dtype, width = NUMPY_TYPES[x.dtype], ITEM_SIZES[x.dtype]
    if not x.size:
        return np.empty(x.shape, dtype)
    strides = [stride * width for stride in x.strides]
    return np.ndarray(x.shape, dtype, x.storage.buffer, x.offset * width, strides)


def adopt(values: NDArray[Any]) -> Array:
    """An array on the memory of `values` if that is contiguous, and otherwise on a copy."""
    values = np.require(values, requirements=["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
    layout = layout_of(CPU(), dtype_name(values.dtype), values.shape)
    return Array(Storage(values.reshape(-1).view(np.uint8)), layout)
