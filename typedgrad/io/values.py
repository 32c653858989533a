"""Reads the values of one stored array, and widens the dtypes that typedgrad lacks."""

import math
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.io.files import CHUNK, Malformed, fill

BFLOAT16 = "bf16"
# By NumPy's code for what is stored: the dtype that it is loaded as.
_LOADED_AS = {
    "f2": "f2", "f4": "f4", "f8": "f8", "i4": "i4", "i8": "i8", "u1": "u1", "b1": "b1",
    BFLOAT16: "f4", "i1": "i4", "i2": "i4", "u2": "i4", "u4": "i8", "u8": "i8",
}  # fmt: skip
_MOST_AXES = 32


def is_known(code: str) -> bool:
    return code in _LOADED_AS


def loaded_as(code: str) -> str:
    """The dtype that holds what is stored, with bf16 as itself."""
    return "bf16" if code == BFLOAT16 else dtype_name(np.dtype(_LOADED_AS[code]))


def item_size(code: str) -> int:
    return 2 if code == BFLOAT16 else int(code[1:])


def count_elements(shape: object, name: str) -> int:
    """The size of a shape that came from a file."""
    if isinstance(shape, Sequence) and not isinstance(shape, str) and len(shape) <= _MOST_AXES:
        sizes: list[int] = [size for size in shape if type(size) is int and size >= 0]
        if len(sizes) == len(shape) and math.prod(filter(None, sizes)) < 2**56:
            return math.prod(sizes)
    raise Malformed(f"has a header that gives {name} an impossible shape")


def read_values(file: IO[bytes], code: str, count: int, order: str, widen: bool) -> NDArray[Any]:
    """`count` values in one row. The caller has made sure that the file holds them."""
    stored = np.dtype(order + ("u2" if code == BFLOAT16 else code))
    if code == BFLOAT16 and not widen:
        bits = np.empty(count, stored)
        fill(file, bits.view(np.uint8).data)
        return bits.astype(np.uint16, copy=False).view(NUMPY_TYPES["bf16"])
    values = np.empty(count, _LOADED_AS[code])
    if stored == values.dtype and code != "b1":
        fill(file, values.view(np.uint8).data)
        return values
    step = CHUNK // 8
    for start in range(0, count, step):
        raw = np.empty(min(step, count - start) * stored.itemsize, np.uint8)
        fill(file, raw.data)
        piece = raw if code == "b1" else raw.view(stored)
        if code == BFLOAT16:  # The upper half of an f32.
            piece = (piece.astype(np.uint32) << 16).view(np.float32)
        elif code == "u8" and piece.max() >= 2**63:
            raise Malformed("holds unsigned integers that are too large for i64")
        values[start : start + step] = piece
    return values
