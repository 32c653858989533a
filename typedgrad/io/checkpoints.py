"""`tg.save` and `tg.load`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from typedgrad.annotations.typevars import DEFAULT_CPU, OrCPU, f32
from typedgrad.context import real_work
from typedgrad.core.state_dicts import flatten
from typedgrad.core.unloaded import need_loaded
from typedgrad.core.variable import Variable
from typedgrad.io.files import PathLike, replacing


class _Flat(dict[str, Variable]):
    """Tells those who ask for `checkpoint["model"]`, as in PyTorch, what to write."""

    def __missing__(self, key: str) -> NoReturn:
        error = KeyError(key)
        if any(name.startswith(f"{key}.") for name in self):
            error.add_note(f"a loaded state is flat; use tg.io.section(state, {key!r})")
        raise error


def save(
    state: Mapping[str, object], path: PathLike, metadata: Mapping[str, str] | None = None
) -> None:
    """Write Variables from any device, arrays and numbers to a safetensors file, atomically.

    The keys of nested dicts and lists are joined by dots. `metadata` is text to keep beside them,
    which `tg.io.read_metadata` gives back. A dry run writes nothing.
    """
    from typedgrad.io import dry_checkpoints, safetensors_format

    if not isinstance(state, Mapping):
        raise TypeError(
            f"save takes a dict and then a path, but got {type(state).__name__} first; "
            "write tg.save(model.state_dict(), path)"
        )
    flat, metadata = flatten(state), dict(metadata or {})
    if safetensors_format.METADATA in flat:
        raise ValueError(f"the key {safetensors_format.METADATA} is reserved by safetensors")
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise TypeError(
                f"metadata holds only text, but got {key!r}: {text!r}; use str() or json.dumps()"
            )
        if key in safetensors_format.RESERVED:
            raise ValueError(f"the key {key} of the metadata is reserved by typedgrad")
    dry_checkpoints.keep(path, flat, metadata)
    _write(path, flat, metadata)


@real_work
def _write(path: PathLike, state: dict[str, Variable], metadata: dict[str, str]) -> None:
    from typedgrad.io import safetensors_format

    for key, x in state.items():
        need_loaded(x, key)
    with replacing(path) as file:
        safetensors_format.write(file, state, metadata)


def load(
    path: PathLike, device: OrCPU = DEFAULT_CPU, *, widen: bool = True
) -> dict[str, Variable[Any, Any, OrCPU]]:
    """The Variables in a safetensors, PyTorch or `.npz` file, whatever its suffix.

    `path` may also be the index of a sharded checkpoint, or a folder with either. No code from the
    file runs. The keys of nested dicts are joined by dots, numbers have rank 0, and text is left
    out. Narrow integers widen to i32, and bfloat16 to f32 unless `widen` is False. A tensor that
    was saved by itself has the key "tensor".
    """
    from typedgrad.io import dry_checkpoints, entries, opening

    kept = dry_checkpoints.kept(path)
    if kept is not None:
        wide = {key: x.astype(f32) for key, x in kept.items() if widen and x.raw.dtype == "bf16"}
        return _Flat({key: x.to(device) for key, x in {**kept, **wide}.items()})
    with opening.opened(path) as contents:
        return _Flat(entries.read_all(contents.entries, device, widen))


def read_metadata(path: PathLike) -> dict[str, str]:
    """The text that was saved beside a checkpoint's arrays, none of which it reads."""
    from typedgrad.io import opening

    with opening.opened(path) as contents:
        return contents.metadata
