"""Stand-ins for NumPy's numbers and arrays in a pickle, such as a checkpoint's best accuracy."""

import functools
import io
from collections.abc import Callable
from typing import Any

from typedgrad.io.entries import Block, Entry, filling
from typedgrad.io.files import Malformed
from typedgrad.io.plain_pickle import Buildable, Makers, Name
from typedgrad.io.values import BFLOAT16, count_elements, is_known, item_size


class _DType(Buildable):
    def __init__(self, code: object, *flags: object) -> None:
        if code == Name("ml_dtypes.bfloat16"):
            code = BFLOAT16
        if type(code) is not str:
            raise TypeError("a NumPy dtype has no name")
        self.is_text = code[:1] in ("U", "S")
        if not self.is_text and not is_known(code):
            kind = "Python objects" if code[:1] == "O" else code[:20]
            raise Malformed(f"holds a NumPy array of {kind}, which typedgrad does not load")
        self.code, self.order = code, "<"

    def build(self, state: Any) -> None:
        self.order = ">" if state[1] == ">" else "<"


class PickledArray(Buildable):
    """`data` is empty, and `is_numeric` false, for text and until the array is built."""

    def __init__(self, *placeholders: object) -> None:
        self.is_numeric = False
        self.data: str | bytes | bytearray = b""

    def build(self, state: Any) -> None:
        _, shape, dtype, transposed, data = state
        if not isinstance(dtype, _DType) or not isinstance(data, str | bytes | bytearray):
            raise TypeError("a NumPy array has no dtype or no values")
        if dtype.is_text:
            return
        if count_elements(shape, "an array") * item_size(dtype.code) != len(data):
            raise ValueError("a NumPy array does not have the values that its shape needs")
        self.is_numeric, self.data = True, data
        self._dtype, self._shape, self._transposed = dtype, tuple(shape), bool(transposed)

    def entry(self) -> Entry:
        # Before protocol 3, bytes are pickled as text.
        raw = self.data.encode("latin-1", "replace") if isinstance(self.data, str) else self.data
        code, file = self._dtype.code, functools.partial(io.BytesIO, bytes(raw))
        block = Block(code, len(raw) // item_size(code), file, 0, 0, self._dtype.order)
        return filling(block, self._shape, self._transposed)


def _from_buffer(data: object, dtype: object, shape: object = (), order: str = "C") -> PickledArray:
    array = PickledArray()
    array.build((1, shape, dtype, order == "F", data))
    return array


_IN_CORE: dict[str, Callable[..., PickledArray]] = {
    "multiarray._reconstruct": PickledArray,
    "multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype),
    "numeric._frombuffer": _from_buffer,
}
MAKERS: Makers = {
    "numpy.dtype": _DType,
    **{f"numpy.{core}.{name}": _IN_CORE[name] for core in ("core", "_core") for name in _IN_CORE},
}
