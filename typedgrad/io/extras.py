"""Optional libraries, which are imported when they are first needed."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

from typedgrad.core.modes import is_dry


def need_extra(module: str, extra: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError(
            f"{purpose} needs {module}; run `pip install 'typedgrad[{extra}]'`", name=module
        )


@contextlib.contextmanager
def progress_bar(title: str, total: int | None, **options: Any) -> Iterator[Callable[[int], Any]]:
    """Gives the function that advances a bar on stderr. Without tqdm there is only the title."""
    if is_dry():
        yield lambda count: None
    elif importlib.util.find_spec("tqdm") is None:
        print(f"{title} (for a progress bar, install tqdm)", file=sys.stderr)
        yield lambda count: None
    else:
        from tqdm import tqdm

        with tqdm(desc=title, total=total, leave=False, dynamic_ncols=True, **options) as bar:
            yield bar.update
