"""What happens around a module's `forward`."""

from typing import Any

from typedgrad.rules.errors import MismatchError


def call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return module.forward(*args, **kwargs)
    except MismatchError as error:
        # The user called a built-in layer, not the op inside it.
        if type(module).forward.__module__.startswith("typedgrad.") and error.subject[:1].islower():
            error.subject = type(module).__name__
        raise
