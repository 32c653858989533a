"""Warns of loaded values that do not fit the dtype that they are loaded as."""

import contextlib
import inspect
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.dtypes import NUMPY_TYPES, kind_of

_NOT_THE_USERS = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__)


def may_overflow(source: str, target: str) -> bool:
    """Whether some value of one dtype is out of the range of another."""
    if source in (target, "bf16") and target in (source, "f32", "f64"):  # Imports no ml_dtypes.
        return False
    return not np.can_cast(NUMPY_TYPES[source], NUMPY_TYPES[target])


def narrowed(values: NDArray[Any], dtype: str, name: str) -> NDArray[Any]:
    """`values` as `dtype`, with a warning about `name` if any is out of range. Rounding is fine."""
    (result,) = narrowed_pieces([values], dtype, name)
    return result


def narrowed_pieces(
    pieces: Iterable[NDArray[Any]], dtype: str, name: str | None
) -> Iterator[NDArray[Any]]:
    """As `narrowed`, with one warning after the last piece, or with none if there is no `name`."""
    count, total, example = 0, 0, ""
    for values in pieces:
        with np.errstate(all="ignore"):
            result = values.astype(NUMPY_TYPES[dtype], copy=False)
        total += values.size
        if name is not None and not np.can_cast(values.dtype, result.dtype):
            is_float = kind_of(result.dtype) == "f"
            lost = np.isinf(result) & np.isfinite(values) if is_float else result != values
            if lost.any():
                count, first = count + int(np.count_nonzero(lost)), lost.argmax()
                example = example or f"{values.flat[first]} becomes {result.flat[first]}"
        yield result
    if count:
        warn(
            f"{name} overflows {dtype} in {count:,} of {total:,} values: {example}; "
            "scale it, or use a wider dtype"
        )


def warn(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """A warning at the line of the user's program that called typedgrad."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
