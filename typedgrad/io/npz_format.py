"""NumPy's `.npz`: a zip archive of `.npy` files."""

import io
import tokenize
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from typedgrad.core.state_dicts import from_host
from typedgrad.core.variable import Variable
from typedgrad.io import limits
from typedgrad.io.archives import Archive
from typedgrad.io.files import Malformed, limit_header, need_bytes, peek
from typedgrad.io.values import count_elements, is_known, read_values


def read(archive: Archive) -> Iterator[tuple[str, Variable]]:
    for name in archive.members:
        key = name.removesuffix(".npy")
        with archive.open(name) as file:
            shape, transposed, dtype = _header(file, key)
            if dtype.kind in "US":
                continue
            if not is_known(dtype.str[1:]):
                kind = "pickled objects" if dtype.hasobject else dtype
                raise Malformed(f"holds {key} as {kind}, which typedgrad does not load")
            count = count_elements(shape, key)
            need_bytes(count * dtype.itemsize, archive.size(name) - file.tell())
            row = from_host(read_values(file, dtype.str[1:], count, dtype.str[0])).raw
        array = row.reshaped(shape[::-1] if transposed else shape)
        assert array is not None
        yield key, Variable(array.permute(range(len(shape))[:: -1 if transposed else 1]))


def _header(file: IO[bytes], key: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    head = io.BytesIO(file.read(12 + limits.NPY_HEADER_BYTES))  # After the magic and the length.
    try:
        with warnings.catch_warnings(action="ignore"):  # About files from Python 2.
            is_first = npy.read_magic(head)[0] == 1
            length = int.from_bytes(peek(head, 2 if is_first else 4), "little")
            limit_header(length, limits.NPY_HEADER_BYTES, f"bytes for {key}")
            header = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(head)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise Malformed(f"has a damaged header for {key}: {error}") from None
    file.seek(head.tell())
    return header
