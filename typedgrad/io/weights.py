"""`tg.io.load_into`: a checkpoint goes into a model piece by piece, and is never held whole."""

import collections
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.backends.array import Array
from typedgrad.context import real_work
from typedgrad.core.overflow import may_overflow, narrowed_pieces
from typedgrad.core.unloaded import is_unloaded
from typedgrad.core.variable import Variable, backend_for
from typedgrad.io.files import PathLike
from typedgrad.nn.loading import Unmatched, common_prefix
from typedgrad.nn.module import Module
from typedgrad.rules.errors import DTypeError, OptionError, ShapeError
from typedgrad.rules.spec import FLOAT, Spec
from typedgrad.rules.states import is_under, misfits, missing_keys, to_be_paired

if TYPE_CHECKING:
    from typedgrad.io.entries import Entry

Rename: TypeAlias = Callable[[str], str | None] | Mapping[str, str | None]
_MOST_LISTED = 10  # Of each kind of fault.


def load_into(
    model: Module,
    path: PathLike,
    rename: Rename | None = None,
    strict: bool = True,
    *,
    skip: str | Iterable[str] = (),
) -> Unmatched:
    """Read a checkpoint into a model's weights, in their dtypes and on their devices.

    `path` is a file that `tg.load` reads, the index of a sharded one, or a folder with either.
    `rename` gives the model's key for each of the file's, or None to leave it out. It is a
    function, or a dict whose keys are the first parts of dotted keys. `skip` names parts, such as a
    new head, that are left out on both sides. A tied weight need be stored only once.

    If anything is missing, extra, damaged or of the wrong shape, the error lists it and nothing is
    loaded. With `strict=False`, missing and extra keys are passed over, and returned.
    """
    from typedgrad.io import dry_checkpoints, opening
    from typedgrad.io.values import loaded_as

    if not isinstance(model, Module):
        raise TypeError(
            f"load_into takes a module and then a path, but got {type(model).__name__} first"
        )
    if isinstance(path, Mapping):
        raise TypeError("load_into takes a path; for a dict, use model.load_state_dict(state)")
    if not (rename is None or isinstance(rename, Mapping) or callable(rename)):
        raise TypeError(f"rename is a function, or a dict such as {{'model': ''}}, not {rename!r}")
    plan = _Plan(model, os.fspath(path), rename, [skip] if isinstance(skip, str) else list(skip))
    if (kept := dry_checkpoints.kept(path)) is not None:
        return plan.match({key: x.raw.layout.spec for key, x in kept.items()}, strict)
    with opening.opened(path) as (entries, _):
        specs = {key: Spec(loaded_as(x.block.code), x.shape, None) for key, x in entries.items()}
        unmatched = plan.match(specs, strict)
        plan.load(entries)
    return unmatched


class _Plan:
    """Which of the file's keys goes into which weight."""

    def __init__(self, model: Module, path: str, rename: Rename | None, skip: list[str]) -> None:
        self.owner, self.path, self.rename = type(model).__name__, path, rename
        self.targets = model._state()
        self.sources: dict[str, str] = {}  # The file's key for each of the model's.
        self.skip = skip

    def match(self, stored: Mapping[str, Spec], strict: bool) -> Unmatched:
        """Pairs the keys, or raises an error that lists what does not fit."""
        found: dict[str, str] = {}
        for key in stored:
            name = _renamed(key, self.rename)
            if name is not None and found.setdefault(name, key) != key:
                raise OptionError(
                    f"rename gives both {found[name]} and {key} the key {name}", "load_into"
                )
        for part in self.skip:
            if not any(is_under(key, part) for key in (*self.targets, *found)):
                raise OptionError(f"has no weights under {part!r} to skip", self.owner)
        targets, found = to_be_paired(self.targets, found, self.skip)
        self.sources = {name: key for name, key in found.items() if name in targets}
        unmatched = Unmatched(missing_keys(targets, found), [x for x in found if x not in targets])
        wanted = {name: x.shape for name, x in targets.items()}
        faults = misfits(wanted, {name: stored[key].shape for name, key in found.items()}, strict)
        error = ShapeError if faults else DTypeError
        for name, key in self.sources.items():
            have, want = stored[key].dtype, targets[name].raw.dtype
            if (have in FLOAT.dtypes) != (want in FLOAT.dtypes):
                faults.append(f"wrong dtype: {name} is {have}, not {want}")
        if faults:
            odd = [name for name, key in self.sources.items() if stored[key].shape != wanted[name]]
            raise error(self._refusal([*_shortened(faults), *_advice(unmatched, odd)]), self.owner)
        return unmatched

    def _refusal(self, lines: list[str]) -> str:
        return "\n  ".join([f"cannot load {self.path}, and is unchanged:", *lines])

    @real_work
    def load(self, entries: Mapping[str, "Entry"]) -> None:
        """All that can fail comes before the first change to the model."""
        in_turn = sorted(self.sources, key=lambda name: entries[self.sources[name]].turn)
        stored = {name: entries[self.sources[name]] for name in in_turn}
        for block in dict.fromkeys(x.block for x in stored.values() if x.block.has_checksum):
            _read_through(block.pieces(0, block.count, block.code != "bf16"))
        fresh: dict[str, Array] = {}
        for name in self._one_name_each(stored):
            target, pieces = self.targets[name], self._pieces(name, stored[name])
            if is_unloaded(target.raw):
                fresh[name] = _filled(
                    backend_for(target).empty(target.shape, target.raw.dtype), pieces
                )
            else:
                fresh[name] = target.raw
                if _may_fail(stored[name], target):
                    _read_through(pieces)
        for name, array in fresh.items():
            if array is self.targets[name].raw:
                _filled(array, self._pieces(name, stored[name], warns=False))
            self.targets[name].raw = array

    def _pieces(self, name: str, entry: "Entry", warns: bool = True) -> Iterator[NDArray[Any]]:
        dtype = self.targets[name].raw.dtype
        pieces = entry.pieces(widen=dtype != "bf16")
        return narrowed_pieces(pieces, dtype, f"{name} of {self.owner}" if warns else None)

    def _one_name_each(self, stored: Mapping[str, "Entry"]) -> list[str]:
        """A tied weight that is stored under several names must be the same under all."""
        first: dict[int, str] = {}
        for name, entry in stored.items():
            other = first.setdefault(id(self.targets[name]), name)
            if stored[other] != entry and _checksum(stored[other]) != _checksum(entry):
                fault = f"different values: {other} and {name}, which the model ties"
                advice = f"untie them, or pass skip={name!r} to keep {other}"
                raise ShapeError(self._refusal([fault, advice]), self.owner)
        return list(first.values())


