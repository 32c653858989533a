"""What NumPy and CuPy pass over in a DLPack capsule: bfloat16, and the flag for read-only memory.

NumPy refuses bfloat16, so that goes through both libraries labelled as uint16.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.dtypes import NUMPY_TYPES, is_bfloat16

# DLPack's `DLDataType` as bytes: the type's code, its bits and its lanes.
_UINT16, _BFLOAT16 = (bytes([code, 16]) + bytes(ctypes.c_uint16(1)) for code in (1, 4))
_POINTER = ctypes.sizeof(ctypes.c_void_p)
# In a `DLTensor` the dtype follows the data's address, the device and the rank. A versioned
# capsule has the version, two addresses and the flags before that tensor.
_VERSIONED, _FLAGS_AT = b"dltensor_versioned", 8 + 2 * _POINTER
_DTYPE_AT = {b"dltensor": _POINTER + 12, _VERSIONED: _FLAGS_AT + 8 + _POINTER + 12}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """An array whose capsules say `new` where they would say `old`."""

    def __init__(self, array: Any, old: bytes, new: bytes) -> None:
        self._array, self._old, self._new = array, old, new
        self.was_relabelled = False

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._array.__dlpack__(**options)
        name = _capsule_name(capsule)
        if name in _DTYPE_AT:
            address = _capsule_address(capsule, name) + _DTYPE_AT[name]
            if ctypes.string_at(address, len(self._old)) == self._old:
                ctypes.memmove(address, self._new, len(self._new))
                self.was_relabelled = True
        return capsule


def bits_as_bfloat16(bits: Any) -> _Relabelled:
    """For export: an array of uint16, which other libraries will take as bfloat16."""
    return _Relabelled(bits, _UINT16, _BFLOAT16)


def bfloat16_as_bits(array: Any) -> _Relabelled:
    """For import: any array. Once it is taken, `was_relabelled` says whether it was bfloat16."""
    return _Relabelled(array, _BFLOAT16, _UINT16)


def is_read_only(capsule: object) -> bool:
    if _capsule_name(capsule) != _VERSIONED:  # A capsule without a version has no flags.
        return False
    flags = ctypes.c_uint64.from_address(_capsule_address(capsule, _VERSIONED) + _FLAGS_AT)
    return bool(flags.value & 1)


def export_host(values: NDArray[Any]) -> Any:
    """An object with `__dlpack__`, on the memory of `values`."""
    return bits_as_bfloat16(values.view(np.uint16)) if is_bfloat16(values.dtype.type) else values


def import_host(array: Any) -> NDArray[Any]:
    """`np.from_dlpack`, for bfloat16 too."""
    if isinstance(array, np.ndarray) and is_bfloat16(array.dtype.type):
        array = export_host(array)
    source: Any = bfloat16_as_bits(array)
    values = np.from_dlpack(source)
    return values.view(NUMPY_TYPES["bf16"]) if source.was_relabelled else values
