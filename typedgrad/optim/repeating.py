"""The steps of built-in optimizers and schedules, split for the replays of a jitted function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from typedgrad.backends.array import Array, Storage, stamp
from typedgrad.backends.contract import Repeated
from typedgrad.backends.devices import own_backend
from typedgrad.context import context
from typedgrad.core.splits import Split, splits
from typedgrad.core.variable import Variable
from typedgrad.jit.watches import Watches
from typedgrad.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR, SequentialLR

if TYPE_CHECKING:
    from typedgrad.optim.fused import FusedOptimizer, Group
    from typedgrad.optim.optimizer import Table

_put = dict.__setitem__  # Nobody observes a replay.
_VERSION = operator.attrgetter("version")


class RepeatedStep(Split):
    """Serves while the optimizer has the same parameters and state, and its formulas stay."""

    def __init__(
        self, optimizer: FusedOptimizer, found: Sequence[tuple[Variable, Array | None]]
    ) -> None:
        self._optimizer, self._gradients = optimizer, {id(x): g for x, g in found}
        self._batches: list[tuple[Group, list[Table], object, Repeated]] = []
        self._states: list[Table] = []
        self._watches = Watches()
        self._written: list[Storage] = []
        self._versions: list[int] = []

    def plan(self) -> bool:
        optimizer, watches = self._optimizer, Watches()
        self._batches, self._states, self._written, self._watches = [], [], [], watches

        def watch(read: Callable[..., Any], *arguments: object) -> Any:
            reader = functools.partial(read, *arguments)
            watches.add("the state", reader, value := reader())
            return value

        states, groups = (watch(getattr, optimizer, name) for name in ("state", "param_groups"))
        watches.add_contents("the parameters", groups)
        for group in groups:
            watches.add_contents("the parameters", parameters := watch(group.get, "params"))
            if not self._gradients.keys() >= {*map(id, parameters)}:
                return False
            if any(isinstance(option, Variable) for option in group.values()):
                return False
            stepped = []
            for parameter in parameters:
                gradient = self._gradients[id(parameter)]
                if gradient is not None and watch(getattr, parameter, "_requires_grad"):
                    if "step" not in (watch(states.get, parameter) or ()):
                        return False
                    watch(getattr, parameter, "raw")
                    stepped.append((parameter, gradient))
            batches = optimizer._batches(group, stepped, starts=False)
            if batches is None:
                return False
            for batch in batches:
                formula, slots, scalars, dtype = batch.update
                for state in batch.states:
                    for name in slots:
                        watch(state.get, name)
                backend = own_backend(batch.arrays[0].layout.device)
                repeated = backend.repeated_update(formula, batch.arrays, scalars, dtype)
                form, _ = optimizer._recipe(group, batch.step)
                self._batches.append((group, batch.states, form, repeated))
                self._states += batch.states
                width = len(slots) + 2
                self._written += [x.storage for i, x in enumerate(batch.arrays) if i % width]
        return True

    def launch(self) -> None:
        for *_, repeated in self._batches:
            repeated.launch()

    def begin(self) -> bool:
        if self._watches.changed():
            return False
        reads = context.host_reads
        for group, states, planned, repeated in self._batches:
            count = states[0]["step"]
            for state in states:
                if state["step"] != count:
                    return False
            form, scalars = self._optimizer._recipe(group, count + 1)
            if form != planned:
                return False
            repeated.put(*scalars.values())
        if context.host_reads != reads:  # An option is a Variable, which a launch may yet write.
            return False
        for state in self._states:
            _put(state, "step", state["step"] + 1)
        self._versions = [*map(_VERSION, self._written)]
        stamp(self._written)  # Ctrl-C may keep the replay from `end`.
        return True

    def end(self) -> None:
        stamp(self._written)  # Another thread may have packed the old weights since `begin`.

    def undo(self) -> None:
        for state in self._states:
            _put(state, "step", state["step"] - 1)
        for storage, version in zip(self._written, self._versions, strict=True):
            storage.version = version


@splits(LRScheduler.step)
@splits(OneCycleLR.step)
def _split_schedule(schedule: LRScheduler) -> Split | None:
    """Only typedgrad's own code runs early: a user's might read values, or not be undone."""
    return _EarlyRates(schedule) if all(map(_is_built_in, _parts_of(schedule))) else None


class _EarlyRates(Split):
    def __init__(self, schedule: LRScheduler) -> None:
        self._schedule = schedule
        self._before: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def begin(self) -> bool:
        parts, groups = _parts_of(self._schedule), self._schedule.optimizer.param_groups
        if not all(map(_is_built_in, parts)) or any(type(x["lr"]) is Variable for x in groups):
            return False
        self._before = [(table, {**table}) for table in (*map(vars, parts), *groups)]
        try:
            self._schedule.step()
        except Exception:
            self.undo()
            raise
        return True

    def undo(self) -> None:
        for table, contents in self._before:
            table.update(contents)


def _parts_of(schedule: LRScheduler) -> list[LRScheduler]:
    inner = schedule.schedulers if isinstance(schedule, SequentialLR) else ()
    return [schedule, *(part for one in inner for part in _parts_of(one))]


def _is_built_in(schedule: LRScheduler) -> bool:
    kind = type(schedule)
    is_own = kind.__module__ == LambdaLR.__module__ and kind is not LambdaLR
    return is_own and "get_lr" not in vars(schedule) and "step" not in vars(schedule)