def _renamed(key: str, rename: Rename | None) -> str | None:
    if rename is None:
        return key
    if not isinstance(rename, Mapping):
        name = rename(key)
        if name is not None and not isinstance(name, str):
            raise TypeError(f"rename must give a key or None, but gives {name!r} for {key}")
        return name
    old = max((start for start in rename if is_under(key, start)), key=len, default=None)
    if old is None or (new := rename[old]) is None:
        return key if old is None else None
    parts = new.strip("."), key.removeprefix(old.strip(".")).lstrip(".")
    return ".".join(filter(None, parts))


def _shortened(faults: list[str]) -> Iterator[str]:
    """A wrong prefix makes every key of a model both missing and extra."""
    kinds = collections.defaultdict(list)
    for fault in faults:
        kinds[fault.partition(":")[0]].append(fault)
    for kind, same in kinds.items():
        yield from same[:_MOST_LISTED]
        if len(same) > _MOST_LISTED:
            yield f"{kind}: {len(same) - _MOST_LISTED} more"


def _advice(unmatched: Unmatched, misshapen: list[str]) -> Iterator[str]:
    if (prefix := common_prefix(unmatched)) is not None:
        yield f"the keys are there under a prefix; pass rename={{{prefix!r}: ''}}"
    elif (prefix := common_prefix(Unmatched(*unmatched[::-1]))) is not None:
        yield f"the model has the keys under a prefix; pass rename={{'': {prefix!r}}}"
    elif unmatched.unexpected_keys and not unmatched.missing_keys and not misshapen:
        yield "to pass over what the model does not need, name it in skip=, or pass strict=False"
    layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in misshapen))
    if len(layers) == 1:
        yield f"if {layers[0]} is new, as a replaced head is, pass skip={layers[0]!r}"


def _may_fail(entry: "Entry", target: Variable) -> bool:
    """Whether its values may bring a warning or an error."""
    from typedgrad.io.values import loaded_as

    return entry.block.code == "u8" or may_overflow(loaded_as(entry.block.code), target.raw.dtype)


def _read_through(pieces: Iterable[object]) -> None:
    collections.deque(pieces, maxlen=0)


def _checksum(entry: "Entry") -> int:
    checksum = 0
    for piece in entry.pieces(widen=True):
        checksum = zlib.crc32(piece.astype(np.float64).data, checksum)
    return checksum


def _filled(array: Array, pieces: Iterable[NDArray[Any]]) -> Array:
    backend, start = array.backend, 0
    row = array.reshaped((array.size,))
    if row is None:  # It lies in another order.
        return backend.write(array, _filled(backend.empty(array.shape, array.dtype), pieces))
    for piece in pieces:
        backend.write(row.narrow(0, start, piece.size), backend.upload(piece))
        start += piece.size
    return array
