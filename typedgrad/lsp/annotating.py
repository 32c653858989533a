"""Writes what is known of a parameter, a result or a name as its annotation, with the imports."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from typedgrad.infer.findings import common
from typedgrad.lsp.view import View
from typedgrad.rules.patterns import DEVICE_KINDS, find_run
from typedgrad.rules.spec import ANY, Spec

_MOST_AXES = 6  # D0 to D6.
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda)


class Insertion(NamedTuple):
    line: int
    column: int
    text: str


class Offer(NamedTuple):
    title: str
    insertions: list[Insertion]


class _Gap(NamedTuple):
    """Where an annotation is missing. `line` is that of the name, or of the `def`."""

    name: str
    line: int
    place: Insertion  # Its text goes before the annotation.
    specs: Sequence[Spec]


def offers(view: View, first_line: int, last_line: int) -> list[Offer]:
    """For each gap on these lines: one with the sizes, and one with the rank alone."""
    found: dict[tuple[Insertion, str], Offer] = {}
    for gap in _gaps(view):
        if not (gap.specs and first_line <= gap.line <= last_line):
            continue
        spec = common(gap.specs)
        for with_sizes in (True, False) if spec.dtype or find_run(spec.shape) is None else ():
            names = _Names(view, gap.line)
            text = _annotation(spec, with_sizes, names)
            insertions = [*names.imports(), gap.place._replace(text=gap.place.text + text)]
            found[gap.place, text] = Offer(f"Annotate {gap.name} as {text}", insertions)
    return list(found.values())


def _annotation(spec: Spec, with_sizes: bool, names: "_Names") -> str:
    dtype = names.of(spec.dtype) if spec.dtype in ANY.dtypes else names.of("Any")
    if find_run(spec.shape) is not None or spec.rank > _MOST_AXES:
        shape = names.of("Any")
    else:
        shape = names.of(f"D{spec.rank}")
        if with_sizes and any(isinstance(size, int) for size in spec.shape):
            sizes = (str(x) if isinstance(x, int) else names.of("Any") for x in spec.shape)
            shape += f"[{', '.join(sizes)}]"
    kind = (spec.device or "").partition("(")[0]
    slots = [dtype, shape, *([names.of(kind)] if kind in DEVICE_KINDS else [])]
    return f"{names.of('Variable')}[{', '.join(slots)}]"


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Without the insides of the functions and classes that it defines."""
    waiting = list(ast.iter_child_nodes(scope))
    for node in waiting:
        yield node
        if not isinstance(node, _SCOPES):
            waiting += ast.iter_child_nodes(node)


def _bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    if isinstance(node, ast.Global | ast.Nonlocal):
        return node.names
    name = node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)
    return [name] if name else []


def _after(node: ast.expr | ast.arg) -> Insertion:
    return Insertion(node.end_lineno or node.lineno, node.end_col_offset or 0, ": ")


def _gaps(view: View) -> Iterator[_Gap]:
    """A class's body has none, since there an annotation may make a field of a dataclass."""
    for scope in (x for x in view.nodes if isinstance(x, (ast.Module, *_FUNCTIONS))):
        nodes = list(_own_nodes(scope))
        if not isinstance(scope, ast.Module):
            yield from _in_signature(view, scope, nodes)
        bound = [name for node in nodes for name in _bound_by(node)]
        for node in nodes:
            match node:
                # A name that is bound again may get another shape there.
                case ast.Assign(targets=[ast.Name(id=name) as target]) if bound.count(name) == 1:
                    if target.col_offset == node.col_offset:  # It is not in brackets.
                        yield _Gap(name, node.lineno, _after(target), view.specs_of(target))


def _in_signature(
    view: View, function: ast.FunctionDef | ast.AsyncFunctionDef, nodes: Sequence[ast.AST]
) -> Iterator[_Gap]:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    # One that has a default, mostly None, is not always a Variable.
    required = positional[: len(positional) - len(arguments.defaults)]
    for one in (*required, *(x for x, default in keywords if default is None)):
        if one.annotation is None:
            yield _Gap(one.arg, one.lineno, _after(one), view.specs_of(one))
    results = [x.value and view.specs_of(x.value) for x in nodes if isinstance(x, ast.Return)]
    is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
    always_returns = isinstance(function.body[-1], ast.Return) and not is_generator
    if function.returns is None and always_returns and all(results):
        specs = [spec for result in results for spec in result or ()]
        yield _Gap("the result", function.lineno, _after_parameters(view, function), specs)


def _after_parameters(view: View, function: ast.FunctionDef | ast.AsyncFunctionDef) -> Insertion:
    """Past the last parameter, only brackets, commas, a slash and comments precede the colon."""
    written = (x for x in ast.walk(function.args) if isinstance(x, ast.expr | ast.arg))
    line, column, _ = max(map(_after, written), default=(function.lineno, function.col_offset, ""))
    while b":" not in (rest := view.lines[line - 1].encode()[column:].partition(b"#")[0]):
        line, column = line + 1, 0
    return Insertion(line, column + len(rest.partition(b":")[0].rstrip()), " -> ")


class _Names:
    """Spells the names of an annotation on a line, and notes the imports that are lacking."""

    def __init__(self, view: View, line: int) -> None:
        assert view.source.tree is not None
        self._taken = {name for node in view.nodes for name in _bound_by(node)}
        self._spellings: dict[str, str] = {}  # By dotted name.
        self._lacking: dict[str, set[str]] = {}
        self._line = 1
        is_head = True
        for number, node in enumerate(view.source.tree.body):
            if (node.end_lineno or node.lineno) >= line:
                break
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                self._spellings |= {prefix + x.name: x.asname or x.name for x in node.names}
            elif number or ast.get_docstring(view.source.tree) is None:
                is_head = False
            if is_head:
                self._line = (node.end_lineno or node.lineno) + 1
        while self._line < line and view.lines[self._line - 1].startswith("#!"):
            self._line += 1

    def of(self, name: str) -> str:
        module = "typing" if name == "Any" else "typedgrad"
        if f"{module}.{name}" in self._spellings:
            return self._spellings[f"{module}.{name}"]
        if name not in self._taken:
            self._lacking.setdefault(f"from {module} import", set()).add(name)
            return name
        if module not in self._spellings:
            self._lacking.setdefault("import", set()).add(module)
        return f"{self._spellings.get(module, module)}.{name}"

    def imports(self) -> list[Insertion]:
        lines = [f"{head} {', '.join(sorted(names))}\n" for head, names in self._lacking.items()]
        return [Insertion(self._line, 0, "".join(sorted(lines, reverse=True)))] if lines else []
