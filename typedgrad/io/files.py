"""Reading files as people have them, and writing files that a crash cannot tear."""

import contextlib
import errno
import io
import os
import re
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias, cast

from typedgrad.io import limits

PathLike: TypeAlias = str | os.PathLike[str]

CHUNK = 1 << 18
_PAUSES = [0.005 * 2**turn for turn in range(10)]  # Five seconds in all.
_GZIP = b"\x1f\x8b\x08"
_IMPOSTORS = {
    (b"version https://git-lfs",): "is a Git LFS pointer, not the data; run `git lfs pull`",
    (b"<!doctype html", b"<html", b"<head>", b"<?xml"): (
        "is an HTML or XML page, not the data; the download probably failed, so fetch it again"
    ),
}
_PACKERS = {
    rb"BZh[1-9]1AY&SY": "bzip2", rb"\xfd7zXZ\0": "xz", rb"\(\xb5/\xfd": "Zstandard",
    rb"7z\xbc\xaf'\x1c": "7-Zip", rb"Rar!\x1a\x07": "RAR",
}  # fmt: skip
_DRAFT_END = re.compile(r"[0-9a-f]{12}\.part")


class FileFormatError(ValueError):
    """A file is damaged, or is not what its reader takes. The message names it and the cause."""


class Malformed(Exception):
    """What is wrong with a file, worded as a predicate. `reading` adds the file's name."""


class _Unpacked(io.BufferedReader):
    """The contents of a gzipped file, which were counted when it was opened."""

    size: int
    size_on_disk: int


@contextlib.contextmanager
def reading(path: PathLike, allowed: int | None = None) -> Iterator[IO[bytes]]:
    """Open a file, gzipped or not whatever its name, and report its faults with its name.

    It may always expand to `allowed` bytes, or by default to `limits.UNPACKED_DATA`.
    """
    with blaming(path), contextlib.ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(Path(path).expanduser().open("rb"))
        if not file.seekable():  # A pipe.
            file = io.BytesIO(file.read())
        for _ in range(2):  # A browser may have compressed a .gz file again.
            if peek(file, 3) == _GZIP:
                file = stack.enter_context(_gunzipped(file, allowed or limits.UNPACKED_DATA))
        refuse_impostor(peek(file, 256))
        yield file


def _gunzipped(file: IO[bytes], allowed: int) -> _Unpacked:
    """Counts first and keeps nothing, so that a file is refused before it takes any memory."""
    import gzip

    packed, size = size_on_disk(file), 0
    contents = gzip.GzipFile(None, "rb", fileobj=file)
    while piece := contents.read(CHUNK):
        size += len(piece)
        limit_expansion(size, packed, allowed)
    contents.seek(0)
    unpacked = _Unpacked(cast("io.RawIOBase", contents))
    unpacked.size, unpacked.size_on_disk = size, packed
    return unpacked


def size_on_disk(file: IO[bytes]) -> int:
    return file.size_on_disk if isinstance(file, _Unpacked) else file.tell() + bytes_left(file)


def limit_expansion(size: int, packed: int, allowed: int) -> None:
    most = max(allowed, limits.RATIO * packed)
    if size > most:
        raise Malformed(
            f"expands from {packed:,} bytes to more than the limit of {most:,}; "
            "if it is sound, unpack it or save it without compression"
        )


def limit_header(count: int, most: int, unit: str) -> None:
    if count > most:
        raise Malformed(
            f"has a header with more than the limit of {most:,} {unit}; "
            "it is damaged, or must be split into smaller files"
        )


@contextlib.contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    import gzip
    import zipfile

    try:
        yield
    except Malformed as fault:
        raise FileFormatError(f"{os.fspath(path)} {fault}") from None
    except (EOFError, struct.error) as error:
        raise FileFormatError(f"{os.fspath(path)} is truncated; fetch it again") from error
    except (zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise FileFormatError(f"{os.fspath(path)} is damaged or truncated: {error}") from error
    except MemoryError as error:
        raise MemoryError(f"{os.fspath(path)} needs more memory than is available") from error


def refuse_impostor(head: bytes) -> None:
    """Recognise what takes a file's place when a download or a checkout goes wrong."""
    if not head:
        raise Malformed("is empty")
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for starts, fault in _IMPOSTORS.items():
        if text.startswith(starts):
            raise Malformed(fault)
    for start, packer in _PACKERS.items():
        if re.match(start, head):
            raise Malformed(f"is compressed with {packer}; unpack it first")


def peek(file: IO[bytes], count: int) -> bytes:
    start = file.tell()
    head = file.read(count)
    file.seek(start)
    return head


def bytes_left(file: IO[bytes]) -> int:
    """How much is still to be read."""
    start = file.tell()
    if isinstance(file, _Unpacked):
        return file.size - start
    end = file.seek(0, os.SEEK_END)
    file.seek(start)
    return end - start


def need_bytes(promised: int, held: int) -> None:
    if promised > held:
        raise Malformed(
            f"is truncated: its header promises {promised:,} bytes, but it holds only {held:,}"
        )


def fill(file: IO[bytes], buffer: memoryview) -> None:
    """Read until `buffer` is full, in pieces, so that nothing large is held twice."""
    done = 0
    while done < len(buffer):
        piece = file.read(min(CHUNK, len(buffer) - done))
        if not piece:
            raise EOFError
        buffer[done : done + len(piece)] = piece
        done += len(piece)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all, even after a power cut."""
    named = Path(path).expanduser()
    if named.exists() and not named.is_file():  # A device or a pipe must stay what it is.
        with named.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(named))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{_draft_prefix(target)}{os.urandom(6).hex()}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _move_over(draft, target)
    except OSError as error:
        if error.errno and (error.filename is None or error.filename == str(draft)):
            raise OSError(error.errno, error.strerror, str(target)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Not every system can sync a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _move_over(draft: Path, target: Path) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
        return
    # Windows refuses while either file is open, as it may be for a moment in a virus scanner.
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    reason = (
        "Windows cannot replace a file that is open or read-only; close it, or use another name"
    )
    raise PermissionError(errno.EACCES, reason, str(target))


def remove_drafts(path: Path) -> None:
    """Delete what killed writers of `path` have left. No other process may be writing it."""
    target = Path(os.path.realpath(path))
    prefix = _draft_prefix(target)
    for entry in target.parent.glob("*.part"):
        if entry.name.startswith(prefix) and _DRAFT_END.fullmatch(entry.name, len(prefix)):
            entry.unlink(missing_ok=True)


def _draft_prefix(target: Path) -> str:
    return f".{target.name[:50]}."
