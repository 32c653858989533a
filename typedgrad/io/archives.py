"""Zip archives, which hold PyTorch's and NumPy's files, read without trusting their sizes."""

import contextlib
import zipfile
from collections.abc import Iterator
from typing import IO

from typedgrad.io.files import CHUNK, Malformed, bytes_left, need_bytes

SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")


class Archive:
    def __init__(self, file: IO[bytes]) -> None:
        held = bytes_left(file)
        with _zip_faults():
            self._zip = zipfile.ZipFile(file)
        self.members = {
            one.filename: one for one in self._zip.infolist() if one.filename[-1:] != "/"
        }
        need_bytes(sum(member.compress_size for member in self.members.values()), held)

    def open(self, name: str) -> IO[bytes]:
        if name not in self.members:
            raise Malformed(f"is incomplete: it lacks the entry {name}")
        member = self.members[name]
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Malformed(f"holds {name} in an unusual compression; unpack it first")
        with _zip_faults():
            return self._zip.open(member)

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


@contextlib.contextmanager
def _zip_faults() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, OSError, OverflowError) as error:
        raise Malformed(f"is a zip archive that cannot be read: {error}") from error
