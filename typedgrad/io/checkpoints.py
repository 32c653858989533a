"""`tg.save` and `tg.load`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import IO, Any, NoReturn

from typedgrad.annotations.typevars import DEFAULT_CPU, OrCPU
from typedgrad.backends.devices import Device
from typedgrad.core.modes import is_dry
from typedgrad.core.state_dicts import flatten
from typedgrad.core.variable import Variable
from typedgrad.io import limits
from typedgrad.io.files import Malformed, PathLike, peek, reading, replacing


class _Flat(dict[str, Variable]):
    """Tells those who ask for `checkpoint["model"]`, as in PyTorch, what to write."""

    def __missing__(self, key: str) -> NoReturn:
        error = KeyError(key)
        if any(name.startswith(f"{key}.") for name in self):
            error.add_note(f"a loaded state is flat; use tg.io.section(state, {key!r})")
        raise error


def save(state: Mapping[str, object], path: PathLike) -> None:
    """Write Variables from any device, arrays and numbers to a safetensors file, atomically.

    The keys of nested dicts and lists are joined by dots. A dry run writes nothing.
    """
    from typedgrad.io import dry_checkpoints, safetensors_format

    if not isinstance(state, Mapping):
        raise TypeError(
            f"save takes a dict and then a path, but got {type(state).__name__} first; "
            "write tg.save(model.state_dict(), path)"
        )
    flat = flatten(state)
    if safetensors_format.METADATA in flat:
        raise ValueError(f"the key {safetensors_format.METADATA} is reserved by safetensors")
    if is_dry():
        dry_checkpoints.keep(path, flat)
        return
    with replacing(path) as file:
        safetensors_format.write(file, flat)


def load(path: PathLike, device: OrCPU = DEFAULT_CPU) -> dict[str, Variable[Any, Any, OrCPU]]:
    """The Variables in a safetensors, PyTorch or `.npz` file, whatever its suffix.

    No code from the file runs. The keys of nested dicts are joined by dots, numbers have rank 0,
    and text is left out. bfloat16 widens to f32, and narrow integers to i32. A tensor that was
    saved by itself has the key "tensor".
    """
    from typedgrad.io import dry_checkpoints

    kept = dry_checkpoints.kept(path)
    if kept is not None:
        return _Flat({key: x.to(device) for key, x in kept.items()})
    with reading(path, limits.UNPACKED_CHECKPOINT) as file:
        return _Flat(_contents(file, device, os.fspath(path)))


def _contents(file: IO[bytes], device: Device, path: str) -> dict[str, Variable]:
    from typedgrad.io import archives, npz_format, safetensors_format, torch_format

    head = peek(file, 9)
    if head[8:] == b"{":
        return safetensors_format.read(file, device)
    if head.startswith(archives.SIGNATURES):
        archive = archives.Archive(file, limits.UNPACKED_CHECKPOINT)
        for name in archive.members:
            if name.rpartition("/")[2] == "data.pkl":
                return torch_format.read_zip(archive, name.removesuffix("data.pkl"), device, path)
        if all(name.endswith(".npy") for name in archive.members):
            return {key: x.to(device) for key, x in npz_format.read(archive)}
        raise Malformed("is a zip archive, but not PyTorch's or NumPy's; unpack it first")
    if len(head) < 9:
        raise EOFError
    if peek(file, 262)[257:] == b"ustar":
        raise Malformed("is a tar archive; unpack it, or if PyTorch 0.1 wrote it, save it anew")
    if head.startswith(b"\x93NUMPY"):
        raise Malformed("holds a single array; read it with tg.variable(numpy.load(path))")
    if head[0] == 0x80 or head.rstrip(b"\n")[:1] in b"c(]}":
        return torch_format.read_legacy(file, device, path)
    raise Malformed(f"is not a safetensors, PyTorch or .npz file: it starts with {head!r}")
