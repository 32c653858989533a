"""`tg.show`: images, or the channels of an activation, side by side."""

from __future__ import annotations

import io
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.context import real_work
from typedgrad.core.check import check
from typedgrad.core.variable import Variable, to_host
from typedgrad.io.extras import pillow
from typedgrad.io.files import PathLike, replacing
from typedgrad.rules import data as rules
from typedgrad.rules.errors import ShapeError

_SIDE, _SHEET, _GAP, _CAPTION = 84, 960, 4, 14  # In pixels.
_NAN = (255, 0, 255)


class Picture:
    """What `show` drew, as the bytes of a PNG file."""

    def __init__(self, png: bytes) -> None:
        self.png = png
        self._shown_in: int | None = None

    @real_work
    def save(self, path: PathLike) -> None:
        with replacing(path) as file:
            file.write(self.png)

    def __repr__(self) -> str:
        return "<Picture: Jupyter draws it; elsewhere, call its save(path)>"

    def _repr_png_(self) -> bytes:
        return self.png

    @real_work
    def _ipython_display_(self) -> None:
        """Draws once in a cell, even if it is also the cell's value."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if shell is not None and self._shown_in != shell.execution_count:
            self._shown_in = shell.execution_count
            shell.display_pub.publish({"image/png": self.png, "text/plain": repr(self)})


def show(
    images: Variable, labels: Sequence[object] | Variable | None = None, limit: int = 64
) -> Picture:
    """Draw images from any device in Jupyter; elsewhere, `save` the result.

    It takes (height, width), (channels, height, width) or a batch of those. Three channels are a
    colour image; of any other number, each is drawn in grey. u8 is drawn as it is, floats from 0 to
    1 too, and other ranges are stretched. NaN is magenta. `labels` go under the images, and only
    the first `limit` tiles are drawn.
    """
    check(rules.show, images, limit)
    batch = images.detach().reshape(*[1] * (4 - images.ndim), *images.shape)
    count, channels, height, width = batch.shape
    if isinstance(labels, Variable):
        labels = np.atleast_1d(to_host(labels)).tolist()
    if labels is not None and len(labels) != count:
        raise ShapeError(f"got {len(labels)} labels for {count} images", "show")
    each = 1 if channels == 3 else channels
    tiles = to_host(batch[: math.ceil(limit / each)]).reshape(-1, channels // each, height, width)
    tiles = _as_rgb(tiles[:limit])
    captions = [] if labels is None else [str(labels[n // each]) for n in range(len(tiles))]
    picture = Picture(_sheet(tiles, captions))
    picture._ipython_display_()
    return picture


@np.errstate(all="ignore")
def _as_rgb(tiles: NDArray[Any]) -> NDArray[np.uint8]:
    values = np.moveaxis(tiles, 1, 3).astype(np.float64)
    if tiles.dtype != np.uint8:
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
        low, high = (0, 1) if low >= 0 and high <= 1 else (low, high)
        values = 255 * (values - low) / (high - low or 1)
    unknown = np.isnan(values).any(axis=3, keepdims=True)
    rgb: NDArray[np.uint8] = np.where(unknown, _NAN, values.clip(0, 255).round()).astype(np.uint8)
    return rgb


def _sheet(tiles: NDArray[np.uint8], captions: Sequence[str]) -> bytes:
    Image, ImageDraw = pillow("Image"), pillow("ImageDraw")
    zoom = max(_SIDE // max(tiles.shape[1:3]), 1)
    height, width = tiles.shape[1] * zoom, tiles.shape[2] * zoom
    down, across = height + _GAP + _CAPTION * bool(captions), width + _GAP
    columns = min(len(tiles), max(_SHEET // across, 1), 8)
    sheet = Image.new("RGB", (columns * across, math.ceil(len(tiles) / columns) * down), "white")
    for position, tile in enumerate(tiles):
        cell = Image.new("RGB", (width, down), "white")
        cell.paste(Image.fromarray(tile.repeat(zoom, 0).repeat(zoom, 1)))
        if captions:
            ImageDraw.Draw(cell).text((0, height + 1), captions[position], "black")
        sheet.paste(cell, (position % columns * across, position // columns * down))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG")
    return buffer.getvalue()
