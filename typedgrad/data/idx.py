"""The IDX format of MNIST: a type code, big-endian sizes, and big-endian values."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.devices import CPU
from typedgrad.core.state_dicts import from_host
from typedgrad.core.variable import Variable
from typedgrad.io.files import Malformed, PathLike, bytes_left, fill, need_bytes, reading

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: PathLike) -> Variable[Any, Any, CPU]:
    """The array in an IDX file, gzipped or not. Signed 8-bit and 16-bit integers widen to i32."""
    values = read_values(path)
    return from_host(values.astype(np.int32) if values.dtype.kind == "i" else values)


def read_values(path: PathLike) -> NDArray[Any]:
    with reading(path) as file:
        magic = file.read(4)
        zeros, code, rank = struct.unpack(">HBB", magic)
        if zeros or code not in _TYPES:
            raise Malformed(f"is not an IDX file: it starts with the bytes {magic.hex(' ')}")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        dtype = np.dtype(_TYPES[code])
        promised, held = math.prod(shape) * dtype.itemsize, bytes_left(file)
        if rank > 32 or math.prod(filter(None, shape)) >= 2**56:
            raise Malformed(f"has a header that promises an impossible shape, {shape}")
        need_bytes(promised, held)
        if held > promised:
            raise Malformed(f"holds {held - promised:,} bytes more than its shape {shape} needs")
        raw = np.empty(promised, np.uint8)
        fill(file, raw.data)
    return raw.view(dtype).reshape(shape)
