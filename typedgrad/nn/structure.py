"""Layers that compute nothing themselves: Sequential, Identity, Flatten and Unflatten."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, cast, overload

from typedgrad.annotations.typevars import DT
from typedgrad.context import own_listing
from typedgrad.core.check import check, sizes_of
from typedgrad.core.modes import remember
from typedgrad.core.variable import Variable
from typedgrad.dims import Dev, S
from typedgrad.nn.layer import Config, Layer, check_options
from typedgrad.nn.module import Module
from typedgrad.ops.shape import flatten
from typedgrad.ops.support.broadcasting import with_shape
from typedgrad.rules import layers as rules

if TYPE_CHECKING:

    class SomeModule(Module, Any):  # type: ignore[misc]
        """A module whose class a checker cannot tell, so that it may have a `weight`."""


class Sequential(Module, Generic[Config]):
    """Modules that run in turn. They are named by position, or by their keys in one dict."""

    def __init__(self, *layers: Module | Mapping[str, Module]) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else None
        for name, layer in enumerate(layers) if named is None else named.items():
            if hasattr(self, str(name)) or "." in str(name):
                raise ValueError(f"Sequential cannot name a module {name!r}; choose another key")
            setattr(self, str(name), _module(layer))

    def forward(self, x: Variable) -> Variable:
        for _, layer in self._layers():
            x = layer(x)
        return x

    if TYPE_CHECKING:

        def __getattr__(self, key: str) -> SomeModule: ...
        def __setattr__(self, key: str, layer: object) -> None: ...

    def __len__(self) -> int:
        return len(self._layers())

    def __iter__(self) -> Iterator[SomeModule]:
        return (cast("SomeModule", layer) for _, layer in self._layers())

    @overload
    def __getitem__(self, index: int) -> SomeModule: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Module:
        """A module, or a Sequential that shares some of them."""
        if isinstance(index, slice):
            return Sequential(dict(self._layers()[index]))
        return self._at(index)[1]

    def __setitem__(self, index: int, layer: Module) -> None:
        name, _ = self._at(index)
        remember(self, name)
        setattr(self, name, _module(layer))

    @own_listing
    def _layers(self) -> list[tuple[str, Module]]:
        return [item for item in vars(self).items() if isinstance(item[1], Module)]

    def _at(self, index: int) -> tuple[str, Module]:
        layers = self._layers()
        if not -len(layers) <= operator.index(index) < len(layers):
            raise IndexError(f"Sequential has {len(layers)} modules, but got the index {index}")
        return layers[index]


def _module(layer: object) -> Module:
    if isinstance(layer, Module):
        return layer
    fix = "; unpack it, as in Sequential(*layers)" if isinstance(layer, Sequence) else ""
    if isinstance(layer, type):
        fix = f"; write {layer.__name__}()"
    raise TypeError(f"Sequential takes modules, but got a {type(layer).__name__}{fix}")


class Identity(Layer, Generic[Config]):
    """Gives back its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def forward(self, x: Variable[DT, S, Dev]) -> Variable[DT, S, Dev]:
        return x


class Flatten(Layer, Generic[Config]):
    """Merges the axes from `start_axis` to `end_axis`: by default, all but the batch."""

    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        check_options(rules.Flatten, locals())
        self.start_axis, self.end_axis = start_axis, end_axis

    def forward(self, x: Variable[DT, Any, Dev]) -> Variable[DT, Any, Dev]:
        return flatten(x, self.start_axis, self.end_axis)


class Unflatten(Layer, Generic[Config]):
    """Splits an axis into several of these sizes."""

    def __init__(self, axis: int, sizes: Sequence[int]) -> None:
        self._rule = check_options(rules.Unflatten, locals())
        self.axis, self.sizes = axis, sizes

    def forward(self, x: Variable[DT, Any, Dev]) -> Variable[DT, Any, Dev]:
        return with_shape(x, sizes_of(check(self._rule.forward, x)))
