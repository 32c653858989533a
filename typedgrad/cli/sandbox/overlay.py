"""A copy-on-write view of the whole disk, kept in a scratch folder.

The scratch folder mirrors the root. Each entry of a mirrored folder is either the script's own, or
a stand-in: a link to the real file or folder. Before a write, the folders on the way are mirrored
and the file is copied. So removing or renaming moves only stand-ins, and since all the state is on
disk, the script's processes share it.
"""

import collections
import contextlib
import errno
import os
import shutil
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeAlias

from typedgrad.cli.sandbox import linux

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

Stop: TypeAlias = Callable[[str], NoReturn]  # Takes the reason, as in "before a write to x".

_STAND_IN = "/./././."  # Starts a stand-in's target, to tell it from the script's own links.
_MOST_LINKS = 40
_LARGEST_COPY = 2**31
_ENTRIES_AHEAD = 300


class _Direct(threading.local):
    """Within `with direct:`, this thread's calls reach the disk itself, and not the view."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *error: object) -> None:
        self.depth -= 1


direct = _Direct()


class Overlay:
    """Its methods give the places on disk that paths stand for. Call them within `direct`."""

    has_links = sys.platform != "win32"  # On Windows, small files stand in for links.

    def __init__(self, scratch: str, stop: Stop) -> None:
        self.scratch, self.stop = scratch, stop
        self.root = os.path.join(scratch, "root")
        self.written: set[str] = set()
        self.opened: dict[int, str] = {}  # The paths of the folders that have a descriptor.
        self._unlisted: dict[str, str] = {}  # The mirrors of folders that may not be listed.
        self._lock = threading.RLock()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))
        os.makedirs(self.root, exist_ok=True)

    def to_read(self, path: str, follow: bool = True) -> str:
        return self._walk(path, follow, mirror=False)

    def to_rename(self, path: str) -> str:
        """The entry that can be made, removed or renamed. It is a real folder if `path` is one."""
        with self._locked():
            entry = self._walk(path, follow=False, mirror=True)
            self._need_writable_folder(entry, path)
            return entry

    def to_change(self, path: str, follow: bool = True, keep: bool = True) -> str:
        """The script's own copy of a file. Without `keep`, a new copy is empty."""
        found = self.to_read(path, follow)
        if is_stream(found):
            return found
        with self._locked():
            entry = self._walk(path, follow, mirror=True)
            if original := self._original(entry):
                self._copy(original, entry, keep)
            elif not os.path.lexists(entry):
                self._need_writable_folder(entry, path)
            self.written.add(self.shown(entry))
            return entry

    def prepare(self, folder: str, deep: bool = False) -> str:
        """Mirror a folder, and if `deep` the small ones in it, so that C code can add files."""
        with self._locked():
            top = self._walk(folder, follow=True, mirror=True)
            with contextlib.suppress(OSError):
                os.makedirs(top, exist_ok=True)
            waiting, left = collections.deque([top] * deep), _ENTRIES_AHEAD
            while waiting and left > 0:
                parent = waiting.popleft()
                for name in sorted(_names(parent) or ()):
                    entry = os.path.join(parent, name)
                    original = "" if name.startswith((".", "__")) else self._original(entry)
                    names = _names(original, left) if original not in ("", self.scratch) else None
                    if names is not None:
                        self._mirror(original, entry)
                        waiting.append(entry)
                        left -= len(names) + 1
            return top

    def shown(self, place: str) -> str:
        """The path by which the script knows a place in the mirror."""
        if not is_within(place, self.root):
            return place
        top, _, rest = place[len(self.root) + 1 :].partition(os.sep)
        return bytes.fromhex(top[1:]).decode() + os.sep + rest

    def path_of(self, descriptor: int) -> str:
        """Empty for what has no name, such as a pipe or a removed file."""
        with contextlib.suppress(OSError):
            if descriptor in self.opened and stat.S_ISDIR(os.fstat(descriptor).st_mode):
                return self.opened[descriptor]
            path = ""
            if sys.platform == "darwin":
                path = os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)))
            elif sys.platform == "linux":
                path = os.readlink(f"/proc/self/fd/{descriptor}")
            if os.path.samestat(os.stat(path := path.rstrip("\0")), os.fstat(descriptor)):
                return path
        return ""

    def _walk(self, path: str, follow: bool, mirror: bool) -> str:
        """Resolve a path name by name, as the system does. `mirror` mirrors each folder in it."""
        if not path:
            raise _error(errno.ENOENT, path)
        trail: list[str] = []
        names = self._start(path if os.path.isabs(path) else _from_cwd(path), trail, mirror)
        links = 0
        while names:
            name = names.pop()
            if name in ("", os.curdir, os.pardir):
                if name == os.pardir and not os.path.isdir(trail[-1]):
                    return os.path.join(trail[-1], name, *names[::-1])  # The real call fails too.
                if name == os.pardir and len(trail) > 1:
                    trail.pop()
                continue
            entry = os.path.join(trail[-1], name)
            if trail[-1] in self._unlisted:
                self._add_unlisted(trail[-1], name)
            original = self._original(entry)
            if (original or entry) in ("/proc", self.scratch):  # Links in /proc lead to no path.
                return os.path.join(original or entry, *names[::-1])
            if original:
                if not mirror:
                    entry = original
                elif os.path.isdir(original):
                    self._mirror(original, entry)
                elif names:
                    raise _error(errno.ENOTDIR, path)
            elif (follow or names) and (target := _link_target(entry)):
                if (links := links + 1) > _MOST_LINKS:
                    raise _error(errno.ELOOP, path)
                is_absolute = os.path.isabs(target)
                names += self._start(target, trail, mirror) if is_absolute else _split(target)
                continue
            trail.append(entry)
        return trail[-1]

    def _start(self, path: str, trail: list[str], mirror: bool) -> list[str]:
        """Begin `trail` at the root of an absolute path, and give its names, the last first."""
        drive, rest = os.path.splitdrive(self.shown(path))
        top = os.path.join(self.root, f"_{drive.upper().encode().hex()}")
        if mirror and not os.path.isdir(top):
            self._mirror(drive + os.sep, top)
        trail[:] = [top if mirror or os.path.isdir(top) else drive + os.sep]
        return _split(rest)

    def _original(self, entry: str) -> str:
        """What `entry` stands in for. Empty if it is no stand-in."""
        if not entry.startswith(self.root):
            return ""
        text = _link_target(entry) if self.has_links else _small_text(entry)
        return text[len(_STAND_IN) :] if text.startswith(_STAND_IN) else ""

    def _add_stand_in(self, original: str, entry: str) -> None:
        if self.has_links:
            os.symlink(_link_target(original) or _STAND_IN + original, entry)
        else:
            with open(entry, "wb") as file:
                file.write(os.fsencode(_STAND_IN + os.path.realpath(original)))

    def _add_unlisted(self, folder: str, name: str) -> None:
        original = os.path.join(self._unlisted[folder], name)
        if os.path.lexists(original):
            with contextlib.suppress(FileExistsError):
                self._add_stand_in(original, os.path.join(folder, name))

    def _mirror(self, original: str, entry: str) -> None:
        """Replace a folder's stand-in by a folder of stand-ins."""
        draft, names = tempfile.mkdtemp(dir=self.scratch), _names(original)
        if names is None:
            self._unlisted[entry] = original
        for name in names or ():
            self._add_stand_in(os.path.join(original, name), os.path.join(draft, name))
        _copy_status(original, draft, stat.S_IRWXU)
        with contextlib.suppress(FileNotFoundError):
            os.remove(entry)
        os.rename(draft, entry)

    def _copy(self, original: str, entry: str, keep: bool) -> None:
        if keep and os.path.getsize(original) > _LARGEST_COPY:
            self.stop(f"before it could change {original}, which is too large to copy")
        draft = os.path.join(self.scratch, "draft")
        with open(draft, "wb") as writer:
            if keep:
                with open(original, "rb") as reader:
                    shutil.copyfileobj(reader, writer)
        _copy_status(original, draft)
        os.replace(draft, entry)

    def _need_writable_folder(self, entry: str, path: str) -> None:
        folder = os.path.dirname(self.shown(entry))
        if not os.path.isdir(entry) and os.path.isdir(folder) and not os.access(folder, os.W_OK):
            raise _error(errno.EACCES, path)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock, open(os.path.join(self.scratch, "lock"), "ab") as file:
            _lock_out_other_processes(file.fileno())
            yield


