"""Makes einops work on Variables, without importing it.

einops finds its backends among the subclasses of its `AbstractBackend`. So ours is defined as soon
as both packages are loaded: at once if einops came first, and else by a hook on its import.
"""

import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from typedgrad.core.variable import Variable, to_host
from typedgrad.ops.creation import arange, variable
from typedgrad.ops.einsum import einsum
from typedgrad.ops.joining import concat, stack
from typedgrad.ops.shape import broadcast_to, permute, tile, unsqueeze
from typedgrad.rules.spec import FLOAT

_BACKENDS = "einops._backends"
_defined: list[type] = []  # A class holds its subclasses only weakly.


class _Operations:
    """What einops asks of a backend. Its own `shape`, `reshape` and `reduce` suit Variables."""

    framework_name = "typedgrad"

    add_axis = staticmethod(unsqueeze)
    arange = staticmethod(arange)
    concat = staticmethod(concat)
    einsum = staticmethod(einsum)
    from_numpy = staticmethod(variable)
    stack_on_zeroth_dimension = staticmethod(stack)
    tile = staticmethod(tile)
    transpose = staticmethod(permute)

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Variable)

    def is_float_type(self, x: Variable) -> bool:
        return x.raw.dtype in FLOAT.dtypes

    def to_numpy(self, x: Variable) -> NDArray[Any]:
        return to_host(x).copy()

    def add_axes(self, x: Variable, n_axes: int, pos2len: Mapping[int, int]) -> Variable:
        """A view, where einops would make a copy."""
        for axis in sorted(pos2len):
            x = unsqueeze(x, axis)
        return broadcast_to(x, [pos2len.get(axis, size) for axis, size in enumerate(x.shape)])


def _define(backends: ModuleType) -> None:
    if (base := getattr(backends, "AbstractBackend", None)) is not None:
        _defined.append(type("TypedgradBackend", (_Operations, base), {}))


class _Loader:
    """Has another loader run einops' module of backends, and then adds ours."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _define(module)


class _Finder:
    """Finds no module itself. It only notices that einops is being imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _BACKENDS:
            return None
        # Ask only the later finders: an earlier one may be calling this, which would recurse.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        for finder in later:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


def install() -> None:
    if _BACKENDS in sys.modules:
        _define(sys.modules[_BACKENDS])
    else:
        sys.meta_path.insert(0, _Finder())
