"""Copies a state dict into a module's Variables, whole or not at all."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from typedgrad.backends.dtypes import dtype_name
from typedgrad.context import will_replay
from typedgrad.core.modes import is_dry
from typedgrad.core.overflow import narrowed
from typedgrad.core.state_dicts import host_values
from typedgrad.core.variable import Variable, backend_for, to_host
from typedgrad.rules.errors import DTypeError, ShapeError
from typedgrad.rules.spec import FLOAT
from typedgrad.rules.states import misfits, missing_keys


class Unmatched(NamedTuple):
    """The keys that `load_state_dict(state, strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load_values(
    owner: str, targets: Mapping[str, Variable], state: Mapping[str, Any], strict: bool
) -> Unmatched:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict takes a dict of Variables, not {type(state).__name__}")
    unmatched = Unmatched(missing_keys(targets, state), [k for k in state if k not in targets])
    sources = {
        key: value if isinstance(value, Variable) else host_values(value)
        for key, value in state.items()
        if key in targets
    }
    wanted = {key: target.shape for key, target in targets.items()}
    given = {key: sources[key].shape if key in sources else () for key in state}
    faults = misfits(wanted, given, strict)
    error = ShapeError if faults else DTypeError
    for key, value in sources.items():
        have, want = dtype_name(value.dtype), targets[key].raw.dtype
        if (have in FLOAT.dtypes) != (want in FLOAT.dtypes):
            faults.append(f"wrong dtype: {key} is {have}, not {want}")
    if faults:
        faults += _advice_on_prefixes(unmatched)
        raise error("\n  ".join(["cannot load this state, and is unchanged:", *faults]), owner)

    # All that can fail comes before the first write. A source may also be one of the targets.
    written = {target.raw.storage for target in targets.values()}
    arrays = {}
    for key, value in sources.items():
        target, name = targets[key], f"{key} of {owner}"
        backend, dtype = backend_for(target), target.raw.dtype
        if isinstance(value, Variable) and value.device is target.device:
            if _may_overflow(value, target):
                narrowed(to_host(value), dtype, name)  # For its warning: the device converts.
            array = value.raw
            arrays[key] = backend.copy(array) if array.storage in written else array
        else:
            values = to_host(value) if isinstance(value, Variable) else value
            arrays[key] = backend.upload(narrowed(values, dtype, name))
    for key, array in arrays.items():
        backend_for(targets[key]).write(targets[key].raw, array)
    return unmatched


def _may_overflow(value: Variable, target: Variable) -> bool:
    """Asks the device for the extremes only, so values that fit never go to the host."""
    has_values = value.size and not is_dry() and not will_replay()
    if not has_values or np.can_cast(value.dtype, target.dtype):
        return False
    backend, axes = backend_for(value), tuple(range(value.ndim))
    ends = np.array([
        backend.download(backend.reduce(kind, value.raw, axes)) for kind in ("min", "max")
    ])  # fmt: skip
    with np.errstate(all="ignore"):
        converted = ends.astype(target.dtype)
    fits = np.isfinite(converted) if target.raw.dtype in FLOAT.dtypes else converted == ends
    return not fits.all()


def _advice_on_prefixes(unmatched: Unmatched) -> list[str]:
    """Whole checkpoints, and wrappers such as DataParallel, put a name before each key."""
    missing, extra = unmatched.missing_keys, set(unmatched.unexpected_keys)
    for key in unmatched.unexpected_keys if missing else ():
        name = str(key).removesuffix(f".{missing[0]}")
        if all(f"{name}.{wanted}" in extra for wanted in missing):
            return [f"the keys are there under a prefix; load tg.io.section(state, {name!r})"]
    return []
