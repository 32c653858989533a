"""The options in a saved state. Each one is followed or refused, and none is passed over."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from typedgrad.core.overflow import warn
from typedgrad.core.state_dicts import host_values, leaves, number
from typedgrad.core.variable import Variable

# Lists, in a saved group, what is no option: the parameters, and the entries of the user's code.
OWN_ENTRIES = "_own_entries"
# Entries of a group that do not change an update: PyTorch's choice of kernels, labels, and what
# schedules keep there.
BESIDE_THE_OPTIONS = frozenset({
    "params", "capturable", "differentiable", "foreach", "fused", "name", "param_names",
    "initial_lr", "max_lr", "min_lr", "base_momentum", "max_momentum", "swa_lr",
})  # fmt: skip
# Entries of PyTorch's schedules that are no options, or that follow from the others.
_BOOKKEEPING = frozenset({
    "last_epoch", "base_lrs", "_last_lr", "_step_count", "_is_initial", "verbose", "use_beta1",
    "_get_lr_called_within_step", "default_min_lr", "T_cur", "T_i", "anneal_func", "start_lr",
    "end_lr", "start_momentum", "end_momentum",
})  # fmt: skip
_ONLY_PYTORCH_SAVES = ("base_lrs.", "_schedulers.", "min_lrs.")  # Each schedule has one of them.


def may_be_typedgrads(state: Mapping[str, Any]) -> bool:
    """PyTorch nests its optimizers' states, and counts their steps in floats."""
    steps = (x for key, x in state.items() if key.startswith("state.") and key.endswith(".step"))
    return "param_groups" not in state and all(host_values(x).dtype.kind in "biu" for x in steps)


def loaded_group(
    group: Mapping[str, Any],
    defaults: Mapping[str, Any],
    saved: Mapping[str, Any],
    prefix: str,
    may_be_ours: bool,
) -> tuple[dict[str, Any], list[str]]:
    """`group` with the options saved under `prefix`, and a line for each that it cannot follow."""
    entries = _nested({k.removeprefix(prefix): x for k, x in saved.items() if k.startswith(prefix)})
    own = entries.pop(OWN_ENTRIES, ())
    known = {*group, *BESIDE_THE_OPTIONS, *own}
    entries.pop("params", None)
    # Version 0.1 listed no entries. Beside all of this optimizer's options, the rest is the user's.
    options = {key.partition(".")[0] for key, x in leaves(defaults) if isinstance(x, int | float)}
    if may_be_ours and not own and options - {"decoupled_weight_decay"} <= entries.keys():
        if "differentiable" in entries and (others := sorted(entries.keys() - known)):
            names = ", ".join(
                others
            )  # It has come from PyTorch, so these may be options after all.
            warn(f"{prefix[:-1]} is loaded with {names}, which this optimizer does not use")
        known.update(entries)
    faults = [
        f"unknown option: {prefix}{name} is {value!r}; remove it from the state, or if your own "
        "code uses it, put it in the group before loading"
        for name, value in entries.items()
        if name not in known
    ]
    return _merged(group, entries), faults


def differing_options(own: Mapping[str, Any], saved: Mapping[str, Any]) -> list[str]:
    """A line for each option in a schedule's state that is not as in `own`."""
    theirs = {k: _plain(x) for k, x in saved.items() if _BOOKKEEPING.isdisjoint(k.split("."))}
    ours = dict(leaves(own)) if theirs else {}
    if not any(key.startswith(_ONLY_PYTORCH_SAVES) for key in saved):
        theirs = {key: x for key, x in theirs.items() if key in ours}  # The rest is the user's.
    # A list that is saved at all is saved whole, but for its strings, which a file drops.
    lists = {key.rpartition(".")[0] for key in theirs if key.rpartition(".")[2].isdecimal()}
    lacking = [key for key in ours if key not in theirs and key.rpartition(".")[0] in lists]
    return [
        f"{key} is {_shown(theirs, key)} in the state, but {_shown(ours, key)} here"
        for key in (*theirs, *lacking)
        if not _is_same(ours.get(key), theirs.get(key))
    ]


def _shown(options: Mapping[str, Any], key: str) -> str:
    return repr(options[key]) if key in options else "absent"


def _is_same(a: object, b: object) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return math.isclose(a, b, rel_tol=1e-7)  # It may have been kept in f32.
    return bool(np.array_equal(host_values(a), host_values(b)))


def _plain(value: Any) -> Any:
    if isinstance(value, Variable):
        return number(value) if value.size == 1 else value
    return number(value) if host_values(value).size == 1 else value


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *path, last = key.split(".")
        inner = nested
        for name in path:
            inner = inner.setdefault(name, {})
        inner[last] = _plain(value)
    return nested


def _merged(own: Any, saved: Any) -> Any:
    """`saved`, with tuples for numbered dicts. What a file cannot hold comes from `own`."""
    if not isinstance(saved, dict):
        return saved
    before = dict(enumerate(own)) if isinstance(own, tuple | list) else own
    before = before if isinstance(before, Mapping) else {}
    keys = {str(key): key for key in before}
    merged: dict[Any, Any] = {
        keys.get(k, k): _merged(before.get(keys.get(k)), x) for k, x in saved.items()
    }
    if isinstance(own, Mapping) or not all(map(str.isdecimal, saved)):
        return {**before, **merged}
    unsaved = {n: x for n, x in before.items() if not isinstance(x, int | float)}
    items = unsaved | {int(key): x for key, x in merged.items()}
    return tuple(items[position] for position in sorted(items))
