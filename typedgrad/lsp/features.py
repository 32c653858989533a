"""One file's findings in the words of the protocol: diagnostics, hints, hovers and actions."""

import re
from collections.abc import Callable, Iterator

from lsprotocol import types

from typedgrad.infer import Span
from typedgrad.lsp.annotating import offers
from typedgrad.lsp.positions import Position, Positions
from typedgrad.lsp.view import View, is_warning
from typedgrad.lsp.wording import describe, describe_failure, origins, shortened

_MOST_LISTED = 6
_TOP = ((0, 0), (0, 0))


def _range(start: Position, end: Position) -> types.Range:
    return types.Range(types.Position(*start), types.Position(*end))


def _pair(position: types.Position) -> Position:
    return position.line, position.character


def location(uri: str, positions: Positions, span: Span) -> types.Location | None:
    ends = positions.of(span)
    return None if ends is None else types.Location(uri, _range(*ends))


def diagnostics(
    view: View, positions: Positions, locate: Callable[[Span], types.Location | None]
) -> Iterator[types.Diagnostic]:
    severity = types.DiagnosticSeverity
    for fault in view.faults:
        span = fault.span
        if fault.line != span.line:  # In a chain of methods, mark only the faulty one.
            text = view.lines[fault.line - 1]
            span = span._replace(line=fault.line, column=len(text) - len(text.lstrip()))
        if (ends := positions.of(span)) is not None:
            related = filter(None, map(locate, fault.related[:_MOST_LISTED]))
            yield types.Diagnostic(
                _range(*ends),
                "\n".join([fault.message, *fault.notes]),
                severity.Warning if is_warning(fault) else severity.Error,
                code=fault.code,
                source="typedgrad",
                related_information=[
                    types.DiagnosticRelatedInformation(x, "on the way to the fault")
                    for x in related
                ],
            )
    if view.failure is not None:
        message = describe_failure(view.failure)
        yield types.Diagnostic(
            _range(*_TOP), message, severity.Warning, code="internal", source="typedgrad"
        )


def hints(view: View, positions: Positions, wanted: types.Range) -> Iterator[types.InlayHint]:
    for label in view.labels:
        at = positions.at(label.span.end_line, label.span.end_column)
        if label.kind == "target" and at and _pair(wanted.start) <= at <= _pair(wanted.end):
            text = f": {describe(label.specs)}"
            yield types.InlayHint(types.Position(*at), text, types.InlayHintKind.Type)


def hover(
    view: View, positions: Positions, at: types.Position, as_markdown: bool
) -> types.Hover | None:
    """Of the innermost expression there that gives a Variable, or whose track was lost."""
    around = [
        (ends, span)
        for span in {*view.shapes, *view.lost}
        if (ends := positions.of(span)) and ends[0] <= _pair(at) < ends[1]
    ]
    if not around:
        return None
    ends, span = min(around, key=lambda x: (x[0][1], -x[1].line, -x[1].column))
    text = "\n".join(_account(view, span))
    if not as_markdown:
        return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text), _range(*ends))
    # No run of backticks in the user's source can close a longer fence, so it all stays text.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    content = types.MarkupContent(types.MarkupKind.Markdown, f"{fence}text\n{text}\n{fence}")
    return types.Hover(content, _range(*ends))


def _account(view: View, span: Span) -> Iterator[str]:
    name, specs = shortened(view.text_of(span), 60), view.shapes.get(span, ())
    yield f"{name}: {describe(specs)}" if specs else name
    each = list(dict.fromkeys(describe([spec]) for spec in specs))
    if len(each) > 1:
        yield f"That is what {len(each)} shapes have in common:"
        yield from (f"  {text}" for text in each[:_MOST_LISTED])
        yield from ["  ..."] * (len(each) > _MOST_LISTED)
    elif specs:
        yield from dict.fromkeys(origins(specs[0], view.path))
    if span in view.lost:
        yield f"lost track: {view.lost[span]}"


def actions(
    view: View, positions: Positions, uri: str, wanted: types.Range
) -> Iterator[types.CodeAction]:
    """None while the file does not parse: an edit is made only to the text that was followed."""
    if not positions.is_current:
        return
    ending = "\r\n" if "\r\n" in view.source.text else "\n"
    for offer in offers(view, wanted.start.line + 1, wanted.end.line + 1):
        edits = [
            types.TextEdit(_range(at, at), text.replace("\n", ending))
            for line, column, text in offer.insertions
            if (at := positions.at(line, column)) is not None
        ]
        edit = types.WorkspaceEdit(changes={uri: edits})
        yield types.CodeAction(offer.title, types.CodeActionKind.RefactorRewrite, edit=edit)
