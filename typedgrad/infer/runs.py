"""Follows a script once for each command line that is worth trying."""

import contextlib
import gc
import importlib
import pkgutil
import sys
from collections.abc import Collection, Iterator

from typedgrad.infer import entries, library, python
from typedgrad.infer.engine.execution import Execution, OutOfSteps
from typedgrad.infer.engine.values import Place
from typedgrad.infer.findings import Findings, Progress, span_of
from typedgrad.infer.sources import Project

_MOST_COMMAND_LINES = 40
_STEPS_FOR_ALL_RUNS = 600_000
_HOST_FRAMES = 12_000
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

for _package in (python, library):  # Each module registers its models.
    for _module in pkgutil.iter_modules(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)


def follow(project: Project, with_shapes: bool, reached: Collection[int]) -> Findings:
    """`reached` has the lines of the script's definitions that other files use."""
    with _deep_stack(), _rare_collections():
        findings = _explore(project, with_shapes, reached, set())
        if findings.files_read & findings.files_written:  # It has trusted a file too soon.
            findings = _explore(project, with_shapes, reached, findings.files_written)
    return findings.result()


def _explore(
    project: Project, with_shapes: bool, reached: Collection[int], written: set[str]
) -> Progress:
    """Run the script with its defaults, and then with each other value of a flag or a choice."""
    source = project.source(project.script)
    findings = Progress(seen={} if with_shapes else None, files_written=set(written))
    if source is None or source.tree is None or not source.tree.body:
        return findings
    top = Place(source, source.tree.body[0])
    first = Execution(project, findings, top)
    try:
        with _undone(first):
            scope = entries.run_script(first, source)
            finished, steps = first.heap.now(), first.steps
            others = list(first.flags)
            for tried, arguments in enumerate(others):
                if steps > _STEPS_FOR_ALL_RUNS or tried == _MOST_COMMAND_LINES:
                    findings.lost[span_of(source.path, top.node)] = "not every flag was tried"
                    break
                first.heap.go(first.heap.start)
                with _undone(other := Execution(project, findings, top, arguments)):
                    entries.run_script(other, source)
                    entries.run_escaped(other)
                steps += other.steps
                others += [flags for flags in other.flags if flags not in others]
            first.heap.go(finished)
            here = {line for path, line in findings.reached if path == source.path}
            entries.run_unreached(first, scope, here.union(reached))
            entries.run_escaped(first)
    except (OutOfSteps, RecursionError):
        findings.lost[span_of(source.path, top.node)] = "the program is too long to follow"
        findings.seen = None  # What holds of a part of the run need not hold of all of it.
    return findings


@contextlib.contextmanager
def _undone(run: Execution) -> Iterator[None]:
    """The models are shared by all runs, and a program may patch them."""
    try:
        yield
    finally:
        run.heap.go(run.heap.start)


@contextlib.contextmanager
def _deep_stack() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _HOST_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """The heap keeps its history, so a search for cycles finds little to free before the end."""
    first, *others = gc.get_threshold()
    gc.set_threshold(first and max(first, _OBJECTS_BETWEEN_COLLECTIONS), *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)
