"""A fused optimizer's step in the replays of a jitted function, where its arrays stay the same."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from typedgrad.backends.array import Array
from typedgrad.backends.contract import ElementwiseKernel
from typedgrad.backends.devices import own_backend
from typedgrad.core.dry import script_check
from typedgrad.core.variable import Variable
from typedgrad.jit.binding import joined
from typedgrad.jit.watches import Watches

if TYPE_CHECKING:
    from typedgrad.optim.fused import FusedOptimizer, Group


class _Batch:
    """The parameters of a group that have one dtype and one count of steps, and so one formula."""

    def __init__(self, optimizer: FusedOptimizer, group: Group, step: int, dtype: str) -> None:
        self._plan = functools.partial(optimizer._plan, group, dtype=dtype)
        self.update = self._plan(step + 1)
        self._states: list[dict[str, Any]] = []
        self._launches: list[tuple[ElementwiseKernel, tuple[Array, ...], list[Array]]] = []
        self._joined: list[Callable[[], object]] | None = None
        self._step, self._same_scalars = step, False

    def add(self, parameter: Variable, gradient: Array, state: dict[str, Any]) -> None:
        formula, slots, scalars, dtype = self.update
        written = [parameter.raw, *(state[name].raw for name in slots)]
        backend = own_backend(parameter.raw.layout.device)
        _, kernel = backend.prepare(formula, (gradient, *written, *scalars), dtype, written)
        self._launches.append((kernel, (gradient, *written), written))
        self._states.append(state)

    def plan_next(self) -> bool:
        """Whether the same kernels serve the next step."""
        steps = {state.get("step") for state in self._states}
        if len(steps) > 1 or None in steps:
            return False
        self._step = steps.pop() + 1  # type: ignore[operator]
        before, self.update = self.update, self._plan(self._step)
        self._same_scalars = self.update.scalars == before.scalars
        return self.update.formula is before.formula

    def run(self) -> None:
        if self._same_scalars:  # As with SGD at a fixed rate. Then the launches are the same too.
            self._joined = self._joined or joined(self._launch)
            for run in self._joined:
                run()
        else:
            self._joined = None
            self._launch()
        for state, (_, _, written) in zip(self._states, self._launches, strict=True):
            dict.__setitem__(state, "step", self._step)  # Nobody observes a replay.
            for array in written:
                array.storage.mark_written()

    def _launch(self) -> None:
        for kernel, arrays, written in self._launches:
            kernel((*arrays, *self.update.scalars), written)


class RepeatedStep:
    """Keeps the kernels of a step while the optimizer has the same parameters and state."""

    def __init__(self, optimizer: FusedOptimizer, step: Callable[[], object]) -> None:
        self._optimizer, self._step = optimizer, step
        self._is_replay = False
        self._batches: list[_Batch] = []
        self._watches = Watches()

    def __call__(self) -> None:
        batches = self._batches
        if batches and not self._watches.changed() and all(map(_Batch.plan_next, batches)):
            for batch in batches:
                batch.run()
            script_check.count_step()
            return
        self._batches = []
        self._step()
        if self._is_replay:  # The recorded call has other gradients, and must not keep them.
            self._prepare()
        self._is_replay = True

    def _prepare(self) -> None:
        optimizer, watches = self._optimizer, Watches()
        batches: dict[object, _Batch] = {}

        def watch(read: Callable[..., Any], *arguments: object) -> Any:
            reader = functools.partial(read, *arguments)
            watches.add("the state", reader, value := reader())
            return value

        states, groups = (watch(getattr, optimizer, name) for name in ("state", "param_groups"))
        watches.add_contents("the parameters", groups)
        for position, group in enumerate(groups):
            watches.add_contents("the parameters", watch(group.get, "params"))
            for parameter in group["params"]:
                if parameter._grad is None or not watch(getattr, parameter, "_requires_grad"):
                    continue
                state = watch(states.get, parameter)
                key = (position, state["step"], watch(getattr, parameter, "raw").dtype)
                if key not in batches:
                    batches[key] = _Batch(optimizer, group, *key[1:])
                for name in batches[key].update.slots:
                    watch(state.get, name)
                batches[key].add(parameter, parameter._grad.raw, state)
        self._batches, self._watches = list(batches.values()), watches
