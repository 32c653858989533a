"""Follows values through the source text of a program, and finds its mismatches without running it.

`analyse` is all that the rest of typedgrad uses. `docs/architecture.md` explains how it works.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

from typedgrad.infer.findings import Fault, Findings, Span
from typedgrad.infer.sources import Project

__all__ = ["Fault", "Findings", "Memo", "Span", "analyse"]

_Result = TypeVar("_Result")


class Memo(Protocol):
    """May give an earlier result of `work`, if none of the files that it looked at has changed."""

    def __call__(self, key: Hashable, work: Callable[[], tuple[_Result, set[Path]]]) -> _Result: ...


def _afresh(key: Hashable, work: Callable[[], tuple[_Result, set[Path]]]) -> _Result:
    return work()[0]


def analyse(
    files: Iterable[Path],
    roots: Iterable[Path] = (),
    buffers: Mapping[Path, str] | None = None,
    with_shapes: bool = True,
    memo: Memo = _afresh,
) -> Findings:
    """The faults in these files and in those that they import, and the shapes of expressions.

    `roots` are further folders to import from, and `buffers` the text of files that are not saved.
    """
    roots = tuple(root.absolute() for root in roots)
    project_of = functools.partial(Project, roots=roots, buffers=buffers)
    total = Findings()
    for script in _importers_first([path.absolute() for path in files], project_of, roots, memo):
        reached = frozenset(line for path, line in total.reached if path == script)
        work = functools.partial(_follow, project_of, script, with_shapes, reached)
        total.add(memo(("findings", script, roots, with_shapes, *sorted(reached)), work))
    return total


def _importers_first(
    files: list[Path], project_of: Callable[[Path], Project], roots: Hashable, memo: Memo
) -> list[Path]:
    """The files that use typedgrad. What an importer reaches needs no made-up arguments."""

    def survey(script: Path) -> tuple[tuple[bool, list[Path]], set[Path]]:
        project = project_of(script)
        source = project.source(script)
        names_it = source is not None and "typedgrad" in source.text
        return (names_it, list(dict.fromkeys(project.imports()))), project.looked_at

    surveys: dict[Path, tuple[bool, list[Path]]] = {}
    finished: list[Path] = []
    waiting = [(path, False) for path in sorted(files)]
    while waiting:
        path, is_done = waiting.pop()
        if is_done:
            finished.append(path)
        elif path not in surveys:
            surveys[path] = memo(("imports", path, roots), functools.partial(survey, path))
            waiting += [(path, True), *((other, False) for other in surveys[path][1])]
    users = {path for path, (names_it, _) in surveys.items() if names_it}
    while more := {x for x in surveys.keys() - users if not users.isdisjoint(surveys[x][1])}:
        users |= more
    return [path for path in reversed(finished) if path in users]


def _follow(
    project_of: Callable[[Path], Project], script: Path, with_shapes: bool, reached: frozenset[int]
) -> tuple[Findings, set[Path]]:
    from typedgrad.infer.runs import follow  # Its models take a moment to load.

    project = project_of(script)
    try:
        findings = follow(project, with_shapes, reached)
    except Exception as error:
        findings = Findings(failures={script: error})
    return findings, project.looked_at
