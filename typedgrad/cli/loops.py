"""Compiles the user's code so that its training loops end early. No file is changed.

    for item in items:   becomes   for item in shortened(items):
    while test:          becomes   loop = Loop(); while test and loop.goes_on():

So a script reaches its last batch, its last epoch and its evaluation within a few steps.
"""

import ast
import contextlib
import importlib.abc
import importlib.machinery
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType

import typedgrad

# An expression, since a name would show among the script's globals.
_REHEARSAL = '__import__("sys").modules["typedgrad.core.rehearsal"]'
_LIBRARIES = [
    Path(typedgrad.__file__).resolve().parent,
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
]


def is_users(filename: str) -> bool:
    """Whether a source file is the user's own, and not an installed library's."""
    path = Path(filename).resolve()
    installed = {"site-packages", "dist-packages"} & {*path.parts}
    # Neither "<string>" nor the source of a compiled extension is a file.
    return not (installed or any(map(path.is_relative_to, _LIBRARIES))) and path.is_file()


def compile_shortened(source: bytes, filename: str) -> CodeType:
    tree = _Shortener().visit(ast.parse(source, filename))
    code: CodeType = compile(tree, filename, "exec", dont_inherit=True)
    return code


def _parsed(text: str, place: ast.stmt | ast.expr) -> ast.expr:
    expression = ast.parse(text, mode="eval").body
    for node in ast.walk(expression):
        ast.copy_location(node, place)
    return expression


def _yields_for_ever(loop: ast.While) -> bool:
    inside = {type(node) for node in ast.walk(loop)}
    has_exit = not isinstance(loop.test, ast.Constant) or inside & {ast.Break, ast.Return}
    return not has_exit and bool(inside & {ast.Yield, ast.YieldFrom})


class _Shortener(ast.NodeTransformer):
    def _shorten(self, items: ast.expr) -> ast.expr:
        call = ast.Call(_parsed(f"{_REHEARSAL}.shortened", items), [items], [])
        return ast.copy_location(call, items)

    def visit_For(self, node: ast.For) -> ast.AST:
        node.iter = self._shorten(node.iter)
        return self.generic_visit(node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        if not node.is_async:
            node.iter = self._shorten(node.iter)
        return self.generic_visit(node)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        self.generic_visit(node)
        if _yields_for_ever(node):
            return [node]  # Whoever takes its items stops it, and may call `next` until then.
        name = f"__loop_{node.lineno}__"
        start = ast.Expr(_parsed(f"({name} := {_REHEARSAL}.Loop())", node.test))
        both = ast.BoolOp(ast.And(), [node.test, _parsed(f"{name}.goes_on()", node.test)])
        node.test = ast.copy_location(both, node.test)
        return [ast.copy_location(start, node.test), node]


class _Loader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile_shortened(self.get_data(self.path), self.path)  # Never cached as a .pyc.


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        if not is_users(spec.loader.path):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


@contextlib.contextmanager
def shortening_imports() -> Iterator[None]:
    """The user's modules that are imported meanwhile get short loops too."""
    finder = _Finder()
    sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
