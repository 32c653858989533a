"""Reports the faults that `infer/` finds by following values, beside mypy's own errors.

A script can show a fault in a file that it imports, which mypy checks and reports first. So all the
files of a build are analysed before any is checked, and each fault is filed under its own file.
Like `internals`, this goes beyond mypy's plugin interface.
"""

import dataclasses
import gc
import os
from pathlib import Path

from mypy.build import BuildManager
from mypy.config_parser import parse_mypy_comments
from mypy.errorcodes import ErrorCode
from mypy.errors import ErrorInfo, Errors
from mypy.options import Options
from mypy.util import get_mypy_comments

from typedgrad.infer import Fault, Findings, Span, analyse
from typedgrad.infer.sources import ignoring_line
from typedgrad.mypy.findings_cache import DiskMemo
from typedgrad.mypy.messages import internal_error_note
from typedgrad.mypy.source.call_site import CODES

_PACKAGE = Path(__file__).resolve().parent.parent


class Follower:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._manager: BuildManager | None = None
        self._findings = Findings()
        self._filed: list[tuple[str, Fault | None, list[ErrorInfo]]] = []
        self._map: object = None  # The errors that the faults were last filed in.

    def digest(self, path: str) -> list[str] | None:
        """What a cached result for this file depends on. It changes if its faults do."""
        self.update()
        return [
            f"{info.line}:{info.column}:{info.message}"
            for file, _, infos in self._filed
            if os.path.abspath(file) == os.path.abspath(path)
            for info in infos
        ] or None

    def update(self) -> None:
        """Run `infer/` and add its faults to mypy's errors, once, and again when dmypy drops
        them."""
        if self._manager is None:
            found = (x for x in gc.get_referrers(self._options) if isinstance(x, BuildManager))
            self._manager = next(found, None)
        if self._manager is None or self._map is self._manager.errors.error_info_map:
            return
        manager, errors = self._manager, self._manager.errors
        self._map, self._filed = errors.error_info_map, []
        named = {
            module: path or manager.find_module_cache.find_module(module)
            for module, path in manager.source_set.source_modules.items()
        }
        listed = {
            Path(path).absolute(): (module, path)
            for module, path in named.items()
            if isinstance(path, str) and _is_the_users(Path(path))
        }
        roots = [Path(root) for root in (*manager.search_paths.mypy_path, os.curdir)]
        memo = DiskMemo(self._options)
        shadows = {
            Path(x).absolute(): Path(y).read_text("utf-8")
            for x, y in self._options.shadow_file or ()
        }
        self._findings = analyse(listed, roots, shadows, with_shapes=False, memo=memo)
        memo.save()
        for fault in self._findings.faults:
            for span in (fault.span, *fault.related):
                if (known := listed.get(span.path) or _found(manager, span.path)) is not None:
                    self._file(errors, *known, _seen_from(span, fault), shadows.get(span.path))
                    break
        for path, error in self._findings.failures.items():
            if self._options.show_traceback or self._options.raise_exceptions:
                raise error
            if (known := listed.get(path) or _found(manager, path)) is not None:
                note = _message(known[0], "note", internal_error_note(error), None, 1)
                self._add(errors, known[1], None, [note])

    def _file(self, errors: Errors, module: str, file: str, fault: Fault, text: str | None) -> None:
        text = Path(file).read_text("utf-8", "replace") if text is None else text
        options, code = self._options_of(module, text), CODES[fault.code]
        if code in options.disabled_error_codes or not (
            code.default_enabled or code in options.enabled_error_codes
        ):
            return
        if (line := ignoring_line(text.split("\n"), fault)) is not None:
            errors.used_ignored_lines[file][line].append(code.code)
            self._filed.append((file, None, [_message(module, "note", "ignored", code, line)]))
            return
        error = _message(module, "error", fault.message, code, fault.line)
        if fault.line == fault.span.line:
            _, _, error.column, error.end_line, error.end_column = fault.span
        notes = [_message(module, "note", note, code, fault.line) for note in fault.notes]
        for note in notes:
            note.column, note.end_line, note.end_column = (
                error.column,
                error.end_line,
                error.end_column,
            )
            note.parent_error = error
        self._add(errors, file, fault, [error, *notes])

    def _add(self, errors: Errors, file: str, fault: Fault | None, infos: list[ErrorInfo]) -> None:
        errors.error_info_map.setdefault(file, []).extend(infos)
        self._filed.append((file, fault, infos))

    def _options_of(self, module: str, text: str) -> Options:
        options = self._options.clone_for_module(module)
        changes, _ = parse_mypy_comments(get_mypy_comments(text), options)
        return options.apply_changes(changes)

    def give_way(self, file: str, info: ErrorInfo) -> None:
        """Drop a fault of `infer/` that the annotations report too, on its line or at a caller."""
        if info.severity != "error" or info.code not in CODES.values():
            return
        self.update()
        path = Path(file).absolute()
        for own, fault, infos in self._filed if self._manager else ():
            places = () if fault is None else (fault.span, *fault.related)
            if any(x.path == path and x.line <= info.line <= x.end_line for x in places):
                assert self._manager is not None
                kept = self._manager.errors.error_info_map.get(own, [])
                kept[:] = [one for one in kept if one not in infos]


def _is_the_users(path: Path) -> bool:
    return path.suffix != ".pyi" and not path.resolve().is_relative_to(_PACKAGE)


def _seen_from(span: Span, fault: Fault) -> Fault:
    """A fault in a file that mypy does not find is shown at the call that leads there."""
    if span is fault.span:
        return fault
    where = f"this is on line {fault.line} of {fault.span.path}"
    return dataclasses.replace(fault, span=span, line=span.line, notes=(where, *fault.notes))


def _found(manager: BuildManager, path: Path) -> tuple[str, str] | None:
    """The name and the spelling that mypy has for a file that it gets to by an import."""
    parts = (path.parent if path.stem == "__init__" else path.with_suffix("")).parts
    for start in range(len(parts) - 1, 0, -1):
        module = ".".join(parts[start:])
        found = manager.find_module_cache.find_module(module)
        if isinstance(found, str) and Path(found).resolve() == path.resolve():
            return module, found
    return None


def _message(module: str, severity: str, text: str, code: ErrorCode | None, line: int) -> ErrorInfo:
    return ErrorInfo(
        import_ctx=[],
        local_ctx=(None, None),
        line=line,
        column=-1,
        end_line=line,
        end_column=-1,
        severity=severity,
        message=text,
        code=code,
        blocker=False,
        only_once=False,
        module=module,
        target=None,
    )
