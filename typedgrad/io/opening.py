"""Finds the files of a checkpoint, tells their formats apart, and lists what they hold."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from typedgrad.io import archives, limits, npz_format, safetensors_format, torch_format
from typedgrad.io.entries import Contents, Entry
from typedgrad.io.files import (
    FileFormatError,
    Malformed,
    PathLike,
    bytes_left,
    peek,
    reading,
)

# What a folder is searched for, in this order. The first two are what the hub's libraries write.
_IN_A_FOLDER = (
    ("model.safetensors.index.json", "model.safetensors"),
    ("*.safetensors.index.json",),
    ("*.safetensors",),
    ("pytorch_model.bin.index.json", "pytorch_model.bin"),
    ("*.index.json",),
    ("*.bin", "*.pt", "*.pth", "*.ckpt", "*.npz"),
)
_SHARD = re.compile(r".*-\d+-of-\d+\.\w+")
_JSON_START = re.compile(rb'\s*\{\s*["}][^\0]*')  # A safetensors file begins with zeros in 8 bytes.


@contextlib.contextmanager
def opened(path: PathLike) -> Iterator[Contents]:
    """The contents of a file, of an index with its shards, or of the one checkpoint in a folder."""
    name = checkpoint_in(path) if Path(path).expanduser().is_dir() else os.fspath(path)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(reading(name, limits.UNPACKED_CHECKPOINT))
        if not _JSON_START.fullmatch(peek(file, 64)):
            yield _contents(file, name)
            return
        shard_of = _weight_map(file)
        shards = {}
        for shard in dict.fromkeys(shard_of.values()):
            place = os.path.join(os.path.dirname(name), shard)
            if not Path(place).expanduser().is_file():
                raise FileNotFoundError(
                    errno.ENOENT, f"{name} names a shard that is missing", place
                )
            file = stack.enter_context(reading(place, limits.UNPACKED_CHECKPOINT))
            shards[shard] = _contents(file, place)
        entries: dict[str, Entry] = {}
        for key, shard in shard_of.items():
            if key not in shards[shard].entries:
                raise FileFormatError(f"{name} says that {key} is in {shard}, but it is not")
            entries[key] = shards[shard].entries[key]
        yield Contents(entries, {k: v for x in shards.values() for k, v in x.metadata.items()})


def checkpoint_in(folder: PathLike) -> str:
    for patterns in _IN_A_FOLDER:
        found = [x.name for one in patterns for x in sorted(Path(folder).expanduser().glob(one))]
        found = [name for name in found if not name.startswith(".")]
        if not found:
            continue
        if _SHARD.fullmatch(found[0]):
            raise FileNotFoundError(
                f"{os.fspath(folder)} holds shards such as {found[0]}, but not their index; "
                "fetch the .index.json file too"
            )
        if len(found) > 1:
            raise FileFormatError(
                f"{os.fspath(folder)} holds several checkpoints; name one of {', '.join(found)}"
            )
        return os.path.join(folder, found[0])
    raise FileNotFoundError(
        f"{os.fspath(folder)} is a folder with no checkpoint, such as model.safetensors, in it"
    )


def _weight_map(file: IO[bytes]) -> dict[str, str]:
    """From an index: the shard of each key, as a path inside the index's folder."""
    index = safetensors_format.read_json(file, bytes_left(file), "is damaged JSON")
    shard_of = index.get("weight_map")
    if not isinstance(shard_of, dict) or any(type(x) is not str for x in shard_of.values()):
        raise Malformed("is JSON, but no index: it has no weight_map from keys to files")
    for key, shard in shard_of.items():
        # Links are followed, since the hub's cache is made of them. This parser knows both slashes.
        parsed = PureWindowsPath(shard)
        if parsed.anchor or ".." in parsed.parts:
            raise Malformed(f"points outside its folder: it puts {key} in {shard}")
    return shard_of


def _contents(file: IO[bytes], path: str) -> Contents:
    contents = _by_format(file, path)
    for entry in contents.entries.values():
        entry.block.path = path
    return contents


def _by_format(file: IO[bytes], path: str) -> Contents:
    head = peek(file, 9)
    if head[8:] == b"{":
        return safetensors_format.contents(file)
    if head.startswith(archives.SIGNATURES):
        archive = archives.Archive(file, limits.UNPACKED_CHECKPOINT)
        for name in archive.members:
            if name.rpartition("/")[2] == "data.pkl":
                folder = name.removesuffix("data.pkl")
                return Contents(torch_format.zip_entries(archive, folder, path), {})
        if all(name.endswith(".npy") for name in archive.members):
            return Contents(dict(npz_format.entries(archive)), {})
        raise Malformed("is a zip archive, but not PyTorch's or NumPy's; unpack it first")
    if len(head) < 9:
        raise EOFError
    if peek(file, 262)[257:] == b"ustar":
        raise Malformed("is a tar archive; unpack it, or if PyTorch 0.1 wrote it, save it anew")
    if head.startswith(b"\x93NUMPY"):
        raise Malformed("holds a single array; read it with tg.variable(numpy.load(path))")
    if head[0] == 0x80 or head.rstrip(b"\n")[:1] in b"c(]}":
        return Contents(torch_format.legacy_entries(file, path), {})
    raise Malformed(f"is not a safetensors, PyTorch or .npz file: it starts with {head!r}")
