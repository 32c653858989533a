"""Imports: the user's own files are followed, libraries have models, and the rest is unknown."""

import ast
import functools
import os
import sys
from pathlib import Path

from typedgrad.infer.engine import attributes, flow, iteration, statements
from typedgrad.infer.engine.execution import Execution
from typedgrad.infer.engine.forgetting import LIBRARY, escape, is_definition, load
from typedgrad.infer.engine.models import HARMLESS, LIBRARY_MODULE, MODELS, built_in, method, model
from typedgrad.infer.engine.values import (
    MISSING,
    Class,
    Instance,
    Native,
    Place,
    Scope,
    Unknown,
    Value,
    alternatives,
    harmless,
)
from typedgrad.infer.sources import Source, folders_of

# What these give follows from their arguments.
_WITHOUT_INPUT = sys.stdlib_module_names - {
    "os", "sys", "random", "secrets", "time", "datetime", "pathlib", "glob", "shutil", "io", "json",
    "csv", "pickle", "configparser", "sqlite3", "subprocess", "socket", "urllib", "getpass",
}  # fmt: skip


def module_scope(run: Execution, source: Source, name: str) -> Scope:
    scope = Scope(source, None, {})
    scope.fields.update(__name__=name, __file__=str(source.path), __doc__=Unknown(str))
    return scope


def plain(run: Execution, scope: Scope, node: ast.Import) -> None:
    run.place = Place(scope.source, node)
    for alias in node.names:
        first, last = dotted(run, alias.name)
        name = alias.asname or alias.name.partition(".")[0]
        statements.bind_name(run, scope, name, last if alias.asname else first)


def named(run: Execution, scope: Scope, node: ast.ImportFrom) -> None:
    run.place = Place(scope.source, node)
    start = None
    if node.level:
        folder = scope.source.path.parents[min(node.level, len(scope.source.path.parents)) - 1]
        is_package = run.project.source(folder / "__init__.py") is not None
        start = _followed(run, folder / "__init__.py" if is_package else folder)
    _, module = dotted(run, node.module or "", start)
    for alias in node.names:
        for name in _public_names(run, scope, module) if alias.name == "*" else [alias.name]:
            statements.bind_name(run, scope, alias.asname or name, _member(run, module, name))


def dotted(run: Execution, name: str, start: Value = None) -> tuple[Value, Value]:
    """Import each module along a dotted name, and give the first and the last."""
    found = [] if start is None else [start]
    for part in filter(None, name.split(".")):
        if found:
            found.append(_submodule(run, found[-1], part))
        elif (path := run.project.find(part)) is not None and (
            path.suffix or not _is_known(part)  # A bare folder does not hide a library.
        ):
            found.append(_followed(run, path))
        else:
            found.append(library(run, part))
    return found[0], found[-1]


def _submodule(run: Execution, package: Value, name: str) -> Value:
    if type(package) is not Scope:
        return attributes.get(run, package, name)
    path = run.project.find(name, folders_of(package.source.path))
    if path is None:
        return run.unknown(f"the module {name} is not found")
    is_new = path not in run.modules.fields
    module = _followed(run, path)
    if is_new or name not in package.fields:
        flow.store(run, package, name, module)
    return module


def _member(run: Execution, module: Value, name: str) -> Value:
    if type(module) is Scope and name not in module.fields:
        return _submodule(run, module, name)
    return attributes.get(run, module, name)


def _public_names(run: Execution, scope: Scope, module: Value) -> list[str]:
    if type(module) is Scope:
        listed = load(run, module, "__all__")
        if listed is not MISSING:
            series = flow.blurred(run, flow.retrying(run, lambda: iteration.series_of(run, listed)))
            if getattr(series, "is_exact", False):
                return [name for name in series.items if type(name) is str]
        return [name for name in module.fields if type(name) is str and name[0] != "_"]
    if type(module) is Instance:
        names = (name.rpartition(".") for name in MODELS)
        return [name for prefix, _, name in names if prefix == module.fields[LIBRARY]]
    rebind_all(run, scope)
    return []


