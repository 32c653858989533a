"""Sends Python's file functions to the overlay, so that the script sees what it has written.

Safety does not rest on this list: `audit` and `linux` refuse the writes that it misses.
"""

import contextlib
import functools
import gc
import genericpath
import importlib
import io
import os
import stat
import sys
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeAlias

from typedgrad.cli.sandbox import linux
from typedgrad.cli.sandbox.overlay import Overlay, direct, is_within

_Function: TypeAlias = Callable[..., Any]

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND

# What each function of `os` does to its leading arguments.
_USES = {
    "access getxattr listxattr pathconf stat statvfs": {"path": "read"},
    "lstat readlink": {"path": "read link"},
    "chflags chmod chown removexattr setxattr truncate utime": {"path": "change"},
    "lchflags lchmod lchown": {"path": "change link"},
    "mkdir mkfifo mknod remove rmdir unlink": {"path": "rename"},
    "rename replace": {"src": "rename", "dst": "rename"},
    "link": {"src": "change", "dst": "rename"},
    "symlink": {"src": "", "dst": "rename"},
}
# Python's own databases are C libraries. Each keeps files with these endings.
_DATABASES = {
    ("_sqlite3", "connect"): ("", "-wal", "-journal"),
    ("_gdbm", "open"): ("",),
    ("_dbm", "open"): (".db", ".dir", ".pag"),
}


class _Redirect:
    """Takes a built-in function's place. Like that, it pickles by name and is never a method."""

    def __init__(self, original: _Function, replacement: _Function) -> None:
        functools.update_wrapper(self, original)
        self._functions = original, replacement

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        original, replacement = self._functions
        return original(*args, **kwargs) if direct.depth else replacement(original, *args, **kwargs)

    def __reduce__(self) -> str:
        return self._functions[0].__name__


def install(overlay: Overlay) -> None:
    calls = _Calls(overlay)
    replacements: dict[_Function, _Function] = {
        io.open: _open_file,
        os.open: calls.open,
        os.listdir: calls.listdir,
        os.scandir: calls.scandir,
        os.chdir: calls.chdir,
        os.getcwd: calls.getcwd,
        os.getcwdb: calls.getcwd,
    }
    for names, uses in _USES.items():
        for name in filter(functools.partial(hasattr, os), names.split()):
            replacements[getattr(os, name)] = functools.partial(calls.on_paths, uses)
    for name in ("chmod", "chown", "chdir"):
        if hasattr(os, f"f{name}"):
            replacements[getattr(os, f"f{name}")] = functools.partial(_by_descriptor, name)
    for (module, name), endings in _DATABASES.items():
        with contextlib.suppress(ImportError):
            function = getattr(importlib.import_module(module), name)
            replacements[function] = functools.partial(calls.open_database, endings)
    if sys.platform == "win32":  # Its shortcuts would pass by `os.stat` and `open`.
        for name in ("exists", "lexists", "isdir", "isfile", "islink"):
            setattr(os.path, name, getattr(genericpath, name, getattr(os.path, name)))
        vars(sys.modules["_winapi"]).pop("CopyFile2", None)
    _replace_everywhere([(old, _Redirect(old, new)) for old, new in replacements.items()])


def _replace_everywhere(pairs: list[tuple[_Function, _Redirect]]) -> None:
    """Also where a library has kept a function under another name, or in a table."""
    new = {id(old): redirect for old, redirect in pairs}
    ours = {id(vars(redirect)) for redirect in new.values()}
    for holder in gc.get_referrers(*(old for old, _ in pairs)):
        if isinstance(holder, dict) and id(holder) not in ours:
            holder.update({key: new[id(x)] for key, x in holder.items() if id(x) in new})
        elif isinstance(holder, set):  # Such as `os.supports_dir_fd`.
            holder.update([new[id(x)] for x in holder if id(x) in new])
        elif isinstance(holder, staticmethod) and id(holder.__func__) in new:
            staticmethod.__init__(holder, new[id(holder.__func__)])


def database_file(name: str) -> str:
    """The file that SQLite may write for a name or a URI. Empty if there is none."""
    if name.startswith("file:"):
        parts = urllib.parse.urlsplit(name)
        is_unwritten = {"mode=ro", "mode=memory", "immutable=1"} & {*parts.query.split("&")}
        name = "" if is_unwritten else urllib.parse.unquote(parts.path)
    return "" if name == ":memory:" else name


def _by_descriptor(name: str, original: _Function, fd: int, *args: Any, **kwargs: Any) -> Any:
    return getattr(os, name)(fd, *args, **kwargs)


def _open_file(original: _Function, file: Any, *args: Any, **kwargs: Any) -> Any:
    """`open`, by way of `os.open`."""
    if not isinstance(file, str | bytes | os.PathLike):
        return original(file, *args, **kwargs)
    name = os.fspath(file)
    opener = kwargs.pop("opener", None) or functools.partial(os.open, mode=0o666)
    with _naming({os.devnull: name}):
        stream = original(os.devnull, *args, **kwargs, opener=lambda _, flags: opener(name, flags))
    buffer: Any = getattr(stream, "buffer", stream)
    getattr(buffer, "raw", buffer).name = name
    return stream


@contextlib.contextmanager
def _naming(given: dict[Any, Any]) -> Iterator[None]:
    """Errors name the paths that the script gave, and not their places."""
    try:
        yield
    except OSError as error:
        for field in ("filename", "filename2"):
            if getattr(error, field) in given:
                setattr(error, field, given[getattr(error, field)])
        raise


