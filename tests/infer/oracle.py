"""Runs a program, and holds each Variable that it makes against what `infer/` has claimed."""

import ast
import builtins
import contextlib
import os
import runpy
import sys
from collections import defaultdict
from unittest import mock

import numpy as np

import typedgrad as tg
from typedgrad import infer
from typedgrad.infer.findings import span_of
from typedgrad.infer.runs import follow
from typedgrad.infer.sources import Project
from typedgrad.rules.dtypes import DTYPES
from typedgrad.rules.patterns import find_run

_NAMES = {np.dtype(getattr(tg, x)): x for x in DTYPES}


class _Watching(ast.NodeTransformer):
    """Hands the value of each expression to `_saw`."""

    def __init__(self, path, spans):
        self.path, self.spans = path, spans

    def visit(self, node):
        if isinstance(node, ast.pattern | ast.arg):
            return node
        hints = {x: getattr(node, x) for x in ("annotation", "returns") if getattr(node, x, None)}
        vars(node).update(dict.fromkeys(hints))
        self.generic_visit(node)
        vars(node).update(hints)
        kinds = (ast.Name, ast.Call, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp)
        is_value = isinstance(node, (*kinds, ast.Compare, ast.IfExp))
        if not is_value or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return node
        self.spans.append(span_of(self.path, node))
        number = ast.Constant(len(self.spans) - 1)
        return ast.Call(ast.Name("_saw", ast.Load()), [number, node], [])


@contextlib.contextmanager
def as_a_script(folder, arguments=()):
    """The process as `python main.py` in `folder` would have it, and as it was afterwards."""
    own = {path.stem for path in folder.iterdir()}
    modules, environment = set(sys.modules) - own, dict(os.environ)
    with (
        without_modules(own),
        contextlib.chdir(folder),
        mock.patch.multiple(sys, argv=["main.py", *arguments], path=[str(folder), *sys.path]),
        mock.patch.object(sys, "dont_write_bytecode", True),
    ):
        try:
            yield
        except SystemExit as stop:
            assert not stop.code
        finally:
            # Not `mock.patch.dict`: that empties the environment under the threads of C libraries.
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment.items() - os.environ.items())
            for name in sys.modules.keys() - modules:
                places = [getattr(sys.modules[name], "__file__", None) or ""]
                places += vars(sys.modules[name]).get("__path__", ())
                if any(str(place).startswith(str(folder)) for place in places):
                    del sys.modules[name]


@contextlib.contextmanager
def without_modules(names):
    """Other tests may have imported modules of these names."""
    hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    try:
        yield
    finally:
        sys.modules.update(hidden)


def run(folder, arguments=()):
    with as_a_script(folder, arguments):
        runpy.run_path(str(folder / "main.py"), run_name="__main__")


def observe(folder, arguments=()):
    """Each (dtype, shape, device) that each expression gives. It rewrites the files."""
    spans, seen = [], defaultdict(set)
    for path in folder.rglob("*.py"):
        tree = _Watching(path, spans).visit(ast.parse(path.read_text()))
        path.write_text(ast.unparse(ast.fix_missing_locations(tree)))

    def saw(number, value):
        if issubclass(type(value), tg.Variable):
            device = repr(value.device).replace("()", "").replace("(0)", "")
            seen[spans[number]].add((_NAMES[np.dtype(value.dtype)], value.shape, device))
        return value

    with mock.patch.object(builtins, "_saw", saw, create=True):
        run(folder, arguments)
    return seen


def holds(claim, dtype, shape, device):
    run_at = find_run(claim.shape)
    if run_at is None:
        fits, pairs = claim.rank == len(shape), zip(claim.shape, shape, strict=False)
    else:
        head, tail = claim.shape[:run_at], claim.shape[:run_at:-1]
        fits = len(shape) >= claim.rank - 1
        pairs = [*zip(head, shape, strict=False), *zip(tail, shape[::-1], strict=False)]
    sizes_hold = fits and all(a == b for a, b in pairs if isinstance(a, int))
    return sizes_hold and claim.dtype in (None, dtype) and claim.device in (None, device)


def is_known(claim):
    return None not in claim and all(isinstance(size, int) for size in claim.shape)


def compare(folder, arguments=()):
    """The findings, the claims that the run refutes, and which expressions are known."""
    findings = infer.analyse([folder / "main.py"])
    assert not findings.failures
    # Those of this one script, as the other files would add the shapes of their own runs.
    shapes = follow(Project(folder / "main.py"), with_shapes=True, reached=()).shapes
    wrong, known = [], {}
    for span, values in observe(folder, arguments).items():
        claims = shapes.get(span, ())
        known[span] = bool(claims) and all(map(is_known, claims))
        wrong += [
            f"{span.path.name}:{span.line}:{span.column} gives {value}, not one of {claims}"
            for value in values
            if claims and not any(holds(claim, *value) for claim in claims)
        ]
    return findings, wrong, known
