"""Reads the user's source for which names hold Variables, and which lines with ops never ran.

It goes by names alone, over all files and scopes. An attribute's name starts with a dot.
"""

import ast
import traceback
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from typedgrad.cli.places import Place
from typedgrad.cli.probes import Probes, span_of
from typedgrad.core.variable import Variable

LAYOUT = frozenset({"shape", "ndim", "size", "dtype", "device", "len", "isinstance", "type"})
# What these give is no Variable, whatever they are given.
_PLAIN = LAYOUT | {"item", "numpy", "tolist", "float", "int", "bool", "str", "range", "format"}
_COLLECT = {"add", "append", "appendleft", "extend", "insert", "put", "setdefault", "update"}
_METHODS = {*dir(Variable)} - {*dir(str), *dir(list), *dir(dict)}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Part(NamedTuple):
    """A node of a syntax tree."""

    filename: str
    node: ast.AST
    around: tuple[ast.stmt, ...]  # The statements that it is in, ending with its own.
    has_run: bool


class Sources:
    def __init__(self, probes: Probes) -> None:
        self.parts = [
            part
            for filename, source in [*probes.sources.items()]
            for part in _parts(probes, Part(filename, ast.parse(source), (), True))
        ]
        self.functions: dict[str, list[ast.FunctionDef | ast.AsyncFunctionDef]] = {}
        for _, node, around, _ in self.parts:
            if isinstance(node, _FUNCTIONS):
                self.functions.setdefault(_called_as(around), []).append(node)
        self._flows = [flow for part in self.parts for flow in self._flows_of(part)]

    def on_line(self, place: Place) -> list[Part]:
        """What starts on a line, the outermost first."""
        in_file = (part for part in self.parts if part.filename == place.filename)
        return [part for part in in_file if getattr(part.node, "lineno", 0) == place.line]

    def running_in(self, frame: traceback.FrameSummary) -> Part | None:
        """The expression or statement that a frame of a traceback was at."""
        parts = self.on_line(Place(frame.filename, frame.lineno or 0))
        span = frame.lineno, frame.colno, frame.end_lineno, frame.end_colno
        return next((x for x in parts if span_of(x.node) == span), parts[0] if parts else None)

    def derived(self, names: Iterable[str], ending_at: Collection[str] = ()) -> set[str]:
        """`names`, and all that is computed from them, except by way of `ending_at`."""
        found = set(names)
        flows = [(targets, mentions(value, ending_at)) for targets, value in self._flows]
        while new := {x for targets, used in flows if used & found for x in targets} - found:
            found |= new
        return found

    def from_typedgrad(self) -> set[str]:
        """The names that hold a Variable or a part of typedgrad, before any assignment."""
        return {name for part in self.parts for name in _typedgrad_names(part.node)}

    def ops_never_run(self) -> list[Place]:
        variables = self.derived(self.from_typedgrad(), _PLAIN)
        ops = new = [part for part in self.parts if _is_op(part, variables)]
        calls: dict[str, list[Part]] = {}
        for part in self.parts:
            if isinstance(part.node, ast.Call):
                dot = "." * isinstance(part.node.func, ast.Attribute)
                calls.setdefault(dot + callee(part.node), []).append(part)
        while new:  # The call of a function with ops counts as one.
            names = {name for part in new for name in _function_names(part.around)}
            new = [part for name in names for part in calls.pop(name, ())]
            ops = [*ops, *new]
        missed = (part for part in ops if not part.has_run)
        return sorted({Place(part.filename, getattr(part.node, "lineno", 0)) for part in missed})

    def _flows_of(self, part: Part) -> Iterator[tuple[set[str], ast.AST]]:
        """Names, each time with an expression that they get their values from."""
        node = part.node
        if isinstance(node, ast.Assign) and (pairs := _unpacked(node)):
            yield from ((_stored(target), value) for target, value in pairs)
        elif (
            isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr)
            and node.value
        ):
            yield assigned(node), node.value
        elif isinstance(node, ast.For | ast.comprehension):
            yield _stored(node.target), node.iter
        elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) and node.value:
            yield _function_names(part.around), node.value
        elif isinstance(node, ast.ClassDef):
            yield from (({node.name, f".{node.name}"}, base) for base in node.bases)
        elif isinstance(node, ast.arg) and node.annotation:
            yield {node.arg}, node.annotation
        elif isinstance(node, ast.Call):
            yield from ((assigned(node), argument) for argument in node.args)
            for function in self.functions.get(callee(node), ()):
                yield from (
                    ({x}, y) for x, y in zip(_parameters(function), node.args, strict=False)
                )
                yield from (({given.arg}, given.value) for given in node.keywords if given.arg)


