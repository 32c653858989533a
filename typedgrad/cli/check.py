"""`typedgrad check script.py [args]`: an unchanged script as a dry run.

The script gets a process of its own (`runner`), since its sandbox cannot be left again. This one
owns the scratch folder, and says how it went.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from typedgrad.cli.report import Ending, Report, Settings

_PATIENCE = 8  # How many times the limit a script may take to reach its first layer.
_START = (
    "import json, sys; sys.path[:], settings = json.loads(sys.argv[1]); "
    "from typedgrad.cli.runner import run; run(settings)"
)


def check_script(
    command: Sequence[str], steps: int, seconds: int, every_frame: bool, strict: bool = False
) -> int:
    """Run it, say how it went, and give the exit status."""
    script = command[0]
    try:
        Path(script).open("rb").close()
    except OSError as error:
        return _say([f"typedgrad check: cannot read {script}: {error.strerror}"], 1)
    with _scratch_folder() as scratch:
        try:
            status = _run(Settings([*command], scratch, steps, seconds, _PATIENCE, every_frame))
        except KeyboardInterrupt:
            return _say(["typedgrad check: interrupted"], 128 + signal.SIGINT)
        report = Report.read(scratch)
    if report is None:
        how = f"signal {-status}" if status < 0 else f"status {status}"
        return _say([f"typedgrad check: the process of {script} died with {how}"], 1)
    if report.ending == Ending.FAILED:
        return _say(report.lines, 1)
    count = f"{report.steps} optimizer step{'s' * (report.steps != 1)}"
    if not report.has_run_ops:
        verdict, status = f"no op ran in {script}, so nothing was checked", 2
    elif report.ending == Ending.STOPPED:
        verdict, status = f"stopped before the end of {script} ({count})", 2 if strict else 0
    elif report.ending == Ending.PROGRAM_FAILED:
        verdict = f"no mismatch in {script} ({count}), but a program that it ran failed"
        status = 2 if strict else 0
    else:
        verdict, status = f"no mismatch in {script} ({count})", 0
    return _say([*report.lines, f"typedgrad check: {verdict}"], status)


def _say(lines: Sequence[str], status: int) -> int:
    sys.stdout.flush()
    print(*lines, sep="\n", file=sys.stderr if status else sys.stdout, flush=True)
    return status


def _run(settings: Settings) -> int:
    flags = [*(f"-W{option}" for option in sys.warnoptions), *["-O"] * sys.flags.optimize]
    message = json.dumps([[*map(os.path.abspath, sys.path)], settings])
    # A caller that has replaced `sys.stdout`, as a notebook does, gets the script's output there.
    pipe = None if sys.stdout is sys.__stdout__ else subprocess.PIPE
    sys.stdout.flush()
    done = subprocess.run(
        [sys.executable, "-P", *flags, "-c", _START, message],
        stdout=pipe,
        stderr=pipe,
        errors="replace",
        close_fds=False,  # An argument may name a descriptor, as a shell's `<(...)` does.
        check=False,
    )
    sys.stdout.write(done.stdout or "")
    sys.stderr.write(done.stderr or "")
    return done.returncode


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str]:
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="tg-"))  # A socket's path must stay short.
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_remove, scratch)
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            cleanup.callback(signal.signal, signal.SIGTERM, previous)
        yield scratch


def _remove(scratch: str) -> None:
    """`TemporaryDirectory` will not do: to remove a link, it may change the mode of its target."""
    for parent, folders, files in os.walk(scratch):
        names = folders + files * (sys.platform == "win32")  # Windows keeps read-only files.
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(scratch, ignore_errors=True)
