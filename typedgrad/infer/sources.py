"""Finds and parses the user's files. Nothing here imports or runs them."""

import ast
import contextlib
import functools
import importlib.util
import io
import re
import sys
import tokenize
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from typedgrad.infer.findings import Fault

MOST_SOURCE_BYTES = 4_000_000
MOST_CONFIG_BYTES = 1_000_000
# These have models, or are too large to follow, wherever they are installed.
_NEVER_READ = sys.stdlib_module_names | {"typedgrad", "numpy", "torch", "jaxtyping", "beartype"}
_PRIVATE = re.compile(r"\b__\w+(?<!__)\b")
_IGNORE = re.compile(r"#\s*type:\s*ignore\b\s*(?:\[([^\]]*)\])?")
_INSTALLED = {"site-packages", "dist-packages"}


class Source:
    """A parsed file. `tree` is None if it cannot be parsed, and `error` says why."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.tree: ast.Module | None
        self.error: Exception | None = None
        try:
            with warnings.catch_warnings(action="ignore"):  # Such as those on escapes in strings.
                self.tree = ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            self.tree, self.error = None, error
        if self.tree is not None and _PRIVATE.search(text):
            _mangle(self.tree, "")


def _mangle(node: ast.AST, owner: str) -> None:
    """Inside `class A`, Python reads `__x` as `_A__x`."""
    for field in ("id", "attr", "name", "arg") if owner and type(node) is not ast.keyword else ():
        name = getattr(node, field, None)
        if isinstance(name, str) and _PRIVATE.fullmatch(name):
            setattr(node, field, f"_{owner}{name}")
    for child in ast.iter_child_nodes(node):
        _mangle(child, node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner)


@functools.lru_cache(maxsize=512)
def _versions(path: Path) -> Callable[[str], Source]:
    """Parses a file. It keeps few trees of each, since an editor has a new text at every key."""
    return functools.lru_cache(maxsize=2)(functools.partial(Source, path))


def ignoring_line(lines: Sequence[str], fault: Fault) -> int | None:
    """The line of the `type: ignore` comment that covers a fault, if there is one."""
    comments = _comments("\n".join(lines))
    first = next((n for n, text in enumerate(lines, 1) if text.strip()[:1] not in ("", "#")), 1)
    # One above the first statement is for the whole file.
    places: list[int] = [*range(1, first), *range(fault.span.line, fault.span.end_line + 1)]
    for line in places:
        comment = _IGNORE.match(comments.get(line, ""))
        if comment and fault.code in re.split(r"[\s,]+", comment[1] or fault.code):
            return line
    return None


def _comments(text: str) -> dict[int, str]:
    found = {}
    if _IGNORE.search(text):
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(io.StringIO(text).readline):
                if token.type == tokenize.COMMENT:
                    found[token.start[0]] = token.string
    return found


class Project:
    """The files that one script can reach. It remembers each path that it looks at.

    `buffers` holds the text of files that an editor has not saved.
    """

    def __init__(
        self, script: Path, roots: Iterable[Path] = (), buffers: Mapping[Path, str] | None = None
    ) -> None:
        self.script = script
        self.looked_at: set[Path] = set()
        self._buffers = buffers or {}
        self._sources: dict[Path, Source | None] = {}
        top = script.parent
        while top != top.parent and self._exists(top / "__init__.py"):
            top = top.parent
        self.package = ".".join(script.parent.relative_to(top).parts)
        self.roots = list(dict.fromkeys([top, script.parent, *roots]))

    def source(self, path: Path) -> Source | None:
        if path not in self._sources:
            text = self.text(path)
            self._sources[path] = None if text is None else _versions(path)(text)
        return self._sources[path]

    def text(self, path: Path) -> str | None:
        self.looked_at.add(path)
        if path in self._buffers:
            return self._buffers[path]
        data = self._bytes(path, MOST_SOURCE_BYTES)
        try:
            return None if data is None else importlib.util.decode_source(data)
        except (SyntaxError, ValueError, LookupError):
            return None

    def find(self, name: str, folders: Iterable[Path] | None = None) -> Path | None:
        """The file of a module, or the folder of a package with no `__init__.py`.

        `name` has no dots. `folders` are those of its package, if it is in one.
        """
        if folders is None and name in _NEVER_READ:
            return None
        places = [folder / name for folder in (self.roots if folders is None else folders)]
        if folders is None:
            places = [place for place in places if _INSTALLED.isdisjoint(place.parts)]
        for place in places:
            for path in (place / "__init__.py", place.with_name(f"{name}.py")):
                if self._exists(path):
                    return path
        return next((place for place in places if place.is_dir()), None)

    def config(self, name: str) -> bytes | None:
        """A small file of the project. None if the name could mean several that differ."""
        try:
            paths = {(root / name).resolve() for root in self.roots}
        except (OSError, ValueError, RuntimeError):
            return None
        inside = [path for path in paths if any(map(path.is_relative_to, self._tops()))]
        found = {self._bytes(path, MOST_CONFIG_BYTES) for path in inside if self._exists(path)}
        return found.pop() if len(found) == 1 else None

    def imports(self) -> Iterable[Path]:
        """The user's files that the script names in its imports, wherever those stand."""
        source = self.source(self.script)
        if source is None or source.tree is None:
            return
        for node in ast.walk(source.tree):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            for alias in node.names:
                folders = list(self.script.parents[level - 1 : level]) if level else None
                for part in filter(None, f"{module or ''}.{alias.name}".split(".")):
                    if (found := self.find(part, folders)) is None:
                        break
                    if found.suffix:
                        yield found
                    folders = folders_of(found)

    def _tops(self) -> list[Path]:
        return [root.resolve() for root in self.roots]

    def _exists(self, path: Path) -> bool:
        self.looked_at.add(path)
        try:
            return path in self._buffers or path.is_file()
        except (OSError, ValueError):
            return False

    def _bytes(self, path: Path, most: int) -> bytes | None:
        if not self._exists(path):
            return None
        try:
            with path.open("rb") as file:
                data = file.read(most + 1)
        except OSError:
            return None
        return data if len(data) <= most else None


def folders_of(found: Path) -> list[Path]:
    """Where the submodules are, of what `Project.find` found."""
    if found.suffix != ".py":
        return [found]
    return [found.parent] if found.name == "__init__.py" else []
