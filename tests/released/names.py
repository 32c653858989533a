"""Lists the public names of the typedgrad that is imported, with their parameters."""

import importlib
import inspect

MODULES = [
    "typedgrad", "typedgrad.data", "typedgrad.dims", "typedgrad.distributions", "typedgrad.io",
    "typedgrad.nn", "typedgrad.nn.init", "typedgrad.nn.utils", "typedgrad.optim",
    "typedgrad.optim.lr_scheduler", "typedgrad.train",
]  # fmt: skip
MARKS = {"POSITIONAL_ONLY": "/", "VAR_POSITIONAL": "*", "KEYWORD_ONLY": ":", "VAR_KEYWORD": "**"}


def show_default(value):
    if isinstance(value, type) or inspect.isfunction(value):
        return value.__name__
    return "..." if " at 0x" in repr(value) else repr(value)


def parameters(value):
    """Such as `["/x", "axis=None", ":keepdims=False"]`, with a mark from MARKS for each kind."""
    if not (inspect.isroutine(value) or isinstance(value, type)):
        return []
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:  # It is written in C.
        return []
    return [
        MARKS.get(one.kind.name, "")
        + one.name
        + ("" if one.default is one.empty else f"={show_default(one.default)}")
        for one in found
    ]


def own_members(cls, public):
    """Its methods and properties, but those that it has from another exported class."""
    for base in cls.__mro__:
        if base is not cls and (base in public or not base.__module__.startswith("typedgrad")):
            return
        for name, member in vars(base).items():
            is_operator = name.endswith("__") and inspect.isfunction(member) and name != "__init__"
            is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            is_public = not name.startswith("_") and (is_method or isinstance(member, property))
            if is_operator or is_public:
                yield name


def exported():
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }


def public_names():
    classes = [value for value in exported().values() if isinstance(value, type)]
    names = {}
    for path, value in exported().items():
        names[path] = parameters(value)
        for name in own_members(value, classes) if isinstance(value, type) else ():
            names[f"{path}.{name}"] = parameters(getattr(value, name))
    return names
