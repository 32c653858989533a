"""The findings of one file, chosen and named as a reader wants them."""

import ast
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from typedgrad.infer import Fault, Findings, Span
from typedgrad.infer.findings import span_of
from typedgrad.infer.sources import Source, ignoring_line
from typedgrad.lsp.wording import shortened
from typedgrad.rules.spec import Spec


class Label(NamedTuple):
    """A place that gives a Variable. `kind` is "target", "parameter", "return" or "value"."""

    span: Span
    kind: str
    name: str
    specs: tuple[Spec, ...]


def lines_of(text: str) -> list[str]:
    """As Python and editors count them. `splitlines` would also split at a form feed."""
    return re.split(r"\r\n|\r|\n", text)


def is_warning(fault: Fault) -> bool:
    """Whether the program still runs, and may even be meant so."""
    return fault.code == "axis"


class View:
    def __init__(self, source: Source, findings: Findings) -> None:
        self.source, self.path = source, source.path
        self.lines = lines_of(source.text)
        self.shapes = {x: specs for x, specs in findings.shapes.items() if x.path == self.path}
        self.lost = dict(sorted(x for x in findings.lost.items() if x[0].path == self.path))
        self.failure = findings.failures.get(self.path)
        self._reached = {line for path, line in findings.reached if path == self.path}
        self.faults = [
            fault
            for fault in sorted(findings.faults, key=lambda fault: fault.line)
            if fault.span.path == self.path and ignoring_line(self.lines, fault) is None
        ]

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        return [] if self.source.tree is None else list(ast.walk(self.source.tree))

    def specs_of(self, node: ast.expr | ast.arg) -> tuple[Spec, ...]:
        return self.shapes.get(span_of(self.path, node), ())

    def text_of(self, span: Span) -> str:
        rows = [line.encode() for line in self.lines[span.line - 1 : span.end_line]]
        rows[-1] = rows[-1][: span.end_column]
        return b"\n".join(rows)[span.column :].decode(errors="replace")

    @functools.cached_property
    def labels(self) -> list[Label]:
        """What is assigned, taken as a parameter or returned, in the order of the source."""
        return sorted(
            (
                Label(span, kind, name or self.text_of(span), self.shapes[span])
                for node, kind, name in self._named()
                if (span := span_of(self.path, node)) in self.shapes
            ),
            key=lambda label: label.span,
        )

    def _named(self) -> Iterator[tuple[ast.expr | ast.arg, str, str]]:
        for node in self.nodes:
            if isinstance(node, ast.arg):
                yield node, "parameter", node.arg
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                yield node, "target", ""
            elif isinstance(node, ast.Return) and node.value is not None:
                if isinstance(node.value, ast.Tuple):
                    yield from (
                        (x, "return", f"return[{n}]") for n, x in enumerate(node.value.elts)
                    )
                else:
                    yield node.value, "return", "return"

    def labels_by_line(self) -> dict[int, list[Label]]:
        """A line that has no label gets its longest expression that gives a Variable."""
        found: dict[int, list[Label]] = {}
        for label in self.labels:
            found.setdefault(label.span.line, []).append(label)
        for span in sorted(self.shapes, key=lambda x: (x.line, x.column - x.end_column, x.column)):
            line = self.lines[span.end_line - 1].strip()
            is_chained = span.line < span.end_line and line.startswith(".")
            if span.end_line not in found and (is_chained or span.line == span.end_line):
                name = shortened(line if is_chained else self.text_of(span), 32)
                found[span.end_line] = [Label(span, "value", name, self.shapes[span])]
        return found

    def unreached(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
        """The functions that nothing was seen to call, and that were therefore not checked."""
        functions = (x for x in self.nodes if isinstance(x, ast.FunctionDef | ast.AsyncFunctionDef))
        return [x for x in functions if x.lineno not in self._reached]
