"""`nn.skip_init`, and the weights that it leaves without values until they are loaded.

Such a weight has a layout and an `Unloaded` storage. Loading gives the Variable a new array.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from typedgrad.backends.array import Array, Layout, NoValues, Storage, layout_of
from typedgrad.backends.contract import Operand
from typedgrad.backends.devices import backend_of
from typedgrad.backends.dry import DryStorage
from typedgrad.context import Observer, Run, context, observing, real_work
from typedgrad.core import random_stream
from typedgrad.core.dry.observer import DryRun
from typedgrad.core.modes import is_dry
from typedgrad.core.variable import Variable


class Unloaded(NoValues):
    __slots__ = ()
    in_words = "not loaded"

    def error(self) -> Exception:
        return not_loaded(_name_of(self))


def not_loaded(name: str | None) -> RuntimeError:
    if name is None:
        return RuntimeError(
            "this Variable has no values: it is a weight that nn.skip_init() left unloaded, or was "
            "drawn at random in there, or was made from one of those. Load the weight before it "
            "is used, with tg.io.load_into(model, path), and draw outside nn.skip_init()"
        )
    return RuntimeError(
        f"{name} has no values: it was made under nn.skip_init(), and is not loaded. Load it with "
        "tg.io.load_into(model, path), assign it whole, or call its layer's reset_parameters()"
    )


def _name_of(storage: Storage) -> str | None:
    """A weight does not know its name. The modules that the calling code has at hand do."""
    modules: dict[int, Any] = {}
    frame = inspect.currentframe()
    while frame is not None:
        values = list(frame.f_locals.values())
        modules |= {id(x): x for x in values if hasattr(type(x), "_describe_parts")}
        frame = frame.f_back
    with observing():
        names = [
            (name.count("."), f"{name} of {type(module).__name__}")
            for module in modules.values()
            for name, x in module._state().items()
            if x.raw.storage is storage
        ]
    # The longest path starts at the outermost module.
    return max(names, key=lambda found: found[0])[1] if names else None


def unloaded(like: Layout) -> Array:
    return Array(Unloaded(), layout_of(like.device, like.dtype, like.shape))


def is_unloaded(value: object) -> bool:
    """Whether an array, or any array in a tuple or list, has no values."""
    if isinstance(value, Array):
        return type(value.storage) is Unloaded
    return isinstance(value, tuple | list) and any(map(is_unloaded, value))


@real_work
def need_loaded(x: Variable, name: str) -> None:
    if is_unloaded(x.raw):
        raise not_loaded(name)


@real_work
def make_room(x: Variable) -> None:
    """Give an unloaded weight storage, which the caller then fills."""
    x.raw = x.raw.backend.empty(x.shape, x.raw.dtype)


def copy_of(array: Array) -> Array:
    """A copy, which is unloaded if the array is."""
    return unloaded(array.layout) if is_unloaded(array) else array.backend.copy(array)


@contextlib.contextmanager
def skip_init() -> Iterator[None]:
    """A context in which this thread builds modules without values for their Parameters.

    They take no memory, and nothing is drawn from the random stream. One that is used before it is
    loaded or assigned raises. Buffers and tables that a constructor computes are real.
    """
    with observing(*context.observers, *[] if is_dry() or is_skipping() else [_SKIPPING]):
        yield


def is_skipping() -> bool:
    return _SKIPPING in context.observers


def assign_unloaded(x: Variable, source: Operand) -> None:
    """`x.assign(source)`, where one of the two has no values."""
    if is_skipping():
        if not is_unloaded(x.raw):  # As in `nn.Parameter(init.normal_(tg.zeros(shape)))`.
            if getattr(x, "_indexed", False):
                raise not_loaded(None)
            x.raw = unloaded(x.raw.layout)
    elif is_unloaded(x.raw) and type(x) is not Variable and not is_dry():  # A weight, and no view.
        backend = x.raw.backend
        x.raw = backend.initialise(backend.empty(x.shape, x.raw.dtype), source)
    else:
        x.raw.backend.write(x.raw, source)  # Outside a dry run, it raises.


class _Skipping(Observer):
    """Draws, and whatever a constructor computes from them or from weights, get only a layout."""

    def step(self, run: Run, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if function is not inspect.unwrap(random_stream.draw):
            return run()
        device, count, dtype = arguments
        return unloaded(layout_of(device, dtype, (count,)))

    def op(self, run: Run, op: Any, arrays: Sequence[Any]) -> Any:
        return _dry(lambda dry: dry.op(run, op, arrays)) if is_unloaded(arrays) else run()

    def kernel(self, run: Run, backend: Any, name: str, arguments: tuple[Any, ...]) -> Any:
        needs_values = name in ("download", "bounds", "to_dlpack")
        written = arguments[3:] if name == "elementwise" else arguments[:2] * ("scatter" in name)
        if needs_values or not is_unloaded(written if any(written) else arguments):
            return run()
        return _dry(lambda dry: getattr(backend_of(backend.device), name)(*arguments))

    def module(self, run: Run, module: Any) -> Any:
        """A call of a model is no part of building it."""
        with observing(*[one for one in context.observers if one is not self]):
            return run()


_SKIPPING = _Skipping()


def _dry(work: Callable[[DryRun], Any]) -> Any:
    def without_values(result: Any) -> Any:
        if isinstance(result, Array) and isinstance(result.storage, DryStorage):
            return Array(Unloaded(), result.layout, result.offset)
        return tuple(map(without_values, result)) if type(result) in (tuple, list) else result

    with observing(dry := DryRun()):
        return without_values(work(dry))