def mentions(node: ast.AST, ending_at: Collection[str] = ()) -> set[str]:
    """The names in an expression, but not those within `x.shape` if "shape" is in `ending_at`."""
    if isinstance(node, ast.Name):
        return {node.id} - {"self"}
    if isinstance(node, ast.Attribute):
        return (
            set() if node.attr in ending_at else {f".{node.attr}"} | mentions(node.value, ending_at)
        )
    if isinstance(node, ast.JoinedStr) and "str" in ending_at:
        return set()
    if isinstance(node, ast.Call) and callee(node) in ending_at:
        return set()
    inside = (x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt))
    return {name for child in inside for name in mentions(child, ending_at)}


def assigned(node: ast.AST) -> set[str]:
    """The names that this node itself sets or adds to."""
    if isinstance(node, ast.Assign):
        return {name for target in node.targets for name in _stored(target)}
    if isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
        return _stored(node.target)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return _stored(node.func.value) if node.func.attr in _COLLECT else set()
    return set()


def callee(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _unpacked(node: ast.Assign) -> list[tuple[ast.expr, ast.expr]]:
    """The pairs in `a, b = x, y`."""
    targets, values = getattr(node.targets[0], "elts", []), getattr(node.value, "elts", [])
    return [*zip(targets, values, strict=True)] if len(targets) == len(values) else []


def _stored(target: ast.AST) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return {name for item in target.elts for name in _stored(item)}
    if isinstance(target, ast.Subscript | ast.Starred):
        return _stored(target.value)
    if isinstance(target, ast.Attribute):
        return {f".{target.attr}"}
    return {target.id} - {"self"} if isinstance(target, ast.Name) else set()


def _parts(probes: Probes, root: Part) -> Iterator[Part]:
    waiting = [root]
    while waiting:
        yield (part := waiting.pop())
        for child in reversed([*ast.iter_child_nodes(part.node)]):
            around = (*part.around, child) if isinstance(child, ast.stmt) else part.around
            own = probes.has_run(part.filename, child)
            waiting.append(Part(part.filename, child, around, part.has_run if own is None else own))


def _called_as(around: tuple[ast.stmt, ...]) -> str:
    """The name of the function that ends `around`. That of `__init__` is its class's."""
    names = [x.name for x in around if isinstance(x, (*_FUNCTIONS, ast.ClassDef))]
    return names[-2] if len(names) > 1 and names[-1] == "__init__" else names[-1]


def _function_names(around: tuple[ast.stmt, ...]) -> set[str]:
    name = next((x.name for x in reversed(around[:-1]) if isinstance(x, _FUNCTIONS)), "__init__")
    return set() if name == "__init__" else {name, f".{name}"}


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[str]:
    return [x.arg for x in (*function.args.posonlyargs, *function.args.args) if x.arg != "self"]


def _typedgrad_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {
            (alias.asname or alias.name).partition(".")[0]
            for alias in node.names
            if (getattr(node, "module", None) or alias.name).partition(".")[0] == "typedgrad"
        }
    if not isinstance(node, (*_FUNCTIONS, ast.Lambda)):
        return set()
    if getattr(node, "name", "") in ("forward", "backward"):
        return {*_parameters(node)}
    used: list[ast.AST] = []  # What is used like a Variable or a model.
    for inner in ast.walk(node):
        if isinstance(inner, ast.Call):
            is_method = isinstance(inner.func, ast.Attribute) and inner.func.attr in _METHODS
            used.append(getattr(inner.func, "value", inner) if is_method else inner.func)
        elif isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.MatMult):
            used += [inner.left, inner.right]
    untyped = {x.arg for x in node.args.args if not x.annotation} - {"self", "cls"}
    return untyped & {x.id for x in used if isinstance(x, ast.Name)}


def _is_op(part: Part, variables: set[str]) -> bool:
    node = part.node
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Name) and node.func.id == "self":
            return True
        return callee(node) not in _COLLECT and bool(mentions(node.func, _PLAIN) & variables)
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        is_annotation = isinstance(part.around[-1], (*_FUNCTIONS, ast.ClassDef))
        return not is_annotation and bool(mentions(node.value, _PLAIN) & variables)
    is_arithmetic = isinstance(node, ast.BinOp | ast.AugAssign)
    return is_arithmetic and bool(mentions(node, _PLAIN) & variables)
