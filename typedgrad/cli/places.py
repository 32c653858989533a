"""Finds the user's own lines among the frames of a stack or an error."""

import functools
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import typedgrad

PACKAGE = os.path.dirname(typedgrad.__file__)
_LIBRARIES = [
    Path(PACKAGE).resolve(),
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
]
_START = os.path.join(os.getcwd(), "")

scripts: set[str] = set()  # The script itself is the user's, wherever it lies.


class Place(NamedTuple):
    filename: str
    line: int

    def __str__(self) -> str:
        return f"{shown(self.filename)}:{self.line}"


def shown(filename: str) -> str:
    return filename.removeprefix(_START)


@functools.cache
def is_users(filename: str) -> bool:
    """Whether a source file is the user's own, and not an installed library's."""
    path = Path(filename).resolve()
    installed = {"site-packages", "dist-packages"} & {*path.parts}
    is_library = installed or any(map(path.is_relative_to, _LIBRARIES))
    # Neither "<string>" nor the source of a compiled extension is a file.
    return filename in scripts or (not is_library and path.is_file())


def on_stack(frame: FrameType | None = None) -> list[Place]:
    """The user's running lines, the innermost last."""
    return _users_among(traceback.walk_stack(frame or sys._getframe()))[::-1]


def of_error(error: BaseException) -> list[Place]:
    """The user's lines that an error has passed, the innermost last."""
    if isinstance(error, SyntaxError) and error.filename:
        return [Place(error.filename, error.lineno or 1)]
    return _users_among(traceback.walk_tb(error.__traceback__))


def _users_among(frames: Iterable[tuple[FrameType, int]]) -> list[Place]:
    places = (Place(frame.f_code.co_filename, line) for frame, line in frames)
    return [place for place in places if is_users(place.filename)]


def innermost(places: list[Place]) -> str:
    """How a message starts, as in "train.py:31"."""
    return str(places[-1]) if places else "typedgrad check"
