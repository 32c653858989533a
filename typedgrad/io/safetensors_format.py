"""The safetensors format: a length, a JSON header, and the arrays' bytes end to end.

It is written here so that checkpoints need no extra; the tests compare it with the library.
"""

import itertools
import json
import re
import struct
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from typedgrad.backends.devices import Device
from typedgrad.core.state_dicts import from_host
from typedgrad.core.variable import Variable, to_host
from typedgrad.io import limits
from typedgrad.io.files import Malformed, bytes_left, limit_header, need_bytes
from typedgrad.io.values import BFLOAT16, count_elements, item_size, read_values

FORMAT_VERSION = 1
METADATA = "__metadata__"
_VERSION_KEY = "typedgrad_format"
# A string, the start of a container, or a number. An unclosed string takes the rest.
_JSON_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s,:\]}"\[{]++', re.DOTALL)
_CODES = {
    "F16": "f2", "F32": "f4", "F64": "f8", "BF16": BFLOAT16, "BOOL": "b1", "I8": "i1", "I16": "i2",
    "I32": "i4", "I64": "i8", "U8": "u1", "U16": "u2", "U32": "u4", "U64": "u8",
}  # fmt: skip
_NAMES = {code: name for name, code in _CODES.items()}


def write(file: IO[bytes], state: Mapping[str, Variable]) -> None:
    for x in write_header(file, state, {}):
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


def read(file: IO[bytes], device: Device) -> dict[str, Variable]:
    (length,) = struct.unpack("<Q", file.read(8))
    held = bytes_left(file)
    need_bytes(length, held)
    limit_header(length, limits.HEADER_BYTES, "bytes")
    try:
        header = _parsed(file.read(length))
    except (ValueError, RecursionError) as error:
        raise Malformed(f"has a damaged header: {error}") from None
    _need_known_version(header.pop(METADATA, None))
    entries = {key: _entry(key, entry) for key, entry in header.items()}
    end = 0
    for span in sorted(span for _, _, span in entries.values()):
        if span[0] != end:
            raise Malformed("has a damaged header: its arrays overlap or leave gaps")
        end = span[1]
    need_bytes(length + end, held)
    loaded = {}
    # In the file's order: to go back, a gzipped file is unpacked again from its start.
    for key, (code, shape, (start, stop)) in sorted(entries.items(), key=lambda item: item[1][2]):
        file.seek(8 + length + start)
        values = read_values(file, code, (stop - start) // item_size(code))
        loaded[key] = from_host(values.reshape(shape)).to(device)
        del values  # On its way to a device, one array at a time is on the host.
    return {key: loaded[key] for key in entries}


def _parsed(text: bytes) -> Any:
    if len(text) > limits.HEADER_VALUES:
        values = itertools.islice(_JSON_VALUE.finditer(text), limits.HEADER_VALUES + 1)
        limit_header(sum(1 for _ in values), limits.HEADER_VALUES, "values")
    return json.loads(text)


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
