"""Zip archives, which hold PyTorch's and NumPy's files, read without trusting their sizes."""

import contextlib
import functools
import struct
import zipfile
from collections.abc import Iterator
from typing import IO

from typedgrad.io import limits
from typedgrad.io.files import (
    CHUNK,
    Malformed,
    bytes_left,
    limit_expansion,
    limit_header,
    need_bytes,
    size_on_disk,
)

SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")


class Archive:
    def __init__(self, file: IO[bytes], allowed: int) -> None:
        """Its members may always expand to `allowed` bytes, however small it is."""
        held, packed = bytes_left(file), size_on_disk(file)
        limit_header(_directory_size(file, held), limits.ZIP_DIRECTORY_BYTES, "bytes")
        with _zip_faults():
            self._zip = zipfile.ZipFile(file)
        self.members = {
            one.filename: one for one in self._zip.infolist() if one.filename[-1:] != "/"
        }
        need_bytes(sum(member.compress_size for member in self.members.values()), held)
        # zipfile reads no further than the size that a member declares.
        limit_expansion(sum(member.file_size for member in self.members.values()), packed, allowed)
        # Keeps its place in the last entry, since a zip file cannot jump, but only read on.
        self.resume = functools.lru_cache(maxsize=1)(self.open)
        self._has_checksums = any(member.CRC for member in self.members.values())

    def open(self, name: str) -> IO[bytes]:
        if name not in self.members:
            raise Malformed(f"is incomplete: it lacks the entry {name}")
        member = self.members[name]
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Malformed(f"holds {name} in an unusual compression; unpack it first")
        with _zip_faults():
            file = self._zip.open(member)
        if not self._has_checksums:  # PyTorch can leave them out, for which zipfile has no option.
            vars(file)["_expected_crc"] = None
        return file

    def size(self, name: str) -> int:
        """How many bytes an entry really holds."""
        with self.open(name) as file:
            member = self.members[name]
            if member.compress_type == zipfile.ZIP_STORED:
                return min(member.compress_size, member.file_size)
            return sum(map(len, iter(lambda: file.read(CHUNK), b"")))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read(self.size(name))


def _directory_size(file: IO[bytes], held: int) -> int:
    """From the record at the archive's end. zipfile parses the directory whatever its size."""
    file.seek(max(held - (1 << 17), 0))
    tail = file.read()
    end = tail.rfind(SIGNATURES[1], 0, -18)
    if end >= 76 and tail.startswith(b"PK\x06\x06", end - 76):  # Zip64's record comes first.
        return int(struct.unpack_from("<Q", tail, end - 36)[0])
    return int(struct.unpack_from("<I", tail, end + 12)[0]) if end >= 0 else 0


@contextlib.contextmanager
def _zip_faults() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, OSError, OverflowError) as error:
        raise Malformed(f"is a zip archive that cannot be read: {error}") from error
