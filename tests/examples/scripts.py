"""Runs an example as a user does, and reads the numbers that it prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def attempt(script, *arguments, checked=False, **environment):
    launcher = ["-m", "typedgrad", "check"] if checked else []
    return subprocess.run(
        [sys.executable, *launcher, EXAMPLES / f"{script}.py", *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
    )


def output(script, *arguments, **options):
    done = attempt(script, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def complaint(script, *arguments, **environment):
    done = attempt(script, *arguments, **environment)
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr.strip()


def values(text, name):
    return [float(number) for number in re.findall(rf"\b{name} ([-+.e\d]+|nan|inf)", text)]
