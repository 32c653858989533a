"""Copies a module's Variables out, and a state dict into them, whole or not at all."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from typedgrad.backends.dtypes import NUMPY_TYPES, dtype_name
from typedgrad.context import real_work, will_replay
from typedgrad.core.overflow import may_overflow, narrowed
from typedgrad.core.state_dicts import host_values
from typedgrad.core.unloaded import copy_of, is_unloaded, make_room, need_loaded
from typedgrad.core.variable import Variable, backend_for, to_host
from typedgrad.rules.errors import DTypeError, ShapeError
from typedgrad.rules.spec import FLOAT
from typedgrad.rules.states import misfits, missing_keys


class Unmatched(NamedTuple):
    """The keys that `load_state_dict(state, strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def copied(state: Mapping[str, Variable]) -> dict[str, Variable]:
    """A tied weight is copied once."""
    unique = {id(x): x for x in state.values()}
    copies = {key: copy_of(x.raw) for key, x in unique.items()}
    return {name: Variable(copies[id(x)]) for name, x in state.items()}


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
        if (name := common_prefix(unmatched)) is not None:
            faults.append(f"the keys are there under a prefix; load tg.io.section(state, {name!r})")
        raise error("\n  ".join(["cannot load this state, and is unchanged:", *faults]), owner)

    # All that can fail comes before the first write. A source may also be one of the targets.
    written = {target.raw.storage for target in targets.values()}
    arrays = {}
    for key, value in sources.items():
        target, name = targets[key], f"{key} of {owner}"
        backend, dtype = backend_for(target), target.raw.dtype
        if isinstance(value, Variable):
            need_loaded(value, f"{key} of this state")
        if isinstance(value, Variable) and value.device is target.device:
            warn_of_overflow(value, dtype, name)
            array = value.raw
            arrays[key] = backend.copy(array) if array.storage in written else array
        else:
            values = to_host(value) if isinstance(value, Variable) else value
            arrays[key] = backend.upload(narrowed(values, dtype, name))
    for key, array in arrays.items():
        target = targets[key]
        if is_unloaded(target.raw):
            make_room(target)
        backend_for(target).write(target.raw, array)
    return unmatched


@real_work
def warn_of_overflow(value: Variable, dtype: str, name: str) -> None:
    """Asks the device for the extremes first, so values that fit never go to the host."""
    if not value.size or will_replay() or not may_overflow(value.raw.dtype, dtype):
        return
    backend, axes = backend_for(value), tuple(range(value.ndim))
    ends = np.array([
        backend.download(backend.reduce(kind, value.raw, axes)) for kind in ("min", "max")
    ])  # fmt: skip
    with np.errstate(all="ignore"):
        converted = ends.astype(NUMPY_TYPES[dtype])
    if not (np.isfinite(converted) if dtype in FLOAT.dtypes else converted == ends).all():
        narrowed(to_host(value), dtype, name)


def common_prefix(unmatched: Unmatched) -> str | None:
    """Whole checkpoints, and wrappers such as DataParallel, put a name before each key."""
    missing, extra = unmatched.missing_keys, set(unmatched.unexpected_keys)
    for key in unmatched.unexpected_keys if missing else ():
        name = str(key).removesuffix(f".{missing[0]}")
        if name != key and 2 * sum(f"{name}.{one}" in extra for one in missing) > len(missing):
            return name
    return None
