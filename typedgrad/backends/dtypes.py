"""Between NumPy's dtypes and the keys of `rules/dtypes.py`, such as "f32".

NumPy has no bfloat16 of its own. That of ml_dtypes is no `np.floating`, and its kind is "V", so ask
`kind_of` and `is_under` here, and not NumPy.
"""

import importlib
from typing import Any

import numpy as np

from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.errors import DTypeError


class _ScalarTypes(dict[str, type[np.generic]]):
    """Imports ml_dtypes only when bf16 is first asked for, since that can take two seconds."""

    def __missing__(self, name: str) -> type[np.generic]:
        numpy_name = DTYPES[name].numpy_name
        self[name] = getattr(importlib.import_module("ml_dtypes"), numpy_name)
        return self[name]


# For look-ups only. To list the dtypes, use `DTYPES`.
NUMPY_TYPES = _ScalarTypes(
    {name: getattr(np, dtype.numpy_name) for name, dtype in DTYPES.items() if name != "bf16"}
)
_NAMES = {np.dtype(scalar).str[1:]: name for name, scalar in NUMPY_TYPES.items()}


def is_bfloat16(scalar_type: type) -> bool:
    return scalar_type.__name__ == "bfloat16" and scalar_type.__module__ == "ml_dtypes"


def kind_of(dtype: np.dtype[Any]) -> str:
    """NumPy's letter for the kind of a dtype, with "f" for bfloat16 too."""
    return "f" if dtype.kind == "V" and is_bfloat16(dtype.type) else dtype.kind


def is_under(name: str, scalar_type: type) -> bool:
    """Whether a class such as `np.float32` or `np.floating` covers the dtype of this name."""
    if name == "bf16":
        return is_bfloat16(scalar_type) or issubclass(np.floating, scalar_type)
    return issubclass(NUMPY_TYPES[name], scalar_type)


def dtype_name(dtype: Any) -> str:
    """The name of a NumPy scalar type or dtype, whatever its byte order."""
    is_numpy = isinstance(dtype, np.dtype) or (
        isinstance(dtype, type) and issubclass(dtype, np.generic)
    )
    name = _NAMES.get(np.dtype(dtype).str[1:]) if is_numpy else None
    if name is not None:
        return name
    if is_numpy and is_bfloat16(np.dtype(dtype).type):
        return "bf16"
    if isinstance(dtype, int):
        raise DTypeError(f"{dtype} is not a dtype; write a shape as one tuple: tg.zeros((2, 3))")
    shown = np.dtype(dtype).name if is_numpy else repr(dtype)
    raise DTypeError(f"{shown} is not a dtype of typedgrad; use one of {', '.join(DTYPES)}")
