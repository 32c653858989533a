"""Optional libraries, which are imported when they are first needed.

They are imported by name, so that mypy does not analyse them whenever it checks a user's program.
"""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from typedgrad.context import real_work


def is_installed(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    library = module.partition(".")[0]
    if not is_installed(library):
        raise ModuleNotFoundError(
            f"{purpose} needs {library}; run `pip install 'typedgrad[{extra}]'`", name=library
        )
    return importlib.import_module(module)


def pillow(part: str) -> ModuleType:
    return import_extra(f"PIL.{part}", "images", "working with pictures")


@contextlib.contextmanager
def progress_bar(title: str, total: int | None, **options: Any) -> Iterator[Callable[[int], Any]]:
    """Gives the function that advances a bar on stderr. Without tqdm there is only the title."""
    if (bar := _new_bar(title, total, **options)) is None:
        yield lambda count: None
    else:
        with bar:
            yield bar.update


@real_work
def _new_bar(title: str, total: int | None, **options: Any) -> Any:
    if not is_installed("tqdm"):
        print(f"{title} (for a progress bar, install tqdm)", file=sys.stderr)
        return None
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        options |= {"mininterval": 30, "maxinterval": 60}  # A log file keeps every refresh.
    tqdm = importlib.import_module("tqdm").tqdm
    return tqdm(desc=title, total=total, leave=False, dynamic_ncols=True, **options)
