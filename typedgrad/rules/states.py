"""The rule of `load_state_dict`."""

from collections.abc import Mapping

from typedgrad.rules.sizes import Shape, show_shape
from typedgrad.rules.weights import same_shape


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
