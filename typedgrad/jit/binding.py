"""Turns steps whose slots have memory into as few Python calls as their backends allow."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.devices import own_backend
from typedgrad.context import Observer, Prepare, Run, observing
from typedgrad.jit.steps import Call, Elementwise, Launch, Step, View, mapped


class _Collector(Observer):
    """Learns how a backend would run a formula, and lets it run nothing."""

    def __init__(self) -> None:
        self.steps: list[Launch | Call] = []

    def defers(self, prepare: Prepare, arguments: tuple[Any, ...]) -> bool:
        self.steps.append(Launch(prepare, arguments))
        return True

    def step(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.steps.append(Call(function, arguments, None))


def bind(steps: Sequence[Step]) -> list[Callable[[], object]]:
    collector = _Collector()
    with observing(collector):
        for step in steps:
            if isinstance(step, Elementwise):
                operands, results = mapped((step.operands, step.results), View, View.array)
                backend = own_backend(step.layout.device)
                _, kernel = backend.prepare(step.formula, operands, step.dtype, results)
                kernel(operands, results)
            else:
                arguments = mapped(step.arguments, View, View.array)
                collector.steps.append(step._replace(arguments=arguments))
    return _runs_of(collector.steps)


def joined(launch: Callable[[], object]) -> list[Callable[[], object]]:
    """The launches that a function would make, as few calls. It must not write in any other way."""
    collector = _Collector()
    with observing(collector):
        launch()
    return _runs_of(collector.steps)


def _launcher_of(step: Launch | Call) -> object:
    """Equal for launches that one call can make. An observed backend is a copy of the real one."""
    if isinstance(step, Call):
        return None
    owner = getattr(step.prepare, "__self__", None)
    return own_backend(owner.device) if isinstance(owner, Backend) else step.prepare


def _runs_of(steps: Sequence[Launch | Call]) -> list[Callable[[], object]]:
    runs: list[Callable[[], object]] = []
    for _, alike in itertools.groupby(steps, _launcher_of):
        group = list(alike)
        if isinstance(group[0], Launch):
            runs.append(group[0].prepare([launch.arguments for launch in group]))
            continue
        for call in group:
            assert isinstance(call, Call)
            run = functools.partial(call.function, *call.arguments)
            runs.append(
                run if call.result is None else functools.partial(_into, call.result.array(), run)
            )
    return runs


def _into(target: Array, compute: Callable[[], Array]) -> None:
    own_backend(target.layout.device).write(target, compute())
