"""Finds a data set's files in a folder, however they were unpacked and renamed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from typedgrad.data.sources import SOURCES
from typedgrad.io.files import FileFormatError, PathLike

_DEPTH = 3


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order, without what file managers and archivers leave there."""
    strays = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in strays
    )


def levels(folder: Path) -> Iterator[list[Path]]:
    """The files in a folder, then those one level down, and so on."""
    folders = [folder]
    for _ in range(_DEPTH + 1):
        found = [entry for parent in folders for entry in entries(parent)]
        yield [entry for entry in found if entry.is_file()]
        folders = [
            entry for entry in found if entry.is_dir() and os.access(entry, os.R_OK | os.X_OK)
        ]


def locate(folder: PathLike, name: str) -> Path | None:
    """The nearest file of this name, whatever its case, punctuation and `.gz`."""
    root = Path(folder).expanduser()
    for files in levels(root) if root.is_dir() else ():
        matches = [path for path in files if _plain(path.name) == _plain(name)]
        if len({path.parent for path in matches}) > 1:
            places = " and ".join(sorted({str(path.parent) for path in matches}))
            raise FileFormatError(f"{name} is in {places}; name one of these folders")
        if matches:
            return matches[0]
    return None


def subfolder(folder: PathLike, name: str) -> Path | None:
    """The folder of this name directly inside, whatever its case and punctuation."""
    root = Path(folder).expanduser()
    inside = entries(root) if root.is_dir() else []
    return next((x for x in inside if x.is_dir() and _plain(x.name) == _plain(name)), None)


def find(folder: PathLike, name: str, data_set: str) -> Path:
    path = locate(folder, name)
    if path is None:
        state = "holds no" if Path(folder).expanduser().is_dir() else "is not a folder, so has no"
        home, files = SOURCES[data_set]
        raise FileNotFoundError(
            f"{folder} {state} {name}; it should hold {', '.join(files)} from {home}/, which "
            f"tg.data.{data_set}(folder, download=True) fetches"
        )
    return path


def _plain(name: str) -> str:
    return re.sub(r"(\.gz(ip)?)+$|[-_. ]", "", name.lower())