def rebind_all(run: Execution, scope: Scope) -> None:
    """Unseen code has run in this scope, as under `exec`. It is taken to leave definitions be."""
    for name, value in run.heap.items(scope):
        if type(name) is str and not name.startswith("__") and not is_definition(value):
            escape(run, value)
            flow.store(run, scope, name, run.unknown("code that cannot be seen may rebind this"))


def _followed(run: Execution, path: Path) -> Value:
    known = [x for x in alternatives(run.heap.get(run.modules, path)) if x is not MISSING]
    if known:
        return flow.blurred(run, known[0])
    source = run.project.source(path) if path.suffix else Source(path, "")
    if source is None or source.tree is None:
        return run.unknown(f"{path.name} cannot be read")
    scope = module_scope(run, source, path.parent.name if path.stem == "__init__" else path.stem)
    scope.assumed = run.assumed
    run.heap.set(run.modules, path, scope)
    stack, place, run.stack = run.stack, run.place, []
    try:
        statements.block(run, scope, source.tree.body)
    finally:
        run.stack, run.place = stack, place
    return scope


@functools.cache
def _prefixes() -> frozenset[str]:
    parts = [name.split(".") for name in (*MODELS, *HARMLESS)]
    return frozenset(".".join(one[:end]) for one in parts for end in range(1, len(one)))


def is_harmless(name: str) -> bool:
    parts = name.split(".")
    return any(".".join(parts[:end]) in HARMLESS for end in range(1, len(parts) + 1))


def _is_known(name: str) -> bool:
    return name in _prefixes() or name in HARMLESS


def library(run: Execution, name: str) -> Value:
    """What a dotted name outside the user's files stands for."""
    if name in MODELS:
        found = MODELS[name]
        return found.function(run) if type(found) is Native and found.is_variable else found
    if name not in _prefixes():
        value = harmless() if is_harmless(name) else run.unknown(f"{name} has no model")
        top = name.partition(".")[0]
        value.is_guess = top in _WITHOUT_INPUT or (top == "numpy" and "random" not in name)
        return value
    if name not in run.libraries:
        run.libraries[name] = Instance(LIBRARY_MODULE)
        run.libraries[name].fields[LIBRARY] = name
        run.libraries[name].born = -1  # It outlives the path that imported it.
    return run.libraries[name]


@method(LIBRARY_MODULE, "__getattr__")
def _library_member(run: Execution, module: Instance, name: str) -> Value:
    return library(run, f"{module.fields[LIBRARY]}.{name}")


@model("importlib.import_module")
def _import_module(run: Execution, name: Value, package: Value = None) -> Value:
    if type(name) is str and name and name[0] != ".":
        return dotted(run, name)[1]
    # It may be one of the user's files, which may register itself with any of the others.
    modules = [module for _, module in run.heap.items(run.modules) if type(module) is Scope]
    escape(run, *(x for one in modules for x in one.fields.values() if type(x) is not Class))
    unknown = run.unknown("it is not known which module this is")
    unknown.holds = modules
    return unknown


_MODULES, _SEARCH_PATH = (
    built_in("sys.modules", is_partial=True),
    built_in("sys.path", is_partial=True),
)
for _cls in (_MODULES, _SEARCH_PATH):
    model(f"sys.{_cls.name}", is_variable=True)(functools.partial(Execution.new, cls=_cls))


@method(_MODULES, "__getitem__", "get")
def _loaded(run: Execution, modules: Instance, name: Value) -> Value:
    return run.main if name == "__main__" else _import_module(run, name)


@method(_SEARCH_PATH, "append", "insert")
def _search_also(run: Execution, path: Instance, *arguments: Value) -> None:
    if arguments and isinstance(arguments[-1], str):
        folder = Path(os.path.normpath(run.project.script.parent / arguments[-1]))
        if folder not in run.project.roots:
            run.project.roots.insert(0 if len(arguments) > 1 else len(run.project.roots), folder)
