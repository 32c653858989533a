"""`tg.checkpoint`: the backward pass computes again what the forward pass would have kept.

The function runs and is recorded as usual, and then each of its nodes drops what it saved. When a
gradient first reaches one of them, the function runs a second time, and each node borrows from its
twin in that run. So the graph has its usual shape, and all that works on graphs still does.
"""

from __future__ import annotations

import contextlib
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, cast

from typedgrad.backends.array import Array, Storage, tick
from typedgrad.context import Observer, Run, context, observing
from typedgrad.core import random_stream
from typedgrad.core.function import HasForward
from typedgrad.core.graph import Differentiable, Edges, Node, need_unchanged, saved_in
from typedgrad.core.modes import recording
from typedgrad.core.variable import Variable

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_PLAIN = (bool, int, float, str, type(None))


def checkpoint(
    # pyright does not count a module as a Callable.
    f: Callable[_Parameters, _Result] | HasForward[Callable[_Parameters, _Result]],
    /,
    *args: _Parameters.args,
    **kwargs: _Parameters.kwargs,
) -> _Result:
    """`f(*args, **kwargs)`, without the memory of its activations: the backward pass runs it again.

    That run draws the same random numbers, finds buffers and modules as the first one did, and
    leaves them unchanged. Other effects of `f`, such as a `print`, happen twice.
    """
    if not callable(f):
        raise TypeError(
            f"checkpoint takes a function and then its arguments, but got a {type(f).__name__}; "
            "write tg.checkpoint(block, x), not tg.checkpoint(block(x))"
        )
    call = cast("Callable[..., _Result]", f)
    if not context.recording:
        return call(*args, **kwargs)
    first, given = _FirstRun(f), _copied([[*args], kwargs])
    with observing(*context.observers, first):
        result = call(*args, **kwargs)
    segment = _Segment(call, given, first)
    for position, node in enumerate(first.nodes):
        if node.function is not None:  # A backward pass inside `f` may have freed it.
            node.function = segment.waiting[position] = _Dropped(segment, first.ops[position][0])
            node.saved = ()
    first.nodes.clear()
    return result


