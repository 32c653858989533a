"""WAV files: integer samples of 8 to 32 bits, or floats, in RIFF, RIFX or RF64."""

from __future__ import annotations

import itertools
import os
import struct
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedgrad.annotations.ranks import D2
from typedgrad.annotations.typevars import f32
from typedgrad.backends.devices import CPU
from typedgrad.core.overflow import narrowed
from typedgrad.core.state_dicts import from_host
from typedgrad.core.variable import Variable
from typedgrad.io import limits
from typedgrad.io.files import (
    Malformed,
    PathLike,
    bytes_left,
    limit_header,
    need_bytes,
    peek,
    reading,
)

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
# The byte order of each container. RF64 and BW64 give lengths past 4 GB in a "ds64" chunk.
_ORDERS = {b"RIFF": "<", b"RIFX": ">", b"RF64": "<", b"BW64": "<"}
_SEE_DS64 = 0xFFFFFFFF
# What programs that write to a pipe, and so cannot go back, give as the length.
_TO_THE_END = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000))


class Audio(NamedTuple):
    """A recording, and its samples per second."""

    samples: Variable[f32, D2, CPU]  # (channels, time), from -1 to 1.
    rate: int


class _Format(NamedTuple):
    encoding: int
    channels: int
    rate: int
    width: int
    order: str


def read_wav(path: PathLike) -> Audio:
    """The samples as (channels, time), and how many there are in a second."""
    with reading(path) as file:
        form, length = _find_samples(file)
        raw = file.read(length - length % (form.channels * form.width))
        samples = narrowed(_decode(raw, form), "f32", os.fspath(path))
        return Audio(from_host(samples.reshape(-1, form.channels).T), form.rate)


def _find_samples(file: IO[bytes]) -> tuple[_Format, int]:
    """Goes to the first sample, and gives the format and the length in bytes."""
    end = bytes_left(file)
    container, _, wave = struct.unpack("<4sI4s", file.read(12))
    if container not in _ORDERS or wave != b"WAVE":
        raise Malformed(f"is not a WAV file: it starts with {container!r}")
    order, form, long_length = _ORDERS[container], None, None
    for count in itertools.count(1):
        limit_header(count, limits.PARTS, "chunks")
        name, length = struct.unpack(f"{order}4sI", file.read(8))
        left = end - file.tell()
        if name == b"data":
            break
        need_bytes(length, left)
        start = file.read(min(length, 40))
        if name == b"fmt ":
            form = _read_format(start, order)
        elif name == b"ds64":
            (long_length,) = struct.unpack_from("<Q", start, 8)
        file.seek(length - len(start) + length % 2, os.SEEK_CUR)
    if long_length and length == _SEE_DS64:
        length = long_length
    elif _is_streamed(file, length, left, order):
        length = left
    need_bytes(length, left)
    if form is None:
        raise Malformed("is damaged: it gives no format before its samples")
    return form, length


def _is_streamed(file: IO[bytes], length: int, left: int, order: str) -> bool:
    """Whether the writer never filled in the length of the samples."""
    if length:
        return length > left and any(length in lengths for lengths in _TO_THE_END)
    name, size = struct.unpack(f"{order}4sI", peek(file, 8).ljust(8, b"\xff"))
    return not (name.rstrip().isalnum() and size <= left - 8)  # No chunk header follows.


def _read_format(chunk: bytes, order: str) -> _Format:
    encoding, channels, rate, _, frame, bits = struct.unpack_from(f"{order}HHIIHH", chunk)
    if encoding == _EXTENSIBLE:
        # A GUID starts with it. Big-endian writers differ on whether that is 2 bytes or 4.
        encoding = max(struct.unpack_from(f"{order}2H", chunk, 24))
    width = (bits + 7) // 8
    if width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(encoding, ()):
        raise Malformed(f"has {bits}-bit samples in the encoding {encoding}; convert it to PCM")
    if not channels or not rate:
        raise Malformed(f"is damaged: it has {channels} channels at {rate} Hz")
    if (width, frame) == (3, 4 * channels):
        raise Malformed("has 24-bit samples in 4 bytes, and does not say in which; convert it")
    return _Format(encoding, channels, rate, width, order)


def _decode(raw: bytes, form: _Format) -> NDArray[Any]:
    if form.encoding == _FLOAT:
        return np.frombuffer(raw, f"{form.order}f{form.width}")
    stored = np.frombuffer(raw, np.uint8).reshape(-1, form.width)
    if form.width == 1:  # The only unsigned width.
        return stored / np.float32(128) - 1
    words = np.zeros((len(stored), 4), np.uint8)
    words[:, 4 - form.width :] = stored if form.order == "<" else stored[:, ::-1]
    return np.asarray(np.divide(words.view("<i4"), 2**31, dtype=np.float32))
