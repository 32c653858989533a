"""Turns pictures of any bit depth into 8-bit RGB, with their brightness and transparency."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.core.overflow import warn
from typedgrad.io.extras import pillow
from typedgrad.io.files import Malformed

_PNG_DEPTH_AT = 24  # In its first chunk, which has a fixed place.


def eight_bits(samples: NDArray[Any], bits: int, name: str) -> NDArray[np.uint8]:
    """0 is black. White is 1 for floats, and else the largest number that `bits` hold."""
    if samples.dtype.kind == "f":
        if not 0 <= samples.min() <= samples.max() <= 1:
            raise Malformed("holds floats outside 0 to 1, which are no shades of grey")
        return np.asarray(np.multiply(samples, 255, dtype=np.float32).round(), np.uint8)
    if samples.dtype.kind == "i":
        if samples.min() < 0:
            warn(f"{name} has samples down to {samples.min()}; those below 0 overflow u8 as black")
        samples, bits = samples.clip(0), bits - 1
    # Pillow holds and saves 16-bit grey as 32 bits. By that depth it would all be black.
    if bits > 24 and samples.max() < 2**16:
        bits = 16
    if bits < 8:
        return np.asarray((samples * (255 / (2**bits - 1))).round(), np.uint8)
    return np.asarray(samples >> (bits - 8), np.uint8)


def in_eight_bits(image: Any, content: bytes, name: str) -> Any:
    """What Pillow has opened from `content`. Pillow itself would clip deep grey, not scale it."""
    result = image
    if image.mode.startswith(("I", "F")):
        samples = np.asarray(image)
        is_whole = image.mode != "F"  # Outside TIFF, Pillow gives all such grey in 16 bits.
        shades = eight_bits(samples.astype(np.uint16) if is_whole else samples, 16, name)
        result = pillow("Image").fromarray(shades)
    if image.format == "PNG" and "transparency" in image.info and image.mode not in ("1", "P"):
        opaque = _png_samples(image, content) != image.info["transparency"]
        result = result.copy()
        result.info.pop("transparency", None)
        result.putalpha(pillow("Image").fromarray(np.atleast_3d(opaque).any(2)))
    return result


def _png_samples(image: Any, content: bytes) -> NDArray[Any]:
    """As they are stored, since that is how a PNG names its one transparent colour."""
    samples: NDArray[Any] = np.asarray(image)
    depth = content[_PNG_DEPTH_AT]
    if depth in (2, 4):
        return np.asarray(samples >> (8 - depth))
    if depth == 16 and image.mode == "RGB":
        # Pillow keeps only the upper bytes. Decoding as little-endian gives the lower ones.
        decoder = "zip", "RGB;16L", image.info.get("interlace", 0)
        lower = pillow("Image").frombytes("RGB", image.size, _png_pixel_data(content), *decoder)
        return np.asarray(samples.astype(np.uint16) << 8 | np.asarray(lower))
    return samples


def _png_pixel_data(content: bytes) -> bytes:
    """After the signature, each chunk has a length, a name, its data and a checksum."""
    data, start = bytearray(), 8
    while start < len(content):
        end = start + 8 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] == b"IDAT":
            data += content[start + 8 : end]
        start = end + 4
    return bytes(data)


def over_white(image: Any) -> Any:
    """As RGB, where what is transparent is white."""
    Image = pillow("Image")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def limit_pixels(width: int, height: int) -> None:
    limit = pillow("Image").MAX_IMAGE_PIXELS
    if limit and width * height > limit:
        raise Malformed(
            f"promises {width} x {height} pixels, more than the limit of {limit:,}; "
            "if it is sound, raise PIL.Image.MAX_IMAGE_PIXELS"
        )
