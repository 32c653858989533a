"""The base of layers and models."""

from __future__ import annotations

import contextvars
import reprlib
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, cast

from typedgrad.annotations.guards import guard_methods
from typedgrad.annotations.type_arguments import before_replacing_part
from typedgrad.context import context, listing
from typedgrad.core.function import Forward_co, HasForward
from typedgrad.core.modes import remember
from typedgrad.core.pytorch_hints import advise_on_class
from typedgrad.core.variable import Variable
from typedgrad.nn import conversion
from typedgrad.nn.calls import ModuleBase, call_module
from typedgrad.nn.loading import Unmatched, copied, load_values
from typedgrad.nn.parameter import Buffer, Parameter
from typedgrad.nn.unowned import may_hold_weights, warn_of_unowned
from typedgrad.optim.optimizer import zero_gradients
from typedgrad.rules import pytorch_hints

if TYPE_CHECKING:
    import numpy as np

    from typedgrad.backends.devices import Device
    from typedgrad.nn.structure import SomeModule

# The ids of the modules whose `train` is running, so that a cycle of modules ends.
_entered = contextvars.ContextVar[frozenset[int]]("entered", default=frozenset())


class Module(ModuleBase):
    """A model or a part of one. Define `forward`, and call the module itself.

    It owns the Parameters, Buffers and modules in its attributes, also inside lists, tuples and
    dicts. It is built on its device; `to` gives a copy on another.
    """

    _training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        guard_methods(cls, "forward")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    if TYPE_CHECKING:

        @property
        def __call__(self: HasForward[Forward_co]) -> Forward_co: ...
    else:
        __call__ = call_module

        def __setattr__(self, name, value):
            if type(value) is Variable:
                value = _as_member(self, name, value)
            elif isinstance(value, (Module, list, dict)):
                before_replacing_part(self)
            super().__setattr__(name, value)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        for name, child in _walk(self, False):
            if isinstance(child, Module):
                lines.append(f"({name}): {child!r}")
        if len(lines) < 2 and next(self.children(), None) is None:
            return f"{type(self).__name__}({''.join(lines)})"
        body = "\n".join(lines).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"

    def extra_repr(self) -> str:
        """The options to show when the module is printed."""
        return ""

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each module that this one holds itself, once."""
        return _once(item for item in _walk(self, False) if isinstance(item[1], Module))

    def children(self) -> Iterator[Module]:
        """`named_children`, without the names."""
        return (module for _, module in self.named_children())

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` once on each module inside, children first, and then on this one."""
        seen = {id(self)}

        def visit(module: Module) -> None:
            for child in module.children():
                if id(child) not in seen:
                    seen.add(id(child))
                    visit(child)
            function(module)

        visit(self)
        return self

    @property
    def training(self) -> bool:
        """Whether dropout and batch norm act as in training. `train` and `eval` set it."""
        for observer in context.observers:
            observer.reads(self, "_training")
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        remember(self, "_training")
        self._training = mode

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, named "", and each one inside it, once."""
        yield "", self
        yield from _once(item for item in _walk(self) if isinstance(item[1], Module))

    def modules(self) -> Iterator[Module]:
        """`named_modules`, without the names."""
        return (module for _, module in self.named_modules())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each Parameter once, under its first name."""
        return _once(item for item in _walk(self) if isinstance(item[1], Parameter))

    def parameters(self) -> Iterator[Parameter]:
        """Each Parameter once, as an optimizer takes them."""
        return (parameter for _, parameter in self.named_parameters())

    def named_buffers(self) -> Iterator[tuple[str, Buffer]]:
        """Each Buffer once, under its first name."""
        return _once(item for item in _walk(self) if isinstance(item[1], Buffer))

    def buffers(self) -> Iterator[Buffer]:
        """`named_buffers`, without the names."""
        return (buffer for _, buffer in self.named_buffers())

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the gradient of every parameter to None, or else those that there are to zeros."""
        if not set_to_none:
            return zero_gradients(self.parameters())
        for _, member in _walk(self):
            if isinstance(member, Parameter):
                member.grad = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze every parameter, or let it be trained again."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it in training mode, or take them out of it."""
        self.training = mode
        above = _entered.get()
        token = _entered.set(above | {id(self)})
        try:
            for child in self.children():
                if id(child) not in above:  # A reference back to an owner is not followed.
                    child.train(mode)
        finally:
            _entered.reset(token)
        return self

    def eval(self) -> Self:
        """`train(False)`. Gradients are still recorded; `no_grad` stops that."""
        return self.train(False)

    def state_dict(self) -> dict[str, Variable]:
        """A copy of each Parameter and Buffer, under PyTorch's keys. Training leaves it alone."""
        return copied(self._state())

    def trainable_state_dict(self) -> dict[str, Variable]:
        """As `state_dict`, of the Parameters that are not frozen, such as an adapter's."""
        return copied({name: x for name, x in self._state().items() if x.requires_grad})

    def to(self, device: Device | None = None, dtype: type[np.generic] | None = None) -> SomeModule:
        """A copy on `device`, with its floats in `dtype`. This module stays as it is.

        Ties, frozen flags and parts that were added later are kept. Plain Variables in its
        attributes are converted too.
        """
        return cast("SomeModule", conversion.to(self, device, dtype, sys._getframe(1)))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Unmatched:
        """Copy in Variables from any device, or arrays. Floats are converted to the module's dtype.

        If a key is missing, extra or of the wrong shape, the error lists them all and nothing is
        loaded. With `strict=False`, missing and extra keys are passed over, and returned.
        """
        return load_values(type(self).__name__, self._state(), state, strict)

    def _state(self) -> dict[str, Variable]:
        return {name: member for name, member in _walk(self) if isinstance(member, Variable)}

    def _describe_parts(self) -> frozenset[tuple[str, int]]:
        """For each attribute, a checksum of the modules in it.

        The guards compare these to learn that a layer was replaced, however deep inside.
        """
        sums = {name: 0 for name, value in vars(self).items() if _is_vacant(value)}
        for path, member in _search(self, True)[0]:
            if isinstance(member, Module):
                name = path.partition(".")[0]
                sums[name] = zlib.crc32(f"{path} {_outline(member)}".encode(), sums.get(name, 0))
        return frozenset(sums.items())


