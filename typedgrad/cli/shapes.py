"""`typedgrad shapes`: the source with the shapes beside it, or the same as JSON."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from typedgrad.infer import Fault, Span, analyse
from typedgrad.infer.findings import common
from typedgrad.infer.sources import MOST_SOURCE_BYTES, Project, Source
from typedgrad.lsp.scripts import import_roots, python_files
from typedgrad.lsp.view import View, is_warning
from typedgrad.lsp.wording import axes_of, describe, describe_failure, is_known
from typedgrad.rules.patterns import find_run

_WIDEST_SOURCE = 72  # A longer line pushes its own shapes to the right, and no others.
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


def show_shapes(names: Sequence[str], as_json: bool) -> int:
    """The exit status: 1 for a fault, and else 2 if some file could not be followed."""
    sources, problems = _read(names)
    findings = analyse(sources, import_roots([Path.cwd()]))
    views = [View(source, findings) for source in sources.values()]
    others = {*(fault.span.path for fault in findings.faults)} - sources.keys()
    imported = [View(x, findings) for path in sorted(others) if (x := Project(path).source(path))]
    problems += [f"{_name(x)}: error: {describe_failure(e)}" for x, e in findings.failures.items()]
    faults = [fault for view in views + imported for fault in view.faults]
    if as_json:
        report = {
            "files": [_file_record(view) for view in views],
            "faults": [_fault_record(fault) for fault in faults],
            "problems": problems,
        }
        _print([json.dumps(report)])
    elif views:
        _print([*(line for view in views for line in _listing(view)), *_ending(views, faults)])
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if not all(map(is_warning, faults)) else 2 if problems else 0


def _read(names: Sequence[str]) -> tuple[dict[Path, Source], list[str]]:
    """The files that parse, and what is wrong with the others."""
    sources, problems = {}, []
    for name in names:
        given = Path(os.path.abspath(name))
        paths = sorted(python_files(given)) if os.path.isdir(given) else [given]
        if not paths:
            problems.append(f"{name}: error: this folder has no Python files")
        for path in paths:
            source = Project(path).source(path)
            if source is None or source.tree is None or path.suffix == ".ipynb":
                problems.append(f"{_name(path)}{_why_unread(path, source)}")
            else:
                sources[path] = source
    return sources, problems


def _why_unread(path: Path, source: Source | None) -> str:
    if not os.path.isfile(path):
        return ": error: there is no such file"
    if path.suffix == ".ipynb":
        return ": error: this is a notebook; make a script with jupyter nbconvert --to script"
    if source is not None:
        if isinstance(source.error, SyntaxError):
            return f":{source.error.lineno or 1}: error: {source.error.msg}  [syntax]"
        return f": error: Python cannot parse it ({source.error!r})"
    if path.stat().st_size > MOST_SOURCE_BYTES:
        return f": error: it has more than {MOST_SOURCE_BYTES:,} bytes; split it"
    if not os.access(path, os.R_OK):
        return ": error: there is no permission to read it"
    return ": error: it is not text in UTF-8, or in the encoding that it declares"


def _name(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _print(lines: Sequence[str]) -> None:
    """Control characters in the source are shown, and not sent to the terminal."""
    try:
        print(*(_CONTROL.sub(lambda x: ascii(x[0])[1:-1], x) for x in lines), sep="\n", flush=True)
    except BrokenPipeError:  # As under `| head`. Python would flush once more at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _width(text: str) -> int:
    """In the cells of a terminal."""
    marks = sum(unicodedata.combining(char) > 0 for char in text)
    return len(text) - marks + sum(unicodedata.east_asian_width(char) in "WF" for char in text)


def _listing(view: View) -> Iterator[str]:
    lines = [line.expandtabs(4).rstrip() for line in view.lines]
    labels, remarks = view.labels_by_line(), _remarks(view)
    column = min(max((_width(lines[n - 1]) for n in labels), default=0), _WIDEST_SOURCE)
    digits = len(str(len(lines)))
    yield _name(view.path)
    for number, line in enumerate(lines if lines[-1] else lines[:-1], 1):
        shapes = "; ".join(f"{x.name}: {describe(x.specs)}" for x in labels.get(number, ()))
        beside = f"{' ' * (column - _width(line))}  # {shapes}" if shapes else ""
        yield f"{number:{digits}}  {line}{beside}".rstrip()
        indent = " " * (digits + 2 + len(line) - len(line.lstrip()))
        yield from (f"{indent}^ {text}" for own, text in remarks if own == number)
    yield ""


def _remarks(view: View) -> list[tuple[int, str]]:
    return [
        *((fault.line, _headline(fault)) for fault in view.faults),
        *dict.fromkeys((span.line, f"lost track: {why}") for span, why in view.lost.items()),
        *((node.lineno, "not followed: no call of it was seen") for node in view.unreached()),
    ]


def _severity(fault: Fault) -> str:
    return "warning" if is_warning(fault) else "error"


def _headline(fault: Fault) -> str:
    return f"{_severity(fault)}: {fault.message}  [{fault.code}]"


def _share(view: View) -> tuple[int, int, int]:
    """The expressions that give a Variable or were lost: all, of known rank, and of known shape."""
    ranked = sum(all(find_run(x.shape) is None for x in specs) for specs in view.shapes.values())
    known = sum(map(is_known, view.shapes.values()))
    return len(view.shapes.keys() | view.lost.keys()), ranked, known


def _ending(views: Sequence[View], faults: Sequence[Fault]) -> Iterator[str]:
    for fault in faults:
        where = f"{_name(fault.span.path)}:{fault.line}"
        yield f"{where}: {_headline(fault)}"
        yield from (f"{where}: note: {note}" for note in fault.notes)
    warnings = sum(map(is_warning, faults))
    counts = [
        (len(faults) - warnings, "{} fault{}"),
        (warnings, "{} warning{}"),
        (sum(len(view.lost) for view in views), "lost track in {} place{}"),
        (sum(len(view.unreached()) for view in views), "{} function{} not followed"),
    ]
    parts = [text.format(count, "s" * (count != 1)) for count, text in counts if count]
    total, ranked, known = map(sum, zip(*map(_share, views), strict=True))
    share = (
        f"Of {total} Variable{'s' * (total != 1)} it knows the rank of {100 * ranked // total}%, "
        f"and every size of {100 * known // total}%."
        if total
        else "It saw no Variable."
    )
    yield f"{'; '.join(parts if len(faults) > warnings else ['No faults', *parts])}. {share}"


def _place(span: Span) -> dict[str, object]:
    return {key: value for key, value in span._asdict().items() if key != "path"}


def _file_record(view: View) -> dict[str, object]:
    total, ranked, known = _share(view)
    names = {label.span: label.name for label in view.labels}
    shapes = []
    for span, specs in sorted(view.shapes.items()):
        spec, axes = common(specs), axes_of(specs)
        shapes.append(
            _place(span)
            | {
                "name": names.get(span),
                "dtype": spec.dtype,
                "shape": [(name or "?") if size is None else size for size, name in axes],
                "size_names": [name for _, name in axes],
                "device": spec.device,
                "text": describe(specs),
            }
        )
    return {
        "path": _name(view.path),
        "shapes": shapes,
        "lost": [_place(span) | {"why": why} for span, why in view.lost.items()],
        "not_followed": [{"line": node.lineno, "name": node.name} for node in view.unreached()],
        "known": known,
        "ranked": ranked,
        "total": total,
    }


def _fault_record(fault: Fault) -> dict[str, object]:
    return {
        "path": _name(fault.span.path),
        **_place(fault.span),
        "severity": _severity(fault),
        "code": fault.code,
        "message": fault.message,
        "notes": fault.notes,
    }
