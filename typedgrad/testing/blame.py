"""Compares two runs, and finds the module in which a change first reached what it should not."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.testing.runs import Call, Values

Mask: TypeAlias = NDArray[np.bool_]

# What rounding may change, as a share of a value: about the dtype's epsilon to the power 2/3.
_ROUNDING = {"float64": 4e-11, "float32": 2.5e-5, "float16": 1e-2, "bfloat16": 4e-2}


def is_float(x: NDArray[Any]) -> bool:
    return x.dtype.name in _ROUNDING


def moved(before: NDArray[Any], after: NDArray[Any]) -> Mask:
    """Where two arrays of one shape differ by more than rounding."""
    if not is_float(before):
        return np.asarray(before != after)
    share = _ROUNDING[before.dtype.name]
    before, after = before.astype(np.float64), after.astype(np.float64)
    sizes = np.abs(before[np.isfinite(before) & (before != 0)])
    # The lower quartile, since the -1e9 of masked scores must not set the scale.
    typical = 4 * np.quantile(sizes, 0.25, method="lower") if sizes.size else 0
    return np.asarray(~np.isclose(after, before, share, share * typical, equal_nan=True))


def culprit(before: Call, after: Call, kept: Mask) -> str:
    """The innermost module on the way to a leak whose inputs were still sound.

    `kept` marks the samples or steps that were not changed. A model moves and merges its axes, so
    each Variable is searched for an axis along which just those have stayed as they were.
    """
    for key, call in before.inner.items():
        if key in after.inner and _leaks(call, after.inner[key], kept):
            return culprit(call, after.inner[key], kept)
    if len(before.inner) == 1 and before.inner.keys() == after.inner.keys():
        (only,), (other,) = before.inner.values(), after.inner.values()
        if _same(only.outputs, before.outputs) and _same(only.inputs, before.inputs):
            return culprit(only, other, kept)
    return before.name


def _same(a: Values, b: Values) -> bool:
    return len(a) == len(b) and all(map(np.array_equal, a.values(), b.values()))


def _leaks(before: Call, after: Call, kept: Mask) -> bool:
    inputs = list(_changes(before.inputs, after.inputs))
    sizes = {size for change in inputs for size in _sound_axes(change, kept)}

    def is_spoilt(change: Mask) -> bool:
        has_axis = not {len(kept), *sizes}.isdisjoint(change.shape)
        return has_axis and not any(_sound_axes(change, kept))

    outputs = _changes(before.outputs, after.outputs)
    return bool(sizes) and not any(map(is_spoilt, inputs)) and any(map(is_spoilt, outputs))


def _changes(before: Values, after: Values) -> Iterator[Mask]:
    for place, x in before.items():
        comparable = place in after and after[place].shape == x.shape
        if comparable and (change := moved(x, after[place])).any():
            yield change


def _sound_axes(change: Mask, kept: Mask) -> Iterator[int]:
    """The size of each axis that holds the kept items unchanged, perhaps merged with other axes."""
    for axis, size in enumerate(change.shape):
        merged, rest = divmod(size, len(kept))
        if not rest:
            along = np.moveaxis(change, axis, 0).reshape(size, -1).any(axis=1)
            outers = (outer for outer in range(1, merged + 1) if not merged % outer)
            if any(not along.reshape(outer, len(kept), -1)[:, kept].any() for outer in outers):
                yield size
