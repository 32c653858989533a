"""Runs a function in a forked copy of this process, so that nothing it does to memory remains.

A model may keep state anywhere: in closures, class attributes, `functools.cache`, generators or C
objects. No list of such places is complete, but a copy of the process has them all.
"""

import builtins
import contextlib
import ctypes
import gc
import io
import mmap
import os
import pickle
import select
import signal
import stat
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

_Result = TypeVar("_Result")

_LIMIT_SECONDS = 300
# A child that uses no processor time for this long is waiting for a thread that the fork left
# behind.
_IDLE_SECONDS = 3
_IDLE_SHARE = 0.01
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SHARING = frozenset({"asyncio", "dbm", "multiprocessing", "queue", "sqlite3", "threading"})
# Python's audit events for what reaches beyond the process.
_OUTWARD = frozenset({
    "os.chmod", "os.chown", "os.exec", "os.fork", "os.forkpty", "os.kill", "os.killpg", "os.link",
    "os.mkdir", "os.posix_spawn", "os.remove", "os.removexattr", "os.rename", "os.rmdir",
    "os.setxattr", "os.symlink", "os.system", "os.truncate", "os.utime", "socket.bind",
    "socket.connect", "socket.sendto", "sqlite3.connect", "subprocess.Popen",
})  # fmt: skip


class Inconclusive(Exception):
    """A trial could not run to its end, for a reason that a real run need not have."""


class CannotFork(Inconclusive):
    """No copy of the process could be made."""


class OriginalTraceback(Exception):
    """Where an error arose in the copy, as text."""


class _Failure(NamedTuple):
    pickled: bytes | None
    classes: list[tuple[int, str]]  # Of the error and its bases. A fork keeps their addresses.
    message: str
    notes: list[str]
    trace: str


def in_a_copy(function: Callable[[], _Result], echo: bool = False) -> _Result:
    """The result or the error of `function`. What it printed is shown on an error, or with `echo`.

    The copy cannot change files or talk to other processes: it raises `Inconclusive` if it must.
    """
    if not hasattr(os, "fork"):
        raise CannotFork("this system cannot fork a process")
    receiver, sender = os.pipe()
    with open(receiver, "rb") as pipe:
        try:
            # Python warns that forking with threads may hang. `_watch` handles that case.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                child = os.fork()
            if not child:
                _serve(function, sender)
        except (OSError, RuntimeError) as error:
            raise CannotFork(f"this process cannot be forked ({error})") from None
        finally:
            os.close(sender)
        try:
            result, out, err = _receive(pipe)
        finally:
            _end(child)
    if isinstance(result, Inconclusive):
        raise result
    if echo or isinstance(result, _Failure):
        print(out, end="")
        print(err, end="", file=sys.stderr)
    if isinstance(result, _Failure):
        raise _rebuilt(result) from OriginalTraceback(f"\n{result.trace.rstrip()}")
    return cast(_Result, result)


def _receive(pipe: io.BufferedReader) -> Any:
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    if not waiting.poll(1000 * _LIMIT_SECONDS):
        raise Inconclusive(f"it took over {_LIMIT_SECONDS} seconds")
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise Inconclusive("it uses shared memory, or a library that cannot be forked") from None


def _end(child: int) -> None:
    with contextlib.suppress(ChildProcessError, ProcessLookupError):  # If SIGCHLD is ignored.
        if not os.waitpid(child, os.WNOHANG)[0]:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _serve(function: Callable[[], object], sender: int) -> NoReturn:
    """The whole life of the copy. It never returns to the caller's code, or runs `atexit`."""
    out, err = io.StringIO(), io.StringIO()
    answering = threading.Lock()

    def answer(result: object) -> NoReturn:
        try:
            with answering, io.BufferedWriter(io.FileIO(sender, "w")) as pipe:
                pickle.dump((result, out.getvalue(), err.getvalue()), pipe)
        finally:
            os._exit(0)

    try:
        gc.freeze()  # A collection would touch, and so copy, every page.
        sys.stdout, sys.stderr, sys.dont_write_bytecode = out, err, True
        sys.breakpointhook = lambda *args, **options: None
        _detach_open_files(keep=sender)
        _protect_shared_memory()
        _forbid_outward_effects(answer)
        threading.Thread(target=_watch, args=(answer,), daemon=True).start()
        answer(function())
    except (Inconclusive, OSError) as error:  # In the child, pipes and sockets are disconnected.
        answer(Inconclusive(str(error)))
    except BaseException as error:
        answer(_blamed_on_the_fork(error) or _described(error))
    finally:
        os._exit(1)