def _lock_out_other_processes(descriptor: int) -> None:
    """Until the file is closed."""
    if sys.platform == "win32":
        while True:  # msvcrt's blocking lock would sleep for a second at a time.
            with contextlib.suppress(PermissionError):
                return msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            time.sleep(0.001)
    else:
        fcntl.lockf(descriptor, fcntl.LOCK_EX)


def is_within(path: str, folder: str) -> bool:
    return path.startswith(folder + os.sep)


def is_stream(path: str) -> bool:
    """Whether writing there changes no file: a terminal, a pipe, or this process's own output."""
    try:
        status = os.stat(path)
        if stat.S_ISCHR(status.st_mode) or stat.S_ISFIFO(status.st_mode):
            return True
        is_by_descriptor = path.startswith(("/proc/", "/dev/"))
        return is_by_descriptor and any(os.path.samestat(status, os.fstat(n)) for n in (1, 2))
    except (OSError, ValueError):
        return False


def _from_cwd(path: str) -> str:
    # Windows itself removes ".." before it follows any link.
    return os.path.abspath(path) if sys.platform == "win32" else os.path.join(os.getcwd(), path)


def _split(path: str) -> list[str]:
    return path.replace("/", os.sep).split(os.sep)[::-1]


def _names(folder: str, most: int = sys.maxsize) -> list[str] | None:
    """None if it cannot be listed, or has more than `most` entries."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry, _ in zip(entries, range(most), strict=False)]
    except OSError:
        return None
    return names if len(names) < most else None


def _link_target(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _small_text(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        start = file.read(4096)
    return os.fsdecode(start) if start.startswith(_STAND_IN.encode()) else ""


def _copy_status(original: str, copy: str, more_rights: int = 0) -> None:
    status = os.stat(original)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=linux.permit())
    os.chmod(copy, stat.S_IMODE(status.st_mode) | more_rights, dir_fd=linux.permit())


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
