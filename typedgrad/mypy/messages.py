"""Edits mypy's own messages, and reports the plugin's own failures.

Like `internals`, this goes beyond mypy's plugin interface.
"""

import gc
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mypy.errors import ErrorInfo, Errors, ErrorWatcher
from mypy.nodes import MypyFile, TypeVarExpr
from mypy.options import Options

from typedgrad.mypy import paths
from typedgrad.mypy.checks import conversion, pytorch_hints
from typedgrad.mypy.internals import imports_library
from typedgrad.mypy.translation import printing, walk


def internal_error_note(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"typedgrad failed to check this, and maybe more of this file ({type(error).__name__} at "
        f"{Path(frame.filename).name}:{frame.lineno}); please report what --show-traceback prints"
    )


def note_internal_error(api: Any, error: Exception, line: int) -> None:
    """Say that a check was lost, once for each file and cause. `--show-traceback` raises instead.

    `api` is that of any hook's context.
    """
    errors: Errors = getattr(api, "api", api).errors
    if errors.options.show_traceback or errors.options.raise_exceptions:
        raise error
    message = internal_error_note(error)
    if all(info.message != message for info in errors.error_info_map.get(errors.file, ())):
        # A watcher would drop the note, or take it for the failure of an overload. Nor should a
        # `type: ignore` hide it.
        kept = errors._watchers, errors.ignored_lines
        errors._watchers, errors.ignored_lines = [], {errors.file: {}}
        errors.report(line, None, message, severity="note")
        errors._watchers, errors.ignored_lines = kept


class Editor:
    """Sees each message on its way out, to respell its types and to add advice."""

    def __init__(self, options: Options, also: Callable[[str, ErrorInfo], None]) -> None:
        self._also = also
        # No hook is sure to run in a file, and only hooks are handed mypy's list of errors.
        found = (one for one in gc.get_referrers(options) if isinstance(one, Errors))
        self._watchers = [ErrorWatcher(errors, filter_errors=self._edit) for errors in found]
        self._modules: dict[str, MypyFile] = {}

    def watch(self, modules: dict[str, MypyFile]) -> None:
        """Start, or start again: dmypy drops its watchers whenever a file changes."""
        self._modules = modules
        for watcher in self._watchers:
            if watcher not in watcher.errors._watchers:
                watcher.errors._watchers.insert(0, watcher)

    def _edit(self, file: str, info: ErrorInfo) -> bool:
        if conversion.is_about_own_to(info):
            return True
        self._also(file, info)
        tree = self._modules.get(info.module or "")
        if tree is not None and "typedgrad" in self._modules:
            try:
                info.message = self._edited(info, tree)
            except Exception as error:
                note_internal_error(self._watchers[0], error, info.line)
        return False  # The message is kept.

    def _edited(self, info: ErrorInfo, tree: MypyFile) -> str:
        message = info.message
        if printing.has_helper_class(message) or imports_library(tree):
            message = printing.respelled(message, lambda name: self._is_size(name, tree))
        advice = pytorch_hints.for_missing_attribute(info, tree, self._modules)
        if advice and advice not in message:  # mypy shows each message to its watchers twice.
            message = f"{message.partition('; maybe')[0]}; {advice}"
        return message

    def _is_size(self, name: str, tree: MypyFile) -> bool:
        scopes = (tree, self._modules.get(paths.DIMS, tree))
        node = next((scope.names[name].node for scope in scopes if name in scope.names), None)
        return isinstance(node, TypeVarExpr) and walk.derives(node.upper_bound, "builtins.int")
