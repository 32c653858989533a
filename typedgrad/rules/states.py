"""The rules of `load_state_dict` and `load_into`."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from typedgrad.rules.sizes import Shape, show_shape
from typedgrad.rules.weights import same_shape

_Target = TypeVar("_Target")
_Source = TypeVar("_Source")


def is_under(key: str, part: str) -> bool:
    """Whether a dotted key is `part`, or begins with it. Every key is under ""."""
    return not part or f"{key}.".startswith(f"{part.rstrip('.')}.")


def to_be_paired(
    targets: Mapping[str, _Target], sources: Mapping[str, _Source], skip: Sequence[str]
) -> tuple[dict[str, _Target], dict[str, _Source]]:
    """Both without what is skipped, and the targets without the spare names of a tied weight."""
    kept = {key: x for key, x in sources.items() if not any(is_under(key, part) for part in skip)}
    served = {id(targets[key]) for key in kept if key in targets}
    wanted = {
        key: x
        for key, x in targets.items()
        if key in kept or not (id(x) in served or any(is_under(key, part) for part in skip))
    }
    return wanted, kept


def missing_keys(targets: Mapping[str, object], state: Mapping[str, object]) -> list[str]:
    # Many published checkpoints are older than this counter, and PyTorch loads them too.
    return [key for key in targets if key not in state and not key.endswith("num_batches_tracked")]


def misfits(targets: Mapping[str, Shape], state: Mapping[str, Shape], strict: bool) -> list[str]:
    """Each key that keeps `state` from being loaded, and why."""
    faults = [f"missing: {key}" for key in missing_keys(targets, state) if strict]
    faults += [f"extra: {key}" for key in state if strict and key not in targets]
    return faults + [
        f"wrong shape: {key} is {show_shape(shape)}, not {show_shape(targets[key])}"
        for key, shape in state.items()
        if key in targets and not same_shape(shape, targets[key])
    ]
