"""The folder in which compiled kernels are kept between runs."""

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

_choosing = threading.RLock()


def entry(kind: str, suffix: str, *key: str) -> Path:
    """Where the file belongs that `key` decides: list the source, flags, compiler and hardware."""
    digest = hashlib.sha256("\0".join(key).encode(errors="surrogateescape")).hexdigest()
    return folder() / f"{kind}-{digest[:32]}{suffix}"


@contextlib.contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """Gives a path to write, and then renames it, so that nobody sees half of `target`."""
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # It may have been cleared.
    with tempfile.TemporaryDirectory(prefix="draft-", dir=target.parent) as drafts:
        draft = Path(drafts, target.name)
        yield draft
        draft.replace(target)


def folder() -> Path:
    """$TYPEDGRAD_CACHE or the user's cache folder; a temporary one if that cannot be written."""
    with _choosing:
        return _writable(os.environ.get("TYPEDGRAD_CACHE") or _default())


def _default() -> str:
    home = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or home, "typedgrad")


@functools.cache
def _writable(wanted: str) -> Path:
    try:
        path = Path(wanted).expanduser().absolute()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path) as probe:
            probe.write(b"typedgrad")
    except (OSError, RuntimeError) as error:  # RuntimeError: there is no home folder.
        warnings.warn(
            f"typedgrad cannot write its kernel cache {wanted} ({error}), so each run compiles its "
            "kernels anew. Set TYPEDGRAD_CACHE to a folder that you can write.",
            RuntimeWarning,
            stacklevel=1,
        )
        return temporary_folder()
    return path


@functools.cache
def temporary_folder() -> Path:
    """A private folder that is removed when this process ends."""
    path, owner = Path(tempfile.mkdtemp(prefix="typedgrad-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child leaves it to its parent.
            shutil.rmtree(path, ignore_errors=True)

    return path
