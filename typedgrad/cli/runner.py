"""The script's own process. It enters the sandbox and the dry run, and never leaves them."""

import _thread
import atexit
import concurrent.futures
import contextlib
import linecache
import multiprocessing.process
import multiprocessing.spawn
import os
import subprocess
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from typedgrad.cli import errors, places, sandbox
from typedgrad.cli.places import Place
from typedgrad.cli.probes import Probes
from typedgrad.cli.report import Ending, Report, Settings
from typedgrad.cli.rewriting import compile_probed, probe_imports
from typedgrad.cli.sandbox.overlay import direct
from typedgrad.cli.sources import Sources
from typedgrad.context import context
from typedgrad.core.dry import script_check
from typedgrad.core.dry.observer import dry_run
from typedgrad.io import dry_checkpoints
from typedgrad.rules.errors import MismatchError

_TICK = 0.1  # Seconds.
_LINES_IN_FULL = 20
_MORE_TIME = " (raise --seconds)"
_exit = os._exit


def run(fields: list[Any]) -> NoReturn:
    """Run the script as `python script.py` would, down to its last thread and exit handler."""
    settings = Settings(*fields)
    script = settings.command[0]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = filename = os.path.abspath(script)
    sys.argv = [*settings.command]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    source, check = Path(script).read_bytes(), _Check(settings, os.getpid())
    places.scripts.add(filename)
    probe_imports(check.probes)
    _thread.start_new_thread(check.keep_time, ())  # Unlike a `Thread`, the script cannot see it.
    try:
        exec(compile_probed(source, filename, check.probes), vars(main))
    except BaseException as error:
        if os.getpid() != check.leader and isinstance(error, SystemExit):
            check.leave(error.code if isinstance(error.code, int) else int(bool(error.code)))
        check.judge(error)
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    check.leave(0)


