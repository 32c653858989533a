"""Calls a model again and again from the same state, and leaves that state as it was."""

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from typedgrad.core import random_stream
from typedgrad.core.dry.rollback import LIBRARIES, rolled_back_where_possible
from typedgrad.core.variable import Variable, backend_for, to_host
from typedgrad.jit.trees import fill, flatten, parts_of
from typedgrad.nn.module import Module
from typedgrad.ops.creation import variable

# The values of the Variables in some arguments or a result, by their place, such as "[0]['mask']".
Values: TypeAlias = dict[str, NDArray[Any]]
# Not all checkers see that a module can be called.
Model: TypeAlias = Module | Callable[..., object]

_PLAIN = frozenset({bool, int, float, str})


class Call(NamedTuple):
    """One call of a module, with the calls that it made, by module and turn."""

    name: str
    inputs: Values
    outputs: Values
    inner: dict[tuple[str, int], "Call"]


class Subject:
    """A model with its arguments."""

    def __init__(
        self,
        model: Model,
        inputs: tuple[object, ...],
        options: dict[str, object],
        training: bool,
    ) -> None:
        self._model, self._inputs, self._options, self._training = model, inputs, options, training
        self._roots = _modules_in(model)
        self.inputs = values_in(inputs)

    def run(self, changed: Values, traced: bool = False) -> Call:
        """The call with some inputs changed. If `traced`, it lists the calls of modules."""
        # That puts back Python's objects, such as caches and NumPy's random generators.
        return rolled_back_where_possible(lambda: self._run(changed, traced))

    def _run(self, changed: Values, traced: bool) -> Call:
        values = self.inputs | changed
        inputs = _refilled(self._inputs, values)
        name = getattr(self._model, "__qualname__", type(self._model).__name__)
        whole = Call(name, values, {}, {})
        with contextlib.ExitStack() as undo:
            undo.enter_context(random_stream.private(0))
            modules = _named_modules(self._roots)
            held = [self._options, *(vars(module) for _, module in modules)]
            undo.enter_context(_on_copies({id(x): x for _, x in _variables_in(held)}))
            for _, module in modules:
                undo.callback(_refill, vars(module), dict(vars(module)))
            for root in self._roots.values():
                root.train(self._training)
            if traced:
                _trace(modules, whole)
            whole.outputs.update(values_in(self._model(*inputs, **self._options)))
        return whole


def values_in(value: object) -> Values:
    return {place: np.array(to_host(x)) for place, x in _variables_in(value)}


def _variables_in(
    value: object, place: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, Variable]]:
    if isinstance(value, Variable):
        yield place, value
    elif id(value) not in above:
        for key, part in (parts_of(value) or {}).items():
            yield from _variables_in(part, f"{place}[{key!r}]", (*above, id(value)))


def _refilled(inputs: tuple[object, ...], values: Values) -> Any:
    """New inputs for each call, since a model may write to them."""
    found: list[Variable] = []
    form = flatten(inputs, found, lambda _: True)
    fresh = (
        variable(values[place].copy(), device=x.device, requires_grad=x.requires_grad)
        for place, x in _variables_in(inputs)
    )
    return fill(form, fresh)


def _modules_in(model: object) -> dict[str, Module]:
    """The outermost modules that a call of `model` can reach, each with a name."""
    roots: dict[str, Module] = {}
    seen: dict[int, object] = {}  # Kept alive, so that no other object gets the id of one.
    waiting = collections.deque([("", model)])
    while waiting:
        name, x = waiting.popleft()
        if id(x) in seen:
            continue
        seen[id(x)] = x
        if isinstance(x, Module):
            roots[f"{name}#{len(roots)}" if name in roots else name] = x
            seen |= {id(module): module for module in x.modules()}
            waiting += (item for module in x.modules() for item in vars(module).items())
        else:
            waiting += _held_by(x, name)
    return roots


def _held_by(x: object, name: str) -> list[tuple[str, object]]:
    """What `x` holds, or as a function mentions. The globals of libraries are not searched."""
    if (parts := parts_of(x)) is not None:
        return [(f"{name}.{key}", part) for key, part in parts.items() if type(part) not in _PLAIN]
    if isinstance(x, functools.partial):
        return [(name, x.func), (name, x.args), (name, x.keywords)]
    if inspect.ismethod(x):
        return [(name, x.__self__), (name, x.__func__)]
    held = [(name, vars(x)["__wrapped__"])] if "__wrapped__" in getattr(x, "__dict__", ()) else []
    if str(getattr(x, "__module__", "builtins")).partition(".")[0] in LIBRARIES:
        return held
    if inspect.isfunction(x):
        with contextlib.suppress(ValueError):  # A variable of its closure is not yet set.
            mentioned = inspect.getclosurevars(x)
            held += [*mentioned.nonlocals.items(), *mentioned.globals.items()]
        return [*held, (name, x.__defaults__), (name, x.__kwdefaults__)]
    return [] if isinstance(x, type) else [*getattr(x, "__dict__", {}).items()]


def _named_modules(roots: dict[str, Module]) -> list[tuple[str, Module]]:
    found: dict[int, tuple[str, Module]] = {}
    for prefix, root in roots.items():
        for path, module in root.named_modules():
            kind, path = type(module).__name__, f"{prefix}.{path}".strip(".")
            found.setdefault(id(module), (f"{path} ({kind})" if path else kind, module))
    return list(found.values())


@contextlib.contextmanager
def _on_copies(variables: dict[int, Variable]) -> Iterator[None]:
    """Writes go to copies, so even a graph that awaits its backward pass stays valid."""
    saved = [(x, x.raw, x._grad, x._requires_grad) for x in variables.values()]
    try:
        arrays = {id(x.raw): x for x in variables.values()}
        copies = {key: backend_for(x).copy(x.raw) for key, x in arrays.items()}
        for x in variables.values():
            x.raw, x._grad = copies[id(x.raw)], None
        yield
    finally:
        for x, array, gradient, requires_grad in saved:
            x.raw, x._grad, x.requires_grad = array, gradient, requires_grad


def _refill(attributes: dict[str, object], before: dict[str, object]) -> None:
    attributes.clear()
    attributes.update(before)


def _trace(modules: list[tuple[str, Module]], whole: Call) -> None:
    """Have each module note its calls in `whole`, until its attributes are put back."""
    stack, turns = [whole], collections.Counter[str]()

    def noted(name: str, forward: Callable[..., object], /, *args: Any, **options: Any) -> object:
        call = Call(name, values_in((args, options)), {}, {})
        turns[name] += 1
        stack[-1].inner[name, turns[name]] = call
        stack.append(call)
        try:
            result = forward(*args, **options)
        finally:
            stack.pop()
        call.outputs.update(values_in(result))
        return result

    for name, module in modules:
        vars(module)["forward"] = functools.partial(noted, name, module.forward)
