"""CIFAR's binary files: records of one or two label bytes, then a red, a green and a blue plane."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.data.datasets import Splits, labelled
from typedgrad.data.folders import find, locate
from typedgrad.data.text import read_lines
from typedgrad.io import limits
from typedgrad.io.files import (
    FileFormatError,
    Malformed,
    PathLike,
    blaming,
    bytes_left,
    limit_header,
    need_bytes,
    reading,
)

if TYPE_CHECKING:
    from typedgrad.annotations.ranks import D4
    from typedgrad.annotations.typevars import u8
    from typedgrad.backends.devices import CPU
    from typedgrad.core.variable import Variable

    Colour32: TypeAlias = Variable[u8, D4[Any, Literal[3], Literal[32], Literal[32]], CPU]

_PIXELS = 3 * 32 * 32
_THINGS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def cifar10(folder: PathLike, download: bool = False) -> Splits[Colour32]:
    """Krizhevsky's 50,000 + 10,000 pictures in 10 classes: the binary version, unpacked or not."""
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    files = _contents(folder, 10, names, download)
    parts = [_split(*files.pop(name), label_bytes=1, column=0, classes=10) for name in names]
    images, labels = (np.concatenate(column) for column in zip(*parts[:-1], strict=True))
    return Splits(labelled(images, labels, 10, folder), labelled(*parts[-1], 10, folder), _THINGS)


def cifar100(folder: PathLike, download: bool = False, coarse: bool = False) -> Splits[Colour32]:
    """The same in 100 classes, or with `coarse` in 20. Without their file, classes are numbered."""
    count, listing = (20, "coarse_label_names.txt") if coarse else (100, "fine_label_names.txt")
    files = _contents(folder, 100, ["train.bin", "test.bin"], download, listing)
    train, test = (
        labelled(*_split(*files.pop(name), 2, int(not coarse), count), count, folder)
        for name in ("train.bin", "test.bin")
    )
    listed = locate(folder, listing)
    if listed is not None:
        classes = [line for _, line in read_lines(listed)]
    else:
        classes = files[listing][1].decode(errors="replace").split() if files else []
    return Splits(train, test, tuple(classes if len(classes) == count else map(str, range(count))))


def _contents(
    folder: PathLike, classes: int, names: Sequence[str], download: bool, optional: str = ""
) -> dict[str, tuple[str, bytes]]:
    """For each name, what to call the file in a message, and its bytes."""
    data_set, archive = f"cifar{classes}", f"cifar-{classes}-binary.tar.gz"
    if all(locate(folder, name) for name in names):
        return {name: _read(find(folder, name, data_set)) for name in names}
    if download:
        from typedgrad.data.download import fetch_missing

        fetch_missing(data_set, folder)
    named = Path(folder).expanduser()
    path = named if named.is_file() else locate(folder, archive)
    if path is not None:
        return _unpack(path, names, optional)
    if locate(folder, names[0].removesuffix(".bin")) or locate(
        folder, f"cifar-{classes}-python.tar"
    ):
        raise FileFormatError(
            f"{folder} holds the Python version of CIFAR, which is pickled; "
            f"fetch {archive}, or pass download=True"
        )
    # This names the first that is missing.
    return {name: _read(find(folder, name, data_set)) for name in names}


def _read(path: Path) -> tuple[str, bytes]:
    with reading(path) as file:
        return str(path), file.read()


def _unpack(path: Path, names: Sequence[str], optional: str) -> dict[str, tuple[str, bytes]]:
    import tarfile

    headers = itertools.count(1)

    class Member(tarfile.TarInfo):
        def _proc_member(self, archive: tarfile.TarFile) -> object:
            """The hook for each header. tarfile keeps all, and reads an extended one whole."""
            limit_header(next(headers), limits.PARTS, "members")
            limit_header(0 if self.isfile() else self.size, limits.TAR_HEADER_BYTES, "bytes")
            return super()._proc_member(archive)  # type: ignore[misc]

    found = {}
    with reading(path) as file:
        held = bytes_left(file)
        try:
            with tarfile.open(fileobj=file, mode="r:", tarinfo=Member) as archive:
                for member in archive:
                    name = member.name.rpartition("/")[2]
                    if name in (*names, optional) and member.isfile():
                        need_bytes(member.size, held)
                        content = archive.extractfile(member)
                        assert content is not None
                        found[name] = f"{name} in {path}", content.read()
        except (tarfile.TarError, RecursionError) as error:
            raise Malformed(f"is truncated, or no tar archive: {error}") from None
        if missing := [name for name in names if name not in found]:
            raise Malformed(f"lacks {', '.join(missing)}; it must be CIFAR's binary version")
    return found


def _split(
    source: str, content: bytes, label_bytes: int, column: int, classes: int
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    width = label_bytes + _PIXELS
    with blaming(source):
        if not content or len(content) % width:
            raise Malformed(
                f"is truncated, or not this data set: {len(content):,} bytes are no whole number "
                f"of {width:,}-byte records"
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, width)
        if records[:, column].max() >= classes:
            raise Malformed(f"has the label {records[:, column].max()}, but {classes} classes")
    return records[:, label_bytes:].reshape(-1, 3, 32, 32), records[:, column]
