"""The base of optimizers: parameter groups, state, and saving both."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from typedgrad.backends.array import Array
from typedgrad.context import live_step, observed, will_replay
from typedgrad.core.check import check
from typedgrad.core.modes import recording, remember
from typedgrad.core.overflow import narrowed, warn
from typedgrad.core.splits import Split, splits
from typedgrad.core.state_dicts import flatten, host_values, leaves
from typedgrad.core.variable import Borrowed, Variable, backend_for, gradient_of
from typedgrad.ops.creation import zeros_like
from typedgrad.ops.exchange import Converting
from typedgrad.optim.loading import OWN_ENTRIES, loaded_group, may_be_typedgrads
from typedgrad.rules.dtypes import computed_as
from typedgrad.rules.errors import ShapeError
from typedgrad.rules.values import need_differentiable

# mypy refuses `filter(lambda ...)` for an Iterable of a union, and without the list it refuses a
# display of groups that have different options.
Params: TypeAlias = Iterable[Variable] | Iterable[Mapping[str, Any]] | list[Any]
Loss = TypeVar("Loss")


class Table(dict[str, Any]):
    """A dict whose changes a dry run takes back."""

    def __setitem__(self, key: str, value: Any) -> None:
        remember(self, "_contents")
        super().__setitem__(key, value)

    @property
    def _contents(self) -> dict[str, Any]:
        return dict(self)

    @_contents.setter
    def _contents(self, contents: dict[str, Any]) -> None:
        self.clear()
        self.update(contents)


class _States(defaultdict[Variable, Table]):
    def __missing__(self, parameter: Variable) -> Table:
        remember(self, "_contents")
        return super().__missing__(parameter)

    _contents = vars(Table)["_contents"]


class Optimizer:
    """Updates parameters from their gradients. To write one, define `step`.

    `params` holds Variables, or groups: dicts with "params" and any options that differ from
    `defaults`. A parameter that is listed twice belongs to the first group that lists it.
    """

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[dict[str, Any]] = []
        self.state: defaultdict[Variable, Table] = _States(Table)
        if callable(params):
            raise TypeError(f"{type(self).__name__} takes parameters; pass model.parameters()")
        listed: list[Any] = [params] if isinstance(params, Variable) else list(params)
        if not listed:
            raise ValueError(
                f"{type(self).__name__} got no parameters; wrap a model's weights in nn.Parameter, "
                "and call model.parameters() anew for each use"
            )
        for group in listed if isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "step" in vars(cls):
            setattr(cls, "step", _live_under_jit(cls.step))  # noqa: B010

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        name = type(self).__name__
        given = param_group["params"]
        if isinstance(given, set | frozenset):
            raise TypeError(f"{name} needs parameters in a fixed order, but got a set; use a list")
        known = set(map(id, self._parameters()))
        fresh = []
        for parameter in [given] if isinstance(given, Variable) else given:
            if not isinstance(parameter, Variable):
                raise TypeError(f"{name} optimizes Variables, but got {type(parameter).__name__}")
            if parameter._node is not None:
                raise ValueError(f"{name} cannot optimize the result of an op; use nn.Parameter")
            check(need_differentiable, parameter, name=name)
            if id(parameter) not in known:
                known.add(id(parameter))
                fresh.append(parameter)
        group = Table({**self.defaults, **param_group, "params": fresh})
        self._check_options(group)
        remember(self, "param_groups")
        self.param_groups.append(group)

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set the gradient of every parameter to None, or else those that there are to zeros."""
        if not set_to_none:
            return zero_gradients(self._parameters())
        name = "grad" if observed else "_grad"  # The property only tells the observers.
        for group in self.param_groups:
            for parameter in group["params"]:
                setattr(parameter, name, None)

    def state_dict(self) -> dict[str, Variable]:
        """A copy of the state and the options, under PyTorch's keys joined by dots."""
        positions = {id(x): position for position, x in enumerate(self._parameters())}
        groups = [
            {
                **group,
                "params": [positions[id(x)] for x in group["params"]],
                OWN_ENTRIES: {name: True for name in group if name not in self.defaults},
            }
            for group in self.param_groups
        ]
        states = {positions[id(x)]: self.state[x] for x in self._parameters() if x in self.state}
        return flatten({
            key: Variable(backend_for(x).copy(x.raw)) if isinstance(x, Variable) else x
            for key, x in leaves({"state": states, "param_groups": groups})
            if isinstance(x, Variable | int | float | np.number)
        })  # fmt: skip

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over a `state_dict` from any device, or PyTorch's, whole or not at all.

        Its options replace this optimizer's. One that this optimizer does not have is an error.
        """
        saved = dict(leaves(state))
        parameters = self._parameters()
        owners = [key.split(".")[1] for key in saved if _lists_a_parameter(key)]
        wanted = [str(n) for n, group in enumerate(self.param_groups) for _ in group["params"]]
        faults = []
        if sorted(owners) != sorted(wanted):
            faults.append(
                f"it has {len(owners)} parameters in {len(set(owners))} groups, which are not "
                f"these {len(wanted)} in {len(set(wanted))}"
            )
        groups, may_be_ours = [], may_be_typedgrads(state)
        for index, group in enumerate(self.param_groups):
            prefix = f"param_groups.{index}."
            options, unknown = loaded_group(group, self.defaults, saved, prefix, may_be_ours)
            groups.append(options)
            faults += unknown
        states = _States(Table)
        for key, value in saved.items():
            kind, _, rest = key.partition(".")
            position, _, name = rest.partition(".")
            if kind == "param_groups":
                continue
            if kind != "state" or not position.isdecimal() or int(position) >= len(parameters):
                faults.append(f"extra: {key}")
                continue
            parameter, values = parameters[int(position)], host_values(value)
            if not self._keeps(name):
                faults.append(f"extra: {key}")
            elif name == "step" and not values.shape:
                states[parameter][name] = int(values)
            elif values.shape == parameter.shape:
                backend = backend_for(parameter)
                array = state_for(parameter)
                array = backend.write(array, backend.upload(narrowed(values, array.dtype, key)))
                states[parameter][name] = Variable(array)
            elif not values.shape:
                states[parameter][name] = values.item()
            else:
                faults.append(f"wrong shape: {key} is {values.shape}, not {parameter.shape}")
        positions = {id(x): n for n, x in enumerate(parameters)}
        for options in groups:
            for parameter in filter(states.__contains__, options["params"]):
                keys = (f"state.{positions[id(parameter)]}.{name}" for name in self._slots(options))
                faults += [f"missing: {key}" for key in keys if key not in saved]
        if faults:
            lines = ["cannot load this state, and is unchanged:", *faults]
            raise ShapeError("\n  ".join(lines), type(self).__name__)
        for options in groups:
            self._check_options(options)
        for group, options in zip(self.param_groups, groups, strict=True):
            for name, value in options.items():
                group[name] = value
        remember(self, "state")
        self.state.clear()
        self.state.update(states)

    def _parameters(self) -> list[Variable]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _split(
        self, step: Callable[..., object], found: Sequence[tuple[Variable, Array | None]]
    ) -> Split | None:
        """This `step` as launches on these gradients, for one record of a jitted function."""
        return None

    def _check_options(self, group: dict[str, Any]) -> None:
        """Raise if a group's options make no sense."""

    def _slots(self, group: Mapping[str, Any]) -> dict[str, float]:
        """The arrays that each parameter of a group keeps, with their first values."""
        return {}

    def _keeps(self, name: str) -> bool:
        """Whether a parameter's state may have this entry."""
        return True


