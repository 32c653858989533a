"""Turns steps whose slots have memory into as few Python calls as their backends allow."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from typedgrad.backends.array import Array
from typedgrad.backends.contract import Backend
from typedgrad.backends.devices import own_backend
from typedgrad.context import Observer, Prepare, Run, observing
from typedgrad.core.splits import Split, split_of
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


class _Piece(NamedTuple):
    step: Launch | Call
    split: Split | None

    def is_compiled(self) -> bool:
        return isinstance(self.step, Launch) or self.split is not None


def bind(steps: Sequence[Step]) -> list[Run]:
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
    runs: list[Run] = []
    for _, alike in itertools.groupby(map(_piece, collector.steps), _Piece.is_compiled):
        pieces = list(alike)
        # A step that is all on the host gains nothing by running ahead of nothing.
        end = len(pieces)
        while end and (last := pieces[end - 1].split) and type(last).launch is Split.launch:
            end -= 1
        if any(piece.split for piece in pieces[:end]):
            runs.append(_Stretch(pieces[:end]).run)
            del pieces[:end]
        runs += [run for run, _ in _runs_of([piece.step for piece in pieces])]
    return runs


def _piece(step: Launch | Call) -> _Piece:
    if isinstance(step, Launch):
        return _Piece(step, None)
    results = [] if step.result is None else [step.result.array()]
    return _Piece(step, split_of(step.function, *results, *step.arguments))


class _Stretch:
    """Launches with split steps among them. All that the host has to do comes first."""

    def __init__(self, pieces: Sequence[_Piece]) -> None:
        self._pieces = pieces
        self._splits = [piece.split for piece in pieces if piece.split]
        self._ends = [split.end for split in self._splits if type(split).end is not Split.end]
        self._runs: list[tuple[Run, int]] | None = None
        self._owners: list[int] = []  # For each launch, the position of its piece.
        self._plain_runs: dict[int, list[tuple[Run, int]]] = {}

    def run(self) -> None:
        runs = self._join() if self._runs is None else self._runs
        if runs is None:
            return self._run_plainly(0)
        begun = 0
        try:
            for split in self._splits:
                if not split.begin():
                    break
                begun += 1
        except Exception:  # The step itself will raise it, after what comes before it has run.
            pass
        finally:  # Also on Ctrl-C.
            if begun < len(self._splits):
                for split in reversed(self._splits[:begun]):
                    split.undo()
        if begun < len(self._splits):
            self._runs = None
            return self._run_plainly(0)
        for run, first in runs:
            if made := run():  # The last of them is a check, and has failed.
                position = self._owners[first + made - 1]
                for index, (_, own) in reversed([*enumerate(self._pieces)]):
                    if own:
                        (own.end if index < position else own.undo)()
                return self._run_plainly(position)
        for end in self._ends:
            end()

    def _join(self) -> list[tuple[Run, int]] | None:
        if not all(split.plan() for split in self._splits):
            return None
        collector, self._owners = _Collector(), []
        with observing(collector):
            for position, (step, split) in enumerate(self._pieces):
                if split:
                    split.launch()
                else:
                    collector.steps.append(step)
                self._owners += [position] * (len(collector.steps) - len(self._owners))
        self._runs = _runs_of(collector.steps)
        return self._runs

    def _run_plainly(self, start: int) -> None:
        """The steps from `start` on, with each live one called in its turn."""
        if start not in self._plain_runs:
            self._plain_runs[start] = _runs_of([piece.step for piece in self._pieces[start:]])
        for run, _ in self._plain_runs[start]:
            run()


def _launcher_of(step: Launch | Call) -> object:
    """Equal for launches that one call can make. An observed backend is a copy of the real one."""
    if isinstance(step, Call):
        return None
    owner = getattr(step.prepare, "__self__", None)
    return own_backend(owner.device) if isinstance(owner, Backend) else step.prepare


def _runs_of(steps: Sequence[Launch | Call]) -> list[tuple[Run, int]]:
    """Each with the position of its first step."""
    runs: list[tuple[Run, int]] = []
    first = 0
    for _, alike in itertools.groupby(steps, _launcher_of):
        group = list(alike)
        if isinstance(group[0], Launch):
            runs.append((group[0].prepare([launch.arguments for launch in group]), first))
        for position, call in enumerate(group, first):
            if isinstance(call, Call):
                run: Run = functools.partial(call.function, *call.arguments)
                if call.result is not None:
                    run = functools.partial(_into, call.result.array(), run)
                runs.append((run, position))
        first += len(group)
    return runs


def _into(target: Array, compute: Callable[[], Array]) -> None:
    own_backend(target.layout.device).write(target, compute())
