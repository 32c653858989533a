"""How a Variable prints: its type, a summary of its values, and the values if they are few."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import NoValues
from typedgrad.backends.devices import own_backend
from typedgrad.context import real_work
from typedgrad.core.variable import Variable

_FEW = 64
_PIECE = 1 << 20


def describe(x: Variable) -> str:
    layout = x.raw.layout
    sizes = ", ".join(map(str, layout.shape))
    shape = "D0" if not x.ndim else f"D{x.ndim if x.ndim <= 6 else 'N'}[{sizes}]"
    kind = f"{type(x).__name__}[{layout.dtype}, {shape}, {layout.device.label}]"
    tail = ", requires grad" if x.requires_grad else ""
    return _with_values(x, kind, tail) or f"{kind} without values, from a dry run{tail}"


@real_work
def _with_values(x: Variable, kind: str, tail: str) -> str | None:
    layout = x.raw.layout
    if isinstance(x.raw.storage, NoValues):
        return f"{kind} {x.raw.storage.in_words}{tail}"
    values = own_backend(layout.device).download(x.raw)
    if layout.dtype == "bf16" and x.size <= _FEW:  # NumPy aligns and rounds only its own floats.
        values = values.astype(np.float32)
    if not x.ndim:
        return f"{kind} {values[()]!s}{tail}"
    summary = f"{kind} {x.size:,} value{'s' * (x.size != 1)}{_summary(values)}{tail}"
    return f"{summary}\n{np.array2string(values, precision=4)}" if 0 < x.size <= _FEW else summary


@np.errstate(all="ignore")
def _summary(values: NDArray[Any]) -> str:
    """The range, mean and deviation of the finite values, and how many others there are."""
    if values.dtype == np.bool_:
        return f", {np.count_nonzero(values):,} true"
    flat = values.ravel("K")
    pieces = [flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE)]
    nans = sum(np.count_nonzero(np.isnan(piece)) for piece in pieces)
    infinite = sum(np.count_nonzero(np.isinf(piece)) for piece in pieces)
    if nans or infinite:
        pieces = [kept for piece in pieces if (kept := piece[np.isfinite(piece)]).size]
    text, count = "", flat.size - nans - infinite
    if count:
        low, high = min(piece.min() for piece in pieces), max(piece.max() for piece in pieces)
        mean = sum(piece.sum(dtype=np.float64) for piece in pieces) / count
        squares = sum(np.square(piece.astype(np.float64) - mean).sum() for piece in pieces)
        is_integer = values.dtype.kind in "iu"
        ends = f"{low} to {high}" if is_integer else f"{float(low):.4g} to {float(high):.4g}"
        text = f" from {ends}, mean {mean:.4g}, std {math.sqrt(squares / count):.4g}"
    return text + f", {nans:,} NaN" * bool(nans) + f", {infinite:,} infinite" * bool(infinite)
