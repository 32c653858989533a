"""Learning-rate schedules. Call `step()` after the optimizer's, each step or each epoch.

Most of them change the rate that they find, so several on one optimizer multiply.
"""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from typedgrad.annotations.ranks import D0
from typedgrad.context import live_step, real_work, will_replay
from typedgrad.core.modes import remember
from typedgrad.core.state_dicts import number
from typedgrad.core.variable import Variable
from typedgrad.optim.optimizer import Optimizer
from typedgrad.optim.schedule import LRScheduler, Schedule
from typedgrad.rules.errors import OptionError

__all__ = [
    "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR", "LRScheduler", "LambdaLR",
    "LinearLR", "MultiStepLR", "OneCycleLR", "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._need(step_size >= 1, "step_size of at least 1", step_size=step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scaled(self.gamma if due else 1)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** self.milestones.count(self.last_epoch))

    def _options(self) -> dict[str, Any]:
        return {**super()._options(), "milestones": Counter(self.milestones)}


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class LinearLR(LRScheduler):
    """A warm-up: a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._need(0 < start_factor <= 1, "start_factor in (0, 1]", start_factor=start_factor)
        self._need(0 <= end_factor <= 1, "end_factor in [0, 1]", end_factor=end_factor)
        self._need(total_iters >= 1, "total_iters of at least 1", total_iters=total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if not 0 < self.last_epoch <= self.total_iters:
            return self._scaled(1 if self.last_epoch else self.start_factor)
        slope = (self.end_factor - self.start_factor) / self.total_iters
        return self._scaled(1 + slope / (self.start_factor + slope * (self.last_epoch - 1)))


class CosineAnnealingLR(LRScheduler):
    """Half a cosine wave from the rate down to `eta_min` in `T_max` steps, then up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._need(T_max >= 1, "T_max of at least 1", T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if not self.last_epoch:
            return self.get_last_lr()
        before, now = (_cosine(1, 0, (self.last_epoch - back) / self.T_max) for back in (1, 0))
        floor = self.eta_min
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # Nothing is left to scale.
            return [floor + (base - floor) * now for base in self.base_lrs]
        return [floor + (rate - floor) * now / before for rate in self.get_last_lr()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine wave down to `eta_min` in `T_0` steps, then again, `T_mult` times as long."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._need(min(T_0, T_mult) >= 1, "T_0 and T_mult of at least 1", T_0=T_0, T_mult=T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        steps, period = self._place(self.last_epoch)
        return [_cosine(base, self.eta_min, steps / period) for base in self.base_lrs]

    def _differences(self, saved: Mapping[str, Any]) -> list[str]:
        place = zip(("T_cur", "T_i"), self._place(number(saved["last_epoch"])), strict=True)
        return super()._differences(saved) + [
            f"{name} is {number(saved[name])} in the state, but would be {own} here"
            for name, own in place
            if name in saved and number(saved[name]) != own
        ]

    def _place(self, steps: int) -> tuple[int, int]:
        """The steps since the last restart, and from that one to the next."""
        period = self.T_0
        while self.T_mult > 1 and steps >= period:
            steps, period = steps - period, period * self.T_mult
        return steps % period, period


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(step)`. A list gives each group a function of its own."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.optimizer = optimizer
        self.lr_lambdas = self._each_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]

    def _options(self) -> dict[str, Any]:
        attributes = [getattr(factor, "__dict__", None) for factor in self.lr_lambdas]
        return {**super()._options(), "lr_lambdas": attributes}


class SequentialLR(LRScheduler):
    """One schedule after another, each from the first rate. The next starts at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        fits = len(milestones) == len(schedulers) - 1 and list(milestones) == sorted(milestones)
        self._need(fits, f"{len(schedulers) - 1} ascending milestones", milestones=milestones)
        if not all(isinstance(one, LRScheduler) for one in schedulers):
            raise OptionError(
                "needs schedules that step without a metric; step a ReduceLROnPlateau beside it",
                "SequentialLR",
            )
        if any(one.optimizer.param_groups is not optimizer.param_groups for one in schedulers):
            raise OptionError("needs schedules that were made for its optimizer", "SequentialLR")
        self.schedulers, self.starts = list(schedulers), [0, *milestones]
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        position = bisect.bisect_right(self.starts, self.last_epoch) - 1
        active = self.schedulers[position]
        remember(active, "last_epoch")
        active.last_epoch = self.last_epoch - self.starts[position] - 1
        if active.last_epoch < 0:
            self._set_rates(self.base_lrs)
        active.step()
        return self.get_last_lr()

    def _options(self) -> dict[str, Any]:
        inner = [one._options() for one in self.schedulers]
        return {**super()._options(), "_milestones": self.starts[1:], "_schedulers": inner}


class OneCycleLR(LRScheduler):
    """Up from `max_lr / div_factor` to `max_lr`, then far down; the momentum does the reverse.

    Give `total_steps`, or `epochs` and `steps_per_epoch`, and step it after every batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.optimizer = optimizer
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        counts = {"total_steps": total_steps, "epochs": epochs, "steps_per_epoch": steps_per_epoch}
        self._need(total >= 1, "total_steps, or epochs and steps_per_epoch, above 0", **counts)
        self._need(0 <= pct_start <= 1, "pct_start between 0 and 1", pct_start=pct_start)
        self._need(anneal_strategy in _CURVES, '"cos" or "linear"', anneal_strategy=anneal_strategy)
        can_cycle = not cycle_momentum or bool({"momentum", "betas"} & optimizer.defaults.keys())
        self._need(can_cycle, "an optimizer with momentum or betas", cycle_momentum=True)
        self.total_steps, self.cycle_momentum = total, cycle_momentum
        self._curve = _CURVES[anneal_strategy]
        rise = pct_start * total - 1
        self._turns = [0, rise, *[2 * rise] * three_phase, total - 1]
        self._rates, self._momenta = [], []
        for peak, low, high in zip(
            self._each_group("max_lr", max_lr),
            self._each_group("base_momentum", base_momentum),
            self._each_group("max_momentum", max_momentum),
            strict=True,
        ):
            first = peak / div_factor
            self._rates.append([first, peak, *[first] * three_phase, first / final_div_factor])
            self._momenta.append([high, low, *[high] * three_phase, high])
        for group, rates, momenta in zip(
            optimizer.param_groups, self._rates, self._momenta, strict=True
        ):
            group["initial_lr"] = rates[0]
            if _has_a_cycle(group):  # From an earlier one, which this replaces.
                group["max_lr"], group["min_lr"] = rates[1], rates[-1]
                group["max_momentum"], group["base_momentum"] = momenta[:2]
        super().__init__(optimizer, last_epoch)

    @live_step
    def step(self) -> None:
        self._need_steps_left()
        super().step()

    @real_work
    def _need_steps_left(self) -> None:
        if self.last_epoch >= self.total_steps:
            raise OptionError(f"was stepped more than total_steps={self.total_steps}", "OneCycleLR")

    def get_lr(self) -> list[float]:
        return [self._between(rates) for rates, _ in self._turning_values()]

    def _turning_values(self) -> Iterator[tuple[list[float], list[float]]]:
        """Each group's rates and momenta. PyTorch saves them in the optimizer's state."""
        for group, rates, momenta in zip(
            self.optimizer.param_groups, self._rates, self._momenta, strict=True
        ):
            if _has_a_cycle(group):
                first, rest = group["initial_lr"], len(rates) - 3
                rates = [first, group["max_lr"], *[first] * rest, group["min_lr"]]
                high = group.get("max_momentum", momenta[0])
                momenta = [high, group.get("base_momentum", momenta[1]), *[high] * (rest + 1)]
            yield rates, momenta

    def _options(self) -> dict[str, Any]:
        return {
            **super()._options(),
            "_schedule_phases": [{"end_step": step} for step in self._turns[1:]],
            "_anneal_func_type": "cos" if self._curve is _cosine else "linear",
        }

    def _set_rates(self, rates: Sequence[float]) -> None:
        super()._set_rates(rates)
        if self.cycle_momentum:
            groups = self.optimizer.param_groups
            for group, (_, momenta) in zip(groups, self._turning_values(), strict=True):
                if "betas" in group:
                    group["betas"] = (self._between(momenta), group["betas"][1])
                else:
                    group["momentum"] = self._between(momenta)

    def _between(self, values: Sequence[float]) -> float:
        """The value now, on the curve that passes through `values` at the turning points."""
        last = len(self._turns) - 2
        phase = next((n for n in range(last) if self.last_epoch <= self._turns[n + 1]), last)
        start, end = self._turns[phase : phase + 2]
        done = (self.last_epoch - start) / (end - start) if end != start else 1
        return self._curve(values[phase], values[phase + 1], done)


class ReduceLROnPlateau(Schedule):
    """Multiplies the rate by `factor` when a metric has not improved for over `patience` steps.

    To improve is to beat the best by `threshold`, which is a share of it or an amount. The
    `cooldown` steps after a cut do not count. It is no `LRScheduler`, as `step` needs the metric.
    """

    _SAVED = ("last_epoch", "best", "num_bad_epochs", "cooldown_counter")

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        self._need(mode in ("min", "max"), '"min" or "max"', mode=mode)
        self._need(0 <= factor < 1, "factor in [0, 1)", factor=factor)
        self._need(
            threshold_mode in ("rel", "abs"), '"rel" or "abs"', threshold_mode=threshold_mode
        )
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.min_lr, self.eps = cooldown, min_lr, eps
        self._each_group("min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: float | Variable[Any, D0, Any]) -> None:
        """Take the metric, usually an epoch's validation loss."""
        if will_replay():
            raise RuntimeError("a replay would not step ReduceLROnPlateau; step it outside tg.jit")
        value = float(metrics)
        remember(self, *self._SAVED)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            floors = self._each_group("min_lr", self.min_lr)
            self._set_rates(list(map(self._cut, self.get_last_lr(), floors)))
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0

    def _options(self) -> dict[str, Any]:
        worst = math.inf if self.mode == "min" else -math.inf
        floors = self._each_group("min_lr", self.min_lr)
        return {**super()._options(), "min_lrs": floors, "mode_worse": worst}

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def _cut(self, rate: float, floor: float) -> float:
        lower = max(rate * self.factor, floor)
        return lower if rate - lower > self.eps else rate


def _has_a_cycle(group: Mapping[str, Any]) -> bool:
    return "max_lr" in group and "min_lr" in group


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def _line(start: float, end: float, done: float) -> float:
    return start + (end - start) * done


_CURVES = {"cos": _cosine, "linear": _line}
