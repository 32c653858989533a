"""A state is a flat dict of Variables, which is what a checkpoint holds. Dots stand for nesting."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.cpu.storage import HostStorage, adopt, as_numpy
from typedgrad.backends.devices import CPU, backend_of
from typedgrad.backends.dlpack import import_host
from typedgrad.backends.dtypes import kind_of
from typedgrad.context import real_work
from typedgrad.core.variable import Variable, to_host

_adopt = real_work(adopt)


def from_host(values: NDArray[Any]) -> Variable:
    """A Variable on the CPU that takes over the memory of `values`."""
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    array = _adopt(values) or backend_of(CPU()).upload(values)
    if values.size and values.dtype.kind in "iu":
        array.storage.bounds = int(values.min()), int(values.max())
    return Variable(array)


def host_values(value: object) -> NDArray[Any]:
    """A Variable from any device, an array or a number, to be read on the host."""
    if not isinstance(value, Variable):
        return _foreign_values(value)
    if isinstance(value.raw.storage, HostStorage):  # Counts and options are real in a dry run.
        return as_numpy(value.raw)
    return to_host(value)


def is_pytorchs(value: object) -> bool:
    return getattr(sys.modules.get("torch"), "Tensor", None) in type(value).__mro__


def _foreign_values(value: Any) -> NDArray[Any]:
    """float8, of PyTorch or of ml_dtypes, widens to f32, which holds it exactly."""
    widens = "float8" in (name := str(getattr(value, "dtype", "")))
    if is_pytorchs(value):
        tensor = value.detach().cpu()
        if "bfloat16" in name:
            return import_host(tensor)
        value = tensor.float() if widens else tensor
    return np.asarray(value, np.float32 if widens else None)


def leaves(nested: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """What lies inside dicts, lists and tuples, each under its dotted path. None is left out."""
    if isinstance(nested, Mapping | list | tuple):
        for key, item in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
            yield from leaves(item, f"{prefix}{key}.")
    elif nested is not None:
        yield prefix[:-1], nested


def flatten(nested: Mapping[str, object]) -> dict[str, Variable]:
    """The Variables, arrays and numbers in `nested`, as a state."""
    state = {}
    for key, value in leaves(nested):
        if key in state:
            raise ValueError(f"two entries of this state have the key {key!r}")
        if not isinstance(value, Variable):
            values = np.array(_foreign_values(value))
            if kind_of(values.dtype) not in "biuf":
                raise TypeError(
                    f"a state holds Variables, arrays and numbers, but {key!r} is a "
                    f"{type(value).__name__}; keep such things in a file beside it, as JSON say"
                )
            value = from_host(values)
        state[key] = value
    return state


def section(state: Mapping[str, Variable], name: str) -> dict[str, Variable]:
    """The part of a state that was saved under `name`, without that prefix."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}


def number(value: object) -> Any:
    """The Python number in an entry of a state."""
    return host_values(value).item()


def wrap_unsigned(word: int) -> int:
    """The i64 with the bits of an unsigned word, which `% 2**64` gives back."""
    return (word + (1 << 63)) % (1 << 64) - (1 << 63)
