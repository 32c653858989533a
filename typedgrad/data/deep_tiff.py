"""Grey, RGB and CMYK TIFF files with samples of 1 to 64 bits: unsigned, signed or floats.

Pillow refuses most of these layouts and misreads some. So it only decompresses their bytes here.
"""

import io
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.data.bit_depths import eight_bits, limit_pixels
from typedgrad.io.extras import pillow
from typedgrad.io.files import Malformed

# The tags of TIFF 6.0.
_WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC, _FILL_ORDER = 256, 257, 258, 259, 262, 266
_STRIP_STARTS, _ORIENTATION, _SAMPLES, _STRIP_ROWS, _STRIP_SIZES = 273, 274, 277, 278, 279
_TILE_WIDTH, _TILE_ROWS, _TILE_STARTS, _TILE_SIZES = 322, 323, 324, 325
_PLANAR, _PREDICTOR, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 284, 317, 338, 339

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _CMYK = 0, 1, 2, 5
_MODES = {_WHITE_IS_ZERO: "L", _BLACK_IS_ZERO: "L", _RGB: "RGB", _CMYK: "CMYK"}
_PREMULTIPLIED, _ALPHA = 1, 2
_DIFFERENCES, _FLOAT_DIFFERENCES = 2, 3
_KINDS = {1: "u", 2: "i", 3: "f", 4: "u"}
_UNCOMPRESSED, _PACKBITS = 1, 32773
# With LZW, Deflate twice, LZMA and Zstandard: those that know nothing of pixels.
_BYTE_COMPRESSIONS = {_UNCOMPRESSED, _PACKBITS, 5, 8, 32946, 34925, 50000}
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(content: bytes, name: str) -> tuple[Any, int | None] | None:
    """An 8-bit picture and its orientation, or None if this file is one for Pillow."""
    if not content.startswith(_SIGNATURES):
        return None
    tags = _tags(content)
    bits, kind = _first(tags, _BITS, 1), _KINDS[_first(tags, _SAMPLE_FORMAT, 1)]
    photometric, count = tags.get(_PHOTOMETRIC, _BLACK_IS_ZERO), tags.get(_SAMPLES, 1)
    mode = _MODES.get(photometric)
    is_usual = kind == "u" and (bits in (1, 2, 4, 8) if count == 1 else bits == 8 and mode != "L")
    is_usual = is_usual and tags.get(_PLANAR) != 2 and not content.startswith(b"MM\0+")
    if is_usual or not mode or tags.get(_COMPRESSION, _UNCOMPRESSED) not in _BYTE_COMPRESSIONS:
        return None
    if set(tags.get(_BITS, [1])) != {bits} or not 0 < bits <= 64:
        raise Malformed(f"has samples of {tags[_BITS][:4]} bits; convert it to one depth")
    limit_pixels(tags[_WIDTH], tags[_HEIGHT])
    extra = _first(tags, _EXTRA_SAMPLES, _ALPHA) if count > len(mode) else None
    bands = len(mode) + (extra in (_PREMULTIPLIED, _ALPHA))
    if tags.get(_PLANAR) == 2:
        planes = [_plane(content, tags, kind, plane, count) for plane in range(bands)]
        samples = np.concatenate(planes, 2)
    else:
        samples = _plane(content, tags, kind, 0, 1)[..., :bands]
    shades = eight_bits(samples, bits, name)
    if photometric == _WHITE_IS_ZERO:
        shades[..., 0] = 255 - shades[..., 0]
    if extra == _PREMULTIPLIED and mode != "CMYK":  # Add the white background.
        shades = np.minimum(shades[..., :-1], shades[..., -1:]) + (255 - shades[..., -1:])
    elif bands > len(mode):
        mode += "A"
    image = pillow("Image").frombytes(mode, (tags[_WIDTH], tags[_HEIGHT]), shades.tobytes())
    return image, tags.get(_ORIENTATION)


def _tags(content: bytes) -> Any:
    # BigTIFF's header is longer, and Pillow knows only its little-endian signature.
    header = b"II+\0" + content[4:16] if b"+" in content[2:4] else content[:8]
    tags = pillow("TiffImagePlugin").ImageFileDirectory_v2(header, prefix=content[:2])
    file = io.BytesIO(content)
    file.seek(tags.next)
    tags.load(file)
    return tags


def _first(tags: Any, tag: int, default: int) -> int:
    """Of a tag that has a value for each sample."""
    return int((tags.get(tag) or (default,))[0])


