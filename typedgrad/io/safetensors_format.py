"""The safetensors format: a length, a JSON header, and the arrays' bytes end to end.

It is written here so that checkpoints need no extra; the tests compare it with the library.
"""

import itertools
import json
import math
import re
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from typedgrad.core.variable import Variable, to_host
from typedgrad.io import limits
from typedgrad.io.entries import Block, Contents, filling
from typedgrad.io.files import Malformed, bytes_left, limit_header, need_bytes
from typedgrad.io.values import BFLOAT16, count_elements, item_size

FORMAT_VERSION = 1
METADATA = "__metadata__"
_VERSION_KEY, TICKET_KEY = RESERVED = "typedgrad_format", "typedgrad_ticket"  # In the metadata.
# A string, the start of a container, or a number. An unclosed string takes the rest.
_JSON_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s,:\]}"\[{]++', re.DOTALL)
_CODES = {
    "F16": "f2", "F32": "f4", "F64": "f8", "BF16": BFLOAT16, "BOOL": "b1", "I8": "i1", "I16": "i2",
    "I32": "i4", "I64": "i8", "U8": "u1", "U16": "u2", "U32": "u4", "U64": "u8",
}  # fmt: skip
_NAMES = {code: name for name, code in _CODES.items()}


def write(file: IO[bytes], state: Mapping[str, Variable], metadata: Mapping[str, str]) -> None:
    for x in write_header(file, state, metadata):
        write_values(file, x)


def write_header(
    file: IO[bytes], state: Mapping[str, Variable], metadata: Mapping[str, str]
) -> list[Variable]:
    """It gives the Variables in the order in which their values must follow."""
    metadata = {_VERSION_KEY: str(FORMAT_VERSION), **metadata}
    header: dict[str, Any] = {METADATA: metadata, **dict.fromkeys(state)}
    # Wide elements go first, so that every array is aligned for readers that map the file.
    ordered = sorted(state.items(), key=lambda item: -np.dtype(item[1].dtype).itemsize)
    offset = 0
    for key, x in ordered:
        span = [offset, offset := offset + x.raw.layout.nbytes]
        dtype = _NAMES[BFLOAT16 if x.raw.dtype == "bf16" else np.dtype(x.dtype).str[1:]]
        header[key] = {"dtype": dtype, "shape": x.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(struct.pack("<Q", len(text)) + text)
    return [x for _, x in ordered]


def write_values(file: IO[bytes], x: Variable) -> None:
    values = np.ascontiguousarray(to_host(x), np.dtype(x.dtype).newbyteorder("<"))
    file.write(values.reshape(-1).view(np.uint8).data)


def contents(file: IO[bytes]) -> Contents:
    (length,) = struct.unpack("<Q", file.read(8))
    held = bytes_left(file)
    need_bytes(length, held)
    header = read_json(file, length, "has a damaged header")
    metadata = header.pop(METADATA, None)
    _need_known_version(metadata)
    described = {key: _entry(key, entry) for key, entry in header.items()}
    end = 0
    for span in sorted(span for _, _, span in described.values()):
        if span[0] != end:
            raise Malformed("has a damaged header: its arrays overlap or leave gaps")
        end = span[1]
    need_bytes(length + end, held)

    def same_file() -> IO[bytes]:
        return file

    entries = {
        key: filling(Block(code, math.prod(shape), same_file, 8 + length + start, start), (*shape,))
        for key, (code, shape, (start, _)) in described.items()
    }
    texts = metadata.items() if isinstance(metadata, dict) else ()
    return Contents(entries, {k: v for k, v in texts if type(v) is str and k not in RESERVED})


def read_json(file: IO[bytes], length: int, fault: str) -> Any:
    """Within the limits of a header."""
    limit_header(length, limits.HEADER_BYTES, "bytes")
    text = file.read(length)
    if len(text) > limits.HEADER_VALUES:
        values = itertools.islice(_JSON_VALUE.finditer(text), limits.HEADER_VALUES + 1)
        limit_header(sum(1 for _ in values), limits.HEADER_VALUES, "values")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"{fault}: {error}") from None


def _need_known_version(metadata: object) -> None:
    version = metadata.get(_VERSION_KEY, "1") if isinstance(metadata, dict) else "1"
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise Malformed(
            f"has the format version {version}, but this typedgrad reads up to {FORMAT_VERSION}; "
            "upgrade typedgrad"
        )


def _entry(key: str, entry: object) -> tuple[str, list[int], tuple[int, int]]:
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [int(start), int(stop)]}:
            if dtype not in _CODES:
                raise Malformed(f"holds {key} as {dtype}, which typedgrad cannot read")
            if count_elements(shape, key) * item_size(_CODES[dtype]) == stop - start:
                return _CODES[dtype], shape, (start, stop)
    raise Malformed(f"has a damaged header: the dtype, shape and place of {key} do not agree")