advise_on_class(Module, pytorch_hints.OF_MODULES)


def _is_vacant(value: object) -> bool:
    """Whether an attribute is a place that a layer may be put in later."""
    return value is None or (isinstance(value, list | dict) and not value)


def _outline(module: Module) -> list[object]:
    """What bears on the shapes that pass through a module: its class, weights and options."""
    outline: list[object] = [type(module).__name__]
    # A number on a user's module may be a counter, and not an option.
    is_built_in = type(module).__module__.startswith("typedgrad.")
    for name, value in vars(module).items():
        if isinstance(value, Parameter):
            outline += value.dtype, value.shape, value.device
        elif is_built_in and type(value) in _OPTIONS and not name.startswith("_"):
            outline.append(value)
    return outline


def _as_member(module: Module, name: str, value: Variable) -> Variable:
    """In a Parameter's or Buffer's place, a plain Variable would not be trained or saved."""
    current = vars(module).get(name)
    if isinstance(current, Parameter):
        raise TypeError(
            f"{name} is a Parameter; change it with {name}.assign(value), "
            "or replace it with an nn.Parameter"
        )
    if isinstance(current, Buffer):
        remember(module, name)
        return Buffer(value)
    return value


@listing
def _walk(module: Module, deep: bool = True, /) -> list[tuple[str, Any]]:
    """Each Parameter, Buffer and module below `module`, by all its paths, in PyTorch's order."""
    found, others = _search(module, deep)
    if others and deep:
        warn_of_unowned(module, others, {id(member) for _, member in found}, _members_of)
    return found


def _members_of(value: object) -> list[object] | None:
    return [member for _, member in _search(value, True)[0]] if isinstance(value, Module) else None


def _search(module: Module, deep: bool) -> tuple[list[tuple[str, Any]], list[tuple[str, Any]]]:
    """The members of a module with their paths, and the other objects that may hold weights."""
    found: list[tuple[str, Any]] = []
    others: list[tuple[str, Any]] = []
    above: set[int] = set()  # A reference back to an owner is not followed.

    def visit(owner: Any, prefix: str) -> None:
        above.add(id(owner))
        members = vars(owner) if isinstance(owner, Module) else owner
        nested = []
        for key, member in members.items() if isinstance(members, dict) else enumerate(members):
            kind = type(member)
            if kind in _PLAIN or (kind in (tuple, list) and _PLAIN.issuperset(map(type, member))):
                continue  # Skip options quickly: `zero_grad` runs this at every step.
            if isinstance(member, _OWNED):
                found.append((f"{prefix}{key}", member))
            elif not isinstance(member, _OWNERS):
                if may_hold_weights(member):
                    others.append((f"{prefix}{key}", member))
            elif id(member) not in above:
                nested.append((f"{prefix}{key}", member))
        for path, member in nested:
            if isinstance(member, Module):
                found.append((path, member))
            if deep or not isinstance(member, Module):
                visit(member, f"{path}.")
        above.remove(id(owner))

    visit(module, "")
    return found, others


_PLAIN = frozenset({bool, int, float, str, type(None)})
_OPTIONS = _PLAIN | {tuple}
_OWNED = (Parameter, Buffer)
_OWNERS = (Module, list, tuple, dict)


def _once(items: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen: set[int] = set()
    for name, member in items:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
