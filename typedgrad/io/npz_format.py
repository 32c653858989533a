"""NumPy's `.npz`: a zip archive of `.npy` files."""

import functools
import io
import tokenize
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from typedgrad.io import limits
from typedgrad.io.archives import Archive
from typedgrad.io.entries import Block, Entry, filling
from typedgrad.io.files import Malformed, limit_header, need_bytes, peek
from typedgrad.io.values import BFLOAT16, count_elements, is_known


def entries(archive: Archive) -> Iterator[tuple[str, Entry]]:
    for turn, name in enumerate(archive.members):
        key = name.removesuffix(".npy")
        with archive.open(name) as file:
            shape, transposed, dtype = _header(file, key)
            start = file.tell()
        if dtype.kind in "US":
            continue
        # NumPy writes ml_dtypes' bfloat16 as two bytes of no type.
        code = BFLOAT16 if dtype == np.dtype("V2") else dtype.str[1:]
        if not is_known(code):
            kind = "pickled objects" if dtype.hasobject else dtype
            raise Malformed(f"holds {key} as {kind}, which typedgrad does not load")
        count, order = count_elements(shape, key), ">" if dtype.str[0] == ">" else "<"
        need_bytes(count * dtype.itemsize, archive.size(name) - start)
        resume = functools.partial(archive.resume, name)
        block = Block(code, count, resume, start, turn, order, has_checksum=True)
        yield key, filling(block, shape, transposed)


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