class _Calls:
    """Each public method is given the function that it replaces, and then the arguments."""

    def __init__(self, overlay: Overlay) -> None:
        self.overlay = overlay

    def _path(self, given: Any, dir_fd: int | None = None) -> str:
        if isinstance(given, int):
            return self.overlay.path_of(given)
        path = os.fsdecode(os.curdir if given is None else given)
        return path if dir_fd is None else os.path.join(self.overlay.path_of(dir_fd), path)

    def on_paths(self, uses: dict[str, str], original: _Function, /, *args: Any, **kw: Any) -> Any:
        values = [*args, *(kw.pop(name) for name in list(uses)[len(args) :] if name in kw)]
        given, first = {}, next(iter(values), None)
        with direct:
            # A descriptor that was opened to read can still change the real file's mode or times.
            changes_status = uses.get("path") == "change" and original.__name__ != "truncate"
            if isinstance(first, int) and not (changes_status and self._path(first)):
                return original(*values, **kw)
            for position, (name, use) in enumerate(list(uses.items())[: len(values)]):
                if not use:
                    continue
                folder = kw.pop(f"{name}_dir_fd", kw.pop("dir_fd", None))
                value, follow = values[position], kw.get("follow_symlinks", "link" not in use)
                place = self._place(self._path(value, folder), use, follow)
                if not isinstance(value, int):
                    value = os.fspath(os.curdir if value is None else value)
                values[position] = os.fsencode(place) if isinstance(value, bytes) else place
                given[values[position]] = value
            if uses.get("path", "").startswith("change"):
                if os.path.islink(values[0]):
                    return None  # No program reads the mode or the times of a link itself.
                if original.__name__ in ("chmod", "chown", "utime"):
                    kw["dir_fd"] = linux.permit()
                    kw.pop("follow_symlinks", None)
            with _naming(given):
                return original(*values, **kw)

    def _place(self, path: str, use: str, follow: bool) -> str:
        if use == "rename":
            return self.overlay.to_rename(path.rstrip("/" + os.sep) or path)
        if use.startswith("read"):
            return self.overlay.to_read(path, follow)
        return self.overlay.to_change(path, follow)

    def open(
        self,
        original: _Function,
        path: Any,
        flags: int,
        mode: int = 0o777,
        *,
        dir_fd: int | None = None,
    ) -> Any:
        overlay, name = self.overlay, os.fspath(path)
        follow = not flags & (getattr(os, "O_NOFOLLOW", 0) | os.O_EXCL)
        with direct:
            path = self._path(name, dir_fd)
            if flags & WRITE_FLAGS:
                place = overlay.to_change(path, follow, keep=not flags & os.O_TRUNC)
            else:
                place = overlay.to_read(path, follow)
            with _naming({place: name}):
                descriptor = original(place, flags, mode)
            overlay.opened.pop(descriptor, None)
            if stat.S_ISDIR(os.fstat(descriptor).st_mode):
                overlay.opened[descriptor] = os.path.join(os.getcwd(), path)
            return descriptor

    def listdir(self, original: _Function, path: Any = None) -> Any:
        if isinstance(path, int):
            with direct:
                path = self._path(path) or path
        return self.on_paths({"path": "read"}, original, path)

    def scandir(self, original: _Function, path: Any = None) -> Any:
        with direct:
            folder = self._path(path)
            place = self.overlay.to_read(folder)
            is_untouched = not is_within(place, self.overlay.root)
            if is_untouched and not isinstance(path, int) and place == os.path.realpath(folder):
                return original(path)
        start = "" if isinstance(path, int) else os.fspath(os.curdir if path is None else path)
        names = os.listdir(path)
        return _Entries([_Entry(name, os.path.join(start, name), folder) for name in names])

    def chdir(self, original: _Function, path: Any) -> None:
        with direct:
            folder = self._path(path)
            place = self.overlay.to_read(folder)
            if self.overlay.has_links and os.path.isdir(place):
                place = self.overlay.prepare(folder)
            elif os.path.isdir(self.overlay.shown(place)) and os.path.isdir(place):
                place = self.overlay.shown(place)  # C code cannot read through small files.
            with _naming({place: folder}):
                original(place)

    def getcwd(self, original: _Function) -> str | bytes:
        place = original()
        path = self.overlay.shown(os.fsdecode(place))
        return os.fsencode(path) if isinstance(place, bytes) else path

    def open_database(
        self, endings: tuple[str, ...], original: _Function, database: Any, *args: Any, **kw: Any
    ) -> Any:
        name = os.fsdecode(database)
        if path := database_file(name):
            with direct:
                places = [self.overlay.to_change(path + ending) for ending in endings]
            place = places[0].removesuffix(endings[0])
            query = urllib.parse.urlsplit(name).query
            name = place if path == name else f"file:{urllib.parse.quote(place)}?{query}"
        return original(name, *args, **kw)


class _Entry:
    """An `os.DirEntry` of the overlay."""

    def __init__(self, name: Any, path: Any, folder: str) -> None:
        self.name, self.path = name, path
        self._whole = os.path.join(os.getcwd(), folder, os.fsdecode(name))

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._whole).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return genericpath.isdir(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return genericpath.isfile(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self._whole)

    def is_junction(self) -> bool:
        return False


class _Entries(contextlib.AbstractContextManager["_Entries"]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._left = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Entry:
        return next(self._left)

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._left = iter(())
