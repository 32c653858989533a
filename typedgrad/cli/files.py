"""Keeps a checked script from replacing the user's checkpoints and logs with placeholders.

What it writes through Python's `open` goes to a copy in a temporary folder, from which it can be
read back. This is a courtesy, not a sandbox: C libraries and other processes are not covered.
"""

import builtins
import contextlib
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from typedgrad.core.dry_run import placeholders_so_far

_open, _stat, _mkdir = builtins.open, os.stat, os.mkdir


class _Overlay:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.copies: dict[str, str] = {}  # Where each diverted path is now; absent if "removed".
        self.own: set[str] = set()  # New files that the script really wrote.
        self.cleared: set[str] = set()  # Folders that the script believes it has removed.
        self.placeholders = placeholders_so_far()

    def _resolved(self, path: Any) -> str | None:
        """The absolute path, unless it is a descriptor or among the script's temporary files."""
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        resolved = os.path.realpath(os.fsdecode(path))
        return None if resolved.startswith(self.folder + os.sep) else resolved

    def to_read(self, path: Any) -> Any:
        return self.copies.get(self._resolved(path) or "", path) if self.copies else path

    def to_write(self, path: Any, keep: bool = False) -> Any:
        """Where a write goes. A new file is real as long as no placeholder can be in it."""
        resolved = self._resolved(path)
        if resolved is None or resolved in self.copies:
            return self.to_read(path)
        try:
            exists = True
            if not stat.S_ISREG(_stat(resolved).st_mode):
                return path
        except OSError:
            exists = False
            if not os.path.isdir(os.path.dirname(resolved)):
                return path  # So that it fails as it would.
        if placeholders_so_far() == self.placeholders and (not exists or resolved in self.own):
            self.own.add(resolved)
            return path
        copy = self.copies[resolved] = os.path.join(self.folder, f"diverted-{len(self.copies)}")
        if exists and keep:
            with _open(resolved, "rb") as source, _open(copy, "wb") as target:
                shutil.copyfileobj(source, target)
        return copy

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") is None:
            writes = {*mode} & {*"wax+"}
            file = self.to_write(file, "w" not in mode) if writes else self.to_read(file)
        return _open(file, mode, *args, **kwargs)

    def stat(self, path: Any, **options: Any) -> os.stat_result:
        return _stat(path if options.get("dir_fd") else self.to_read(path), **options)

    def mkdir(self, path: Any, *args: Any, **kwargs: Any) -> None:
        resolved = self._resolved(path) or ""
        was_cleared = any(f"{resolved}{os.sep}".startswith(f"{x}{os.sep}") for x in self.cleared)
        if not (was_cleared and os.path.isdir(resolved)):
            _mkdir(path, *args, **kwargs)

    def moving(self, move: Callable[..., None]) -> Callable[..., None]:
        def diverted(source: Any, target: Any, **options: Any) -> None:
            if options or os.path.isdir(source):
                return move(source, target, **options)
            return move(self.to_write(source, True), self.to_write(target))

        return diverted

    def removing(self, remove: Callable[..., None]) -> Callable[..., None]:
        def diverted(path: Any, *, dir_fd: int | None = None) -> None:
            remove(self.to_write(path, True) if dir_fd is None else path, dir_fd=dir_fd)

        return diverted

    def clearing(self, rmtree: Callable[..., None]) -> Callable[..., None]:
        def diverted(path: Any, *args: Any, **kwargs: Any) -> None:
            resolved = self._resolved(path)
            if resolved is None or not os.path.isdir(resolved):
                return rmtree(path, *args, **kwargs)
            return self.cleared.add(resolved)

        return diverted


@contextlib.contextmanager
def diverting_writes() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as patches:
        overlay = _Overlay(os.path.realpath(folder))
        for owner, name, replacement in [
            (tempfile, "tempdir", overlay.folder),
            (builtins, "open", overlay.open),
            (io, "open", overlay.open),
            (os, "stat", overlay.stat),
            (os, "mkdir", overlay.mkdir),
            (os, "rename", overlay.moving(os.rename)),
            (os, "replace", overlay.moving(os.replace)),
            (os, "remove", overlay.removing(os.remove)),
            (os, "unlink", overlay.removing(os.unlink)),
            (shutil, "rmtree", overlay.clearing(shutil.rmtree)),
        ]:
            patches.enter_context(mock.patch.object(owner, name, replacement))
        yield
