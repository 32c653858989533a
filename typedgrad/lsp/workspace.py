"""Follows the open files and the scripts that use them, and repeats only what an edit touches."""

import os
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from typedgrad.infer import Findings, analyse
from typedgrad.infer.findings import on_progress
from typedgrad.infer.sources import Project, Source
from typedgrad.lsp.scripts import import_roots, python_files
from typedgrad.lsp.view import View

_MOST_IMPORTERS = 8  # Of one file. Each is followed again at every edit of that file.
_MOST_ENTRIES = 20_000  # Of a folder that is searched for them. It may hold a data set.
_IMPORT = re.compile(r"\bfrom\s+([\w.]+)\s+(?=import)|\bimport\s*(\([^()]*\)|.*)")


class Workspace:
    """It is for one thread, as `analyse` is."""

    def __init__(self) -> None:
        self._folders: list[Path] = []
        self._roots: list[Path] = []
        self._texts: dict[Path, str] = {}  # Of each open file, the last one that parsed.
        self._scripts: list[Path] | None = None
        self._results: dict[Hashable, tuple[dict[Path, object], Any]] = {}
        self._used: set[Hashable] = set()
        self._stamps: dict[Path, object] = {}

    def search_again(self, folders: Sequence[Path]) -> None:
        """Say that files may have been made or deleted, and which folders are open."""
        self._folders, self._roots, self._scripts = list(folders), import_roots(folders), None

    def has_changed_on_disk(self) -> bool:
        on_disk = (x for x in self._stamps.items() if x[0] not in self._texts)
        return any(_disk_stamp(path) != stamp for path, stamp in on_disk)

    def follow(
        self, buffers: Mapping[Path, str], check: Callable[[], object] = bool
    ) -> dict[Path, View]:
        """A view of each open file, and of each other one that has a fault.

        `check` is called often while there is work to do, and may raise to give it up.
        """
        self._start(buffers, check)
        if self._scripts is None:
            folders = self._folders or {path.parent for path in buffers}
            self._scripts = [x for top in folders for x in python_files(top, _MOST_ENTRIES)]
        words = {path: self._imported_words(path) for path in (*self._scripts, *buffers)}
        scripts = {script for path in buffers for script in self._importers(path, words)}
        findings = analyse(scripts, self._roots, self._texts, memo=self._memo)
        self._results = {key: self._results[key] for key in self._used}
        paths = {*buffers, *findings.failures, *(fault.span.path for fault in findings.faults)}
        return {path: self._view(path, findings) for path in paths}

    def follow_alone(
        self, paths: Collection[Path], buffers: Mapping[Path, str], check: Callable[[], object]
    ) -> dict[Path, View]:
        """Without their importers, which is quicker but knows less."""
        self._start(buffers, check)
        findings = analyse(paths, self._roots, self._texts, memo=self._memo)
        return {path: self._view(path, findings) for path in paths}

    def _start(self, buffers: Mapping[Path, str], check: Callable[[], object]) -> None:
        self._texts = {path: self._parsable(path, text) for path, text in buffers.items()}
        self._stamps, self._used = {}, set()
        on_progress.set(check)

    def _view(self, path: Path, findings: Findings) -> View:
        return View(self._project(path).source(path) or Source(path, ""), findings)

    def _project(self, path: Path) -> Project:
        return Project(path, self._roots, self._texts)

    def _parsable(self, path: Path, text: str) -> str:
        """While a file does not parse, the last text that did stands in, or else the saved one."""
        for buffers in ({path: text}, self._texts, None):
            source = Project(path, buffers=buffers).source(path)
            if source is not None and source.tree is not None:
                return source.text
        return text

    def _stamp(self, path: Path) -> object:
        if path not in self._stamps:
            self._stamps[path] = self._texts[path] if path in self._texts else _disk_stamp(path)
        return self._stamps[path]

    def _memo(self, key: Hashable, work: Callable[[], tuple[Any, set[Path]]]) -> Any:
        self._used.add(key)
        if key in self._results:
            stamps, result = self._results[key]
            if all(self._stamp(path) == stamp for path, stamp in stamps.items()):
                return result
        result, paths = work()
        self._results[key] = ({path: self._stamp(path) for path in paths}, result)
        return result

    def _importers(self, path: Path, words: Mapping[Path, set[str]]) -> list[Path]:
        """This file, and the nearest ones that import it, directly or through others."""

        def distance(other: Path) -> tuple[bool, bool, int, Path]:
            return other not in self._texts, other.parent != path.parent, len(other.parts), other

        found = [path]
        for module in found:
            name = module.parent.name if module.stem == "__init__" else module.stem
            for script in sorted((x for x, own in words.items() if name in own), key=distance):
                if len(found) > _MOST_IMPORTERS:
                    return found
                if script not in found and module in self._imports(script):
                    found.append(script)
        return found

    def _imported_words(self, path: Path) -> Any:
        """A quick sieve, which spares the parsing of most files."""

        def work() -> tuple[set[str], set[Path]]:
            clauses = _IMPORT.findall(Project(path, buffers=self._texts).text(path) or "")
            return set(re.findall(r"\w+", " ".join(map(" ".join, clauses)))), {path}

        return self._memo(("imported words", path), work)

    def _imports(self, path: Path) -> Any:
        def work() -> tuple[set[Path], set[Path]]:
            project = self._project(path)
            return set(project.imports()), project.looked_at

        return self._memo(("imported files", path, *self._roots), work)


def _disk_stamp(path: Path) -> object:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
