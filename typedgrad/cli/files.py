"""Keeps a checked script from replacing the user's checkpoints and logs with placeholders.

What it writes through Python's `open` goes to a copy in a temporary folder, from which it can be
read back. This is a courtesy, not a sandbox: C libraries and other processes are not covered.
"""

import builtins
import contextlib
import errno
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from typedgrad.core.dry_run import placeholders_so_far

_open, _stat, _mkdir, _remove, _replace = builtins.open, os.stat, os.mkdir, os.remove, os.replace
_rmtree, _copymode, _copystat = shutil.rmtree, shutil.copymode, shutil.copystat


class _Overlay:
    """Its public methods stand in for the functions of the same names."""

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
        is_temporary = resolved.startswith(self.folder + os.sep) and resolved not in self.copies
        return None if is_temporary else resolved

    def _to_read(self, path: Any) -> Any:
        return self.copies.get(self._resolved(path) or "", path) if self.copies else path

    def _to_write(self, path: Any, keep: bool = False) -> Any:
        """Where a write goes. A new file is real as long as no placeholder can be in it."""
        resolved = self._resolved(path)
        if resolved is None or resolved in self.copies:
            return self._to_read(path)
        exists = os.path.exists(resolved)
        is_special = exists and not stat.S_ISREG(_stat(resolved).st_mode)
        if is_special or not os.path.isdir(os.path.dirname(resolved)):
            return path  # So that it works, or fails, as it would.
        if placeholders_so_far() == self.placeholders and (not exists or resolved in self.own):
            self.own.add(resolved)
            return path
        copy = self._place_for(resolved)
        if exists and keep:
            _copy(resolved, copy)
        return copy

    def _place_for(self, resolved: str) -> str:
        fresh = os.path.join(self.folder, f"diverted-{len(self.copies)}")
        return self.copies.setdefault(resolved, fresh)

    def divert(self, path: str) -> str:
        """Where a checkpoint goes. Any later write may be a copy of it."""
        self.placeholders = -1
        return self._place_for(os.path.realpath(path))

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") is None:
            writes = {*mode} & {*"wax+"}
            file = self._to_write(file, "w" not in mode) if writes else self._to_read(file)
        return _open(file, mode, *args, **kwargs)

    def stat(self, path: Any, **options: Any) -> os.stat_result:
        return _stat(path if options.get("dir_fd") else self._to_read(path), **options)

    def mkdir(self, path: Any, *args: Any, **kwargs: Any) -> None:
        resolved = self._resolved(path) or ""
        was_cleared = any(f"{resolved}{os.sep}".startswith(f"{x}{os.sep}") for x in self.cleared)
        if not (was_cleared and os.path.isdir(resolved)):
            _mkdir(path, *args, **kwargs)

    def replace(self, source: Any, target: Any, **options: Any) -> None:
        if options or not os.path.isfile(source):
            return _replace(source, target, **options)
        source, target = self._to_write(source, True), self._to_write(target)
        try:
            _replace(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:  # The temporary folder is on another disk.
                raise
            _copy(source, target)
            _remove(source)

    def remove(self, path: Any, *, dir_fd: int | None = None) -> None:
        if dir_fd is not None or os.path.islink(path):
            return _remove(path, dir_fd=dir_fd)
        if not os.path.isfile(path):
            return _remove(self._to_read(path))  # So that it fails as it would.
        with contextlib.suppress(FileNotFoundError):  # A copy that is not there counts as removed.
            _remove(self._to_write(path))

    def rmtree(self, path: Any, *args: Any, **kwargs: Any) -> None:
        resolved = self._resolved(path)
        if resolved is None or not os.path.isdir(resolved):
            return _rmtree(path, *args, **kwargs)
        self.cleared.add(resolved)

    def copymode(self, source: Any, target: Any, **options: Any) -> None:
        _copymode(self._to_read(source), self._to_read(target), **options)

    def copystat(self, source: Any, target: Any, **options: Any) -> None:
        _copystat(self._to_read(source), self._to_read(target), **options)


def _copy(source: str, target: str) -> None:
    with _open(source, "rb") as reader, _open(target, "wb") as writer:
        shutil.copyfileobj(reader, writer)


@contextlib.contextmanager
def diverting_writes() -> Iterator[Callable[[str], str]]:
    """Gives the function that diverts a checkpoint's path."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as patches:
        overlay = _Overlay(os.path.realpath(folder))
        for owner, name, replacement in [
            (tempfile, "tempdir", overlay.folder),
            (builtins, "open", overlay.open),
            (io, "open", overlay.open),
            (os, "stat", overlay.stat),
            (os, "mkdir", overlay.mkdir),
            (os, "rename", overlay.replace),
            (os, "replace", overlay.replace),
            (os, "remove", overlay.remove),
            (os, "unlink", overlay.remove),
            (shutil, "rmtree", overlay.rmtree),
            (shutil, "copymode", overlay.copymode),
            (shutil, "copystat", overlay.copystat),
        ]:
            patches.enter_context(mock.patch.object(owner, name, replacement))
        yield overlay.divert
