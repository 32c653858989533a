"""What happens around a module's `forward`: errors learn which layer they came from."""

import traceback
from collections.abc import Iterator
from typing import Any

from typedgrad.context import announce, context
from typedgrad.rules.errors import MismatchError


def call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        if context.observers:
            return announce("module", lambda: module.forward(*args, **kwargs), module)
        return module.forward(*args, **kwargs)
    except MismatchError as error:
        _locate(error, module)
        raise


class ModuleBase:
    """Marks modules for this file, which `Module` imports."""


def _locate(error: MismatchError, module: Any) -> None:
    if "path" in vars(error):  # An inner module has already located it.
        return
    error.path = module_path(error)
    # The user called a built-in layer, not the op inside it.
    is_built_in = type(module).forward.__module__.startswith("typedgrad.")
    if is_built_in and not error.subject[:1].isupper() and not _passed_user_code(error):
        error.subject = type(module).__name__


def module_path(error: BaseException) -> str:
    """The name, such as "encoder.blocks.2.fc", of the module that was running when `error` arose.

    It is read off the stack, so a call that succeeds pays nothing for it.
    """
    running = list(_modules_on_stack(error))
    for module in reversed(running):
        for root in running:
            if root is module:
                break
            paths = (path for path, member in root.named_modules() if member is module)
            if path := next(paths, ""):
                return str(path)
    return ""


def _modules_on_stack(error: BaseException) -> Iterator[Any]:
    """The modules that are the first argument of a running function, outermost first."""
    below = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    above = [frame for frame, _ in traceback.walk_stack(below[0])][:0:-1] if below else []
    for frame in above + below:
        code = frame.f_code
        first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if isinstance(first, ModuleBase):
            yield first


def _passed_user_code(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    return bool(packages - {"typedgrad", "contextlib"})
