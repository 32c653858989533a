"""Tries the Trainer's steps before training, and tells real errors from those of a dry run."""

import contextlib
from collections.abc import Callable
from typing import TypeAlias

from typedgrad.backends.contract import Backend
from typedgrad.backends.cpu.reference import ReferenceBackend
from typedgrad.backends.devices import CPU, Device
from typedgrad.backends.dry import NoValuesError
from typedgrad.context import Observer, observing
from typedgrad.core.dry.isolation import Inconclusive, in_a_copy
from typedgrad.core.dry.observer import dry_run, guesses_so_far, traceless_dry_run
from typedgrad.core.modes import is_dry
from typedgrad.rules.errors import MismatchError

# What is tried, in words, and the call that tries it.
Stages: TypeAlias = list[tuple[str, Callable[[], object]]]


def try_stages(stages: Stages) -> None:
    """Raise what running `stages` would raise, or `Inconclusive`. They leave no trace."""
    if is_dry():  # Whoever began that dry run judges its errors.
        with dry_run():
            return _run(stages)
    doubt = traceless_dry_run(lambda: _doubt_in(stages))
    if doubt is not None:
        try:
            in_a_copy(lambda: _run_with_values(stages))
        except Inconclusive:
            raise Inconclusive(doubt) from None


def _run(stages: Stages) -> None:
    for what, call in stages:
        try:
            call()
        except Exception as error:
            kind = "dry run" if is_dry() else "trial"
            error.add_note(f"Trainer found this before training, in a {kind} of the {what}.")
            raise


def _doubt_in(stages: Stages) -> str | None:
    """Run dry. An error that may come of made-up values is described, and not raised."""
    at_first = guesses_so_far()
    for stage in stages:
        at_stage = guesses_so_far()
        try:
            _run([stage])
        except Exception as error:
            # A value that an earlier step has read, say for a log, hardly sets this one's sizes.
            harmless = at_stage if isinstance(error, MismatchError) else at_first
            if guesses_so_far() == harmless and not isinstance(error, NoValuesError):
                raise
            return f"the {stage[0]} needs real values, and without them raised {error!r}"
    return None


class _OnNumPy(Observer):
    """A forked process can neither compile nor reach a GPU."""

    def __init__(self) -> None:
        self.host = ReferenceBackend(CPU())

    def backend(self, device: Device) -> Backend:
        if device is not CPU():
            raise Inconclusive(f"it runs on {device.label}")
        return self.host


def _run_with_values(stages: Stages) -> None:
    # A loss that is not finite is left to the real run, which knows the step.
    with observing(_OnNumPy()), contextlib.suppress(FloatingPointError):
        _run(stages)