def _plane(content: bytes, tags: Any, kind: str, plane: int, planes: int) -> NDArray[Any]:
    """(height, width, samples). Tiles are read as strips of a narrow picture, and then placed."""
    width, height, bits = tags[_WIDTH], tags[_HEIGHT], _first(tags, _BITS, 1)
    count = tags.get(_SAMPLES, 1) // planes
    if _TILE_STARTS in tags:
        columns, rows = tags[_TILE_WIDTH], tags[_TILE_ROWS]
        starts, sizes = tags[_TILE_STARTS], tags[_TILE_SIZES]
        down, across = -(-height // rows), -(-width // columns)
        block_rows = rows
    else:
        columns, rows = width, min(tags.get(_STRIP_ROWS, height), height)
        starts = tags[_STRIP_STARTS]
        sizes = tags.get(_STRIP_SIZES) or [len(content) - start for start in starts]
        down, across, block_rows = 1, 1, height
    parts = across * -(-height // rows)
    if len(starts) < planes * parts:
        raise ValueError("it lacks some of its strips or tiles")
    own = slice(plane * parts, (plane + 1) * parts)
    shape = (down * across * block_rows, -(-columns * count * bits // 8))
    raw = _decompressed(content, tags, starts[own], sizes[own], rows, shape)

    compressed = tags.get(_COMPRESSION, _UNCOMPRESSED) not in (_UNCOMPRESSED, _PACKBITS)
    predictor = tags.get(_PREDICTOR) if compressed else None
    order = "<" if content.startswith(b"II") else ">"
    if predictor == _FLOAT_DIFFERENCES:  # Each row holds all highest bytes, then the next ones.
        raw = raw.reshape(len(raw), -1, count).cumsum(1, np.uint8)
        raw, order = raw.reshape(len(raw), bits // 8, -1).swapaxes(1, 2).reshape(shape), ">"
    words = _words(raw, columns * count, bits, order).reshape(-1, columns, count)
    if predictor == _DIFFERENCES:
        words = words.cumsum(1, words.dtype)
    samples = words.view(f"{kind}{words.itemsize}")
    if spare := 8 * words.itemsize - bits:
        if kind == "f":
            raise Malformed(f"has floats of {bits} bits; convert them to 16, 32 or 64")
        samples = samples << spare >> spare  # This extends the sign.
    blocks = samples.reshape(down, across, block_rows, columns, count).swapaxes(1, 2)
    return blocks.reshape(down * block_rows, across * columns, count)[:height, :width]


def _words(raw: NDArray[np.uint8], count: int, bits: int, order: str) -> NDArray[Any]:
    """The `count` unsigned numbers in each row of bytes."""
    dtype = np.min_scalar_type(2**bits - 1)
    if bits == 8 * dtype.itemsize:
        stored = np.ascontiguousarray(raw).view(f"{order}u{dtype.itemsize}")
        return stored.astype(dtype, copy=False)
    if bits % 8 == 0 and order == "<":
        # libtiff then stores the lowest byte first and GDAL the highest, and no tag says which.
        stored = raw.reshape(len(raw), count, -1)
        if (stored != stored[..., ::-1]).any():
            raise Malformed(
                f"has little-endian samples of {bits} bits, whose bytes programs store in "
                "different orders; save it with 16 or 32 bits, or as big-endian"
            )
    words = np.zeros((len(raw), count), dtype)
    starts = np.arange(count) * bits
    for place in (starts + bit for bit in range(bits)):  # The highest bit comes first.
        words <<= 1
        words |= raw[:, place // 8] >> (7 - place % 8).astype(np.uint8) & 1
    return words


def _decompressed(
    content: bytes,
    tags: Any,
    starts: Sequence[int],
    sizes: Sequence[int],
    rows: int,
    shape: tuple[int, int],
) -> NDArray[np.uint8]:
    """Gives the strips a new header, by which they are a plain 8-bit picture of `shape` bytes."""
    # Pack as many bytes into a pixel as fit, so that larger files stay under Pillow's pixel limit.
    count = next(count for count in (4, 3, 2, 1) if shape[1] % count == 0)
    limit_pixels(shape[1] // count, shape[0])
    fields = {
        _WIDTH: [shape[1] // count], _HEIGHT: [shape[0]], _BITS: [8] * count,
        _COMPRESSION: [tags.get(_COMPRESSION, _UNCOMPRESSED)],
        _PHOTOMETRIC: [{4: _CMYK, 3: _RGB}.get(count, _BLACK_IS_ZERO)],
        _STRIP_STARTS: starts, _SAMPLES: [count], _STRIP_ROWS: [rows], _STRIP_SIZES: sizes,
        **({_EXTRA_SAMPLES: [_ALPHA]} if count == 2 else {}),
    }  # fmt: skip
    body = content[8:]
    if tags.get(_FILL_ORDER) == 2:  # The bits of each stored byte are reversed.
        body = body.translate(bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256)))
    lists = table = b""
    for tag, values in fields.items():
        value = values[0] if len(values) == 1 else len(content) + len(lists)
        table += struct.pack("<HHII", tag, 4, len(values), value)
        lists += struct.pack(f"<{len(values)}I", *values)
    header = b"II*\0" + struct.pack("<I", len(content) + len(lists))
    file = io.BytesIO(
        b"".join([header, body, lists, struct.pack("<H", len(fields)), table, bytes(4)])
    )
    with pillow("Image").open(file, formats=["TIFF"]) as image:
        return np.asarray(image).reshape(shape)
