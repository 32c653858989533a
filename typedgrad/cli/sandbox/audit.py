"""Stops the script before a write that would miss the overlay.

Python announces each such call to its audit hooks, by whatever name the caller reached it.
"""

import contextlib
import os
import sys
from typing import Any

from typedgrad.cli.sandbox.overlay import Overlay, Stop, direct, is_stream, is_within
from typedgrad.cli.sandbox.redirects import WRITE_FLAGS, database_file

# For each event, the positions of each path that it changes, and of that path's `dir_fd`.
_CHANGES_NAME: dict[str, list[tuple[int, int | None]]] = {
    "os.link": [(0, 2), (1, 3)],
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.rmdir": [(0, 1)],
    "os.symlink": [(1, 2)],
    "_winapi.CreateJunction": [(1, None)],
}
_CHANGES_FILE: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "os.chflags": [(0, None)],
    "os.chmod": [(0, 2)],
    "os.chown": [(0, 3)],
    "os.removexattr": [(0, None)],
    "os.setxattr": [(0, None)],
    "os.truncate": [(0, None)],
    "os.utime": [(0, 3)],
    "sqlite3.connect": [(0, None)],
    "_winapi.CreateFile": [(0, None)],
}
_STARTS_PROGRAM = {"os.posix_spawn", "os.spawn", "os.startfile", "os.system", "subprocess.Popen"}
_WATCHED = {*_CHANGES_NAME, *_CHANGES_FILE, *_STARTS_PROGRAM, "os.exec"}
_WINDOWS_WRITE = 0x5001_0116  # GENERIC_ALL, GENERIC_WRITE, DELETE and the FILE_WRITE rights.


def install(overlay: Overlay, stop: Stop, may_start_programs: bool) -> None:
    process = os.getpid()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event == "os.exec" and os.getpid() == process:
            stop("before it replaced itself by another program")
        if event == "os.exec" or event in _STARTS_PROGRAM:
            if not may_start_programs:
                stop("before it started a program, which this system cannot keep from writing")
            return
        with direct:
            for path in _changed(event, arguments, overlay):
                if not _is_harmless(path, event, overlay):
                    stop(f"before a write to {overlay.shown(path)} that cannot be diverted")

    sys.addaudithook(hook)


def _changed(event: str, arguments: tuple[Any, ...], overlay: Overlay) -> list[str]:
    if event in ("open", "os.truncate") and isinstance(arguments[0], int):
        return []  # To be written, it had to pass here when it was opened.
    if event == "open" and not arguments[2] & WRITE_FLAGS:
        return []
    if event == "_winapi.CreateFile" and not arguments[1] & _WINDOWS_WRITE:
        return []
    paths = []
    for position, folder in _CHANGES_NAME.get(event) or _CHANGES_FILE[event]:
        given = arguments[position]
        path = overlay.path_of(given) if isinstance(given, int) else os.fsdecode(given)
        if event == "sqlite3.connect":
            path = database_file(path)
        if path and folder is not None and arguments[folder] not in (None, -1):
            path = os.path.join(overlay.path_of(arguments[folder]), path)
        if path and not path.startswith("\\\\.\\pipe\\"):
            paths.append(path)
    return paths


def _is_harmless(path: str, event: str, overlay: Overlay) -> bool:
    def is_in_scratch() -> bool:
        folder, name = os.path.split(path)
        is_name = event in _CHANGES_NAME and name not in ("", os.curdir, os.pardir)
        place = os.path.join(os.path.realpath(folder), name) if is_name else os.path.realpath(path)
        return is_within(place, overlay.scratch)

    if (event == "open" and is_stream(path)) or is_in_scratch():
        return True
    if event in _CHANGES_FILE and not os.path.isabs(path):
        with contextlib.suppress(OSError):
            overlay.to_change(path)  # The working folder is in the overlay, so this diverts it.
    return is_in_scratch()
