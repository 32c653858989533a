"""Warns of loaded values that do not fit the dtype that they are loaded as."""

import inspect
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.dtypes import NUMPY_TYPES, kind_of

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def narrowed(values: NDArray[Any], dtype: str, name: str) -> NDArray[Any]:
    """`values` as `dtype`, with a warning about `name` if any is out of range. Rounding is fine."""
    with np.errstate(all="ignore"):
        result = values.astype(NUMPY_TYPES[dtype], copy=False)
    if np.can_cast(values.dtype, result.dtype):
        return result
    is_float = kind_of(result.dtype) == "f"
    lost = np.isinf(result) & np.isfinite(values) if is_float else result != values
    if lost.any():
        first = lost.argmax()
        warn(
            f"{name} overflows {dtype} in {np.count_nonzero(lost):,} of {values.size:,} values: "
            f"{values.flat[first]} becomes {result.flat[first]}; scale it, or use a wider dtype"
        )
    return result


def warn(message: str) -> None:
    """A warning at the line of the user's program that called typedgrad."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
