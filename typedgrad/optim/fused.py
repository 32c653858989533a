"""Optimizers whose update of a parameter and its state is one elementwise kernel."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, overload

from typedgrad.backends.array import Array
from typedgrad.backends.devices import backend_of
from typedgrad.backends.formula import Formula, Term, maximum, where
from typedgrad.context import observed
from typedgrad.core.dry import script_check
from typedgrad.core.splits import Split
from typedgrad.core.variable import Variable, backend_for
from typedgrad.optim.optimizer import Loss, Optimizer, Table, evaluated, state_for
from typedgrad.optim.repeating import RepeatedStep
from typedgrad.rules.dtypes import DTYPES, HALVES, computed_as
from typedgrad.rules.errors import OptionError

Terms: TypeAlias = dict[str, Term]
Group: TypeAlias = Mapping[str, Any]
_Write: TypeAlias = Callable[[Term, Term, Terms, Terms], Term]

# Where a gradient stays 0, as for a dead ReLU, a running mean decays to a denormal number and
# sticks there. Processors are much slower on those, so state this small becomes 0.
_NEGLIGIBLE = {"f32": 1e-33, "f64": 1e-300}
_MASTER = "master"
_SMALLEST = {"f16": 2.0**-24, "bf16": 2.0**-133}  # From one subnormal half to the next.


class _Update(NamedTuple):
    formula: Formula
    slots: Mapping[str, float]
    scalars: tuple[float, ...]
    dtype: str


class Batch(NamedTuple):
    """The parameters of a group that one formula updates with the same scalars."""

    group: Group
    step: int
    update: _Update
    arrays: list[Array]  # For each parameter: its gradient, itself, and its state.
    states: list[Table]


class FusedOptimizer(Optimizer):
    """A subclass says what state and scalars a step has, and writes its formula on those.

    Scalars reach the kernel at run time, so a schedule compiles nothing. An option that is off is
    left out of them, and costs nothing.
    """

    _state_names: ClassVar[tuple[str, ...]]

    def _slots(self, group: Group) -> dict[str, float]:
        return dict.fromkeys(self._state_names, 0)

    def _scalars(self, group: Group, step: int) -> dict[str, float]:
        """The numbers that the formula needs at a step, which counts from 1."""
        raise NotImplementedError

    @staticmethod
    def _write(param: Term, grad: Term, state: Terms, given: Terms) -> Term:
        """The new parameter. It replaces the entries of `state` with their new values."""
        raise NotImplementedError

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], Loss]) -> Loss: ...
    def step(self, closure: Callable[[], Loss] | None = None) -> Loss | None:
        """Update the parameters. A `closure` is called first, and its result is returned."""
        loss = None if closure is None else evaluated(closure)
        for group in self.param_groups:
            stepped = [
                (x, x._grad.raw)
                for x in group["params"]
                if x._grad is not None and x._requires_grad
            ]
            for batch in self._batches(group, stepped) or ():
                formula, _, scalars, dtype = batch.update
                backend_of(batch.arrays[0].layout.device).update(
                    formula, batch.arrays, scalars, dtype
                )
                put = operator.setitem if observed else dict.__setitem__
                for state in batch.states:
                    put(state, "step", batch.step)
        script_check.count_step()
        return loss

    def _batches(
        self, group: Group, stepped: Sequence[tuple[Variable, Array]], starts: bool = True
    ) -> Collection[Batch] | None:
        """For parameters with their gradients. Unless it `starts` state, None if any is missing."""
        batches: dict[object, Batch] = {}
        for parameter, gradient in stepped:
            state, array = self.state[parameter], parameter.raw
            # PyTorch's SGD saves a momentum, but no count.
            step, layout = state.get("step", 1 if state else 0) + 1, array.layout
            batch = batches.get(key := (step, layout.dtype, layout.device))
            if batch is None:
                update = self._plan(group, step, layout.dtype)
                batch = batches[key] = Batch(group, step, update, [], [])
            arrays = batch.arrays
            arrays += gradient, array
            for name in batch.update.slots:
                if name not in state:
                    if not starts:
                        return None
                    _start(parameter, state, batch.update.slots)
                arrays.append(state[name].raw)
            batch.states.append(state)
        return batches.values()

    def _split(
        self, step: Callable[..., object], found: Sequence[tuple[Variable, Array | None]]
    ) -> Split | None:
        return RepeatedStep(self, found) if step is inspect.unwrap(FusedOptimizer.step) else None

    def _recipe(self, group: Group, step: int) -> tuple[object, dict[str, float]]:
        """All that decides the formula, and the scalars that it takes."""
        scalars = self._scalars(group, step)
        if group["weight_decay"] and "shrink" not in scalars:
            scalars["weight_decay"] = group["weight_decay"]
        return (*self._slots(group), *scalars, bool(group["maximize"])), scalars

    def _plan(self, group: Group, step: int, dtype: str) -> _Update:
        slots, (_, scalars) = self._slots(group), self._recipe(group, step)
        if dtype in HALVES:
            slots = {**slots, _MASTER: 0}
        maximize = bool(group["maximize"])
        formula = _formula(self._write, tuple(slots), tuple(scalars), maximize, dtype)
        return _Update(formula, slots, tuple(map(float, scalars.values())), computed_as(dtype))

    def _check_options(self, group: dict[str, Any]) -> None:
        for name, default in self.defaults.items():
            if isinstance(default, bool):
                continue
            below_one = name == "betas"
            at_most_one = name in ("rho", "alpha")
            for value in group[name] if below_one else (group[name],):
                if not value >= 0 or (below_one and value >= 1) or (at_most_one and value > 1):
                    limit = " and below 1" * below_one + " and at most 1" * at_most_one
                    raise OptionError(
                        f"needs {name} of at least 0{limit}, but got {name}={group[name]}",
                        type(self).__name__,
                    )

    def _keeps(self, name: str) -> bool:
        return name in ("step", _MASTER, *self._state_names)


@functools.cache
def _formula(
    write: _Write, slots: Sequence[str], scalars: Sequence[str], maximize: bool, dtype: str
) -> Formula:
    def update(grad: Term, param: Term, *rest: Term) -> tuple[Term, ...]:
        state = dict(zip(slots, rest[: len(slots)], strict=True))
        given = dict(zip(scalars, rest[len(slots) :], strict=True))
        if dtype in HALVES:
            param = _current(state.pop(_MASTER), param, dtype)
        if maximize:
            grad = -grad
        if "weight_decay" in given:
            grad = grad + given["weight_decay"] * param
        param = write(param, grad, state, given)
        kept = [where(abs(x) < _NEGLIGIBLE[computed_as(dtype)], 0, x) for x in state.values()]
        return (param, *kept, param) if dtype in HALVES else (param, *kept)

    name = write.__qualname__.split(".")[0].lower()
    return Formula(name, update, 2 + len(slots) + len(scalars))


def _start(parameter: Variable, state: Table, slots: Mapping[str, float]) -> None:
    for name, value in slots.items():
        if name not in state:
            state[name] = Variable(backend_for(parameter).write(state_for(parameter), value))


def _current(master: Term, value: Term, dtype: str) -> Term:
    """A half parameter in f32, where small updates add up.

    That is its master copy while no other half is nearer to it. Otherwise the parameter has been
    written since the last step, as by `assign` or by loading, and its value wins.
    """
    # Veltkamp's splitting rounds to the digits of a half. Its product is exact, so may be fused.
    split = master + master * (DTYPES[dtype].epsilon / DTYPES["f32"].epsilon)
    rounded = split - (split - master)
    allowed = maximum(abs(master - rounded), _SMALLEST[dtype] / 2)
    return where(abs(master - value) <= allowed, master, value)
