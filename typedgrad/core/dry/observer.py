"""`tg.dry_run()`: every op runs its rule, and none its kernel."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from typedgrad.backends.array import Array, layout_of
from typedgrad.backends.devices import Device
from typedgrad.backends.dry import DryBackend, DryStorage, placeholder
from typedgrad.context import Observer, Run, context, observing
from typedgrad.core import random_stream
from typedgrad.core.dry.isolation import CannotFork, in_a_copy
from typedgrad.core.graph import saved_in
from typedgrad.core.modes import is_dry
from typedgrad.core.op import Op
from typedgrad.rules.spec import Spec

_Result = TypeVar("_Result")


_dry_backend = functools.cache(DryBackend)


class DryRun(Observer):
    is_dry = True

    def __init__(self) -> None:
        self.undo: dict[tuple[int, str], Callable[[], None]] = {}  # By owner and attribute.

    def backend(self, device: Device) -> DryBackend:
        return _dry_backend(device)

    def op(self, run: Run, op: Op[Any], arrays: Sequence[Any]) -> Any:
        if op.rule is None:
            return run()
        answer = op.rule(*[x.layout.spec if isinstance(x, Array) else x for x in arrays])
        device, is_one = arrays[0].layout.device, isinstance(answer, Spec)
        specs = [answer] if is_one else answer
        outputs = tuple([placeholder(layout_of(device, y.dtype, y.shape)) for y in specs])
        context.flops_skipped += op.flops(arrays, outputs[0])
        return outputs[0] if is_one else outputs

    def effect(self, run: Run, *details: object) -> None:
        pass

    def real_work(self, run: Run, *details: object) -> None:
        pass

    def writes(self, owner: object, attribute: str) -> None:
        if (id(owner), attribute) not in self.undo:
            self.undo[id(owner), attribute] = _restorer(owner, attribute)

    def module(self, run: Run, module: object) -> Any:
        if (id(module), "*") not in self.undo:
            self.undo[id(module), "*"] = _placeholder_remover(module)
        return run()


def guesses_so_far() -> int:
    """How often this thread's dry runs have made up a value, or a size that depends on values."""
    return context.sizes_guessed + context.placeholders_read


def traceless_dry_run(function: Callable[[], _Result], echo: bool = False) -> _Result:
    """Dry-run `function`, and leave all Python state as it was. It may raise `Inconclusive`."""
    dry = dry_run()(function)
    # Inside a dry run that the user began, such as `typedgrad check`, it is just a part of that.
    if is_dry():
        return dry()
    try:
        return in_a_copy(dry, echo)
    except CannotFork:
        from typedgrad.core.dry.rollback import rolled_back  # Most systems never need it.
    return rolled_back(dry, echo)


@contextlib.contextmanager
def dry_run() -> Iterator[None]:
    """A context, or a decorator, in which this thread checks dtypes, shapes and devices only.

    It needs no data, memory or driver: Variables keep their device, but have no storage.
    Parameters, buffers, gradients, optimizer state and the random stream come out as they went in.
    `item()` and `numpy()` give placeholders, and a size that depends on data takes its upper
    bound. What was made inside keeps its shape outside, but raises if its values are needed.
    """
    run, stream = DryRun(), context.stream
    try:
        context.stream = [*random_stream.get_state()]  # Draws move only this copy.
        with observing(run):  # Nothing is computed, so outer observers have nothing to see.
            yield
    finally:
        context.stream = stream
        for restore in reversed(run.undo.values()):
            restore()


def _restorer(owner: object, name: str) -> Callable[[], None]:
    value = getattr(owner, name)
    items = copy.copy(value) if isinstance(value, list | dict | set) else ()

    def restore() -> None:
        if isinstance(value, list):
            value[:] = items
        elif isinstance(value, dict | set):
            value.clear()
            value.update(items)
        object.__setattr__(owner, name, value)

    return restore


def _placeholder_remover(owner: object) -> Callable[[], None]:
    """Takes back whatever Variables the dry run leaves in the attributes of `owner`.

    A cached mask or a recurrent state would otherwise break the first real call.
    """
    state = vars(owner)
    before = dict(state)
    items = {name: copy.copy(x) for name, x in before.items() if type(x) in (list, dict)}

    def restore() -> None:
        for name in [name for name, value in state.items() if _holds_dry(value)]:
            if name not in before:
                del state[name]
                continue
            value = state[name] = before[name]
            if name in items:
                value.clear()
                (value.extend if isinstance(value, list) else value.update)(items[name])

    return restore


def _holds_dry(value: object) -> bool:
    arrays = (x if isinstance(x, Array) else x.raw for x in saved_in(value))
    return any(isinstance(array.storage, DryStorage) for array in arrays)
