import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, timeout=120, **variables):
    """Runs Python with these variables set, or unset where they are None. It must succeed."""
    merged = {**os.environ, "TYPEDGRAD_CPU_KERNELS": None, **variables}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env={name: str(value) for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done
