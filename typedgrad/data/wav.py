"""WAV files: integer samples of 8 to 32 bits, or floats."""

from __future__ import annotations

import os
import struct
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.devices import CPU
from typedgrad.core.ranks import D2
from typedgrad.core.state_dicts import from_host
from typedgrad.core.typevars import f32
from typedgrad.core.variable import Variable
from typedgrad.io.files import Malformed, PathLike, bytes_left, need_bytes, peek, reading

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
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


def read_wav(path: PathLike) -> Audio:
    """The samples as (channels, time), and how many there are in a second."""
    with reading(path) as file:
        end = bytes_left(file)
        riff, _, wave = struct.unpack("<4sI4s", file.read(12))
        if (riff, wave) != (b"RIFF", b"WAVE"):
            raise Malformed(f"is not a WAV file: it starts with {riff!r}")
        form = None
        while True:
            name, length = struct.unpack("<4sI", file.read(8))
            left = end - file.tell()
            if name == b"data" and _is_streamed(file, length, left):
                length = left
            need_bytes(length, left)
            if name == b"data":
                break
            if name == b"fmt ":
                form = _read_format(file, length)
            else:
                file.seek(length, os.SEEK_CUR)
            file.seek(length % 2, os.SEEK_CUR)
        if form is None:
            raise Malformed("is damaged: it gives no format before its samples")
        raw = file.read(length - length % (form.channels * form.width))
    samples = _decode(raw, form).reshape(-1, form.channels)
    return Audio(from_host(samples.T), form.rate)


def _is_streamed(file: IO[bytes], length: int, left: int) -> bool:
    """Whether the writer never filled in the length of the samples."""
    if length:
        return length > left and any(length in lengths for lengths in _TO_THE_END)
    name, size = struct.unpack("<4sI", peek(file, 8).ljust(8, b"\xff"))
    return not (name.rstrip().isalnum() and size <= left - 8)  # Or else another chunk follows.


def _read_format(file: IO[bytes], length: int) -> _Format:
    chunk = file.read(length)
    encoding, channels, rate, _, frame, bits = struct.unpack_from("<HHIIHH", chunk)
    if encoding == _EXTENSIBLE:
        (encoding,) = struct.unpack_from("<H", chunk, 24)
    width = (bits + 7) // 8
    if width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(encoding, ()):
        raise Malformed(f"has {bits}-bit samples in the encoding {encoding}; convert it to PCM")
    if not channels or not rate:
        raise Malformed(f"is damaged: it has {channels} channels at {rate} Hz")
    if (width, frame) == (3, 4 * channels):
        raise Malformed("has 24-bit samples in 4 bytes, and does not say in which; convert it")
    return _Format(encoding, channels, rate, width)


@np.errstate(all="ignore")
def _decode(raw: bytes, form: _Format) -> NDArray[Any]:
    if form.encoding == _FLOAT:
        return np.frombuffer(raw, f"<f{form.width}").astype(np.float32)
    stored = np.frombuffer(raw, np.uint8).reshape(-1, form.width)
    if form.width == 1:  # The only unsigned width.
        return np.asarray(stored / 128 - 1, np.float32)
    words = np.zeros((len(stored), 4), np.uint8)
    words[:, 4 - form.width :] = stored
    return np.asarray(words.view("<i4").astype(np.float32) / 2**31)
