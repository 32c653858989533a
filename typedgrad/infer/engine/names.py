"""What a function's text says about the names in it, without running it."""

import ast
import weakref
from typing import NamedTuple

_SETTERS = ("setattr", "delattr", "vars")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Names(NamedTuple):
    mentioned: frozenset[str]
    rebound: frozenset[str]  # Under `global` or `nonlocal`.
    altered: frozenset[str]  # As `a` is in `a.b = 1` and `setattr(a, ...)`.
    attributes: frozenset[str]
    assigned_attributes: frozenset[str]


_names: weakref.WeakKeyDictionary[ast.AST, Names] = weakref.WeakKeyDictionary()
_generators: weakref.WeakKeyDictionary[ast.AST, bool] = weakref.WeakKeyDictionary()


def names_in(definition: ast.AST) -> Names:
    if (known := _names.get(definition)) is not None:
        return known
    mentioned, rebound, altered, attributes, assigned = (set[str]() for _ in range(5))
    for node in ast.walk(definition):
        target = None
        if isinstance(node, ast.Name):
            mentioned.add(node.id)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            rebound.update(node.names)
        elif isinstance(node, ast.Attribute):
            attributes.add(node.attr)
            target = None if isinstance(node.ctx, ast.Load) else node.value
            assigned.update([node.attr] if target else ())
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in _SETTERS and node.args:
            target = node.args[0]
        if isinstance(target, ast.Name):
            altered.add(target.id)
    known = _names[definition] = Names(
        *map(frozenset, (mentioned, rebound, altered, attributes, assigned))
    )
    return known


def is_generator(definition: ast.FunctionDef | ast.Lambda, text: str) -> bool:
    """`text` is that of its file, in which there is seldom a `yield` to look for."""
    if (known := _generators.get(definition)) is None:
        known = _generators[definition] = "yield" in text and _yields(definition)
    return known


def _yields(node: ast.AST) -> bool:
    inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, _DEFINITIONS))
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(map(_yields, inner))
