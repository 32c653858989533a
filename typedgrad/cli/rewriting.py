"""Compiles the user's code with calls to the check's probes in it. No file is changed.

    for item in items:   becomes   for item in probes.shortened(items):
    while test:          becomes   loop = probes.Loop(); while test and loop.goes_on():
    try: body            becomes   try: with probes.attempt(...): body
    statement            becomes   probes.marks[7] = 1; statement

So a script reaches its last batch, its last epoch and its evaluation within a few steps, and the
check knows which lines ran and which mismatches were caught.
"""

import ast
import importlib.abc
import importlib.machinery
import re
import sys
from collections.abc import Sequence
from types import CodeType, ModuleType
from typing import Any, TypeVar

from typedgrad.cli.places import is_users
from typedgrad.cli.probes import Probes

_Node = TypeVar("_Node", bound=ast.AST)

# A constant that is swapped for the probes, since a name would show among the script's globals.
_PLACEHOLDER = "<the probes of typedgrad check>"
_PROBES = repr(_PLACEHOLDER)
_COMPILED_ELSEWHERE = re.compile(r"numba|njit|vectorize")  # Decorators that read bytecode.
# The parts of an expression that need not run when it does.
_OPTIONAL: dict[type[ast.AST], tuple[str, ...]] = {
    ast.IfExp: ("body", "orelse"),
    ast.Lambda: ("body",),
    ast.DictComp: ("value",),
    **dict.fromkeys([ast.ListComp, ast.SetComp, ast.GeneratorExp], ("elt",)),
}


def compile_probed(source: bytes, filename: str, probes: Probes) -> CodeType:
    tree = _Rewriter(filename, probes).visit(ast.parse(source, filename))
    probes.sources[filename] = source
    return _holding(probes, compile(tree, filename, "exec", dont_inherit=True))


def probe_imports(probes: Probes) -> None:
    """The user's modules that are imported from now on are rewritten too."""
    sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), _Finder(probes))


def _holding(probes: Probes, code: CodeType) -> CodeType:
    def swapped(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _holding(probes, constant)
        return probes if isinstance(constant, str) and constant == _PLACEHOLDER else constant

    return code.replace(co_consts=tuple(map(swapped, code.co_consts)))


def _statement(text: str, place: ast.AST) -> Any:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _expression(text: str, place: ast.AST) -> ast.expr:
    expression: ast.expr = _statement(text, place).value
    return expression


def _must_come_first(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.ImportFrom)


def _yields_for_ever(loop: ast.While) -> bool:
    inside = {type(node) for node in ast.walk(loop)}
    has_exit = not isinstance(loop.test, ast.Constant) or inside & {ast.Break, ast.Return}
    return not has_exit and bool(inside & {ast.Yield, ast.YieldFrom})


class _Rewriter(ast.NodeTransformer):
    def __init__(self, filename: str, probes: Probes) -> None:
        self.filename, self.probes = filename, probes
        self.loops = 0  # How many are around the current node.

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt) or _must_come_first(node):
            return super().visit(node)
        slot = self.probes.new_slot(self.filename, node)
        mark, result = _statement(f"{_PROBES}.marks[{slot}] = 1", node), super().visit(node)
        return [mark, *result] if isinstance(result, list) else [mark, result]

    def generic_visit(self, node: _Node) -> _Node:
        is_loop = isinstance(node, ast.For | ast.AsyncFor | ast.While)
        self.loops += is_loop
        super().generic_visit(node)
        self.loops -= is_loop
        for field in _OPTIONAL.get(type(node), ()):
            setattr(node, field, self._marked(getattr(node, field)))
        if isinstance(node, ast.BoolOp):
            node.values[1:] = map(self._marked, node.values[1:])
        return node

    def _marked(self, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Constant | ast.Name | ast.Starred):
            return value
        slot = self.probes.new_slot(self.filename, value)
        mark = _expression(f"{_PROBES}.marks.__setitem__({slot}, 1)", value)
        return ast.copy_location(ast.BoolOp(ast.Or(), [mark, value]), value)

    def _shortened(self, items: ast.expr) -> ast.expr:
        call = ast.Call(_expression(f"{_PROBES}.shortened", items), [items], [])
        return ast.copy_location(call, items)

    def _attempted(self, node: ast.Try | ast.With) -> ast.AST:
        self.generic_visit(node)
        call = f"{_PROBES}.attempt({self.filename!r}, {node.lineno}, {self.loops > 0})"
        watched = _statement(f"with {call}: pass", node)
        watched.body, node.body = node.body, [watched]
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        is_left = any(_COMPILED_ELSEWHERE.search(ast.unparse(x)) for x in node.decorator_list)
        return node if is_left else self.generic_visit(node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        return self._attempted(node) if node.handlers else self.generic_visit(node)

    def visit_With(self, node: ast.With) -> ast.AST:
        suppresses = any("suppress" in ast.unparse(item) for item in node.items)
        return self._attempted(node) if suppresses else self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.AST:
        node.iter = self._shortened(node.iter)
        return self.generic_visit(node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        if not node.is_async:
            node.iter = self._shortened(node.iter)
        return self.generic_visit(node)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        self.generic_visit(node)
        if _yields_for_ever(node):
            return [node]  # Whoever takes its items stops it, and may call `next` until then.
        name = f"__loop_{node.lineno}__"
        start = _statement(f"{name} = {_PROBES}.Loop()", node.test)
        both = ast.BoolOp(ast.And(), [node.test, _expression(f"{name}.goes_on()", node.test)])
        node.test = ast.copy_location(both, node.test)
        return [start, node]


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, probes: Probes) -> None:
        super().__init__(name, path)
        self.probes = probes

    def get_code(self, fullname: str) -> CodeType:
        return compile_probed(self.get_data(self.path), self.path, self.probes)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, probes: Probes) -> None:
        self.probes = probes

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        if not is_users(spec.loader.path):
            return None
        spec.loader = _Loader(name, spec.loader.path, self.probes)
        return spec
