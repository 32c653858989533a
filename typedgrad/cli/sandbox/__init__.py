"""Keeps a checked script from changing any file. None of it can be undone within a process.

- `overlay` is a copy-on-write view of the disk, and `redirects` sends Python's calls there.
- `audit` stops the script before any write that Python announces and that would miss the view.
- `linux` has the kernel refuse what Python never sees: C libraries and other programs.
"""

import os
import sys
import tempfile

from typedgrad.cli.sandbox import audit, linux, redirects
from typedgrad.cli.sandbox.overlay import Overlay, Stop


def enter(scratch: str, stop: Stop) -> Overlay:
    """From now on this process writes only below `scratch`. `stop` must end the process."""
    sys.dont_write_bytecode = True
    overlay = Overlay(scratch, stop)
    if overlay.has_links:
        _move_into(overlay)
    is_confined = linux.confine(scratch)
    redirects.install(overlay)
    audit.install(overlay, stop, may_start_programs=is_confined)
    return overlay


def _move_into(overlay: Overlay) -> None:
    """C libraries and other programs then find the view by relative paths, and in the caches."""
    caches = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    os.environ["XDG_CACHE_HOME"] = overlay.prepare(caches)
    os.environ["TMPDIR"] = tempfile.tempdir = overlay.prepare(tempfile.gettempdir())
    # A dry run compiles nothing, but a program that the script starts may.
    os.environ["TYPEDGRAD_CACHE"] = os.path.join(overlay.scratch, "kernels")
    os.chdir(overlay.prepare(os.getcwd(), deep=True))