def evaluated(closure: Callable[[], Loss]) -> Loss:
    with recording(True):
        return closure()


def zero_gradients(parameters: Iterable[Variable]) -> None:
    for parameter in parameters:
        if gradient_of(parameter) is not None:
            parameter.grad = zeros_like(parameter)


@live_step
def _step_on(
    found: Sequence[Any], step: Callable[..., object], /, *args: Any, **kwargs: Any
) -> None:
    for parameter, gradient in found:
        parameter._grad = gradient and Borrowed(gradient)
    step(*args, **kwargs)


@splits(_step_on)
def _split_step(
    found: Sequence[Any], step: Callable[..., object], optimizer: Optimizer, *args: Any
) -> Split | None:
    return None if args else optimizer._split(step, found)


def _live_under_jit(step: Callable[..., object]) -> Callable[..., object]:
    """A replay calls `step` again on its own gradients, so rates, counts and state stay live."""

    @functools.wraps(step)
    def stepping(optimizer: Optimizer, *args: Any, **kwargs: Any) -> object:
        if not args and not kwargs and Converting.originals:  # A closure makes gradients later.
            _warn_if_left_behind(optimizer)
        if not will_replay():
            return step(optimizer, *args, **kwargs)
        # A closure belongs in the record: called again, it would see the first call's inputs.
        closure = kwargs.pop("closure", None)
        if args and callable(args[0]):
            closure, args = args[0], args[1:]
        loss = None if closure is None else evaluated(closure)
        gradients = [(x, gradient_of(x)) for x in optimizer._parameters()]
        found = [(x, None if g is None else g.raw) for x, g in gradients]
        _step_on(found, step, optimizer, *args, **kwargs)
        return loss

    return stepping


def _warn_if_left_behind(optimizer: Optimizer) -> None:
    """PyTorch's `to` converts in place, so there an optimizer may be made before it."""
    is_original = False
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter._grad is not None:
                return
            is_original = is_original or id(parameter) in Converting.originals
    if is_original:
        warn(
            f"{type(optimizer).__name__} has no gradients to step on: it holds the parameters "
            "that model.to(...) has copied; make it afterwards, from the copy's parameters()"
        )


def state_for(parameter: Variable) -> Array:
    """An uninitialised array laid out as the parameter is, and f32 where that has 16 bits."""
    layout = parameter.raw.layout
    order = () if layout.contiguous else layout.axis_order()
    return backend_for(parameter).empty(layout.shape, computed_as(layout.dtype), order)


def _lists_a_parameter(key: str) -> bool:
    return key.startswith("param_groups.") and key.split(".")[2:3] == ["params"]
