"""The bases of learning-rate schedules: setting rates, saving and loading."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from typedgrad.context import live_step
from typedgrad.core.modes import is_dry, remember
from typedgrad.core.state_dicts import flatten, leaves, number
from typedgrad.core.variable import Variable
from typedgrad.optim.loading import differing_options
from typedgrad.optim.optimizer import Optimizer
from typedgrad.rules.errors import OptionError, ShapeError

_caught_up = weakref.WeakSet[Optimizer]()  # By a schedule with `last_epoch`.


class Schedule:
    """What sets an optimizer's rates, and can be saved."""

    optimizer: Optimizer
    _SAVED: tuple[str, ...] = ("last_epoch",)

    def get_last_lr(self) -> list[float]:
        """Each group's rate now."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Variable]:
        """Where the schedule has got to. Its options are not saved."""
        numbers = {name: getattr(self, name) for name in self._SAVED}
        return flatten({**numbers, "_last_lr": self.get_last_lr()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to the saved step of the schedule, and give the optimizer its rates.

        PyTorch's states hold options too, and one that differs from this schedule's is an error.
        """
        saved = dict(leaves(state))
        rates = [f"_last_lr.{position}" for position in range(len(self.optimizer.param_groups))]
        missing = [key for key in (*self._SAVED, *rates) if key not in saved]
        if missing:
            lines = ["cannot load this state, and is unchanged:", *missing]
            raise ShapeError("\n  missing: ".join(lines), type(self).__name__)
        if differing := self._differences(saved):
            lines = ["cannot load a state with other options; make it with these:", *differing]
            raise OptionError("\n  ".join(lines), type(self).__name__)
        remember(self, *self._SAVED)
        for name in self._SAVED:
            setattr(self, name, number(saved[name]))
        for position, group in enumerate(self.optimizer.param_groups):
            for key in (f"base_lrs.{position}", f"_schedulers.0.base_lrs.{position}"):
                if key in saved:
                    group["initial_lr"] = number(saved[key])
        self._set_rates([number(saved[key]) for key in rates])

    def _options(self) -> dict[str, Any]:
        """The options under PyTorch's names, which are mostly those of the attributes."""
        return {name: x for name, x in vars(self).items() if name != "optimizer"}

    def _differences(self, saved: Mapping[str, Any]) -> list[str]:
        if type(self).load_state_dict is not Schedule.load_state_dict:
            return []  # A subclass that loads more than this class does sees to the rest.
        options = {key: x for key, x in saved.items() if key not in self._SAVED}
        return differing_options(self._options(), options)

    def _set_rates(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def _need(self, holds: bool, what: str, **got: object) -> None:
        if not holds:
            shown = " and ".join(f"{name}={value!r}" for name, value in got.items())
            raise OptionError(f"needs {what}, but got {shown}", type(self).__name__)

    def _each_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, Sequence) else [value] * count
        self._need(len(values) == count, f"one {name} for each of {count} groups", **{name: value})
        return values


class LRScheduler(Schedule):
    """The base of schedules. To write one, define `get_lr`.

    With `last_epoch`, it starts after that step, at the rate to which it would have come by then.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._need(last_epoch >= -1, "last_epoch of at least -1", last_epoch=last_epoch)
        self.optimizer = optimizer
        for group in optimizer.param_groups:
            group["initial_lr"] = group.get("initial_lr", group["lr"])
        self.last_epoch = -1  # How often `step` has been called since then.
        if last_epoch >= 0:
            self._go_back_to_the_first_rates()
        for _ in range(last_epoch + 2):
            self.step()

    @property
    def base_lrs(self) -> list[float]:
        """Each group's rate before any schedule."""
        return [group.get("initial_lr", group["lr"]) for group in self.optimizer.param_groups]

    def get_lr(self) -> list[float]:
        """Each group's rate for `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    @live_step
    def step(self) -> None:
        """Give the optimizer its next rates."""
        remember(self, "last_epoch")
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def _live_items(self) -> list[tuple[dict[str, Any], str]]:
        """What `step` sets. A jitted function that also reads one of them cannot be replayed."""
        return [(vars(self), "last_epoch"), *((x, "lr") for x in self.optimizer.param_groups)]

    def _go_back_to_the_first_rates(self) -> None:
        if self.optimizer in _caught_up:
            raise OptionError(
                "cannot take last_epoch, which would undo what another schedule on this optimizer "
                "did for its own; resume them with load_state_dict",
                type(self).__name__,
            )
        if not is_dry():
            _caught_up.add(self.optimizer)
        for group, rate in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = rate

    def _scaled(self, factor: float) -> list[float]:
        return [rate * factor for rate in self.get_last_lr()]