def _blamed_on_the_fork(error: BaseException | None) -> Inconclusive | None:
    """Tell an error that the fork may have caused, since a child lacks its parent's threads."""
    while error is not None:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        homes = [type(error).__module__, *(x.f_globals.get("__name__", "") for x in frames[-1:])]
        is_shared = any(home.lstrip("_").partition(".")[0] in _SHARING for home in homes)
        # Libraries that refuse to work after a fork, as CUDA's do, say so.
        if is_shared or "forked" in str(error):
            return Inconclusive(f"it needs another thread, process or database ({error!r})")
        error = error.__context__
    return None


def _detach_open_files(keep: int) -> None:
    """A child shares file positions. So reopen files that are being read, and disconnect the
    rest."""
    import fcntl

    nowhere = os.open(os.devnull, os.O_WRONLY)
    listed = os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")
    for number in set(map(int, listed)) - {keep, nowhere}:
        try:
            is_file = stat.S_ISREG(os.fstat(number).st_mode)
        except OSError:  # The descriptor that listed the folder has been closed.
            continue
        own = nowhere
        if is_file and not fcntl.fcntl(number, fcntl.F_GETFL) & os.O_WRONLY:
            with contextlib.suppress(OSError):
                path = os.fsencode(f"/proc/self/fd/{number}")
                if sys.platform == "darwin":
                    path = fcntl.fcntl(number, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")
                own = os.open(path, os.O_RDONLY)
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, number)
        if own != nowhere:
            os.close(own)


def _protect_shared_memory() -> None:
    """A write to a memory-mapped file, or to another process's memory, ends the copy instead."""
    with contextlib.suppress(FileNotFoundError), open("/proc/self/maps", "rb") as regions:
        protect = ctypes.CDLL(None).mprotect
        for span, rights, *_ in map(bytes.split, regions.readlines()):
            if rights == b"rw-s":
                start, end = (int(address, 16) for address in span.split(b"-"))
                protect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)


def _forbid_outward_effects(answer: Callable[[object], NoReturn]) -> None:
    import resource

    # This limit also applies to C libraries.
    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE):
        resource.setrlimit(limit, (0, 0))
    real_open, discarded = builtins.open, set[str]()

    def open_or_discard(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        """So that a step which writes a log can still be checked."""
        if set(mode) & set("wax") and "+" not in mode and not isinstance(file, int):
            discarded.add(os.path.abspath(os.fsdecode(file)))
            file, mode = os.devnull, mode.replace("x", "w")
        return real_open(file, mode, *args, **options)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if reason := outward_effect(event, args):
            answer(Inconclusive(reason))
        if event == "open" and discarded and not isinstance(args[0], int):
            path = os.path.abspath(os.fsdecode(args[0]))
            if path in discarded and path != os.devnull:
                answer(Inconclusive(f"it reads what it has written to {path}"))

    builtins.open = io.open = open_or_discard
    sys.addaudithook(audit)


def outward_effect(event: str, args: tuple[Any, ...]) -> str | None:
    """In words, what one of Python's audit events would do beyond the process, if anything."""
    if event == "open":
        is_outward = args[2] & _WRITING and isinstance(args[0], str | bytes | os.PathLike)
        is_outward = is_outward and args[0] != os.devnull
    else:
        is_outward = event in _OUTWARD and not (event == "os.mkdir" and os.path.isdir(args[0]))
    if not is_outward:
        return None
    return f"it would act outside the process, with {event}({', '.join(map(repr, args[:1]))})"


def _watch(answer: Callable[[object], NoReturn]) -> None:
    while True:
        before = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - before < _IDLE_SHARE * _IDLE_SECONDS:
            answer(Inconclusive("it waits for another thread or process"))


def _described(error: BaseException) -> _Failure:
    try:
        pickled = pickle.dumps(error)
    except Exception:
        pickled = None
    classes = [(id(kind), kind.__qualname__) for kind in type(error).__mro__]
    trace = "".join(traceback.format_exception(error))
    return _Failure(pickled, classes, str(error), getattr(error, "__notes__", []), trace)


def _rebuilt(failure: _Failure) -> BaseException:
    """The error itself, or if it cannot be pickled, one of its class with its message."""
    error: BaseException | None = None
    with contextlib.suppress(Exception):
        error = pickle.loads(failure.pickled or b"")
    if error is None or str(error) != failure.message:
        kinds = [BaseException]
        for kind in kinds:
            kinds += type.__subclasses__(kind)
        known = {(id(kind), kind.__qualname__): kind for kind in kinds}
        for kind in (known[key] for key in failure.classes if key in known):
            with contextlib.suppress(Exception):  # Its `__str__` may need other attributes.
                if str(error := kind.__new__(kind, failure.message)):
                    break
    assert error is not None
    error.__notes__ = failure.notes
    return error
