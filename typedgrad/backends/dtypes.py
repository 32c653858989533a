"""Between NumPy's dtypes and the keys of `rules/dtypes.py`, such as "f32"."""

from typing import Any

import numpy as np

from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import DTypeError

NUMPY_TYPES: dict[str, type[np.generic]] = {
    name: getattr(np, dtype.numpy_name) for name, dtype in DTYPES.items()
}
_NAMES = {np.dtype(scalar).str[1:]: name for name, scalar in NUMPY_TYPES.items()}


def dtype_name(dtype: Any) -> str:
    """The name of a NumPy scalar type or dtype, whatever its byte order."""
    is_numpy = isinstance(dtype, np.dtype) or (
        isinstance(dtype, type) and issubclass(dtype, np.generic)
    )
    name = _NAMES.get(np.dtype(dtype).str[1:]) if is_numpy else None
    if isinstance(dtype, int):
        raise DTypeError(f"{dtype} is not a dtype; write a shape as one tuple: tg.zeros((2, 3))")
    if name is None:
        shown = np.dtype(dtype).name if is_numpy else repr(dtype)
        raise DTypeError(
            f"{shown} is not a dtype of typedgrad; use one of {', '.join(NUMPY_TYPES)}"
        )
    return name
