"""What each thread is doing: whether it records a graph, and who observes its work.

The dry run, `tg.jit`'s recorder, the profiler and the anomaly check are observers. The rest of the
package only announces what it does, and costs nothing more while nobody observes.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
Run: TypeAlias = Callable[[], Any]
# Takes the arguments of several launches, and gives a function that runs them in order.
Prepare: TypeAlias = Callable[[Sequence[Any]], Callable[[], object]]


class Observer:
    """Override the events of interest. One that gets `run` calls it, or gives a result instead."""

    is_dry = False  # Whether values are placeholders.
    replays = False  # Whether the work will be repeated without its Python code.

    def backend(self, device: Any) -> Any:
        """A backend to use in place of the device's own. Only the outermost observer is asked."""

    @functools.cached_property
    def announcing(self) -> dict[Any, Any]:
        """For `backend_of`: each backend in the form that announces its kernels."""
        return {}

    def module(self, run: Run, module: Any) -> Any:
        return run()

    def hook(self, run: Run, hook: Any) -> Any:
        return run()

    def op(self, run: Run, op: Any, arrays: Sequence[Any]) -> Any:
        return run()

    def composite(
        self, run: Run, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        return run()

    def gradient(self, run: Run, node: Any) -> Any:
        return run()

    def kernel(self, run: Run, backend: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        return run()

    def step(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return run()

    def effect(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return self.step(run, function, arguments)

    def real_work(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return run()

    def listing(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return run()

    def defers(self, prepare: Prepare, arguments: tuple[Any, ...]) -> bool:
        """Note a launch of compiled code, and say whether the caller is to leave it unrun."""
        return False

    def packs(self, pack: Callable[..., Any], weight: Any, options: tuple[Any, ...]) -> Any:
        """`pack(weight, *options)`, if it will be kept. Only the outermost observer is asked."""

    def registered(self, hook: Any) -> None:
        """A module or a gradient has a new hook."""

    def recorded(self, node: Any) -> None:
        """The graph has a new node."""

    def transferred(self, direction: Literal["upload", "download"], layout: Any) -> None:
        """Values have moved between the host and a device."""

    def reads(self, owner: Any, attribute: str) -> None:
        """What happens next depends on a Variable's gradient or a module's mode."""

    def writes(self, owner: Any, attribute: str) -> None:
        """An attribute that outlives the call is about to be set."""


class Context(threading.local):
    observers: tuple[Observer, ...] = ()  # Outermost first.
    recording = True
    outer_recording: Any = None  # What each open `no_grad` will restore, as a linked list.
    stream: list[int] | None = None  # A random stream of this thread's own.
    # Running counts. Whoever wants to know what some code did compares them before and after.
    host_reads = 0  # Values that left the graph for the host, where no derivative follows them.
    flops_skipped = 0  # By dry runs: two for each multiply-add of a product or a convolution.
    placeholders_read = 0
    sizes_guessed = 0


context = Context()
# Has an item for each open `observing` of any thread. Reading a thread's own attribute is slow, so
# the paths that every op takes ask `observed and context.observers`.
observed: list[None] = []


class observing:
    """Within this, exactly these observe the thread. To add one, list `*context.observers` first.

    It is no generator, which Ctrl-C can leave suspended, to bring back old observers much later.
    """

    def __init__(self, *observers: Observer) -> None:
        self.observers = observers

    def __enter__(self) -> None:
        observed.append(None)
        self.previous, context.observers = context.observers, self.observers

    def __exit__(self, *error: object) -> None:
        context.observers = self.previous
        observed.pop()


def announce(event: str, run: Run, *details: object) -> Any:
    """Call `run` through each observer's method of this name."""
    for observer in context.observers:
        run = functools.partial(getattr(observer, event), run, *details)
    return run()


def will_replay() -> bool:
    """Whether `tg.jit` is recording this thread."""
    return bool(context.observers) and context.observers[0].replays


def _announced(event: str, function: _Function) -> _Function:
    @functools.wraps(function)
    def announced(*arguments: Any, **options: Any) -> Any:
        if not (observed and context.observers):
            return function(*arguments, **options)
        bound = functools.partial(function, **options) if options else function
        return announce(event, functools.partial(bound, *arguments), bound, arguments)

    return cast(_Function, announced)


def live_step(function: _Function) -> _Function:
    """Mark work that a replay repeats by calling it again, with the arrays of that time.

    It returns a new array, or None. It may read values, and keep state on the host.
    """
    return _announced("step", function)


def effect(function: _Function) -> _Function:
    """Mark a `live_step` that returns nothing, and that a dry run skips: a check of values, say."""
    return _announced("effect", function)


def real_work(function: _Function) -> _Function:
    """Mark a function that needs true values, or leaves a lasting trace.

    A dry run skips it, and gives None, so its result must be optional.
    """
    return _announced("real_work", function)


def composite(function: _Function) -> _Function:
    """Mark a function that a graph of ops may keep as one node, in place of the ops that it calls.

    That serves where ONNX has the whole function, or where its ops depend on the inputs' sizes.
    """

    @functools.wraps(function)
    def announced(*args: Any, **kwargs: Any) -> Any:
        if not (observed and context.observers):
            return function(*args, **kwargs)
        run = functools.partial(function, *args, **kwargs)
        return announce("composite", run, announced, args, kwargs)

    return cast(_Function, announced)


def own_listing(function: _Function) -> _Function:
    """Mark a `listing` that does not look inside the members."""
    vars(function)["is_shallow"] = True
    return listing(function)


def listing(function: _Function) -> _Function:
    """Mark a function that lists the named members of its first argument.

    A replay then depends on that list, and not on every attribute that was looked at to make it.
    """
    return _announced("listing", function)