class _Check:
    def __init__(self, settings: Settings, leader: int) -> None:
        self.settings, self.leader = settings, leader  # The leader is the script's first process.
        self.probes = Probes(settings.scratch, lambda: self.end(Ending.FINISHED, []))
        self.check = script_check.ScriptCheck(settings.steps, self.probes.note_skip)
        self.programs: list[tuple[list[Place], subprocess.Popen[Any]]] = []
        self.failed_commands: list[list[Place]] = []
        self._dry_runs = contextlib.ExitStack()
        self.overlay = sandbox.enter(settings.scratch, self.stop)
        self.probes.watch_ops()
        self._join()
        self._watch_threads()
        self._watch_processes()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Check, (self.settings, self.leader)  # Unpickling it brings a new process in.

    def _join(self) -> None:
        self._dry_runs.enter_context(dry_run())
        script_check.begin(self.check)

    def _watch_threads(self) -> None:
        def on_start(*event: object) -> None:
            sys.setprofile(None)
            self._join()

        def on_unraisable(show: Callable[[Any], object], event: Any) -> None:
            self._fail_on_mismatch(event.exc_value)
            show(event)

        def on_error(event: threading.ExceptHookArgs) -> None:
            if isinstance(event.exc_value, Exception):
                self.judge(event.exc_value)

        def set_exception(original: Callable[..., None], future: object, error: Any) -> None:
            self._fail_on_mismatch(error)  # Nobody may ever ask for the result.
            original(future, error)

        threading.setprofile(on_start)
        threading.excepthook = on_error
        _wrap(sys, "unraisablehook", on_unraisable)
        _wrap(concurrent.futures.Future, "set_exception", set_exception)

    def _watch_processes(self) -> None:
        def bootstrap(original: Callable[..., int], process: Any, *args: Any, **kw: Any) -> int:
            _wrap(process, "run", judged)
            return original(process, *args, **kw)

        def judged(original: Callable[[], None]) -> None:
            try:
                original()
            except Exception as error:
                self.judge(error)

        def system(original: Callable[..., int], *args: Any, **kw: Any) -> int:
            if status := original(*args, **kw):
                self.failed_commands.append(places.on_stack())
            return status

        def start(original: Callable[..., None], program: Any, *args: Any, **kw: Any) -> None:
            if self.overlay.has_links and kw.get("cwd") and os.path.isdir(kw["cwd"]):
                with direct:
                    kw["cwd"] = self.overlay.prepare(os.fsdecode(kw["cwd"]))
            original(program, *args, **kw)
            self.programs.append((places.on_stack() if _is_started_by_user() else [], program))

        _wrap(multiprocessing.process.BaseProcess, "_bootstrap", bootstrap)
        _wrap(multiprocessing.spawn, "get_preparation_data", lambda f, x: {**f(x), "check": self})
        _wrap(subprocess.Popen, "__init__", start)
        _wrap(os, "system", system)
        _wrap(os, "_exit", lambda _, status: self.leave(status))

    def keep_time(self) -> None:
        """End the check `seconds` after its first layer. Preparing data may take longer."""
        left, parent, before = float(self.settings.seconds), _parent(), time.monotonic()
        while left > 0:
            time.sleep(_TICK)
            with direct:
                if _parent() != parent or Report.read(self.settings.scratch):
                    self._quit()
            passed, before = time.monotonic() - before, time.monotonic()
            left -= passed if self.probes.has_run_layers else passed / self.settings.patience
        stack = places.on_stack(sys._current_frames().get(threading.main_thread().ident or 0))
        place = places.innermost(stack)
        if self.probes.has_run_layers:
            note = f"{place}: note: out of time; the rest is unchecked{_MORE_TIME}"
            self.end(Ending.STOPPED, [note])
        ending = Ending.FAILED if self.probes.has_run_ops else Ending.STOPPED
        self.end(ending, [f"{place}: out of time before any layer ran{_MORE_TIME}"])

    def judge(self, error: BaseException) -> None:
        """End the check, unless `error` is a plain exit."""
        if isinstance(error, SystemExit) and error.code in (None, 0):
            if error.__context__ is None:
                if excuse := self._dry_run_excuse(error):
                    self.stop(excuse, places.of_error(error))
                return
            self._fail_on_mismatch(errors.cause_of(error))  # A handler gave up quietly.
            self.stop(f"at an exit after {error.__context__!r}", places.of_error(error))
        if isinstance(error, KeyboardInterrupt):
            self.stop("at an interrupt", places.of_error(error))
        cause, is_blind = errors.cause_of(error), context.placeholders_read > 0
        if not isinstance(cause, MismatchError | SyntaxError):
            excuse = errors.sandbox_excuse(cause, self.overlay, bool(self._failed_programs()))
            if excuse := excuse or self._dry_run_excuse(cause):
                self.stop(excuse, places.of_error(cause))
        self.end(Ending.FAILED, errors.describe(cause, is_blind, self.settings.every_frame))

    def _dry_run_excuse(self, error: BaseException) -> str:
        skips, is_blind = [*self.probes.skips], context.placeholders_read > 0
        saved = [*self.check.saved.values()]
        if type(error).__name__ == "SafetensorError" and not all(
            map(dry_checkpoints.is_whole, saved)
        ):
            return "where a library read a checkpoint that is too large for a check to write"
        return errors.dry_run_excuse(error, Sources(self.probes), skips, is_blind)

    def _fail_on_mismatch(self, error: BaseException | None) -> None:
        if isinstance(error, MismatchError):
            self.judge(error)

    def stop(self, reason: str, stack: list[Place] | None = None) -> NoReturn:
        """End the check here. It raises nothing, since the script could catch that."""
        place = places.innermost(stack or places.on_stack())
        self.end(Ending.STOPPED, [f"{place}: note: stopped {reason}; the rest is unchecked"])

    def leave(self, status: int) -> NoReturn:
        if os.getpid() != self.leader:
            _flush()
            _exit(status)
        if status:
            place = places.innermost(places.on_stack())
            self.end(Ending.FAILED, [f"{place}: the script exited with {status}"])
        self.end(Ending.FINISHED, [])

    def end(self, ending: Ending, lines: list[str]) -> NoReturn:
        try:
            if ending != Ending.FAILED:
                sources = Sources(self.probes)
                failure = self._swallowed(sources)
                ending = Ending.FAILED if failure else ending
                lines = failure or [*self._notes(sources), *lines]
            if ending == Ending.FINISHED and self._failed_programs():
                ending = Ending.PROGRAM_FAILED
            report = Report(ending, lines, self.check.steps, self.probes.has_run_ops)
            with direct:
                report.write(self.settings.scratch)
        except Exception:
            traceback.print_exc()  # The script must not go on, even if there is no report.
        self._quit()

    def _swallowed(self, sources: Sources) -> list[str]:
        """The failure to report, if the script has hidden a mismatch that it did not expect."""
        for place, attempt in [*self.probes.attempts.items()]:
            if attempt.first is None or attempt.has_passed:
                continue
            if attempt.has_failed_each_turn():
                how = "in every turn"
            elif errors.has_ended_a_loop(attempt.first, place, sources):
                how = "after it had ended a loop"
            else:
                continue
            lines = errors.describe(attempt.first, False, self.settings.every_frame)
            return [*lines, f"{place}: note: the script caught it here, {how}"]
        return []

    def _notes(self, sources: Sources) -> Iterator[str]:
        missed = sources.ops_never_run()
        for place in missed[:_LINES_IN_FULL]:
            yield f"{place}: note: never ran: {linecache.getline(*place).strip()}"
        rest = missed[_LINES_IN_FULL:]
        for filename in dict.fromkeys(place.filename for place in rest):
            numbers = ", ".join(str(place.line) for place in rest if place.filename == filename)
            yield f"{places.shown(filename)}: note: more lines with ops that never ran: {numbers}"
        for attempt in [*self.probes.attempts.values()]:
            if error := attempt.first:
                caught = f"the script caught a {type(error).__name__}: {error}"
                yield f"{next(iter(attempt.failures))}: note: {caught}"
        for start in dict.fromkeys(map(places.innermost, self._failed_programs())):
            yield (
                f"{start}: note: a program failed, perhaps because it may change no file; "
                "what depends on it is unchecked"
            )

    def _failed_programs(self) -> list[list[Place]]:
        failed = [stack for stack, program in self.programs if program.returncode]
        return [*filter(None, [*self.failed_commands, *failed])]

    def _quit(self) -> NoReturn:
        _flush()
        started: list[Any] = [*multiprocessing.active_children(), *(x for _, x in self.programs)]
        for process in started:
            with contextlib.suppress(OSError, ValueError):
                process.kill()
        _exit(0)


def _parent() -> int:
    """It changes when the parent dies, except on Windows."""
    return 0 if sys.platform == "win32" else os.getppid()


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function by `wrapper`, which is given that function before its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _is_started_by_user() -> bool:
    """Libraries try programs that may well fail, such as `ldconfig` and `fc-list`."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "subprocess", "os"):
        frame = frame.f_back
    return places.is_users(frame.f_code.co_filename)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
