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
    # The user may have deleted the folder.
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _drafts_in(target.parent) as drafts:
        draft = drafts / target.name
        yield draft
        try:
            draft.replace(target)
        except PermissionError:
            # Windows cannot replace a file that is in use. Then another process has made the same.
            if sys.platform != "win32" or target.stat().st_size != draft.stat().st_size:
                raise


@contextlib.contextmanager
def _drafts_in(parent: Path) -> Iterator[Path]:
    """On Windows, `tempfile` would go on trying names in a folder that it may not write."""
    drafts = parent / f"draft-{os.urandom(6).hex()}"
    drafts.mkdir()
    try:
        yield drafts
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def folder() -> Path:
    """$TYPEDGRAD_CACHE or the user's cache folder; a temporary one if that cannot be written."""
    with _choosing:
        return _writable(os.environ.get("TYPEDGRAD_CACHE") or _default())


def _default() -> str:
    homes = {
        "darwin": "~/Library/Caches",
        "win32": os.environ.get("LOCALAPPDATA") or "~/AppData/Local",
    }
    home = homes.get(sys.platform, "~/.cache")
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or home, "typedgrad")


@functools.cache
def _writable(wanted: str) -> Path:
    try:
        path = Path(wanted).expanduser().absolute()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _drafts_in(path) as drafts:
            (drafts / "probe").write_bytes(b"typedgrad")
    except (OSError, RuntimeError) as error:  # RuntimeError: there is no home folder.
        warnings.warn(
            f"typedgrad cannot write its kernel cache {wanted} ({error}), so each run compiles its "
            "kernels anew. Set TYPEDGRAD_CACHE to a folder that you can write.",
            RuntimeWarning,
            stacklevel=1,
        )
        return temporary_folder()
    return path.resolve()  # The Microsoft Store's Python sees a folder that a compiler does not.


@functools.cache
def temporary_folder() -> Path:
    """A private folder that is removed when this process ends."""
    path, owner = Path(tempfile.mkdtemp(prefix="typedgrad-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # Only the parent removes it, and not a forked child.
            shutil.rmtree(path, ignore_errors=True)

    return path
