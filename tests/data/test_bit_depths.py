"""Pictures of every depth, written here bit by bit, keep their brightness and transparency."""

import itertools
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import typedgrad as tg
from tests.io.fuzzing import fuzz
from typedgrad.io import FileFormatError

SHADES = np.random.default_rng(0).random((5, 19, 4))
SHADES[0, :2] = [[0], [1]]


@pytest.fixture
def read(tmp_path):
    def pixels(content):
        (tmp_path / "a").write_bytes(content)
        return tg.data.read_image(tmp_path / "a").numpy().transpose(1, 2, 0)

    return pixels


def packed(row, bits):
    digits = "".join(f"{number:0{bits}b}" for number in row.ravel().tolist())
    digits += "0" * (-len(digits) % 8)
    return int(digits, 2).to_bytes(len(digits) // 8)


def tiff(samples, bits, order="<", planar=False, tile=0, deflate=False, tags=()):
    height, width, count = samples.shape
    rows, columns = (tile, tile) if tile else (2, width)
    if tile:
        samples = np.pad(samples, [(0, -height % tile), (0, -width % tile), (0, 0)])
    is_whole, parts = bits == 8 * samples.itemsize, []
    for plane in np.split(samples, count if planar else 1, 2):
        for top, left in itertools.product(range(0, height, rows), range(0, width, columns)):
            block = plane[top : top + rows, left : left + columns]
            if deflate and is_whole and samples.dtype.kind != "f":
                block = np.diff(block, axis=1, prepend=np.zeros_like(block[:, :1]))
                tags = {**dict(tags), 317: [2]}
            data = block.astype(block.dtype.newbyteorder(order)).tobytes()
            data = data if is_whole else b"".join(packed(row, bits) for row in block)
            parts.append(zlib.compress(data) if deflate else data)
    sizes = [len(part) for part in parts]
    starts = list(itertools.accumulate(sizes[:-1], initial=8))
    fields = {256: [width], 257: [height], 258: [bits] * count, 259: [8 if deflate else 1]}
    fields |= {262: [1 + (count > 2)], 277: [count], 284: [1 + planar], **dict(tags)}
    fields |= {339: [" uif".index(samples.dtype.kind)] * count}
    in_tiles = {322: [tile], 323: [tile], 324: starts, 325: sizes}
    fields |= in_tiles if tile else {273: starts, 278: [rows], 279: sizes}
    body, table = b"".join(parts), struct.pack(f"{order}H", len(fields))
    for tag, values in sorted(fields.items()):
        value = values[0] if len(values) == 1 else 8 + len(body)
        table += struct.pack(f"{order}HHII", tag, 4, len(values), value)
        body += struct.pack(f"{order}{len(values)}I", *values)
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + table + bytes(4)


def quantised(shades, dtype, bits):
    """The samples, and the shades that they stand for."""
    if dtype[0] == "f":
        return shades.astype(dtype), shades
    white = 2 ** (bits - (dtype[0] == "i")) - 1
    samples = (shades * white).round().astype(dtype)
    return samples, samples / white


def assert_shows(pixels, shades):
    if shades.shape[2] in (2, 4):
        shades = shades[..., :-1] * shades[..., -1:] + 1 - shades[..., -1:]
    np.testing.assert_allclose(pixels, np.broadcast_to(255 * shades, pixels.shape), atol=2)


DEPTHS = [("u1", bits) for bits in (1, 2, 4, 6, 8)] + [("u2", bits) for bits in (10, 12, 14, 16)]
DEPTHS += [(dtype, 8 * int(dtype[1])) for dtype in ("u4", "i1", "i2", "i4", "f2", "f4", "f8")]
LAYOUTS = [{}, {"order": ">", "deflate": True}, {"planar": True}, {"tile": 16, "deflate": True}]


@pytest.mark.parametrize(("dtype", "bits"), DEPTHS)
def test_tiff(read, dtype, bits):
    for count, layout in itertools.product((1, 2, 3, 4), LAYOUTS):
        samples, shades = quantised(SHADES[..., :count], dtype, bits)
        alpha = {338: [2]} if count % 2 == 0 else {}
        assert_shows(read(tiff(samples, bits, **layout, tags=alpha)), shades)
    samples, shades = quantised(SHADES[..., :1], dtype, bits)
    white_is_zero_and_turned = tiff(samples, bits, tags={262: [0], 274: [3]})
    assert_shows(read(white_is_zero_and_turned), 1 - shades[::-1, ::-1])


def test_premultiplied_alpha_and_other_extra_samples(read):
    for count in (2, 4):
        shades = SHADES[..., :count]
        stored = np.dstack([shades[..., :-1] * shades[..., -1:], shades[..., -1:]])
        assert_shows(read(tiff(quantised(stored, "u2", 16)[0], 16, tags={338: [1]})), shades)
        other = tiff(quantised(shades, "u2", 16)[0], 16, tags={338: [0]})
        assert_shows(read(other), shades[..., :-1])


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw", "tiffinfo": {317: 3}}])
def test_floats_as_pillow_saves_them(read, tmp_path, options):
    Image.fromarray(SHADES[..., 0].astype("f4")).save(tmp_path / "b.tif", **options)
    assert_shows(read((tmp_path / "b.tif").read_bytes()), SHADES[..., :1])


def test_16_bit_grey_in_32_bits_is_not_black(read):
    samples, shades = quantised(SHADES[..., :1], "u2", 16)
    assert_shows(read(tiff(samples.astype("i4"), 32)), shades)


def test_samples_that_are_no_shades(read):
    with pytest.warns(RuntimeWarning, match="a has samples down to -5"):
        assert read(tiff(np.array([[[-5], [32767]]], "i2"), 16))[0, :, 0].tolist() == [0, 255]
    with pytest.raises(FileFormatError, match="floats outside 0 to 1"):
        read(tiff(np.array([[[2.0]]]), 64))


def png(samples, bits, clear=()):
    height, width, count = samples.shape
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, bits, [0, 4, 2, 6][count - 1]),
        **({b"tRNS": struct.pack(f">{count}H", *clear)} if len(clear) else {}),
        b"IDAT": zlib.compress(b"".join(b"\0" + packed(row, bits) for row in samples)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


@pytest.mark.parametrize(
    ("count", "bits"), [(1, 1), (1, 2), (1, 4), *itertools.product((1, 2, 3, 4), (8, 16))]
)
def test_png(read, count, bits):
    samples, shades = quantised(SHADES[..., :count], "u2", bits)
    assert_shows(read(png(samples, bits)), shades)
    if count % 2:
        clear = np.full(count, (2**bits - 1) // 3)
        samples[1, :2] = clear, clear ^ 1  # The second differs in its lowest bit, and stays.
        shades = np.where((samples == clear).all(2, keepdims=True), 1, samples / (2**bits - 1))
        assert_shows(read(png(samples, bits, clear)), shades)


@pytest.mark.parametrize("bits", [4, 10, 16])
def test_ppm(read, bits):
    for magic, count in (("P5", 1), ("P6", 3)):
        samples, shades = quantised(SHADES[..., :count], "u2", bits)
        data = samples.astype(">u2" if bits > 8 else "u1").tobytes()
        assert_shows(read(f"{magic} 19 5 {2**bits - 1}\n".encode() + data), shades)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("rounds", [40, pytest.param(400, marks=pytest.mark.slow)])
def test_fuzz(tmp_path, rounds, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    samples = quantised(SHADES[..., :3], "u2", 12)[0]
    for layout in LAYOUTS:
        fuzz(tmp_path / "a", tiff(samples, 12, **layout), tg.data.read_image, rounds)


def test_24_bits_are_read_only_where_their_order_is_certain(read):
    samples, shades = quantised(SHADES[..., :1], "u4", 24)
    assert_shows(read(tiff(samples, 24, order=">")), shades)
    assert_shows(read(tiff((samples >> 16) * 0x010101, 24)), shades)
    with pytest.raises(FileFormatError, match="24 bits, whose bytes programs store in different"):
        read(tiff(samples, 24))
