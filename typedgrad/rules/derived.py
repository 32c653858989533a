"""The rule of a layer that calls a function follows from that function's rule."""

import contextlib
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, ClassVar, NoReturn

from typedgrad.rules.errors import Undecided
from typedgrad.rules.registry import layer
from typedgrad.rules.spec import Spec


class _Unseen(Spec):
    """An input that has not come yet. A rule runs until it first looks at it."""

    def __getattribute__(self, name: str) -> NoReturn:
        raise Undecided


class LayerOf:
    """The base of the classes that `layer_of` makes. Each argument is kept as an attribute.

    A layer with weights has a subclass that makes them in `build`. That names only the arguments
    which the function lacks: those that come before its options, and after a `*` those that follow.
    """

    function: ClassVar[Callable[..., Spec]]
    inputs: ClassVar[int]
    option_names: ClassVar[list[str]]
    build: Callable[..., None]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(type(self)).bind(*args, **kwargs)
        given.apply_defaults()
        vars(self).update(given.arguments)
        if hasattr(self, "build"):
            own = inspect.signature(self.build).parameters
            self.build(**{name: given.arguments[name] for name in own})
        else:  # So a function's rule checks its options before its inputs.
            with contextlib.suppress(Undecided):
                type(self).function(*[_Unseen(None, (), None)] * self.inputs, **self.options())

    def options(self, **others: Any) -> dict[str, Any]:
        """Those that the function takes, with `others` in the place of the layer's."""
        return {name: getattr(self, name) for name in self.option_names} | others


def layer_of(
    name: str, function: Callable[..., Spec], base: type[LayerOf] = LayerOf, **extras: object
) -> type:
    """Make and register the rule of the layer `name`, which takes the options of `function`.

    `extras` are more options with their defaults, or other defaults for those of the function.
    """
    parameters = inspect.signature(function).parameters.values()
    inputs = [one for one in parameters if one.annotation is Spec]
    options = {one.name: one for one in parameters if "Spec" not in str(one.annotation)}
    own = [*inspect.signature(base.build).parameters.values()][1:] if base is not LayerOf else []
    last = {one.name: one for one in own if one.kind is one.KEYWORD_ONLY}
    taken = {one.name: one for one in (*own, *options.values()) if one.name not in last} | last
    for key, default in extras.items():
        new = Parameter(key, Parameter.KEYWORD_ONLY, annotation=type(default))
        taken[key] = taken.get(key, new).replace(default=default)

    def forward(self: LayerOf, *args: Spec, **kwargs: Spec) -> Spec:
        return function(*args, **kwargs, **self.options())

    vars(forward)["__signature__"] = _signature(Parameter("self", Parameter.KEYWORD_ONLY), *inputs)
    members = {
        "__module__": function.__module__,
        "__signature__": _signature(*taken.values()),
        "function": function,
        "inputs": len(inputs),
        "option_names": list(options),
        "forward": getattr(base, "forward", forward),
    }
    return layer(type(name, (base,), members))


def _signature(*parameters: Parameter) -> inspect.Signature:
    return inspect.Signature([one.replace(kind=one.POSITIONAL_OR_KEYWORD) for one in parameters])
