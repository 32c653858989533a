"""All that a run needs to go on after a crash, in one file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from typedgrad.context import real_work
from typedgrad.core import random_stream
from typedgrad.core.state_dicts import from_host, host_values, number, section, wrap_unsigned
from typedgrad.core.variable import Variable
from typedgrad.io.checkpoints import load, save
from typedgrad.io.files import FileFormatError, PathLike, remove_drafts
from typedgrad.nn.module import Module
from typedgrad.nn.parameter import Parameter
from typedgrad.optim.optimizer import Optimizer
from typedgrad.train import generators, processes
from typedgrad.train.divergence import spoiled_entries
from typedgrad.train.parallel import average_buffers

_OWN = ("counters", "random", "generators", "parts")


class Stateful(Protocol):
    """A model, an optimizer, a schedule, batches, or anything else that can be saved."""

    def state_dict(self) -> Mapping[str, Variable]: ...
    def load_state_dict(self, state: Mapping[str, Variable], /) -> object: ...


class Snapshot:
    """Saves and restores `parts` together with the random state. Every rank makes each call."""

    def __init__(self, path: PathLike, /, **parts: Stateful) -> None:
        for name, part in parts.items():
            if name in _OWN or "." in name:
                raise ValueError(f"a part of a Snapshot cannot be named {name!r}")
            if not all(hasattr(part, method) for method in ("state_dict", "load_state_dict")):
                raise TypeError(
                    f"a Snapshot cannot save {name}, a {type(part).__name__}, which needs the "
                    "methods state_dict and load_state_dict"
                )
        self.path, self.parts = Path(path).expanduser(), parts

    def save(self, **counters: int) -> None:
        """Replace the file, atomically. `counters`, such as the epoch, come back from `restore`.

        If a model or an optimizer is no longer finite, it raises `FloatingPointError` instead.
        """
        if fault := self._fault():
            raise FloatingPointError(
                f"{fault}, so {self.path} is left as it was; go back to it with restore(), and "
                "lower the learning rate or clip the gradients"
            )
        self._write(counters)

    def _fault(self) -> str | None:
        """What is no longer finite, if anything. It also brings the ranks' buffers together."""
        state: dict[str, Variable] = {}
        for name, part in self.parts.items():
            if isinstance(part, Module):
                average_buffers(part)
            if isinstance(part, Module | Optimizer) and processes.writes():
                own = part._state() if isinstance(part, Module) else part.state_dict()
                state |= {f"{name}.{key}": x for key, x in own.items() if isinstance(x, Variable)}
        trained = {key for key, x in state.items() if isinstance(x, Parameter)}
        found = spoiled_entries(
            state, trained, lambda: load(self.path, widen=False) if self.path.exists() else {}
        )
        keys = processes.exchange("the check of a snapshot", found)[0]
        others = f", nor are {len(keys) - 1} more" * (len(keys) > 1)
        return f"{keys[0]} is not finite{others}" if keys else None

    def _write(self, counters: Mapping[str, int]) -> None:
        key, draws = random_stream.get_state()
        state = {
            "parts": dict.fromkeys(self.parts, True),
            "counters": counters,
            "random": processes.exchange("a snapshot", (wrap_unsigned(key), draws)),
            "generators": processes.exchange("a snapshot", generators.get_states()),
            **{name: part.state_dict() for name, part in self.parts.items()},
        }
        if processes.rank() == 0:
            save(state, self.path)

    def restore(self) -> dict[str, int]:
        """Load the file, and give its counters. With no file, nothing changes and they are {}."""
        state = self._read()
        if state is None:
            return {}
        saved = list(section(state, "parts"))
        if set(saved) != set(self.parts) or "random.0.0" not in state:
            raise FileFormatError(
                f"{self.path} is not a snapshot of this run: it has the parts {saved}, not "
                f"{list(self.parts)}; choose another place, or delete it to start afresh"
            )
        for name, part in self.parts.items():
            try:
                part.load_state_dict(section(state, name))
            except Exception as error:
                error.add_note(f"while restoring {name} from {self.path}")
                raise
        # A job may have grown since: a new rank gets a stream of its own.
        rank = processes.rank()
        known = rank if f"random.{rank}.0" in state else 0
        key, draws = (number(state[f"random.{known}.{field}"]) for field in (0, 1))
        random_stream.set_state(((key + rank - known) % 2**64, draws))
        own = section(state, f"generators.{rank}")
        generators.set_states({name: host_values(x) for name, x in own.items()})
        return {name: number(x) for name, x in section(state, "counters").items()}

    @real_work
    def _read(self) -> Mapping[str, Variable] | None:
        """Rank 0 reads for all, since machines may share no folder."""
        state = None
        if processes.rank() == 0:
            remove_drafts(self.path)
            state = load(self.path, widen=False) if self.path.exists() else None
        if processes.is_alone():
            return state
        own = None if state is None else {key: (x.shape, x.dtype) for key, x in state.items()}
        layouts = processes.exchange("the restoring of a snapshot", own)[0]
        if layouts is None:
            return None
        received = {}
        for key, layout in layouts.items():  # One by one, since a message holds 2 GB at most.
            values = np.empty(*layout) if state is None else np.array(host_values(state.pop(key)))
            processes.broadcast(values)
            received[key] = from_host(values)
        return received
