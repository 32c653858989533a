"""Finds a project's own Python files, and the folders that they import from."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

_NOT_THE_USERS = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


def import_roots(folders: Sequence[Path]) -> list[Path]:
    return [*folders, *(folder / "src" for folder in folders if os.path.isdir(folder / "src"))]


def python_files(folder: Path, most_entries: float = float("inf")) -> Iterator[Path]:
    """The upper ones first, and none that is hidden or installed."""
    waiting = [str(folder)]
    for current in waiting:
        if most_entries <= 0:
            return
        _, folders, files = next(os.walk(current), ("", [], []))
        most_entries -= 1 + len(folders) + len(files)
        if current != waiting[0] and not _ENVIRONMENT_MARKS.isdisjoint([*folders, *files]):
            continue
        yield from (Path(current, x) for x in files if x.endswith(".py") and x[0] != ".")
        inner = (
            os.path.join(current, x) for x in folders if x[0] != "." and x not in _NOT_THE_USERS
        )
        waiting += sorted(x for x in inner if not os.path.islink(x))
