"""What happens around a module's `forward`: its hooks run, and errors learn their layer."""

import traceback
from collections.abc import Callable, Iterator
from typing import Any

from typedgrad.context import announce, context, observed
from typedgrad.core.hooks import Hook
from typedgrad.rules.errors import MismatchError


def call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        if observed and context.observers:
            return announce("module", lambda: _with_hooks(module, args, kwargs), module)
        if module._registered_hooks:
            return _with_hooks(module, args, kwargs)
        return module.forward(*args, **kwargs)
    except MismatchError as error:
        _locate(error, module)
        raise


class ForwardHook(Hook):
    """Pickles of modules with hooks name this class."""

    def __init__(
        self, function: Callable[..., object], module: object, is_before: bool, with_kwargs: bool
    ) -> None:
        super().__init__(function, module)
        self._sees_output, self.with_kwargs = not is_before, with_kwargs


class ModuleBase:
    """The part of `Module` that its calls need."""

    _registered_hooks: tuple[ForwardHook, ...] = ()

    def register_forward_hook(
        self, hook: Callable[..., object], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args, output)` after each call. A result replaces the output.

        `with_kwargs` makes that `hook(module, args, kwargs, output)`.
        """
        return self._add_hook(ForwardHook(hook, self, False, with_kwargs), prepend)

    def register_forward_pre_hook(
        self, hook: Callable[..., object], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args)` before each call. A result, or a tuple, replaces `args`.

        `with_kwargs` makes that `hook(module, args, kwargs)`, which may give `(args, kwargs)`.
        """
        return self._add_hook(ForwardHook(hook, self, True, with_kwargs), prepend)

    def _add_hook(self, hook: ForwardHook, prepend: bool) -> Hook:
        others = self._registered_hooks
        self._registered_hooks = (hook, *others) if prepend else (*others, hook)
        return hook


def _with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for hook in module._registered_hooks:
        if hook._sees_output:
            continue
        result = hook._call(module, args, *[kwargs] * hook.with_kwargs)
        if result is None:
            continue
        if not hook.with_kwargs:
            args = result if isinstance(result, tuple) else (result,)
        elif isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict):
            args, kwargs = result
        else:
            raise TypeError("a pre-hook with with_kwargs=True must return (args, kwargs) or None")
    output = module.forward(*args, **kwargs)
    for hook in module._registered_hooks:
        if hook._sees_output:
            result = hook._call(module, args, *[kwargs] * hook.with_kwargs, output)
            output = output if result is None else result
    return output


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
