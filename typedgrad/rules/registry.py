"""Finds the rule of a public function or layer by its name.

A rule has the name of what it checks, and those of its parameters that matter, with the same
names and defaults. Its arguments are translated:

- a Variable is a `Spec`, and a list is a tuple;
- a dtype or a device is its name, as in a `Spec`;
- under mypy a whole number may be a `Polynomial`, and any option `UNKNOWN` or `UNKNOWN_FLOAT`.

It returns a `Spec` for each Variable in the result, nested in tuples as the result is, or raises a
`MismatchError` with no subject. Branching on what is not known raises `Undecided`.

A layer's rule is a class: its constructor stands for the layer's, and its `forward` for a call.
Where a layer only calls a function, `derived.layer_of` makes that class from the function's rule.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

import typedgrad.rules

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_Layer = TypeVar("_Layer", bound=type)

_RULES: dict[str, Callable[..., Any]] = {}
_LAYERS: dict[str, type] = {}

# The function behind each operator of Variable. The binary ones have a reflected form too.
BINARY_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "pow",
    "floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
OTHER_OPERATORS = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "neg": "neg", "abs": "abs", "invert": "invert",
}  # fmt: skip


def rule(function: _Rule) -> _Rule:
    """Register the rule of the function or Variable method of the same name."""
    _RULES[function.__name__] = function
    return function


def rule_for(*names: str) -> Callable[[_Rule], _Rule]:
    """Register one rule for several functions."""

    def register(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def layer(cls: _Layer) -> _Layer:
    """Register the rule of the `nn` layer of the same name."""
    _LAYERS[cls.__name__] = cls
    return cls


@functools.cache
def _import_all() -> None:
    for module in pkgutil.walk_packages(typedgrad.rules.__path__, "typedgrad.rules."):
        importlib.import_module(module.name)


def find_rule(name: str) -> Callable[..., Any] | None:
    _import_all()
    return _RULES.get(name)


def all_names() -> tuple[list[str], list[str]]:
    """Those of the functions and of the layers that have rules."""
    _import_all()
    return list(_RULES), list(_LAYERS)


def find_layer(name: str) -> type | None:
    _import_all()
    return _LAYERS.get(name)
