"""The seven dtypes. Below the public API a dtype goes by its name, such as "f32"."""

from typing import Any

import numpy as np

from typedgrad.rules.errors import DTypeError

NUMPY_TYPES: dict[str, type[np.generic]] = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
    "bool_": np.bool_,
}
ITEM_SIZES = {name: np.dtype(scalar).itemsize for name, scalar in NUMPY_TYPES.items()}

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
