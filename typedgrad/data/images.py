"""Picture files, and folders with one folder of them for each class. They need Pillow."""

from __future__ import annotations

import io
import os
import re
import struct
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from typedgrad.annotations.ranks import D3
from typedgrad.annotations.typevars import u8
from typedgrad.backends.devices import CPU
from typedgrad.core.check import check
from typedgrad.core.state_dicts import from_host
from typedgrad.core.variable import Variable
from typedgrad.data import deep_tiff
from typedgrad.data.bit_depths import in_eight_bits, limit_pixels, over_white
from typedgrad.data.folders import entries
from typedgrad.io.extras import pillow
from typedgrad.io.files import FileFormatError, Malformed, PathLike, reading
from typedgrad.rules.data import size_pair

# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
_SUFFIXES = {
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm",
    ".pbm", ".avif", ".heic", ".heif",
}  # fmt: skip
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II[*+]\0|MM\0[*+]|BM.{4}\0{4}|RIFF.{4}WEBP|.{4}ftyp(avif|heic)",
    re.DOTALL,
)
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
# What decoders raise. An IndexError that got out would end `for item in folder` without a word.
_DAMAGE = (OSError, ValueError, SyntaxError, LookupError, TypeError, ArithmeticError, UserWarning)
_ORIENTATION = 0x0112
# By EXIF's orientation: what turns the picture upright.
_TURNS = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
    7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip


def read_image(
    path: PathLike, size: int | tuple[int, int] | None = None
) -> Variable[u8, D3[Literal[3], Any, Any], CPU]:
    """A picture as upright RGB, (3, height, width). What is transparent becomes white.

    With `size`, a number or (height, width), it is scaled to cover that and its centre is cut out.
    """
    Image = pillow("Image")
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]  # HEIF needs a plugin.
    if size is not None:
        check(size_pair, size, 1, name="read_image")
    with reading(path) as file:
        try:
            # From memory, a damaged length cannot make a read reserve more than there is.
            image = _decoded(file.read(), formats, os.fspath(path))
        except Image.UnidentifiedImageError:
            raise Malformed(
                f"is not a picture in any of {', '.join(formats)}, or of a kind that Pillow reads"
            ) from None
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise Malformed(
                f"promises more pixels than the limit of {Image.MAX_IMAGE_PIXELS:,}; "
                "if it is sound, raise PIL.Image.MAX_IMAGE_PIXELS"
            ) from error
        except _DAMAGE as error:
            raise Malformed(f"is a damaged or truncated picture: {error}") from error
    if size is not None:
        height, width = size if isinstance(size, tuple | list) else (size, size)
        image = _fitted(image, width, height)
    return from_host(np.asarray(image).transpose(2, 0, 1))


def _decoded(content: bytes, formats: list[str], name: str) -> Any:
    """Upright, and as RGB."""
    Image = pillow("Image")
    if deep := deep_tiff.read(content, name):
        image, orientation = deep
    else:
        stored = Image.open(io.BytesIO(content), formats=formats)
        limit_pixels(*stored.size)
        stored.load()  # This turns a TIFF, and removes its tag.
        image, orientation = in_eight_bits(stored, content, name), _orientation(stored)
    # Pillow's own function also rewrites the other tags, which fails on some cameras' files.
    image, turn = over_white(image), _TURNS.get(orientation or 1)
    return image if turn is None else image.transpose(Image.Transpose[turn])


def _orientation(image: Any) -> Any:
    try:
        return image.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError, struct.error):  # Viewers show such a picture as it is stored.
        return None


def _fitted(image: Any, width: int, height: int) -> Any:
    """Scaled, and then cut at whole pixels, as pretrained models expect."""
    bicubic, scale = pillow("Image").BICUBIC, max(width / image.width, height / image.height)
    across, down = round(image.width * scale), round(image.height * scale)
    left, top = (across - width) // 2, (down - height) // 2
    box = (left, top, left + width, top + height)
    if across * down <= 64 * width * height:
        return image.resize((across, down), bicubic).crop(box)
    # All of a thin strip would be huge once it is scaled.
    sizes = zip(box, image.size * 2, (across, down) * 2, strict=True)
    return image.resize(
        (width, height), bicubic, [at * size / scaled for at, size, scaled in sizes]
    )


class ImageFolder:
    """A data set for `loader`, of (picture, label) from `folder/<class>/.../<picture>`.

    `classes` are the folders' names in order; give a test set those of the training set, so that
    their labels agree. Pictures are read on demand, as by `read_image`.
    """

    def __init__(
        self,
        folder: PathLike,
        size: int | tuple[int, int] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        if size is not None:
            check(size_pair, size, 1, name="ImageFolder")
        self.size = size
        found = _classes(Path(folder).expanduser())
        # An archive's own folder is no class.
        while len(found) == 1 and not any(map(_is_picture, entries(only := next(iter(found))))):
            found = _classes(only)
        if not found:
            raise FileNotFoundError(f"{folder} has no folders of pictures, one for each class")
        names = {path: _composed(path.name) for path in found}
        held = sorted(set(names.values()))
        if classes is None and len(held) > 1 and _SPLITS.issuperset(map(str.lower, held)):
            raise FileFormatError(
                f"{folder} holds the splits {', '.join(held)}, not classes; name one of them"
            )
        self.classes = tuple(held if classes is None else map(_composed, classes))
        labels = {name: label for label, name in enumerate(self.classes)}
        if others := [name for name in held if name not in labels]:
            raise FileFormatError(f"{folder} holds {', '.join(others)}, which `classes` lacks")
        self.samples = [
            (path, labels[names[place]])
            for place in sorted(found, key=names.__getitem__)
            for path in found[place]
        ]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Variable[u8, D3[Literal[3], Any, Any], CPU], int]:
        path, label = self.samples[index]
        return read_image(path, self.size), label


def _classes(folder: Path) -> dict[Path, list[Path]]:
    found = {entry: list(_pictures(entry, ())) for entry in entries(folder) if entry.is_dir()}
    return {entry: pictures for entry, pictures in found.items() if pictures}


def _pictures(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    for entry in () if real in above else entries(folder):  # A link may lead back up.
        if entry.is_dir():
            yield from _pictures(entry, (*above, real))
        elif _is_picture(entry):
            yield entry


def _is_picture(path: Path) -> bool:
    if Path(path.name.lower().removesuffix(".gz")).suffix in _SUFFIXES:
        return not path.is_dir()
    if not path.is_file():
        return False
    with path.open("rb") as file:  # Pictures from the web often have no suffix, or an odd one.
        return _SIGNATURE.match(file.read(16)) is not None


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
