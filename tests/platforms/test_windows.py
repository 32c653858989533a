"""Windows's own Python under Wine, with kernels that the compiler from pip cross-builds."""

import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.platforms import environments, training
from tests.platforms.environments import PROJECT, ROOT, need, on_x86_linux, run

pytestmark = [pytest.mark.slow, on_x86_linux, pytest.mark.xdist_group("wine")]
VERSION = "3.12"


def as_windows_sees(*paths):
    return ";".join(f"Z:{path}".replace("/", "\\") for path in paths)


def install(folder, zig):
    environments.fetch_python(folder / "python", VERSION, "win-64")
    (folder / "python/DLLs/_wmi.pyd").unlink()  # It crashes Wine 8, and Python does without it.
    wanted = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["mypy"]]
    target = ("--target", folder / "site", "--platform=win_amd64", f"--python-version={VERSION}")
    environments.fetch_wheels([*wanted, "pytest", "colorama"], *target)
    (package := folder / "site/ziglang").mkdir()
    (package / "__init__.py").touch()
    # With the kernels' flags, since Zig builds its C runtime anew for others, which takes minutes.
    flags = ("-O2", "-g0", "-march=native", "-mprefer-vector-width=512")
    relay = Path(__file__).with_name("zig_relay.c")
    run(zig, "cc", "--target=x86_64-windows-gnu", *flags, relay, "-o", package / "zig.exe")


@pytest.fixture(scope="module")
def python():
    """A function that runs python.exe."""
    wine, server = (need(name, "Debian's wine and wine64") for name in ("wine", "wineserver"))
    need("micromamba", environments.MICROMAMBA)
    zig = Path(importlib.util.find_spec("ziglang").origin).with_name("zig")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        install(folder := Path(name), zig)
        (folder / "wine").mkdir()
        variables = {
            "WINEPREFIX": str(folder / "wine"),
            "WINEDEBUG": "-all",
            # No Mono, browser, menus or debugger; and Microsoft's C runtime, which NumPy needs.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
            "WINEPATH": as_windows_sees(folder / "python/Library/bin"),
            "PYTHONPATH": as_windows_sees(ROOT, folder / "site"),
            "LINUX_ZIG": str(zig),
            "LC_ALL": "C.UTF-8",
        }
        unset = ["CC", "DISPLAY", "PYTHONDONTWRITEBYTECODE", "TYPEDGRAD_CACHE", "TYPEDGRAD_DATA"]

        def manage(*command):
            """Without pipes, which Wine's services would keep open."""
            silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            subprocess.run(command, env=os.environ | variables, timeout=600, **silent)

        try:
            manage(server, "--persistent")
            manage(wine, "wineboot", "--init")
            yield lambda *arguments, **options: run(
                *(wine, folder / "python/python.exe", *arguments),
                **dict.fromkeys([*unset, "XDG_CACHE_HOME", "PYTEST_CURRENT_TEST"]),
                **variables | options,
            )
        finally:
            manage(server, "--kill")  # Only the server of this prefix.


def test_training_gives_this_machines_losses(python):
    theirs = training.assert_as_here(python("-W", "error", "-m", training.__name__))
    assert theirs["architecture"] == "amd64"


def test_files_threads_and_commands(python):
    pool = "tests/cpu/test_threads.py::test_python_threads_share_the_pool_and_get_the_same_bits"
    tests = ["tests/platforms/test_system.py", pool]
    output = python(*environments.pytest_arguments(tests, "-m", ""))
    assert " passed" in output and "skipped" not in output


def test_the_plugin_finds_the_fault(python, tmp_path):
    script, cache = "examples/mistakes/quickstart.py", f"--cache-dir={as_windows_sees(tmp_path)}"
    untyped = ("--allow-untyped-defs", "--allow-untyped-calls")
    # Its native parser needs bcryptprimitives.dll, which Wine 8 lacks.
    output = python("-m", "mypy", "--no-native-parser", cache, *untyped, script, status=1)
    assert "Linear takes 6272 features" in output and "Found 1 error" in output
