"""What the built-in layers share.

A layer's constructor hands its `locals()` to the rule class of its name, the same that mypy runs.
So its options are listed in its signature, and not again for the check.
"""

import functools
import inspect
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from typedgrad.backends.devices import Device
from typedgrad.backends.dtypes import dtype_name
from typedgrad.core.check import check
from typedgrad.core.variable import Variable
from typedgrad.nn import init
from typedgrad.nn.module import Module
from typedgrad.nn.parameter import Parameter
from typedgrad.ops.creation import zeros
from typedgrad.rules.registry import find_layer

# The layers' type parameters. One that is left out is unknown, so a bare `nn.Linear` takes any.
In = TypeVar("In", bound=int, default=Any)
Out = TypeVar("Out", bound=int, default=Any)
Hidden = TypeVar("Hidden", bound=int, default=Any)
C = TypeVar("C", bound=int, default=Any)
D = TypeVar("D", bound=int, default=Any)
V = TypeVar("V", bound=int, default=Any)
Dev = TypeVar("Dev", bound=Device, default=Any)
F = TypeVar("F", bound=np.floating[Any], default=Any)
Config = TypeVar("Config", default=Any)  # Where the mypy plugin keeps the constructor's arguments.

# `X | OrNone` is None under some options. As with typeshed's MaybeNone, code that knows the options
# need not test for that, and code that does test is not called unreachable.
OrNone: TypeAlias = Any


class Layer(Module):
    """A built-in module. It keeps its options as attributes of the same names."""

    def extra_repr(self) -> str:
        """The constructor's arguments, without those that have their default."""
        built_in = next(
            cls for cls in type(self).__mro__ if cls.__module__.startswith("typedgrad.")
        )
        shown, own = [], vars(self)
        weights = list(self._state().values())
        for name, parameter in inspect.signature(built_in).parameters.items():
            value = own.get(name, parameter.default)
            if name == "bias" and not isinstance(value, bool):
                value = value is not None
            if name in ("device", "dtype") and weights:
                value = getattr(weights[0], name)
            if isinstance(value, tuple) and len(set(value)) == 1 and name != "normalized_shape":
                value = value[0]
            is_part = isinstance(value, Variable) or (callable(value) and name != "dtype")
            if is_part or value == parameter.default:
                continue
            text = dtype_name(value) if name == "dtype" else repr(value)
            shown.append(text if parameter.default is parameter.empty else f"{name}={text}")
        return ", ".join(shown)


class LayerRule:
    """A layer's rule object, with the constructor's arguments that it was built from as `given`.

    A pickle holds the rule's name and those arguments, so the rule classes are free to change.
    """

    def __init__(self, rule: type, arguments: Mapping[str, Any]) -> None:
        given = {name: arguments.get(name, one.default) for name, one in _parameters(rule).items()}
        self.given = SimpleNamespace(**given)
        self._built = check(rule, *given.values())
        self.forward = self._built.forward

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_built"), name)

    def __getstate__(self) -> tuple[str, dict[str, Any]]:
        return type(self._built).__name__, vars(self.given)

    def __setstate__(self, state: tuple[str, dict[str, Any]]) -> None:
        name, given = state
        rule = find_layer(name)
        assert rule is not None
        LayerRule.__init__(self, rule, given)


def check_options(rule: type, arguments: Mapping[str, Any]) -> LayerRule:
    """Run a layer's rule on those of a constructor's arguments that the rule has names for."""
    return LayerRule(rule, arguments)


@functools.cache
def _parameters(rule: type) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(rule).parameters


def blank(shape: tuple[int, ...], device: Device, dtype: type[np.floating[Any]]) -> Parameter:
    """A Parameter of zeros, for `reset_parameters` to fill."""
    return Parameter(zeros((), dtype, device=device).broadcast_to(shape))


def fill_uniformly(fan_in: int, *parameters: Variable | None) -> None:
    """PyTorch's usual initial values: uniform within `1 / sqrt(fan_in)` of zero."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    for parameter in parameters:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)
