"""Keeps what `infer/` has found in mypy's cache folder, so that a warm run follows only changes."""

import contextlib
import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from mypy.options import Options

from typedgrad.infer import Fault, Findings, Span
from typedgrad.infer.sources import MOST_SOURCE_BYTES

_MOST_KEPT = 5000


@functools.cache
def source_digest() -> str:
    """A hash of all the code that decides what the plugin reports."""
    package = Path(__file__).parent.parent
    sources = sorted(
        x for name in ("mypy", "infer", "rules") for x in package.glob(f"{name}/**/*.py")
    )
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class DiskMemo:
    def __init__(self, options: Options) -> None:
        is_used = (
            options.incremental and options.cache_dir != os.devnull and not options.shadow_file
        )
        self._path = Path(options.cache_dir, "typedgrad.json") if is_used else None
        self._version = f"{source_digest()} {sys.version} {sys.platform}"
        self._digests: dict[str, str] = {}
        self._entries: dict[str, Any] = {}
        self._has_changed = False
        if self._path is not None:
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                self._entries = dict(json.loads(self._path.read_bytes())[self._version])

    def __call__(self, key: Hashable, work: Callable[[], tuple[Any, set[Path]]]) -> Any:
        if self._path is None:
            return work()[0]
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            digests, stored = self._entries[repr(key)]
            if all(self._digest(path) == digest for path, digest in digests.items()):
                return _restored(stored)
        result, paths = work()
        if not getattr(result, "failures", None):
            self._entries.pop(repr(key), None)
            digests = {str(path): self._digest(str(path)) for path in paths}
            self._entries[repr(key)], self._has_changed = (digests, _stored(result)), True
        return result

    def save(self) -> None:
        if self._path is None or not self._has_changed:
            return
        newest = dict([*self._entries.items()][-_MOST_KEPT:])
        draft = self._path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):  # Without it, the next run is only slower.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps({self._version: newest}, default=str))
            draft.replace(self._path)

    def _digest(self, path: str) -> str:
        if path not in self._digests:
            self._digests[path] = ""
            with contextlib.suppress(OSError, ValueError):
                if os.path.isfile(path):
                    with open(path, "rb") as file:
                        start = file.read(MOST_SOURCE_BYTES + 1)
                    self._digests[path] = hashlib.sha256(start).hexdigest()
        return self._digests[path]


def _stored(result: Any) -> Any:
    if not isinstance(result, Findings):
        return result
    return {"faults": [vars(fault) for fault in result.faults], "reached": list(result.reached)}


def _restored(stored: Any) -> Any:
    if not isinstance(stored, dict):
        names_it, imports = stored
        return names_it, [*map(Path, imports)]
    faults = [
        Fault(
            _span(x["span"]),
            x["line"],
            x["code"],
            x["message"],
            tuple(x["notes"]),
            tuple(map(_span, x["related"])),
        )
        for x in stored["faults"]
    ]
    return Findings(faults, reached={(Path(path), line) for path, line in stored["reached"]})


def _span(stored: Any) -> Span:
    return Span(Path(stored[0]), *stored[1:])
