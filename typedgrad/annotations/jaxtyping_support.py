"""Lets jaxtyping's own checks, such as `@jaxtyped`, read the dtype of a Variable.

They understand a `numpy.dtype`, but `Variable.dtype` is a scalar type such as `numpy.float32`.
So their check is wrapped, and sees each Variable through a view that has a `numpy.dtype`.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from typedgrad.annotations.hints import VariableBase


class _WithNumPyDType:
    def __init__(self, variable: Any) -> None:
        self.raw, self._class = variable.raw, type(variable)
        self.shape, self.dtype = variable.shape, np.dtype(variable.dtype)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` goes by."""
        return self._class


def _adapt(jaxtyping: ModuleType) -> None:
    metaclass = type(jaxtyping.AbstractArray)
    explain = metaclass.__instancecheck_str__

    def explain_mismatch(hint: type, value: object) -> object:
        return explain(hint, _WithNumPyDType(value) if isinstance(value, VariableBase) else value)

    metaclass.__instancecheck_str__ = explain_mismatch


class _AdaptOnImport:
    """An import hook, so that programs without jaxtyping's spelling need not load it."""

    def __init__(self) -> None:
        self._is_searching = False
        self._loader: Any = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "jaxtyping" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None:
            return None
        self._loader, spec.loader = spec.loader, self
        found: ModuleSpec = spec
        return found

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary module."""

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _adapt(module)
        sys.meta_path.remove(self)


def support_jaxtyping() -> None:
    """Adapt jaxtyping now if it is loaded, and else when it is."""
    if (jaxtyping := sys.modules.get("jaxtyping")) is not None:
        _adapt(jaxtyping)
    else:
        sys.meta_path.insert(0, _AdaptOnImport())
