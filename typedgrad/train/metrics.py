"""Means over an epoch, and the decision to stop."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

from typedgrad.annotations.ranks import D0
from typedgrad.backends.formula import Formula
from typedgrad.context import real_work
from typedgrad.core.check import check
from typedgrad.core.modes import remember
from typedgrad.core.state_dicts import flatten, number, section
from typedgrad.core.variable import Variable, backend_for
from typedgrad.rules.errors import ShapeError
from typedgrad.rules.spec import need_choice, need_whole
from typedgrad.train import processes
from typedgrad.train.sharding import current_share

_ACCUMULATE = Formula("accumulate", lambda total, value, weight: total + weight * value)


class Metrics:
    """Means over batches and ranks. They add up on the device, which waits only in `means`."""

    def __init__(self) -> None:
        self._totals: dict[str, Variable | float] = {}
        self._rows: dict[str, float] = {}

    def add(self, rows: int, /, **values: Variable[Any, D0, Any] | float) -> None:
        """Count values that are each a mean over `rows` examples: `add(len(x), loss=loss)`."""
        for name, value in values.items():
            if isinstance(value, Variable) and value.ndim:
                raise ShapeError(
                    f"takes values of rank 0, but {name} has the shape {value.shape}; use .mean()",
                    "Metrics",
                )
        remember(self, "_totals", "_rows")
        weight = rows / current_share().copies
        for name, value in values.items():
            self._totals[name] = _plus(self._totals.get(name, 0.0), value, weight)
            self._rows[name] = self._rows.get(name, 0) + weight

    def means(self) -> dict[str, float]:
        """The mean of each value since the last call. Under MPI, every rank must call it."""
        totals, rows = self._combined()
        remember(self, "_totals", "_rows")
        self._totals, self._rows = {}, {}
        return {name: totals[name] / rows[name] if rows[name] else math.nan for name in totals}

    def state_dict(self) -> dict[str, Variable]:
        totals, rows = self._combined()
        return flatten({"totals": totals, "rows": rows})

    def load_state_dict(self, state: Mapping[str, Variable]) -> None:
        remember(self, "_totals", "_rows")
        own = {} if processes.rank() else state  # It holds the sums over all ranks.
        self._totals = {name: number(x) for name, x in section(own, "totals").items()}
        self._rows = {name: number(x) for name, x in section(own, "rows").items()}

    def _combined(self) -> tuple[dict[str, float], dict[str, float]]:
        own = [(name, float(total), self._rows[name]) for name, total in self._totals.items()]
        totals: dict[str, float] = {}
        rows: dict[str, float] = {}
        for theirs in processes.exchange("the combining of metrics", own):
            for name, total, count in theirs:
                totals[name] = totals.get(name, 0.0) + total
                rows[name] = rows.get(name, 0.0) + count
        return totals, rows


def _plus(total: Variable | float, value: Variable | float, weight: float) -> Variable | float:
    leader = total if isinstance(total, Variable) else value
    if not isinstance(leader, Variable):
        return float(total) + weight * float(value)
    backend = backend_for(leader)
    dtype = "f64" if "f64" in backend.properties().features else "f32"
    operands = [
        x.detach().to(leader.device).raw if isinstance(x, Variable) else float(x)
        for x in (total, value, weight)
    ]
    return Variable(backend.elementwise(_ACCUMULATE, operands, dtype)[0])


class EarlyStopping:
    """Stops once `metric` has not beaten its best by `min_delta` for `patience` epochs in a row."""

    def __init__(
        self,
        metric: str = "val_loss",
        patience: int = 3,
        mode: Literal["min", "max"] = "min",
        min_delta: float = 0.0,
    ) -> None:
        check(need_whole, "patience", patience, 1, name="EarlyStopping")
        check(need_choice, "mode", mode, ("min", "max"), name="EarlyStopping")
        self.metric, self.patience, self.min_delta = metric, patience, min_delta
        self._sign = 1 if mode == "min" else -1
        self.best = self._sign * math.inf
        self.waited = 0

    @property
    def should_stop(self) -> bool:
        return self.waited >= self.patience

    def update(self, metrics: Mapping[str, float]) -> bool:
        """Take an epoch's metrics, and tell whether they are the best so far."""
        if self.metric not in metrics:
            raise KeyError(f"EarlyStopping watches {self.metric}, but got {', '.join(metrics)}")
        value = metrics[self.metric]
        improved = self._sign * value < self._sign * self.best - self.min_delta
        self._note(value, improved)
        return improved

    @real_work
    def _note(self, value: float, improved: bool) -> None:
        self.best, self.waited = (value, 0) if improved else (self.best, self.waited + 1)

    def state_dict(self) -> dict[str, Variable]:
        return flatten({"best": float(self.best), "waited": self.waited})

    def load_state_dict(self, state: Mapping[str, Variable]) -> None:
        remember(self, "best", "waited")
        self.best, self.waited = number(state["best"]), number(state["waited"])