class _Run(Observer):
    """Notes the nodes that one run records, and what it takes from outside or changes there."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.ops: list[tuple[Any, ...]] = []  # What the two runs must agree on, for each node.
        self.made: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.read: weakref.WeakKeyDictionary[Storage, tuple[int, ...]] = weakref.WeakKeyDictionary()
        self.numbers: set[str] = set()  # Those that came from the host, as messages name them.
        # The old contents of what the run has written to, in the order of the writes.
        self.overwritten: list[tuple[Array, Array]] = []
        self.attributes: dict[tuple[int, str], tuple[Any, str, Any]] = {}  # With the first values.

    def next_place(self) -> random_stream.Place:
        raise NotImplementedError

    def recorded(self, node: Node) -> None:
        self.nodes.append(node)
        specs = [layout.spec for layout in node.outputs]
        self.ops.append((str(node.function), specs, [*map(bool, node.edges)]))

    def op(self, run: Run, op: Any, arrays: Sequence[Any]) -> Any:
        for x in arrays:
            if type(x) is Array and x.storage not in self.made:
                self.read[x.storage] = x.shape
        return self._note_new(run(), arrays)

    def kernel(self, run: Run, backend: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        if name == "elementwise":
            self.numbers.update(f"the number {x}" for x in arguments[1] if type(x) is not Array)
        elif name == "upload":
            values = arguments[0]
            self.numbers.add(f"an array {values.shape} with CRC {zlib.crc32(values.tobytes())}")
        for target in _targets(name, arguments):
            if target.storage not in self.made:
                self.overwritten.append((target, backend.copy(target)))
        return self._note_new(run(), arguments)

    def step(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if function is not _DRAW:
            return run()
        return random_stream.draw_at(self.next_place(), *arguments)

    def writes(self, owner: Any, attribute: str) -> None:
        found = (owner, attribute, getattr(owner, attribute))
        self.attributes.setdefault((id(owner), attribute), found)

    def _note_new(self, result: Any, given: Sequence[Any]) -> Any:
        old = [x.storage for x in saved_in(given) if type(x) is Array]
        for y in saved_in(result):
            if type(y) is Array and y.storage not in old:
                self.made.add(y.storage)
        return result


_DRAW = vars(random_stream.draw)["__wrapped__"]


def _targets(kernel: str, arguments: tuple[Any, ...]) -> Sequence[Array]:
    """What a kernel writes in place."""
    if kernel == "elementwise":
        return arguments[3] if len(arguments) > 3 else ()
    return {"scatter": arguments[1:2], "scatter_add": arguments[:1]}.get(kernel, ())


class _FirstRun(_Run):
    def __init__(self, f: object) -> None:
        super().__init__()
        self.places: list[random_stream.Place] = []
        self.repeated_hooks: list[bool] = []  # For each call of a forward hook.
        self.modules: dict[int, tuple[Any, dict[str, Any]]] = {}  # With their plain attributes.
        self.outer = next((x for x in reversed(context.observers) if isinstance(x, _Run)), None)
        # In a loop, `lambda x: block(x)` would otherwise run the last block each time.
        self.names: list[tuple[dict[str, Any], str, Any]] = []
        if isinstance(f, FunctionType):
            scope = f.__globals__
            self.names = [(scope, x, scope[x]) for x in f.__code__.co_names if x in scope]
            for cell in f.__closure__ or ():
                with contextlib.suppress(ValueError):  # The name is not bound yet.
                    self.writes(cell, "cell_contents")

    def next_place(self) -> random_stream.Place:
        self.places.append(self.outer.next_place() if self.outer else random_stream.reserve())
        return self.places[-1]

    def reads(self, owner: Any, attribute: str) -> None:
        if attribute == "_training":
            self.writes(owner, attribute)

    def module(self, run: Run, module: Any) -> Any:
        if id(module) not in self.modules:
            # Keep plain values only: a Variable from the last step would keep old graphs alive.
            options = {name: x for name, x in vars(module).items() if type(x) in _PLAIN}
            self.modules[id(module)] = module, options
            self.writes(module, "_registered_hooks")
        return run()

    def hook(self, run: Run, hook: Any) -> Any:
        """One that only looks at an output is no part of the segment, and is not called again."""
        if not hook._sees_output:
            return run()
        logs: list[list[Any]] = [self.nodes, self.ops, self.places, self.repeated_hooks]
        lengths, writes = [*map(len, logs)], len(self.overwritten)
        self.repeated_hooks.append(True)
        result = run()
        if result is None and writes == len(self.overwritten):
            for log, length in zip(logs, lengths, strict=True):
                del log[length:]
            self.repeated_hooks.append(False)
        return result


class _SecondRun(_Run):
    def __init__(self, first: _FirstRun) -> None:
        super().__init__()
        self.places, self.repeated_hooks = iter(first.places), iter(first.repeated_hooks)

    def next_place(self) -> random_stream.Place:
        place = next(self.places, None)
        if place is None:
            raise _differs("it draws more random numbers")
        return place

    def hook(self, run: Run, hook: Any) -> Any:
        return run() if not hook._sees_output or next(self.repeated_hooks, True) else None

    def effect(self, run: Run, *details: object) -> None:
        """Values have been checked once, and the random stream must not be seeded again."""


class _Segment:
    """One call of `checkpoint`."""

    def __init__(self, f: Callable[..., object], given: list[Any], first: _FirstRun) -> None:
        self.f, self.given, self.first, self.end = f, given, first, tick()
        self.waiting = weakref.WeakValueDictionary[int, _Dropped]()  # By position among the nodes.
        first.outer = None

    def recompute(self) -> None:
        first, second = self.first, _SecondRun(self.first)
        rewound = {target.storage for target, _ in first.overwritten}
        for storage, shape in first.read.items():
            if storage.version > self.end and storage not in rewound:
                raise RuntimeError(
                    f"a value of shape {shape} that tg.checkpoint needs has changed since the "
                    "forward pass; call backward() before assign() or an optimizer's step()"
                )
        with _as_found_by(first), observing(*context.observers, second), recording(True):
            args, kwargs = _copied(self.given)
            self.f(*args, **kwargs)
        if second.ops != first.ops:
            pairs = zip([*first.ops, None], [*second.ops, None], strict=False)
            then, now = next(pair for pair in pairs if pair[0] != pair[1])
            raise _differs(f"it records {_described(now)} in place of {_described(then)}")
        for storage, shape in second.read.items():
            if storage not in first.read and storage not in first.made:
                raise _differs(f"it reads another Variable, of shape {shape}")
        if next(second.places, None) is not None:
            raise _differs("it draws fewer random numbers")
        if other := second.numbers - first.numbers:
            raise _differs(f"it computes with {min(other)}, which it did not before")
        for position, dropped in self.waiting.items():
            twin = second.nodes[position]
            assert twin.function is not None
            need_unchanged(twin, twin.function)
            dropped.twin = twin.function, twin.saved
        for storage in second.made:  # It is newer than the nodes that read it, but not stale.
            storage.version = 0


class _Dropped:
    """Stands for the function of a node that has dropped what it saved."""

    def __init__(self, segment: _Segment, name: str) -> None:
        self.segment, self.name = segment, name
        self.twin: tuple[Differentiable, Sequence[Any]] | None = None

    def __str__(self) -> str:
        return self.name

    def backward(self, node: Node, needs: Edges, *gradients: Variable | None) -> Any:
        if self.twin is None:
            self.segment.recompute()
        assert self.twin is not None
        (function, node.saved), self.twin = self.twin, None
        try:
            need_unchanged(node, function)
            return function.backward(node, needs, *gradients)
        finally:
            node.saved = ()  # A graph that is retained stays small, and is computed once more.


@contextlib.contextmanager
def _as_found_by(run: _FirstRun) -> Iterator[None]:
    """Rewind what the run has changed or depends on, and afterwards put back the present."""
    with contextlib.ExitStack() as undo:
        for module, options in run.modules.values():
            undo.callback(_refill, vars(module), dict(vars(module)))
            vars(module).update(options)
        for owner, name, value in run.attributes.values():
            with contextlib.suppress(ValueError):  # A name that `del` has unbound since.
                undo.callback(object.__setattr__, owner, name, getattr(owner, name))
            object.__setattr__(owner, name, value)
        for scope, name, value in run.names:
            if name in scope:
                undo.callback(scope.__setitem__, name, scope[name])
            else:
                undo.callback(scope.pop, name, None)
            scope[name] = value
        for target, old in reversed(run.overwritten):
            # The values come back too, so nodes that saved them must not see a new version.
            undo.callback(setattr, target.storage, "version", target.storage.version)
            undo.callback(target.backend.write, target, target.backend.copy(target))
            target.backend.write(target, old)
        yield


def _copied(value: Any, depth: int = 3) -> Any:
    """The arguments with lists and dicts of their own, since the caller may go on filling those."""
    if type(value) is list and depth:
        return [_copied(item, depth - 1) for item in value]
    if type(value) is dict and depth:
        return {key: _copied(item, depth - 1) for key, item in value.items()}
    return value


def _refill(names: dict[str, Any], values: dict[str, Any]) -> None:
    names.update(values)
    for name in names.keys() - values.keys():
        del names[name]


def _differs(how: str) -> RuntimeError:
    return RuntimeError(
        f"tg.checkpoint needs a function that does the same when the backward pass runs it again, "
        f"but {how}. Pass it what changes as an argument, draw with tg.rand, and freeze or replace "
        "no layer before backward()"
    )


def _described(op: tuple[Any, ...] | None) -> str:
    if op is None:
        return "nothing"
    name, specs, tracked = op
    return f"{name} of shape {specs[0]} from {sum(tracked)} inputs with gradients"
